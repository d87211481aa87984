//! Optimal control, predictive control and moving-horizon estimation.
//!
//! A [`ControlProblem`] is built inside a compiled function, and is compiled with it. So a solve can
//! be differentiated, batched, saved and exported as C.
//!
//! ```
//! use arbelos::control::{Bounds, ControlProblem, Start};
//! use arbelos::{Array, Tensor, compile};
//!
//! // Brings a mass to rest at the origin in two seconds, with the least effort.
//! let plan = compile(|[x0]| {
//!     let step = |_: &Tensor, x: &Tensor, u: &Tensor, _: &Tensor| {
//!         Tensor::stack(&[x.at(0) + 0.1 * x.at(1), x.at(1) + 0.1 * u.at(0)], 0)
//!     };
//!     let solved = ControlProblem::builder(20, [2, 1], step)
//!         .residuals(|_, _, u, _| u.clone())
//!         .terminal_constraints(|x, _| x.clone())
//!         .build()
//!         .and_then(|problem| {
//!             let problem = problem.control_bounds(-1.2, 1.2).state_bounds(Bounds::new(-2.0, 2.0));
//!             problem.solve(&Start::Fixed(x0.clone()), &problem.guess(&x0, 0.0, 0.0))
//!         });
//!     Tensor::from(solved.map(|end| end.u))
//! });
//! let forces = plan.call([Array::from([1.0, 0.0])])?.to_vec::<f64>()?;
//! assert!((forces[0] + 1.2).abs() < 1e-6 && (forces[19] - 1.2).abs() < 1e-6);
//! # Ok::<(), arbelos::Error>(())
//! ```

pub use arbelos_solve::control::{
    Bounds, ControlBuilder, ControlProblem, ControlSolution, ControlState, Culprit, Hessian,
    MAX_ITERATIONS, Prepared, Sizes, Start, TOLERANCE,
};
pub use arbelos_solve::nlp::Status;
