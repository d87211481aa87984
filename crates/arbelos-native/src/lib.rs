//! The drivers of the solver libraries: `diffsol`, POUNCE, Ipopt and Clarabel.
//!
//! Each implements a trait of `arbelos-solve`, which has the problems and their derivative rules.
//! The libraries take minutes to build, and no other crate names them. [`Quadratic`] has methods of
//! its own, and falls back on Clarabel.
//!
//! ```
//! use arbelos_array::tensor::{Tensor, trace};
//! use arbelos_ir::interpret;
//! use arbelos_native::Diffsol;
//! use arbelos_solve::ode::{Equation, Method, Settings, odeint};
//!
//! let decay = trace(&[], |_| {
//!     let rate = Box::new(|_: &Tensor, x: &Tensor| -x);
//!     let equation = Equation { rate, mass: None, events: Vec::new() };
//!     let settings = Settings::new(Method::Bdf, vec![1e-10], 1e-10);
//!     let (zero, one) = (Tensor::from(0.0), Tensor::from(1.0));
//!     Ok(odeint::<Diffsol>(equation, &settings, [&zero, &one], &one, None, None)?.0)
//! })?;
//! let end = interpret(decay.function(), Vec::new(), &|| Ok(()))?;
//! assert!((f64::from_bits(end[0].bits()) - (-1f64).exp()).abs() < 1e-8);
//! # Ok::<(), arbelos_ir::Error>(())
//! ```

mod dense_lu;
mod integrator;
mod interpolation;
mod ipopt;
mod quadratic;

use arbelos_ir::archive::Kind;
pub use integrator::Diffsol;
pub use ipopt::{Ipopt, OptionValue};
pub use quadratic::Quadratic;

/// The kinds of entry that solvers have in a file, those of `arbelos-solve` included.
pub const KINDS: &[&[Kind]] =
    &[&arbelos_solve::kinds::<Diffsol>(), &[Ipopt::KIND, Quadratic::KIND]];
