//! The gradient of a function of eigenvalues or singular values, as a step with its own derivative.
//!
//! The gradient is `u diag(g) vᵀ`, where `g` has the slopes in the values `s`. The vectors have no
//! derivative where two values meet, but this product does: it turns by `(gᵢ - gⱼ) / (sᵢ - sⱼ)`.
//! For a symmetric function that has a limit, the ratio of the rates at which its two parts grow as
//! the values spread apart.

use std::sync::Arc;

use arbelos_ir::{Op, Result, Val, entry};
use serde::{Deserialize, Serialize};

use super::matrix::{
    column, column_products, compose, entries, formula, minus, mirrored, plus, times, zeros,
};
use super::spectral::{noise, reciprocal};
use crate::{SolverRule, TracedArray, matmul, with_tangents, with_transpose};

/// The rules of the two steps, whose first arguments are the matrix, `u`, `s` and `v`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SpectralRule {
    is_symmetric: bool,
}

entry!("spectral_rule", SpectralRule as dyn SolverRule);

/// The tangents of the eigenvalues of `a`, given the results of `eigh`.
pub(super) fn eigenvalue_tangents(
    a: &TracedArray,
    factors: &[TracedArray],
    da: &TracedArray,
) -> Result<TracedArray> {
    let fixed = [mirrored(a)?, factors[1].clone(), factors[0].clone(), factors[1].clone()];
    value_tangents(&fixed, mirrored(da)?, true)
}

/// The tangents of the singular values of `a`, given `u`, `s` and `v`.
pub(super) fn singular_value_tangents(
    a: &TracedArray,
    factors: &[TracedArray],
    da: &TracedArray,
) -> Result<TracedArray> {
    let u = factors[0].narrow(1, 0, a.shape()[1]);
    value_tangents(&[a.clone(), u, factors[1].clone(), factors[2].clone()], da.clone(), false)
}

fn value_tangents(
    fixed: &[TracedArray],
    da: TracedArray,
    is_symmetric: bool,
) -> Result<TracedArray> {
    let body = |fixed: &[TracedArray], da: &[TracedArray]| {
        Ok(vec![column_products(&fixed[1], &matmul(&da[0], &fixed[3])?)?])
    };
    let rule = Arc::new(SpectralRule { is_symmetric });
    Ok(with_transpose("spectral_tangents", [fixed, &[da]], body, rule)?.remove(0))
}

impl SolverRule for SpectralRule {
    fn transpose(
        self: Arc<Self>,
        fixed: &[TracedArray],
        cotangents: &[TracedArray],
    ) -> Result<Vec<TracedArray>> {
        let gradient = |args: &[TracedArray]| {
            Ok(vec![matmul(&times(&args[1], &args[4])?, &args[3].transpose())?])
        };
        with_tangents("spectral_gradient", &[fixed, cotangents].concat(), gradient, self)
    }

    fn tangents(
        self: Arc<Self>,
        args: &[TracedArray],
        _: &[TracedArray],
        tangents: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        let ([a, u, s, v, g], [da, .., dg]) = (args, tangents) else {
            return Err(arbelos_ir::archive::invalid("a spectral gradient lacks arguments"));
        };
        let given = |tangent: &Option<TracedArray>, like: &TracedArray| {
            tangent.clone().map_or_else(|| zeros(like.shape()), Ok)
        };
        let (moved, noise) = (matmul(&given(da, a)?, v)?, noise(s, a.shape()[0])?);
        let within = matmul(&u.transpose(), &moved)?;
        let rate =
            |x: &TracedArray| formula(&[x], |x| x[0].like(f64::NAN).apply2(Op::SpreadRate, x[0]));
        let rows = [s.clone(), g.clone(), rate(s)?, rate(g)?];
        let columns = rows.iter().map(column).collect::<Result<Vec<_>>>()?;
        let others = [&noise, &within, &within.transpose(), &given(dg, g)?];
        let inputs: Vec<&TracedArray> = rows.iter().chain(&columns).chain(others).collect();
        let middle = entries(within.shape(), &inputs, |i, j, x| {
            // Both entries of a pair take its values in one order, so they share one quotient.
            let ordered = |first: usize| {
                std::array::from_fn(|k| i.lt(j).select(x[first + k], x[4 - first + k]))
            };
            let (first, second): ([Val; 4], [Val; 4]) = (ordered(0), ordered(4));
            let together = divided_difference(first, second, x[8]);
            let turned = match self.is_symmetric {
                true => together * x[9],
                false => {
                    let apart = divided_difference(first, second.map(|x| -x), x[8]);
                    0.5 * (together * (x[9] + x[10]) + apart * (x[9] - x[10]))
                }
            };
            i.eq(j).select(x[11], turned)
        })?;
        let mut found = compose(u, &middle, v)?;
        if a.shape()[0] > a.shape()[1] {
            let outside = minus(&moved, &matmul(u, &within)?)?;
            let ratios = formula(&[&rows[0], &rows[1], &rows[2], &rows[3], &noise], |x| {
                divided_difference([x[0], x[1], x[2], x[3]], [x[0].like(0.0); 4], x[4])
            })?;
            found = plus(&found, &matmul(&times(&outside, &ratios)?, &v.transpose())?)?;
        }
        Ok(vec![found])
    }
}

/// `(gᵢ - gⱼ) / (sᵢ - sⱼ)`, where each side has `s`, `g`, and their rates as the values spread.
///
/// The limit stands in where the quotient would lose half of its digits, if it also accounts for
/// the numerator. If it does not, the function has a real kink.
fn divided_difference<'b>(first: [Val<'b>; 4], second: [Val<'b>; 4], noise: Val<'b>) -> Val<'b> {
    let [gap, rise, gap_rate, rise_rate] = std::array::from_fn(|k| first[k] - second[k]);
    let [values, slopes] = [0, 1].map(|k| first[k].abs() + second[k].abs());
    let (limit, near) = (rise_rate / gap_rate, gap.threshold(1e-7, 1e-3));
    let is_near = gap.abs().le(near * values + noise) | rise.abs().le(near * slopes);
    let error = (rise - gap * limit).abs();
    let allowed = 10.0 * near * (slopes + values * limit.abs()) + 4.0 * noise * limit.abs();
    (is_near & error.le(allowed)).select(limit, rise * reciprocal(gap, noise))
}
