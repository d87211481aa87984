//! Determinants, with derivatives that hold at singular matrices.

use arbelos_ir::{Op, Result};

use super::kernel::magnitude;
use super::matrix::{compose, entries, eye, formula, times, zeros};
use super::routine::{Routine, Rule};
use super::solve::System;
use super::spectral::thin_svd;
use super::stack::{each, order};
use crate::elementwise::elementwise;
use crate::{Dtype, Index, TracedArray, Ufunc, concatenate, cond, matmul, sum_of_products};

/// Up to this order, the derivatives of a determinant are those of its polynomial.
const MAX_EXPANDED: usize = 3;
/// The product of this many numbers from 1 to 2 is far from overflow.
const MAX_MANTISSAS: usize = 512;
/// Below this, the determinant times the inverse no longer gives the cofactors.
const MIN_REGULAR: f64 = 1e-290;

/// The determinant.
pub fn det(a: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    let [det] = each([a], |[a]| {
        if n == 0 {
            return Ok([TracedArray::full(&[], Dtype::F64, 1.0)?]);
        }
        let [factors, pivots, parity] = Routine::Lu.apply(&[a])?;
        let value = product(&factors.diagonal(0, 0, 1)?)?;
        let value = formula(&[&value, &parity], |x| x[0] * x[1] + 0.0)?;
        match n <= MAX_EXPANDED {
            true => Routine::Known(Rule::Same).apply(&[&expansion(a)?, &value]),
            false => Routine::Known(Rule::Det).apply(&[a, &value, &factors, &pivots]),
        }
    })?;
    Ok(det)
}

/// The sign of the determinant and the logarithm of its magnitude.
pub fn slogdet(a: &TracedArray) -> Result<(TracedArray, TracedArray)> {
    let n = order(a)?;
    let results = each([a], |[a]| {
        if n == 0 {
            return Ok([TracedArray::full(&[], Dtype::F64, 1.0)?, zeros(&[])?]);
        }
        let [factors, pivots, parity] = Routine::Lu.apply(&[a])?;
        let [sign, log] = sign_and_log(&factors.diagonal(0, 0, 1)?)?;
        let [log] = Routine::Known(Rule::LogDet).apply(&[a, &log, &factors, &pivots])?;
        Ok([formula(&[&sign, &parity], |x| x[0] * x[1] + 0.0)?, log])
    })?;
    Ok(results.into())
}

/// The sign and the logarithm of the product of `x`.
fn sign_and_log(x: &TracedArray) -> Result<[TracedArray; 2]> {
    Ok([
        formula(&[x], |x| x[0].detach().sign())?.reduce(Ufunc::Multiply, &[0], false)?,
        formula(&[x], |x| x[0].abs().apply(Op::Log))?.reduce(Ufunc::Add, &[0], false)?,
    ])
}

/// The product of `x`, which overflows or underflows only if the whole does.
fn product(x: &TracedArray) -> Result<TracedArray> {
    const BIAS: i64 = 1023;
    if x.size() > MAX_MANTISSAS {
        let [sign, log] = sign_and_log(x)?;
        return formula(&[&sign, &log], |x| x[0] * x[1].apply(Op::Exp));
    }
    // Detached, the sizes of pivots are no switches to an integrator.
    let mantissas = formula(&[x], |x| x[0] * magnitude(&[x[0].detach()]).1)?;
    let exponents =
        elementwise(&[x], Dtype::I64, |x| (magnitude(&[x[0].detach()]).0.bits() >> 52) - BIAS)?;
    let mantissa = mantissas.reduce(Ufunc::Multiply, &[0], false)?;
    // Single precision has other bits.
    let plain = x.reduce(Ufunc::Multiply, &[0], false)?;
    formula(&[&mantissa, &exponents.reduce(Ufunc::Add, &[0], false)?, &plain], |x| {
        let both = (x[1] + 2 * BIAS).max(2).min(4 * BIAS);
        let half = both >> 1;
        let product = x[0] * (half << 52).reinterpret() * ((both - half) << 52).reinterpret();
        product.apply2(Op::ByPrecision, x[2])
    })
}

