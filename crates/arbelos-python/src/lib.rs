//! `arbelos._core`: the part of the Python package that is on the path of every call or operation.
//!
//! A cached call stays here from end to end: `dispatch` walks the arguments (`tree`, `key`), finds
//! a `program`, runs it, and builds NumPy arrays (`ndarray`). While tracing, `traced` and `operand`
//! turn Python's operators into the array layer's. NumPy's signatures are left to Python. The
//! other modules bind the crates of solvers, scenes, files, source code and the GPU.

mod algorithms;
#[cfg(target_os = "linux")]
mod allocator;
mod arithmetic;
mod cache;
mod control;
mod cuda;
mod dispatch;
mod dlpack;
mod equations;
mod errors;
mod guards;
mod key;
mod least_squares;
mod linalg;
mod mesh;
mod minimizer;
mod ndarray;
mod nlp;
mod operand;
mod primitives;
mod program;
mod quadratic;
mod region;
mod saving;
mod signals;
mod sites;
mod source;
mod traced;
mod transforms;
mod tree;

#[cfg(target_os = "linux")]
use allocator::Allocator;
#[cfg(not(target_os = "linux"))]
use mimalloc::MiMalloc as Allocator;
use pyo3::prelude::*;

/// An attribute of a Python module, imported on first use.
macro_rules! python {
    ($py:expr, $module:literal, $name:literal) => {{
        static ITEM: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        ITEM.import($py, $module, $name)
    }};
}
use python;

/// A table of Python functions that are one expression each, in which `?` raises.
macro_rules! functions {
    ($($(#[$meta:meta])* $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[pyo3::pyfunction]
        $(#[$meta])*
        pub(crate) fn $name($($arg: $type),*) -> $crate::errors::Outcome<$result> {
            Ok($body)
        }
    )*};
}
use functions;

/// The same, for all the methods of a class.
macro_rules! methods {
    ($class:ident { $(
        $(#[$($meta:tt)*])* $name:ident $(<$py:lifetime>)? ($($args:tt)*) -> $result:ty = $body:expr;
    )* }) => {
        #[pyo3::pymethods]
        impl $class {$(
            $(#[$($meta)*])*
            fn $name $(<$py>)? ($($args)*) -> $crate::errors::Outcome<$result> {
                Ok($body)
            }
        )*}
    };
}
use methods;

/// Tracing and the embedded solver make many small objects.
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

type Object<'py> = Bound<'py, PyAny>;

#[pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        algorithms::{
            deviation, einsum, fit_table, fourier, interp, is_in, mean, monotone_slopes,
            order_statistics, partition, rotation, search_sorted, table_at, var,
        },
        arithmetic::Arithmetic,
        cache::Specialisation,
        control::Control,
        cuda::{DeviceArray, open_device},
        dispatch::Dispatcher,
        dlpack::is_on_device,
        equations::{Integrator, check_scheme, discretize, root},
        least_squares::LeastSquares,
        linalg::{
            cholesky, det, eig, eigh, eigvals, eigvalsh, expm, inv, lstsq, lu_factor, lu_solve,
            norm, pinv, qr, slogdet, solve, solve_lyapunov, solve_riccati, solve_triangular, svd,
            svdvals, try_cholesky,
        },
        mesh::{Attribute, Connection, Primitive, Scene, SceneFunction, Term},
        minimizer::{Equilibrium, Factorization, Minimizer},
        ndarray::interleaved,
        nlp::{Problem, Solver},
        primitives::{
            accumulate, add_at, apply, arange, as_traced, astype, broadcast_to, by_precision,
            concatenate, copy, dependencies, diagonal, formulas, full, is_contiguous, is_same,
            is_tracing, is_weak, known, label, matmul, memory_order, permute, reduce, reshape,
            select, share_ties, shares_storage, sort, stop_gradient, sum_of_products, symbol,
            ufunc_names, windows, with_weak,
        },
        program::{Program, backends, threads},
        quadratic::qpsol,
        region::{
            Body, Region, add_in_place, base, blank, concrete, distance, failures, folded,
            is_buffer, is_constant, is_stale, link, mark, partners, placed, placement,
            promise_range, range_of, require, restore, restrided, set_concrete, storage_key,
            strided, trace_size, untraced, version, window,
        },
        saving::{decode, encode, read_file, write_file},
        sites::{current_site, enter_site, place_of, site_of},
        source::{export, regroup, rounding_errors},
        traced::Tracer,
        transforms::{
            callback, custom_jvp, jacobian, jvp, scan, sparse_derivative, value_and_grad, vjp, vmap,
        },
        tree::{TreeDef, flatten, register_fields, register_node, registered},
    };

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        arbelos_ir::interrupt::set_hook(crate::signals::hook);
        Ok(())
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
