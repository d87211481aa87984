//! Determinants, with derivatives that hold at singular matrices.

use arbelos_ir::{Op, Result};

use super::kernel::magnitude;
use super::matrix::{inner, positions};
use super::routine::{Routine, Rule};
use super::solve::System;
use super::spectral::thin_svd;
use super::stack::{each, order};
use crate::elementwise::elementwise;
use crate::tensor::{Tensor, Threshold, cond, unwrap};
use crate::{Dtype, Index, TracedArray, Ufunc};

/// Up to this order, the derivatives of a determinant are those of its polynomial.
const MAX_EXPANDED: usize = 3;
/// The product of this many numbers from 1 to 2 is far from overflow.
const MAX_MANTISSAS: usize = 512;
/// Below this, the determinant times the inverse no longer gives the cofactors.
const MIN_REGULAR: Threshold = Threshold(1e-290, 1e-30);

/// The determinant.
pub fn det(a: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    let [det] = each([a], |[a]| {
        if n == 0 {
            return [Tensor::full(&[], 1.0)];
        }
        let [factors, pivots, parity] = Routine::Lu.of(&[a]);
        let value = product(&factors.diagonal(), n) * parity + 0.0;
        match n <= MAX_EXPANDED {
            true => Routine::Known(Rule::Same).of(&[&expansion(a, n), &value]),
            false => Routine::Known(Rule::Det).of(&[a, &value, &factors, &pivots]),
        }
    })?;
    Ok(det)
}

/// The sign of the determinant and the logarithm of its magnitude.
pub fn slogdet(a: &TracedArray) -> Result<(TracedArray, TracedArray)> {
    let n = order(a)?;
    let results = each([a], |[a]| {
        if n == 0 {
            return [Tensor::full(&[], 1.0), Tensor::zeros(&[])];
        }
        let [factors, pivots, parity] = Routine::Lu.of(&[a]);
        let [sign, log] = sign_and_log(&factors.diagonal());
        let [log] = Routine::Known(Rule::LogDet).of(&[a, &log, &factors, &pivots]);
        [sign * parity + 0.0, log]
    })?;
    Ok(results.into())
}

/// The sign and the logarithm of the product of `x`.
fn sign_and_log(x: &Tensor) -> [Tensor; 2] {
    [x.stop_gradient().sign().product(), x.abs().ln().sum()]
}

/// The product of the `n` elements of `x`, which overflows or underflows only if the whole does.
fn product(x: &Tensor, n: usize) -> Tensor {
    const BIAS: i64 = 1023;
    if n > MAX_MANTISSAS {
        let [sign, log] = sign_and_log(x);
        return sign * log.exp();
    }
    // Detached, the sizes of pivots are no switches to an integrator.
    let mantissas = Tensor::formula(&[x], |x| x[0] * magnitude(&[x[0].detach()]).1);
    let exponents = x.then(|x| {
        elementwise(&[x], Dtype::I64, |x| (magnitude(&[x[0].detach()]).0.bits() >> 52) - BIAS)
    });
    // Single precision has other bits.
    Tensor::formula(&[&mantissas.product(), &exponents.sum(), &x.product()], |x| {
        let both = (x[1] + 2 * BIAS).max(2).min(4 * BIAS);
        let half = both >> 1;
        let product = x[0] * (half << 52).reinterpret() * ((both - half) << 52).reinterpret();
        product.apply2(Op::ByPrecision, x[2])
    })
}

/// The determinant of a matrix of up to three rows, as a polynomial.
fn expansion(a: &Tensor, n: usize) -> Tensor {
    let minor = |i: usize, j: usize| a.at((0, i)) * a.at((1, j)) - a.at((0, j)) * a.at((1, i));
    match n {
        1 => a.at((0, 0)),
        2 => minor(0, 1),
        _ => a.at((2, 0)) * minor(1, 2) + a.at((2, 1)) * minor(2, 0) + a.at((2, 2)) * minor(0, 1),
    }
}

/// The transpose of the inverse of a matrix, given with its factors and pivots.
fn inverse_transpose(matrix: [Tensor; 3]) -> Tensor {
    let [i, j] = positions(&matrix[0]);
    i.equal(j).select(1.0, 0.0).then(|eye| System::PLAIN.transpose().solve(&unwrap(&matrix)?, eye))
}

pub(super) fn log_tangent([a, _, factors, pivots]: [Tensor; 4], da: &Tensor) -> Tensor {
    inner(inverse_transpose([a, factors, pivots]), da.clone(), 2)
}

pub(super) fn det_tangent([a, det, factors, pivots]: [Tensor; 4], da: &Tensor) -> Tensor {
    let fixed = a.stop_gradient();
    let by_svd = || {
        let [u, s, v] = oriented_svd(&fixed);
        (u * products_of_others(&s)).times(v.t())
    };
    let by_inverse = || &det * inverse_transpose([fixed.clone(), factors, pivots]);
    let found = cond(&det.abs().less(MIN_REGULAR), by_svd, by_inverse);
    let [cofactors] = Routine::Known(Rule::Cofactors).of(&[&a, &found]);
    inner(cofactors, da.clone(), 2)
}

/// A formula with the inverse would cancel near a singular matrix. This one divides by nothing.
pub(super) fn cofactors_tangent(a: &Tensor, da: &Tensor) -> Tensor {
    let ([u, s, v], [i, j]) = (oriented_svd(a), positions(a));
    let turned = u.t().times(da).times(&v);
    // Entry `i, j` is the product of all singular values but those two.
    let weights = i.not_equal(&j).select(products_of_others(&i.not_equal(&j).select(s, 1.0)), 0.0);
    let middle = i.equal(j).select(weights.times(turned.diagonal()), -(weights * turned.t()));
    u.times(middle).times(v.t())
}

/// The SVD with a sign moved from `u` into the last of `s`, so that the determinant is their product.
fn oriented_svd(a: &Tensor) -> [Tensor; 3] {
    let [u, s, v] = thin_svd(a);
    let sign = u.times(v.t()).stop_gradient().then(|turn| Ok(slogdet(turn)?.0));
    let signs = s.full_like(1.0).with(-1, sign);
    [u * &signs, s * signs, v]
}

/// For each element, the product of the others along the last axis.
fn products_of_others(x: &Tensor) -> Tensor {
    let part = |x: &Tensor, start, stop, step| {
        x.then(|x| x.get(&[Index::Ellipsis, Index::Slice(start, stop, step)]))
    };
    let reversed = |x: &Tensor| part(x, None, None, Some(-1));
    let before = |x: &Tensor| {
        let shifted = [part(x, None, Some(1), None).full_like(1.0), part(x, None, Some(-1), None)];
        Tensor::concatenate(&shifted, -1).then(|x| x.accumulate(Ufunc::Multiply, -1))
    };
    before(x) * reversed(&before(&reversed(x)))
}
