//! Pseudo-inverses and least squares, by the SVD.

use arbelos_ir::{Result, fail};

use super::matrix::{down, entrywise};
use super::routine::{Routine, Rule};
use super::spectral::thin_svd;
use super::stack::{Triple, dimensions, each};
use crate::layout::display_shape;
use crate::tensor::{Tensor, cond};
use crate::{Dtype, TracedArray};

/// The pseudo-inverse. Singular values up to `rcond` times the largest count as zero.
pub fn pinv(a: &TracedArray, rcond: f64) -> Result<TracedArray> {
    let [m, n] = dimensions(a)?;
    let [inverse] = each([a], |[a]| match m * n {
        0 => [Tensor::zeros(&[n, m])],
        _ => [Inverse::new(a, [m, n], rcond).matrix],
    })?;
    Ok(inverse)
}

/// The shortest `x` that minimises the norm of `a @ x - b`, with the rank and the singular values of
/// `a`. As in LAPACK, an `rcond` that is not between 0 and 1 stands for the unit roundoff.
pub fn lstsq(a: &TracedArray, b: &TracedArray, rcond: f64) -> Result<Triple> {
    let [m, n] = dimensions(a)?;
    if b.ndim() == 0 || b.shape()[b.ndim().saturating_sub(2)] != m {
        let (a, b) = (display_shape(a.shape()), display_shape(b.shape()));
        fail!(LinAlg, "Incompatible dimensions: {a} and {b}");
    }
    if b.ndim() == 1 {
        let (x, rank, s) = lstsq(a, &b.expand(1)?, rcond)?;
        return Ok((x.with_shape(&x.shape()[..x.ndim() - 1])?, rank, s));
    }
    let rcond = if rcond > 0.0 && rcond < 1.0 { rcond } else { f64::EPSILON / 2.0 };
    let sides = b.shape()[b.ndim() - 1];
    let results = each([a, b], |[a, b]| {
        if m * n == 0 {
            let rank = Tensor::zeros(&[]).cast(Dtype::I32);
            return [Tensor::zeros(&[n, sides]), rank, Tensor::zeros(&[0])];
        }
        let Inverse { matrix, u, s, v, kept } = Inverse::new(a, [m, n], rcond);
        // Applying the factors in turn leaves a smaller residual than applying their product, but
        // only the product has a derivative at repeated singular values.
        let along = u.t().times(b) * down(&reciprocals(&s, &kept));
        let [x] = Routine::Known(Rule::Same).of(&[&matrix.times(b), &v.times(along)]);
        [x, kept.sum().cast(Dtype::I32), s]
    })?;
    Ok(results.into())
}

/// A matrix's pseudo-inverse and its SVD.
struct Inverse {
    matrix: Tensor,
    u: Tensor,
    s: Tensor,
    v: Tensor,
    /// Whether each singular value is above the cut.
    kept: Tensor,
}

impl Inverse {
    fn new(a: &Tensor, [m, n]: [usize; 2], rcond: f64) -> Inverse {
        if m < n {
            let Inverse { matrix, u, s, v, kept } = Inverse::new(&a.t(), [n, m], rcond);
            return Inverse { matrix: matrix.t(), u: v, s, v: u, kept };
        }
        let [u, s, v] = thin_svd(a);
        // A cut at rounding error stays at rounding error.
        let single =
            if rcond > 0.0 { rcond.max(m as f64 * f64::from(f32::EPSILON)) } else { rcond };
        let kept = s.greater(s.at(0) * Tensor::threshold(rcond, single));
        let matrix = (&v * reciprocals(&s, &kept)).times(u.t());
        let [matrix] = Routine::Known(Rule::Pinv).of(&[a, &matrix, &u, &s, &v, &kept]);
        Inverse { matrix, u, s, v, kept }
    }
}

fn reciprocals(s: &Tensor, kept: &Tensor) -> Tensor {
    kept.select(1.0 / s, 0.0)
}

/// The tangent of the pseudo-inverse `x` of a matrix that is not wide.
pub(super) fn pinv_tangent(
    [a, _, u, s, v, kept]: [Tensor; 6],
    x: &Tensor,
    da: &Tensor,
) -> Result<Tensor> {
    let [m, n] = dimensions(a.array()?)?;
    // Free of singular vectors, so its own derivatives hold at repeated singular values too.
    let full_rank = || {
        let inside = -x.times(da).times(x);
        if m == n {
            return inside;
        }
        inside + x.times(x.t()).times(da.t() - da.t().times(&a).times(x))
    };
    // By divided differences of the reciprocals, which is exact even if what is cut is not zero.
    let truncated = || {
        let (moved, f) = (da.times(&v), reciprocals(&s, &kept));
        let within = u.t().times(&moved);
        let [kept_i, s_i, f_i] = &[&kept, &s, &f].map(down);
        let inputs = [&within, &within.t(), kept_i, &kept, s_i, &s, f_i, &f];
        let middle = entrywise(inputs, |[entry, mirror, kept_i, kept_j, s_i, s_j, f_i, f_j]| {
            let quotient = |sign: f64| {
                let one_kept =
                    (kept_i | kept_j).select((f_i + sign * f_j) / (s_i + sign * s_j), 0.0);
                (kept_i & kept_j).select(sign * f_i * f_j, one_kept)
            };
            0.5 * ((entry + mirror) * quotient(-1.0) + (entry - mirror) * quotient(1.0))
        });
        let inside = v.times(middle.t()).times(u.t());
        if m == n {
            return inside;
        }
        inside + (&v * &f).times(((moved - u.times(within)) * f).t())
    };
    Ok(cond(&kept.at(-1), full_rank, truncated))
}
