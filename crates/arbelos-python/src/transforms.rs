//! Transforms and control flow over flat lists of arrays. Trees are left to Python.

use arbelos_array::tensor::{Tensors, unwrap};
use arbelos_array::{Spec, TracedArray};
use arbelos_ir::{Buffer, Result};
use pyo3::prelude::*;

use crate::errors::{Outcome, carry};
use crate::ndarray::{from_buffer, from_pattern};
use crate::operand::{DtypeLike, Leaf, Operand, arrays, operand};
use crate::traced::Tracer;
use crate::{Object, functions};

pub(crate) fn values(arrays: Vec<TracedArray>) -> Vec<Tracer> {
    arrays.into_iter().map(Tracer::value).collect()
}

pub(crate) fn members(group: &impl Tensors) -> Outcome<Vec<Tracer>> {
    Ok(values(unwrap(&group.members())?))
}

/// Calls a Python function from a list of arrays to a list of arrays.
fn many(body: &Object, args: Vec<TracedArray>) -> Result<Vec<TracedArray>> {
    carry(|| Ok(arrays(body.call1((values(args),))?.extract()?)))
}

/// Calls a Python function from a list of arrays to one array.
pub(crate) fn one(body: &Object, args: Vec<TracedArray>) -> Result<TracedArray> {
    carry(|| operand(&body.call1((values(args),))?))
}

functions! {
    jvp(args: Vec<Operand>, tangents: Vec<Operand>, body: &Object) -> Vec<Tracer> =
        values(arbelos_array::jvp(&arrays(args), &arrays(tangents), |x| many(body, x))?);
    /// `cotangents` is called once `body` has been traced, when the results' structure is known.
    vjp(args: Vec<Operand>, cotangents: &Object, body: &Object) -> Vec<Tracer> =
        values(arbelos_array::vjp(&arrays(args), || many(cotangents, vec![]), |x| many(body, x))?);
    jacobian(x: Operand, symmetric: bool, body: &Object) -> Tracer =
        Tracer::value(arbelos_array::jacobian(&x.0, symmetric, |x| one(body, vec![x]))?);
    vmap(batches: Vec<Operand>, body: &Object) -> Vec<Tracer> =
        values(arbelos_array::vmap(&arrays(batches), |x| many(body, x))?);
    scan(starts: Vec<Operand>, xs: Vec<Operand>, len: Option<usize>, body: &Object) -> Vec<Tracer> =
        values(arbelos_array::scan(&arrays(starts), &arrays(xs), len, |x| many(body, x))?);
}

#[pyfunction]
pub(crate) fn value_and_grad(args: Vec<Operand>, body: &Object) -> Outcome<(Tracer, Vec<Tracer>)> {
    let (value, gradient) = arbelos_array::value_and_grad(&arrays(args), |args| one(body, args))?;
    Ok((Tracer::value(value), values(gradient)))
}

/// A sparse Jacobian or Hessian: where each row starts, the entries' columns, and their values.
#[pyfunction]
pub(crate) fn sparse_derivative<'py>(
    x: Operand,
    is_hessian: bool,
    body: &Object<'py>,
) -> Outcome<([Object<'py>; 2], Tracer)> {
    let function = |x| one(body, vec![x]);
    let matrix = match is_hessian {
        true => arbelos_array::sparse_hessian(&x.0, None, function)?.mirrored(),
        false => arbelos_array::sparse_jacobian(&x.0, None, function)?,
    };
    Ok((from_pattern(body.py(), &matrix.pattern), Tracer::array(matrix.values.into_array()?)))
}

/// `rule` takes the arguments and then their tangents, in one list.
#[pyfunction]
pub(crate) fn custom_jvp(
    args: Vec<Operand>,
    function: &Object,
    rule: &Object,
) -> Outcome<Vec<Tracer>> {
    let rule = |args, tangents| many(rule, [args, tangents].concat());
    Ok(values(arbelos_array::custom_jvp(&arrays(args), |args| many(function, args), rule)?))
}

#[pyfunction]
pub(crate) fn callback(
    name: &str,
    args: Vec<Operand>,
    outputs: Vec<(Vec<usize>, DtypeLike)>,
    function: Py<PyAny>,
) -> Outcome<Vec<Tracer>> {
    let args = arrays(args);
    let inputs = arbelos_array::specs(&args);
    let outputs: Vec<Spec> =
        outputs.iter().map(|(shape, dtype)| Spec::new(shape, dtype.0)).collect();
    let call = move |py: Python, buffers: Vec<Buffer>| {
        let args = inputs.iter().zip(buffers).map(|(spec, buffer)| from_buffer(py, spec, buffer));
        let results: Vec<Object> =
            function.bind(py).call1((args.collect::<Outcome<Vec<_>>>()?,))?.extract()?;
        let copy = |result: &Object| match Leaf::of(result)? {
            Leaf::Concrete(concrete) => Ok(Some(concrete.buffer().into_owned()?)),
            Leaf::Traced(_) => Ok(None),
        };
        results.iter().filter_map(|result| copy(result).transpose()).collect()
    };
    let call =
        Box::new(move |buffers: Vec<Buffer>| Python::attach(|py| carry(|| call(py, buffers))));
    Ok(values(arbelos_array::callback(name, &args, &outputs, call)?))
}
