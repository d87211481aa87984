//! Solvers as steps of a program: optimisation, control, fitting, roots and differential equations.
//!
//! A solver runs natively on compiled functions of the model (`program`), or where it is small is
//! itself traced, so that it runs across lanes. Either way its derivative is a rule in array code,
//! from what defines its solution. No iteration is differentiated.
//!
//! The solvers of other libraries are in `arbelos-native`, behind the traits [`nlp::NlpSolver`] and
//! [`ode::driver::Integrator`].
//!
//! ```
//! use arbelos_array::tensor::trace;
//! use arbelos_array::{Dtype, Spec};
//! use arbelos_ir::{Value, interpret};
//! use arbelos_solve::{Newton, root};
//!
//! let square_root = trace(&[Spec::new(&[], Dtype::F64)], |a| {
//!     root(Newton::default(), &1.0.into(), |x| x.square() - &a[0])
//! })?;
//! let found = interpret(square_root.function(), vec![Value::from(9.0)], &|| Ok(()))?;
//! assert_eq!(found[0].bits(), 3f64.to_bits());
//! # Ok::<(), arbelos_ir::Error>(())
//! ```

mod algebra;
pub mod control;
mod curvature;
mod degree;
pub mod least_squares;
mod linear;
pub mod nlp;
pub mod ode;
mod panics;
mod program;
mod root;

pub use degree::degree;
pub use root::{Newton, root};

/// The kinds of entry that this crate has in a file. Differential equations will run on `I`.
pub const fn kinds<I: ode::driver::Integrator>() -> [arbelos_ir::archive::Kind; 11] {
    [
        root::Root::KIND,
        linear::Systems::KIND,
        least_squares::LeastSquares::KIND,
        least_squares::Fitting::KIND,
        nlp::Problem::KIND,
        nlp::Minimisation::KIND,
        ode::System::kind::<I>(),
        ode::Flow::KIND,
        ode::Linear::KIND,
        ode::Adjoint::KIND,
        control::Optimum::KIND,
    ]
}
