//! The array layer's linear algebra, under `arbelos._numpy.linalg`.

use arbelos_array::{TracedArray, linalg};
use pyo3::prelude::*;

use crate::errors::Outcome;
use crate::operand::Operand;
use crate::traced::Tracer;
use crate::transforms::values;

type Made = Outcome<Tracer>;
type Many = Outcome<Vec<Tracer>>;

fn several<const N: usize>(results: impl Into<[TracedArray; N]>) -> Many {
    Ok(values(results.into().into()))
}

#[pyfunction]
pub(crate) fn solve(a: Operand, b: Operand) -> Made {
    Ok(Tracer::value(linalg::solve(&a.0, &b.0)?))
}

#[pyfunction]
pub(crate) fn inv(a: Operand) -> Made {
    Ok(Tracer::value(linalg::inv(&a.0)?))
}

#[pyfunction]
pub(crate) fn det(a: Operand) -> Made {
    Ok(Tracer::value(linalg::det(&a.0)?))
}

#[pyfunction]
pub(crate) fn slogdet(a: Operand) -> Many {
    several(linalg::slogdet(&a.0)?)
}

#[pyfunction]
pub(crate) fn cholesky(a: Operand) -> Made {
    Ok(Tracer::value(linalg::cholesky(&a.0)?))
}

#[pyfunction]
pub(crate) fn qr(a: Operand, complete: bool) -> Many {
    several(linalg::qr(&a.0, complete)?)
}

#[pyfunction]
pub(crate) fn eigh(a: Operand) -> Many {
    several(linalg::eigh(&a.0)?)
}

#[pyfunction]
pub(crate) fn eigvalsh(a: Operand) -> Made {
    Ok(Tracer::value(linalg::eigvalsh(&a.0)?))
}

#[pyfunction]
pub(crate) fn svd(a: Operand, full_matrices: bool) -> Many {
    several(linalg::svd(&a.0, full_matrices)?)
}

#[pyfunction]
pub(crate) fn svdvals(a: Operand) -> Made {
    Ok(Tracer::value(linalg::svdvals(&a.0)?))
}

#[pyfunction]
pub(crate) fn pinv(a: Operand, rcond: f64) -> Made {
    Ok(Tracer::value(linalg::pinv(&a.0, rcond)?))
}

#[pyfunction]
pub(crate) fn lstsq(a: Operand, b: Operand, rcond: f64) -> Many {
    several(linalg::lstsq(&a.0, &b.0, rcond)?)
}

#[pyfunction]
pub(crate) fn norm(x: Operand, axes: Vec<isize>, keepdims: bool) -> Made {
    Ok(Tracer::value(linalg::norm(&x.0, &axes, keepdims)?))
}
