//! Energies on meshes: from one instance's formula to the global Newton step.
//!
//! An attribute is a traced array over free symbols, each of which reads data or follows a
//! connection (`scene`). Unfolding those symbols gives a plain function of data for each mix of
//! kinds that occurs (`formula`). Its local derivatives are projected (`projection`), run on
//! tiles of instances and added into a block-sparse matrix (`assemble`), which is then solved with
//! (`solve`). Newton's method and the derivatives of its result build on that (`minimizer`).
//!
//! ```
//! use arbelos_array::{Spec, Dtype, Ufunc};
//! use arbelos_cpu::Backend;
//! use arbelos_ir::{Buffer, Element};
//! use arbelos_mesh::{Minimizer, Projection, Scene};
//!
//! let scene = Scene::new(Backend::from_environment()?)?;
//! let points = scene.primitive("points", 2, false)?;
//! let data = Buffer::collect(Element::F64, [3.0, 4.0].map(f64::to_bits).into_iter());
//! let x = points.attribute("x", &Spec::new(&[2], Dtype::F64), data)?;
//! scene.add_energy(&Ufunc::Multiply.apply(&[&x, &x])?, Projection::Abs, None, None)?;
//!
//! let mut newton = Minimizer::new(&scene, &[x], Vec::new())?;
//! assert_eq!(newton.energy(&|| Ok(()))?, 25.0);
//! assert_eq!(newton.gradient(&|| Ok(()))?[0].values, [6.0, 8.0]);
//! # Ok::<(), arbelos_ir::Error>(())
//! ```
#![forbid(unsafe_code)]

mod assemble;
mod formula;
mod minimizer;
mod projection;
mod scene;
mod solve;

use arbelos_ir::{Error, ErrorKind, Result};
use bytemuck::Zeroable;

pub use arbelos_sparse::Csr;
pub use minimizer::{
    Equilibrium, Factorization, Hooks, MinimizeOptions, Minimizer, Shaped, StepStatistics,
};
pub use projection::Projection;
pub use scene::{
    Attribute, AttributeImage, Connection, Primitive, Scene, SceneFunction, SceneImage, Term,
};
pub use solve::{SolveMethod, SolveOptions};

/// A vector whose size comes from the user's input, and so may be more than there is.
fn zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        let megabytes = len.saturating_mul(size_of::<T>()) >> 20;
        Error::new(ErrorKind::Limit, format!("the scene needs {megabytes} MB more than there are"))
    })
}
