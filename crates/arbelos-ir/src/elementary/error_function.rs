//! The error function and its complement.

use super::coefficients::{ERF, ERFC};
use super::exponential::exp_times;
use super::pair::Pair;
use super::polynomial::polynomial;
use crate::Val;

/// The error function, within 1.5 ulp.
pub fn erf(x: Val) -> Val {
    let near_zero = x.fma(polynomial(x * x, &ERF), x);
    x.abs().lt(1.0).select(near_zero, (1.0 - tail(x)).copysign(x))
}

/// `1 - erf(x)`, within 4 ulp.
pub fn erfc(x: Val) -> Val {
    x.lt(0.0).select(2.0 - tail(x), tail(x))
}

/// `erfc|x|`, which underflows before 28.
fn tail(x: Val) -> Val {
    let a = x.abs().min(28.0);
    let t = a / (a + 4.0);
    let factor = t.fma(polynomial(t - 0.375, &ERFC), 1.0) / a.fma(2.0, 1.0);
    exp_times(Pair::product(-a, a), factor)
}
