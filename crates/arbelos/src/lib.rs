//! A compiler for numerical models: array code in, exact derivatives and native SIMD code out.
//!
//! A model is a Rust function of [`Tensor`]s, which record what is done to them. [`compile`] turns
//! it into machine code for the shapes of the [`Array`]s that it is called with. [`grad`], [`jac`],
//! [`vmap`] and the rest work inside such a function, in any composition.
//!
//! ```
//! use arbelos::{Array, Tensor, compile, grad, vmap};
//!
//! fn energy(x: &Tensor) -> Tensor {
//!     (1.0 - x.at(0).cos()) + 0.5 * x.at(1).square()
//! }
//!
//! let slopes = compile(|[states]| vmap([states], |[x]| grad(energy)(&x)));
//! let found = slopes.call([Array::from([[0.0, 2.0], [0.0, -3.0]])])?;
//! assert_eq!(found.shape(), [2, 2]);
//! assert_eq!(found.to_vec::<f64>()?, [0.0, 2.0, 0.0, -3.0]);
//! # Ok::<(), arbelos::Error>(())
//! ```
//!
//! Broadcasting, indexing and type promotion are NumPy's. Operators cannot return a `Result`, so a
//! mistake such as a wrong shape travels on in the tensor, and the call returns it with its line.

#![forbid(unsafe_code)]

/// The manual's page, so that its example is tested.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

mod compiled;
#[cfg(feature = "solvers")]
pub mod control;
mod extension;
#[cfg(feature = "mesh")]
pub mod mesh;
#[cfg(feature = "solvers")]
pub mod optimize;
#[cfg(feature = "solvers")]
pub mod simulate;
mod sparse;

pub use arbelos_array::linalg::general::Time;
pub use arbelos_array::tensor::{
    Array, NewAxis, Scalar, Subscript, Tensor, Tensors, cond, grad, hess, jac, jvp, scan, switch,
    value_and_grad, vjp, vmap, while_loop,
};
pub use arbelos_array::{Dtype, Extrapolation, Interpolant, Interpolation, carry};
pub use arbelos_cpu::{Backend, InstructionSet};
pub use arbelos_ir::{Error, ErrorKind, Result};
pub use arbelos_source::c::{Files as CFiles, Options as COptions};
pub use compiled::{Compiled, Lowered, compile};
pub use extension::{callback, custom_jvp};
pub use sparse::{SparseArray, SparseTensor, sparse_hess, sparse_jac};
