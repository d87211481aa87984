//! The elementary functions, as formulas over `f64` in simpler operations.
//!
//! The interpreter runs these formulas and the emitters inline them, so all give the same bits.
//! They are written for vectors: no tables, no integer products or conversions, and selects in
//! place of branches, except that rare arguments go to a [`patch`](crate::Val::patch).
//!
//! Each function states its largest error in units in the last place (ulp), as measured against
//! mpmath over the whole range. Zeros, infinities and NaNs give the results of C99's Annex F.

#[rustfmt::skip]
mod coefficients;
mod error_function;
mod exponential;
mod float;
mod gamma;
mod hyperbolic;
mod inverse_trigonometric;
mod logarithm;
mod pair;
mod polynomial;
mod power;
mod remainder;
mod trigonometric;

pub use coefficients::{HALF_PI, TWO_OVER_PI};
pub use error_function::{erf, erfc};
pub use exponential::{exp, exp2, expm1};
pub use gamma::{log_gamma, polygamma};
pub use hyperbolic::{acosh, asinh, atanh, cosh, sech2, sinh, tanh};
pub use inverse_trigonometric::{acos, asin, atan, atan2};
pub use logarithm::{log, log1p, log2, log10};
pub use power::{cbrt, hypot, pow};
pub use remainder::{fmod, long_reduce};
pub use trigonometric::{cos, sin, tan};
