//! N-dimensional arrays with NumPy's semantics, whose operations record IR instead of computing.
//!
//! An array of up to [`MAX_UNROLLED`] elements is that many scalars, so its constants fold and its
//! zeros vanish. A larger one is a buffer, and operations on it are maps. Operations are recorded
//! in the innermost [`trace`] of the current thread, which captures what it reads from outer ones.
//!
//! ```
//! use arbelos_array::{TracedArray, Dtype, Spec, Ufunc, trace};
//!
//! let traced = trace(&[Spec::new(&[3], Dtype::F64)], |x| {
//!     let squares = Ufunc::Multiply.apply(&[&x[0], &x[0]])?;
//!     Ok(vec![squares.reduce(Ufunc::Add, &[0], false)?])
//! })?;
//! assert_eq!(traced.function().op_count(), 5);
//! # Ok::<(), arbelos_ir::Error>(())
//! ```
#![forbid(unsafe_code)]

mod aliasing;
mod array;
mod concrete;
mod control;
mod derivatives;
mod domain;
mod dtype;
mod einsum;
mod elementwise;
mod expression;
mod external;
mod fourier;
mod index;
mod inspection;
mod interpolation;
mod join;
mod layout;
pub mod linalg;
mod memory_order;
mod moments;
mod omitted;
mod product;
mod ranges;
mod recorder;
mod reduce;
mod region;
mod rules;
mod saved;
mod signature;
mod solver_rule;
mod sort;
mod sparse;
mod storage;
mod switches;
pub mod tensor;
mod traced;
mod ufunc;
mod view;

pub use arbelos_transform::{Pattern, batch, optimise, prepare};
pub use array::{MAX_UNROLLED, Spec, TracedArray};
pub use control::{cond, scan, vmap, while_loop};
pub use derivatives::{jacobian, jvp, value_and_grad, vjp};
pub use domain::{Domain, Owner};
pub use dtype::Dtype;
pub use elementwise::elementwise;
pub use external::{Callback, callback, custom_jvp, solver};
pub use fourier::fourier;
pub use index::Index;
pub use inspection::{Failure, trace_size};
pub use interpolation::{Extrapolation, Interpolant, Interpolation, monotone_slopes};
pub use join::{concatenate, stack};
pub use layout::{Shape, broadcast_shapes, display_shape};
pub use linalg::multiply::{matmul, strict_matmul, strict_sum_of_products, sum_of_products};
pub use memory_order::in_kept_order;
pub use moments::Sample;
pub use recorder::{is_tracing, untraced};
pub use region::{Body, Region, Slot};
pub use rules::{with_tangents, with_transpose};
pub use saved::{Saved, Subject};
pub use solver_rule::{SolverRule, Variation};
pub use sparse::{Sparse, sparse_hessian, sparse_jacobian};
pub use traced::{Traced, close, from_values, specs, to_values, trace};
pub use ufunc::Ufunc;