/// The determinant of a matrix of up to three rows, as a polynomial.
fn expansion(a: &TracedArray) -> Result<TracedArray> {
    let n = a.shape()[0];
    let entries: Vec<TracedArray> = (0..n * n).map(|k| a.row(k / n).row(k % n)).collect();
    formula(&entries.iter().collect::<Vec<_>>(), |x| {
        let minor = |i: usize, j: usize| x[i] * x[j + n] - x[j] * x[i + n];
        match n {
            1 => x[0],
            2 => minor(0, 1),
            _ => x[6] * minor(1, 2) + x[7] * minor(2, 0) + x[8] * minor(0, 1),
        }
    })
}

/// The transpose of the inverse, from the arguments of a determinant's rule.
fn inverse_transpose(args: &[TracedArray]) -> Result<TracedArray> {
    let (matrix, n) = ([0, 2, 3].map(|k| args[k].clone()), args[0].shape()[0]);
    System::PLAIN.transpose().solve(&matrix, &eye(n, n)?)
}

pub(super) fn log_tangent(args: &[TracedArray], da: &TracedArray) -> Result<TracedArray> {
    sum_of_products(&[inverse_transpose(args)?, da.clone()], 2)
}

pub(super) fn det_tangent(args: &[TracedArray], da: &TracedArray) -> Result<TracedArray> {
    let fixed = [&[args[0].stop_gradient()?], &args[1..]].concat();
    let is_singular = elementwise(&[&args[1]], Dtype::Bool, |x| {
        x[0].abs().lt(x[0].threshold(MIN_REGULAR, 1e-30))
    })?;
    let by_svd = || {
        let [u, s, v] = oriented_svd(&fixed[0])?;
        Ok(vec![matmul(&times(&u, &products_of_others(&s)?)?, &v.transpose())?])
    };
    let found =
        cond(&is_singular, by_svd, || Ok(vec![times(&args[1], &inverse_transpose(&fixed)?)?]))?;
    let [cofactors] = Routine::Known(Rule::Cofactors).apply(&[&args[0], &found[0]])?;
    sum_of_products(&[cofactors, da.clone()], 2)
}

/// A formula with the inverse would cancel near a singular matrix. This one divides by nothing.
pub(super) fn cofactors_tangent(a: &TracedArray, da: &TracedArray) -> Result<TracedArray> {
    let [u, s, v] = oriented_svd(a)?;
    let turned = compose(&u.transpose(), da, &v.transpose())?;
    // Entry `i, j` is the product of all singular values but those two.
    let weights =
        products_of_others(&entries(a.shape(), &[&s], |i, j, x| i.ne(j).select(x[0], 1.0))?)?;
    let weights = entries(a.shape(), &[&weights], |i, j, x| i.ne(j).select(x[0], 0.0))?;
    let diagonal = matmul(&weights, &turned.diagonal(0, 0, 1)?)?;
    let inner = entries(a.shape(), &[&diagonal, &weights, &turned.transpose()], |i, j, x| {
        i.eq(j).select(x[0], -(x[1] * x[2]))
    })?;
    compose(&u, &inner, &v)
}

/// The SVD with a sign moved from `u` into the last of `s`, so that the determinant is their product.
fn oriented_svd(a: &TracedArray) -> Result<[TracedArray; 3]> {
    let ([u, s, v], last) = (thin_svd(a)?, a.shape()[0] as i64 - 1);
    let sign = slogdet(&matmul(&u, &v.transpose())?.stop_gradient()?)?.0;
    let signs =
        formula(&[&TracedArray::arange(s.size())?, &sign], |x| x[0].eq(last).select(x[1], 1.0))?;
    Ok([times(&u, &signs)?, times(&s, &signs)?, v])
}

/// For each element, the product of the others along the last axis.
fn products_of_others(x: &TracedArray) -> Result<TracedArray> {
    let last = x.ndim() - 1;
    let reversed = |x: &TracedArray| x.get(&[Index::Ellipsis, Index::Slice(None, None, Some(-1))]);
    let before = |x: &TracedArray| {
        let ones = TracedArray::full(x.narrow(last, 0, 1).shape(), Dtype::F64, 1.0)?;
        concatenate(&[ones, x.narrow(last, 0, x.shape()[last] - 1)], -1)?
            .accumulate(Ufunc::Multiply, -1)
    };
    times(&before(x)?, &reversed(&before(&reversed(x)?)?)?)
}
