//! Pseudo-inverses and least squares, by the SVD.

use arbelos_ir::{Result, Val, fail};

use super::matrix::{column, compose, formula, minus, plus, times, zeros};
use super::routine::{Routine, Rule};
use super::spectral::{thin_svd, upright};
use super::stack::{dimensions, each};
use crate::elementwise::elementwise;
use crate::layout::display_shape;
use crate::{Dtype, TracedArray, Ufunc, cond, matmul};

/// The pseudo-inverse. Singular values up to `rcond` times the largest count as zero.
pub fn pinv(a: &TracedArray, rcond: f64) -> Result<TracedArray> {
    let [m, n] = dimensions(a)?;
    let [inverse] = each([a], |[a]| match a.size() {
        0 => Ok([zeros(&[n, m])?]),
        _ => Ok([Inverse::new(a, rcond)?.matrix]),
    })?;
    Ok(inverse)
}

/// The shortest `x` that minimises the norm of `a @ x - b`, with the rank and the singular values of
/// `a`. As in LAPACK, an `rcond` that is not between 0 and 1 stands for the unit roundoff.
pub fn lstsq(
    a: &TracedArray,
    b: &TracedArray,
    rcond: f64,
) -> Result<(TracedArray, TracedArray, TracedArray)> {
    let [m, n] = dimensions(a)?;
    if b.ndim() == 0 || b.shape()[b.ndim().saturating_sub(2)] != m {
        let (a, b) = (display_shape(a.shape()), display_shape(b.shape()));
        fail!(LinAlg, "Incompatible dimensions: {a} and {b}");
    }
    if b.ndim() == 1 {
        let (x, rank, s) = lstsq(a, &column(b)?, rcond)?;
        return Ok((x.with_shape(&x.shape()[..x.ndim() - 1])?, rank, s));
    }
    let rcond = if rcond > 0.0 && rcond < 1.0 { rcond } else { f64::EPSILON / 2.0 };
    let results = each([a, b], |[a, b]| {
        if a.size() == 0 {
            return Ok([
                zeros(&[n, b.shape()[1]])?,
                TracedArray::full(&[], Dtype::I32, 0.0)?,
                zeros(&[0])?,
            ]);
        }
        let Inverse { matrix, u, s, v, kept } = Inverse::new(a, rcond)?;
        // Applying the factors in turn leaves a smaller residual than applying their product, but
        // only the product has a derivative at repeated singular values.
        let along = times(&matmul(&u.transpose(), b)?, &column(&reciprocals(&s, &kept)?)?)?;
        let [x] =
            Routine::Known(Rule::Same).apply(&[&matmul(&matrix, b)?, &matmul(&v, &along)?])?;
        Ok([x, kept.reduce(Ufunc::Add, &[0], false)?.astype(Dtype::I32)?, s])
    })?;
    Ok(results.into())
}

/// A matrix's pseudo-inverse and its SVD.
struct Inverse {
    matrix: TracedArray,
    u: TracedArray,
    s: TracedArray,
    v: TracedArray,
    /// Whether each singular value is above the cut.
    kept: TracedArray,
}

impl Inverse {
    fn new(a: &TracedArray, rcond: f64) -> Result<Inverse> {
        let tall = upright(a);
        let [u, s, v] = thin_svd(&tall)?;
        // A cut at rounding error stays at rounding error.
        let single = if rcond > 0.0 {
            rcond.max(tall.shape()[0] as f64 * f64::from(f32::EPSILON))
        } else {
            rcond
        };
        let kept = elementwise(&[&s, &s.row(0)], Dtype::Bool, |x| {
            x[0].gt(x[1] * x[1].threshold(rcond, single))
        })?;
        let matrix = matmul(&times(&v, &reciprocals(&s, &kept)?)?, &u.transpose())?;
        let [matrix] = Routine::Known(Rule::Pinv).apply(&[&tall, &matrix, &u, &s, &v, &kept])?;
        Ok(match tall.shape() == a.shape() {
            true => Inverse { matrix, u, s, v, kept },
            false => Inverse { matrix: matrix.transpose(), u: v, s, v: u, kept },
        })
    }
}

fn reciprocals(s: &TracedArray, kept: &TracedArray) -> Result<TracedArray> {
    formula(&[s, kept], |x| x[1].select(1.0 / x[0], 0.0))
}

/// The tangent of the pseudo-inverse `x` of a matrix that is not wide.
pub(super) fn pinv_tangent(
    args: &[TracedArray],
    x: &TracedArray,
    da: &TracedArray,
) -> Result<TracedArray> {
    let (a, kept) = (&args[0], &args[5]);
    let has_full_rank = kept.row(kept.size() - 1);
    let full = || Ok(vec![full_rank_tangent(a, x, da)?]);
    Ok(cond(&has_full_rank, full, || Ok(vec![truncated_tangent(&args[2..], da)?]))?.remove(0))
}

/// Free of singular vectors, so its own derivatives hold at repeated singular values too.
fn full_rank_tangent(a: &TracedArray, x: &TracedArray, da: &TracedArray) -> Result<TracedArray> {
    let inside = formula(&[&matmul(&matmul(x, da)?, x)?], |x| -x[0])?;
    if a.shape()[0] == a.shape()[1] {
        return Ok(inside);
    }
    let outside = minus(&da.transpose(), &matmul(&matmul(&da.transpose(), a)?, x)?)?;
    plus(&inside, &matmul(&matmul(x, &x.transpose())?, &outside)?)
}

/// By divided differences of the reciprocals, which is exact even if what is cut is not zero.
fn truncated_tangent(factors: &[TracedArray], da: &TracedArray) -> Result<TracedArray> {
    let [u, s, v, kept] = [0, 1, 2, 3].map(|k| &factors[k]);
    let (moved, f) = (matmul(da, v)?, reciprocals(s, kept)?);
    let within = matmul(&u.transpose(), &moved)?;
    let down = [column(kept)?, column(s)?, column(&f)?];
    let inputs = [&within, &within.transpose(), &down[0], kept, &down[1], s, &down[2], &f];
    let inner = formula(&inputs, |x| {
        let quotient = |sign: f64| -> Val {
            let one_kept = (x[2] | x[3]).select((x[6] + sign * x[7]) / (x[4] + sign * x[5]), 0.0);
            (x[2] & x[3]).select(sign * x[6] * x[7], one_kept)
        };
        0.5 * ((x[0] + x[1]) * quotient(-1.0) + (x[0] - x[1]) * quotient(1.0))
    })?;
    let inside = compose(v, &inner.transpose(), u)?;
    if u.shape()[0] == u.shape()[1] {
        return Ok(inside);
    }
    let outside = times(&minus(&moved, &matmul(u, &within)?)?, &f)?;
    plus(&inside, &matmul(&times(v, &f)?, &outside.transpose())?)
}
