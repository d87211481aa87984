//! Polynomials with short chains of dependent operations.

use crate::Val;

/// The polynomial with these coefficients, at least three and the constant term first.
pub fn polynomial<'b>(x: Val<'b>, coefficients: &[f64]) -> Val<'b> {
    // The constant term is the largest, so it comes last and is rounded only once.
    x.fma(estrin(x, &coefficients[1..]), coefficients[0])
}

/// Estrin's scheme. The builder shares the repeated squares of `x`.
fn estrin<'b>(x: Val<'b>, coefficients: &[f64]) -> Val<'b> {
    if let [constant] = coefficients {
        return x.like(*constant);
    }
    let squarings = (coefficients.len() - 1).ilog2();
    let (low, high) = coefficients.split_at(1 << squarings);
    let (low, high) = (estrin(x, low), estrin(x, high));
    (0..squarings).fold(x, |power, _| power * power).fma(high, low)
}
