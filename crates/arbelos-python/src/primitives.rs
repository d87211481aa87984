//! The array layer's operations, from which `arbelos._numpy` builds NumPy's functions.

use arbelos_array::tensor::Tensor;
use arbelos_array::{
    Spec, TracedArray, Ufunc, in_kept_order, strict_matmul, strict_sum_of_products,
};
use arbelos_ir::Result;
use pyo3::prelude::*;

use crate::errors::{Outcome, raise};
use crate::ndarray::{Form, from_buffer};
use crate::operand::{DtypeLike, Leaf, Operand, Subscript, arrays};
use crate::region::evaluate;
use crate::traced::{self, Tracer, ufunc_named};
use crate::{Object, functions};

fn ufunc(name: &Object) -> Outcome<Ufunc> {
    ufunc_named(name)?.map_or_else(|| raise!(Value, "no ufunc {name}"), Ok)
}

/// A view. That of a scalar is a copy, so that a write to it leaves the scalar alone.
fn view(value: &Object, make: impl FnOnce(TracedArray) -> Result<TracedArray>) -> Outcome<Tracer> {
    let leaf = Leaf::of(value)?;
    let array =
        if leaf.describe().2 == Form::Array { leaf.array()? } else { leaf.array()?.copy()? };
    Ok(Tracer::array(make(array)?))
}

#[pyfunction]
pub(crate) fn as_traced<'py>(value: &Object<'py>) -> Outcome<Bound<'py, Tracer>> {
    match Leaf::of(value)? {
        Leaf::Traced(traced) => Ok(traced),
        leaf => Ok(Bound::new(value.py(), leaf.tracer(leaf.array()?))?),
    }
}

// New arrays.
functions! {
    symbol(name: &str, shape: Vec<usize>, dtype: DtypeLike) -> Tracer =
        Tracer::value(TracedArray::symbol(name, &Spec::new(&shape, dtype.0))?);
    full(shape: Vec<usize>, dtype: DtypeLike, value: f64) -> Tracer =
        Tracer::array(TracedArray::full(&shape, dtype.0, value)?);
    arange(len: usize) -> Tracer = Tracer::array(TracedArray::arange(len)?);
    copy(x: Operand) -> Tracer = Tracer::array(x.0.copy()?);
    astype(x: Operand, dtype: DtypeLike) -> Tracer = Tracer::value(x.0.astype(dtype.0)?);
    with_weak(x: Operand, weak: bool) -> Tracer = Tracer::value(x.0.with_weak(weak));
    /// `double`, or `single` in C that computes in single precision.
    by_precision(double: f64, single: f64) -> Tracer =
        Tracer::value(Tensor::threshold(double, single).into_array()?);
}

// Views.
functions! {
    reshape(x: &Object, shape: Vec<isize>) -> Tracer = view(x, |x| x.reshape(&shape))?;
    permute(x: &Object, axes: Vec<isize>) -> Tracer = view(x, |x| x.permute(&axes))?;
    broadcast_to(x: &Object, shape: Vec<usize>) -> Tracer = view(x, |x| x.broadcast_to(&shape))?;
    diagonal(x: &Object, offset: isize, first: isize, second: isize) -> Tracer =
        view(x, |x| x.diagonal(offset, first, second))?;
    windows(x: &Object, len: usize, axis: isize) -> Tracer = view(x, |x| x.windows(len, axis))?;
}

// Operations.
functions! {
    apply(name: &Object, operands: Vec<Object>) -> Tracer = traced::apply(ufunc(name)?, &operands)?;
    reduce(name: &Object, x: Operand, axes: Vec<isize>, keepdims: bool) -> Tracer =
        Tracer::value(x.0.reduce(ufunc(name)?, &axes, keepdims)?);
    accumulate(name: &Object, x: Operand, axis: isize) -> Tracer =
        Tracer::value(x.0.accumulate(ufunc(name)?, axis)?);
    add_at(x: Operand, key: &Object, value: Operand) -> () =
        x.0.add_at(&Subscript::new(key)?.indices, &value.0)?;
    select(condition: Operand, yes: Operand, no: Operand) -> Tracer =
        Tracer::array(in_kept_order(&[&condition.0, &yes.0, &no.0], |x| x[0].select(x[1], x[2]))?);
    stop_gradient(x: Operand) -> Tracer = Tracer::value(x.0.stop_gradient()?);
    share_ties(chosen: Operand, first: Operand, second: Operand, is_larger: bool) -> Tracer =
        Tracer::value(chosen.0.sharing_ties(&first.0, &second.0, is_larger)?);
    concatenate(parts: Vec<Operand>, axis: isize) -> Tracer =
        Tracer::value(arbelos_array::concatenate(&arrays(parts), axis)?);
    matmul(a: Operand, b: Operand) -> Tracer = Tracer::value(strict_matmul(&a.0, &b.0)?);
    sum_of_products(factors: Vec<Operand>, summed: usize) -> Tracer =
        Tracer::value(strict_sum_of_products(&arrays(factors), summed)?);
    sort(x: Operand, axis: isize) -> (Tracer, Tracer) =
        x.0.sort(axis).map(|(sorted, order)| (Tracer::value(sorted), Tracer::value(order)))?;
    label(x: Operand, name: &str) -> () = x.0.label(name)?;
}

// Questions.
functions! {
    is_tracing() -> bool = arbelos_array::is_tracing();
    ufunc_names() -> Vec<&'static str> = Ufunc::ALL.iter().map(|ufunc| ufunc.name()).collect();
    is_weak(x: &Object) -> bool = Leaf::of(x)?.describe().2 == Form::Weak;
    is_contiguous(x: Operand) -> bool = x.0.is_contiguous();
    memory_order(x: Operand) -> Vec<usize> = x.0.memory_order().to_vec();
    shares_storage(a: Operand, b: Operand) -> bool = a.0.shares_storage(&b.0);
    is_same(a: Operand, b: Operand) -> bool = a.0.is_same(&b.0)?;
    /// The values of an array that depends on no argument or symbol, if they can be told.
    known(py: Python<'_>, x: Operand) -> Option<Object<'_>> =
        evaluate(&x.0)?.map(|buffer| from_buffer(py, &x.0.spec(), buffer)).transpose()?;
    dependencies(x: Operand) -> Vec<String> = x.0.dependencies()?.into_iter().collect();
    formulas(x: Operand) -> Vec<String> = x.0.formulas()?;
}
