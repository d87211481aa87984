//! The array layer's operations, from which `arbelos._numpy` builds NumPy's functions.

use arbelos_array::{Spec, TracedArray, Ufunc};
use arbelos_ir::ErrorKind;
use pyo3::prelude::*;

use crate::Object;
use crate::errors::{Outcome, raise};
use crate::ndarray::{Form, from_buffer};
use crate::operand::{DtypeLike, Leaf, Operand, Subscript, arrays};
use crate::region::evaluate;
use crate::traced::{self, Tracer, ufunc_named};

type Made = Outcome<Tracer>;

fn ufunc(name: &Object) -> Outcome<Ufunc> {
    ufunc_named(name)?.map_or_else(|| raise(ErrorKind::Value, format!("no ufunc {name}")), Ok)
}

/// A view. That of a scalar is a copy, so that a write to it leaves the scalar alone.
fn view(value: &Object, make: impl FnOnce(TracedArray) -> arbelos_ir::Result<TracedArray>) -> Made {
    let leaf = Leaf::of(value)?;
    let array =
        if leaf.describe().2 == Form::Array { leaf.array()? } else { leaf.array()?.copy()? };
    Ok(Tracer::array(make(array)?))
}

#[pyfunction]
pub(crate) fn is_tracing() -> bool {
    arbelos_array::is_tracing()
}

#[pyfunction]
pub(crate) fn ufunc_names() -> Vec<&'static str> {
    Ufunc::ALL.iter().map(|ufunc| ufunc.name()).collect()
}

#[pyfunction]
pub(crate) fn as_traced<'py>(value: &Object<'py>) -> Outcome<Bound<'py, Tracer>> {
    match Leaf::of(value)? {
        Leaf::Traced(traced) => Ok(traced),
        leaf if leaf.describe().2 == Form::Array => {
            Ok(Bound::new(value.py(), Tracer::array(leaf.array()?))?)
        }
        leaf => Ok(Bound::new(value.py(), Tracer::value(leaf.array()?))?),
    }
}

#[pyfunction]
pub(crate) fn symbol(name: &str, shape: Vec<usize>, dtype: DtypeLike) -> Made {
    Ok(Tracer::value(TracedArray::symbol(name, &Spec::new(&shape, dtype.0))?))
}

#[pyfunction]
pub(crate) fn full(shape: Vec<usize>, dtype: DtypeLike, value: f64) -> Made {
    Ok(Tracer::array(TracedArray::full(&shape, dtype.0, value)?))
}

#[pyfunction]
pub(crate) fn arange(len: usize) -> Made {
    Ok(Tracer::array(TracedArray::arange(len)?))
}

#[pyfunction]
pub(crate) fn copy(x: Operand) -> Made {
    Ok(Tracer::array(x.0.copy()?))
}

#[pyfunction]
pub(crate) fn astype(x: Operand, dtype: DtypeLike) -> Made {
    Ok(Tracer::value(x.0.astype(dtype.0)?))
}

#[pyfunction]
pub(crate) fn is_weak(x: &Object) -> Outcome<bool> {
    Ok(Leaf::of(x)?.describe().2 == Form::Weak)
}

#[pyfunction]
pub(crate) fn is_contiguous(x: Operand) -> bool {
    x.0.is_contiguous()
}

#[pyfunction]
pub(crate) fn memory_order(x: Operand) -> Vec<usize> {
    x.0.memory_order().to_vec()
}

#[pyfunction]
pub(crate) fn with_weak(x: Operand, weak: bool) -> Tracer {
    Tracer::value(x.0.with_weak(weak))
}

#[pyfunction]
pub(crate) fn reshape(x: &Object, shape: Vec<isize>) -> Made {
    view(x, |x| x.reshape(&shape))
}

#[pyfunction]
pub(crate) fn permute(x: &Object, axes: Vec<isize>) -> Made {
    view(x, |x| x.permute(&axes))
}

#[pyfunction]
pub(crate) fn broadcast_to(x: &Object, shape: Vec<usize>) -> Made {
    view(x, |x| x.broadcast_to(&shape))
}

#[pyfunction]
pub(crate) fn diagonal(x: &Object, offset: isize, first: isize, second: isize) -> Made {
    view(x, |x| x.diagonal(offset, first, second))
}

