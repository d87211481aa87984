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

/// Tracing and the embedded solver make many small objects.
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

type Object<'py> = Bound<'py, PyAny>;

#[pymodule]
mod _core {
    #[pymodule_export]
    use crate::algorithms::{
        deviation, einsum, fit_spline, interp, mean, rotation, search_sorted, spline_at, var,
    };
    #[pymodule_export]
    use crate::arithmetic::Arithmetic;
    #[pymodule_export]
    use crate::cache::Specialisation;
    #[pymodule_export]
    use crate::cuda::{DeviceArray, open_device};
    #[pymodule_export]
    use crate::dispatch::Dispatcher;
    #[pymodule_export]
    use crate::dlpack::is_on_device;
    #[pymodule_export]
    use crate::equations::{Integrator, check_scheme, discretize, root};
    #[pymodule_export]
    use crate::least_squares::LeastSquares;
    #[pymodule_export]
    use crate::linalg::{
        cholesky, det, eigh, eigvalsh, inv, lstsq, norm, pinv, qr, slogdet, solve, svd, svdvals,
    };
    #[pymodule_export]
    use crate::mesh::{Attribute, Connection, Minimizer, Primitive, Scene, Term};
    #[pymodule_export]
    use crate::nlp::{Problem, Solver};
    #[pymodule_export]
    use crate::primitives::{
        accumulate, add_at, apply, arange, as_traced, astype, broadcast_to, by_precision,
        concatenate, copy, dependencies, diagonal, formulas, full, is_contiguous, is_same,
        is_tracing, is_weak, known, label, matmul, memory_order, permute, reduce, reshape, select,
        share_ties, shares_storage, sort, stop_gradient, sum_of_products, symbol, ufunc_names,
        windows, with_weak,
    };
    #[pymodule_export]
    use crate::program::{Program, backends, threads};
    #[pymodule_export]
    use crate::quadratic::qpsol;
    #[pymodule_export]
    use crate::region::{
        Body, Region, add_in_place, base, blank, concrete, distance, failures, folded, is_buffer,
        is_constant, is_stale, link, mark, partners, placed, placement, promise_range, range_of,
        require, restore, restrided, set_concrete, storage_key, strided, trace_size, untraced,
        version, window,
    };
    #[pymodule_export]
    use crate::saving::{decode, encode, read_file, write_file};
    #[pymodule_export]
    use crate::sites::{current_site, enter_site, place_of, site_of};
    #[pymodule_export]
    use crate::source::{export, regroup, rounding_errors};
    #[pymodule_export]
    use crate::traced::Tracer;
    #[pymodule_export]
    use crate::transforms::{
        callback, custom_jvp, jacobian, jvp, scan, sparse_derivative, value_and_grad, vjp, vmap,
    };
    #[pymodule_export]
    use crate::tree::{TreeDef, flatten, register_fields, register_node, registered};

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        arbelos_ir::interrupt::set_hook(crate::signals::hook);
        Ok(())
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
