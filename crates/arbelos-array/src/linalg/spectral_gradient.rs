//! The gradient of a function of eigenvalues or singular values, as a step with its own derivative.
//!
//! The gradient is `u diag(g) vᵀ`, where `g` has the slopes in the values `s`. The vectors have no
//! derivative where two values meet, but this product does: it turns by `(gᵢ - gⱼ) / (sᵢ - sⱼ)`.
//! For a symmetric function that has a limit, the ratio of the rates at which its two parts grow as
//! the values spread apart.

use std::sync::Arc;

use arbelos_ir::{Op, Result, Val, entry};
use serde::{Deserialize, Serialize};

use super::matrix::{down, entrywise, inner, mirrored, positions};
use super::spectral::{noise, reciprocal};
use super::stack::dimensions;
use crate::tensor::{Tensor, wrap};
use crate::{SolverRule, TracedArray, Variation, with_tangents, with_transpose};

/// The rules of the two steps, whose first arguments are the matrix, `u`, `s` and `v`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SpectralRule {
    is_symmetric: bool,
}

entry!("spectral_rule", SpectralRule as dyn SolverRule);

/// The tangents of the eigenvalues of `a`, given the results of `eigh`.
pub(super) fn eigenvalue_tangents(
    a: &TracedArray,
    [w, v]: [Tensor; 2],
    da: Tensor,
) -> Result<TracedArray> {
    value_tangents([mirrored(&a.into()), v.clone(), w, v], mirrored(&da), true)
}

/// The tangents of the singular values of `a`, given `u`, `s` and `v`.
pub(super) fn singular_value_tangents(
    a: &TracedArray,
    [u, s, v]: [Tensor; 3],
    da: Tensor,
) -> Result<TracedArray> {
    value_tangents([a.into(), u.at((.., ..a.shape()[1])), s, v], da, false)
}

fn value_tangents(fixed: [Tensor; 4], da: Tensor, is_symmetric: bool) -> Result<TracedArray> {
    let body = |fixed: &[Tensor], da: &[Tensor]| {
        let [_, u, _, v]: [Tensor; 4] = wrap(Ok(fixed));
        Ok(vec![inner(u.t(), da[0].times(v).t(), 1)])
    };
    let rule = Arc::new(SpectralRule { is_symmetric });
    with_transpose("spectral_tangents", [&fixed, &[da]], body, rule)?.remove(0).into_array()
}

impl SolverRule for SpectralRule {
    fn transpose(self: Arc<Self>, fixed: &[Tensor], cotangents: &[Tensor]) -> Result<Vec<Tensor>> {
        let gradient = |args: &[Tensor]| {
            let [_, u, _, v, g]: [Tensor; 5] = wrap(Ok(args));
            Ok(vec![(u * g).times(v.t())])
        };
        with_tangents("spectral_gradient", &[fixed, cotangents].concat(), gradient, self)
    }

    fn tangents(self: Arc<Self>, at: Variation) -> Result<Vec<Tensor>> {
        let ([a, u, s, v, g], [da, .., dg]) = (at.args, at.tangents) else {
            return Err(arbelos_ir::archive::invalid("a spectral gradient lacks arguments"));
        };
        let [da, dg] =
            [(da, a), (dg, g)].map(|(d, x)| d.clone().unwrap_or_else(|| x.full_like(0.0)));
        let [m, n] = dimensions(a.array()?)?;
        let (moved, noise, [i, j]) = (da.times(v), noise(s, m), positions(v));
        let within = u.t().times(&moved);
        let rate = |x| entrywise([x], |[x]| x.like(f64::NAN).apply2(Op::SpreadRate, x));
        let (s_rate, g_rate) = (&rate(s), &rate(g));
        let [s_i, g_i, s_rate_i, g_rate_i] = &[s, g, s_rate, g_rate].map(down);
        let turned = &within.t();
        let inputs = [
            &i, &j, s, g, s_rate, g_rate, s_i, g_i, s_rate_i, g_rate_i, &noise, &within, turned,
            &dg,
        ];
        let middle = entrywise(inputs, |[i, j, sides @ .., noise, entry, mirror, dg]| {
            // Both entries of a pair take its values in one order, so they share one quotient.
            let ordered = |first: usize| {
                std::array::from_fn(|k| i.lt(j).select(sides[first + k], sides[4 - first + k]))
            };
            let (first, second): ([Val; 4], [Val; 4]) = (ordered(0), ordered(4));
            let together = divided_difference(first, second, noise);
            let turned = match self.is_symmetric {
                true => together * entry,
                false => {
                    let apart = divided_difference(first, second.map(|x| -x), noise);
                    0.5 * (together * (entry + mirror) + apart * (entry - mirror))
                }
            };
            i.eq(j).select(dg, turned)
        });
        let mut found = u.times(middle).times(v.t());
        if m > n {
            let ratios = entrywise([s, g, s_rate, g_rate, &noise], |[side @ .., noise]| {
                divided_difference(side, [noise.like(0.0); 4], noise)
            });
            found += ((moved - u.times(within)) * ratios).times(v.t());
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
    let is_close = gap.abs().le(near * values + noise);
    let is_near = is_close | rise.abs().le(near * slopes);
    // The limit has no derivative of its own, which must not pass for zero.
    let limit = limit.apply2(Op::Unknown, is_close.select(slopes, 0.0));
    let error = (rise - gap * limit).abs();
    let allowed = 10.0 * near * (slopes + values * limit.abs()) + 4.0 * noise * limit.abs();
    (is_near & error.le(allowed)).select(limit, rise * reciprocal(gap, noise))
}