#[pyfunction]
pub(crate) fn windows(x: &Object, len: usize, axis: isize) -> Made {
    view(x, |x| x.windows(len, axis))
}

#[pyfunction]
pub(crate) fn shares_storage(a: Operand, b: Operand) -> bool {
    a.0.shares_storage(&b.0)
}

#[pyfunction]
pub(crate) fn is_same(a: Operand, b: Operand) -> Outcome<bool> {
    Ok(a.0.is_same(&b.0)?)
}

#[pyfunction]
pub(crate) fn apply(name: &Object, operands: Vec<Object>) -> Made {
    traced::apply(ufunc(name)?, &operands)
}

#[pyfunction]
pub(crate) fn reduce(name: &Object, x: Operand, axes: Vec<isize>, keepdims: bool) -> Made {
    Ok(Tracer::value(x.0.reduce(ufunc(name)?, &axes, keepdims)?))
}

#[pyfunction]
pub(crate) fn accumulate(name: &Object, x: Operand, axis: isize) -> Made {
    Ok(Tracer::value(x.0.accumulate(ufunc(name)?, axis)?))
}

#[pyfunction]
pub(crate) fn add_at(x: Operand, key: &Object, value: Operand) -> Outcome<()> {
    Ok(x.0.add_at(&Subscript::new(key)?.indices, &value.0)?)
}

#[pyfunction]
pub(crate) fn select(condition: Operand, yes: Operand, no: Operand) -> Made {
    let select = |x: &[&TracedArray]| x[0].select(x[1], x[2]);
    Ok(Tracer::array(arbelos_array::in_kept_order(&[&condition.0, &yes.0, &no.0], select)?))
}

#[pyfunction]
pub(crate) fn stop_gradient(x: Operand) -> Made {
    Ok(Tracer::value(x.0.stop_gradient()?))
}

/// `double`, or `single` in C that computes in single precision.
#[pyfunction]
pub(crate) fn by_precision(double: f64, single: f64) -> Made {
    Ok(Tracer::value(arbelos_array::tensor::Tensor::threshold(double, single).into_array()?))
}

#[pyfunction]
pub(crate) fn share_ties(
    chosen: Operand,
    first: Operand,
    second: Operand,
    is_larger: bool,
) -> Made {
    Ok(Tracer::value(chosen.0.sharing_ties(&first.0, &second.0, is_larger)?))
}

#[pyfunction]
pub(crate) fn concatenate(parts: Vec<Operand>, axis: isize) -> Made {
    Ok(Tracer::value(arbelos_array::concatenate(&arrays(parts), axis)?))
}

#[pyfunction]
pub(crate) fn matmul(a: Operand, b: Operand) -> Made {
    Ok(Tracer::value(arbelos_array::strict_matmul(&a.0, &b.0)?))
}

#[pyfunction]
pub(crate) fn sum_of_products(factors: Vec<Operand>, summed: usize) -> Made {
    Ok(Tracer::value(arbelos_array::strict_sum_of_products(&arrays(factors), summed)?))
}

#[pyfunction]
pub(crate) fn sort(x: Operand, axis: isize) -> Outcome<(Tracer, Tracer)> {
    let (sorted, order) = x.0.sort(axis)?;
    Ok((Tracer::value(sorted), Tracer::value(order)))
}

/// The values of an array that depends on no argument or symbol, if they can be told.
#[pyfunction]
pub(crate) fn known(py: Python<'_>, x: Operand) -> Outcome<Option<Object<'_>>> {
    evaluate(&x.0)?.map(|buffer| from_buffer(py, &x.0.spec(), buffer)).transpose()
}

#[pyfunction]
pub(crate) fn label(x: Operand, name: &str) -> Outcome<()> {
    Ok(x.0.label(name)?)
}

#[pyfunction]
pub(crate) fn dependencies(x: Operand) -> Outcome<Vec<String>> {
    Ok(x.0.dependencies()?.into_iter().collect())
}

#[pyfunction]
pub(crate) fn formulas(x: Operand) -> Outcome<Vec<String>> {
    Ok(x.0.formulas()?)
}
