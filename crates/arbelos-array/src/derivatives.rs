//! Derivatives of functions of arrays. An integer argument is treated as real.

use arbelos_ir::{Id, Result, fail};
use arbelos_transform::{DenseJacobian, pull_back, push_forward};

use crate::recorder::{Context, record};
use crate::traced::specs;
use crate::{Dtype, Spec, Traced, TracedArray, trace};

/// The most entries in a dense Jacobian or Hessian.
const MAX_ENTRIES: usize = 1 << 30;

fn real(arrays: &[TracedArray]) -> Result<Vec<TracedArray>> {
    let real = |array: &TracedArray| match array.dtype.is_float() {
        true => Ok(array.clone()),
        false => Ok(array.astype(Dtype::F64)?.with_weak(array.weak)),
    };
    arrays.iter().map(real).collect()
}

fn strong(specs: &[Spec]) -> Vec<Spec> {
    specs.iter().map(|spec| Spec::new(&spec.shape, spec.dtype)).collect()
}

/// `directions` converted to the types of `specs`, whose shapes they must have.
fn matching(what: &str, directions: &[TracedArray], specs: &[Spec]) -> Result<Vec<TracedArray>> {
    if directions.len() != specs.len() {
        fail!(Signature, "expected {} {what}s, not {}", specs.len(), directions.len());
    }
    let convert = |(direction, spec): (&TracedArray, &Spec)| {
        if direction.shape() != &spec.shape[..] {
            fail!(Signature, "a {what} is {}, but belongs to {spec}", direction.spec());
        }
        direction.astype(spec.dtype)
    };
    directions.iter().zip(specs).map(convert).collect()
}

pub(crate) fn trace_real(
    args: &[TracedArray],
    body: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<(Traced, Vec<TracedArray>)> {
    let args = real(args)?;
    Ok((trace(&specs(&args), |args| real(&body(args)?))?, args))
}

/// The derivative of `body` at `args` along `tangents`, one array for each result.
pub fn jvp(
    args: &[TracedArray],
    tangents: &[TracedArray],
    body: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let (f, args) = trace_real(args, body)?;
    let tangents = matching("tangent", tangents, &f.inputs)?;
    record(|cx| {
        let operands = f.operands(cx, &args)?;
        let mut seeds: Vec<Option<Id>> = cx.all_values(&tangents)?.into_iter().map(Some).collect();
        seeds.resize(operands.len(), None);
        Ok(cx.arrays_of(&strong(&f.outputs), push_forward(cx, &f.function, &operands, &seeds)?.1))
    })
}

fn reverse(
    cx: &Context,
    f: &Traced,
    args: &[TracedArray],
    cotangents: &[TracedArray],
) -> Result<(Vec<TracedArray>, Vec<TracedArray>)> {
    let (operands, inputs) =
        (f.operands(cx, args)?, f.inputs.iter().map(Spec::value_count).sum::<usize>());
    let chosen: Vec<bool> = (0..operands.len()).map(|k| k < inputs).collect();
    let seeds: Vec<Option<Id>> = cx.all_values(cotangents)?.into_iter().map(Some).collect();
    let (results, gradient) = pull_back(cx, &f.function, &operands, &chosen, &seeds)?;
    Ok((cx.arrays_of(&f.outputs, results), cx.arrays_of(&strong(&f.inputs), gradient)))
}

/// The gradient of `body`'s results weighted by `cotangents`, one array for each argument. The
/// cotangents are asked for once `body` has run.
pub fn vjp(
    args: &[TracedArray],
    cotangents: impl FnOnce() -> Result<Vec<TracedArray>>,
    body: impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>>,
) -> Result<Vec<TracedArray>> {
    let (f, args) = trace_real(args, body)?;
    let cotangents = matching("cotangent", &cotangents()?, &f.outputs)?;
    record(|cx| Ok(reverse(cx, &f, &args, &cotangents)?.1))
}

/// The value of a `body` that returns one number, and its gradient in each argument.
pub fn value_and_grad(
    args: &[TracedArray],
    body: impl FnOnce(Vec<TracedArray>) -> Result<TracedArray>,
) -> Result<(TracedArray, Vec<TracedArray>)> {
    let (f, args) = trace_real(args, |args| Ok(vec![body(args)?]))?;
    if f.outputs[0].size() != 1 {
        let found = &f.outputs[0];
        fail!(
            Signature,
            "grad needs a function that returns one number, not {found}. Use jac for that."
        );
    }
    let one = TracedArray::full(&[], f.outputs[0].dtype, 1.0)?;
    let (mut value, gradient) = record(|cx| reverse(cx, &f, &args, &[one]))?;
    Ok((value.remove(0), gradient))
}

/// The Jacobian of `body` at `x`, with the result's axes and then those of `x`. If the caller knows
/// it to be `symmetric`, one triangle is computed.
pub fn jacobian(
    x: &TracedArray,
    symmetric: bool,
    body: impl FnOnce(TracedArray) -> Result<TracedArray>,
) -> Result<TracedArray> {
    let (f, args) =
        trace_real(std::slice::from_ref(x), |mut args| Ok(vec![body(args.remove(0))?]))?;
    let (input, output) = (&f.inputs[0], &f.outputs[0]);
    let (rows, columns, shape) =
        (output.size(), input.size(), [&output.shape[..], &input.shape].concat());
    let dtype = Dtype::common([input, output].map(|spec| (spec.dtype, spec.weak)));
    if rows.saturating_mul(columns) > MAX_ENTRIES {
        fail!(
            Limit,
            "a dense derivative of {rows} by {columns} has more than {MAX_ENTRIES} entries.\nAsk for a sparse one with sparse=True, or use jvp or vjp."
        );
    }
    if rows * columns == 0 {
        return TracedArray::full(&shape, dtype, 0.0);
    }
    let matrix = record(|cx| {
        let (operands, symmetric) = (f.operands(cx, &args)?, symmetric && rows == columns);
        let (inputs, element, shape) = (input.value_count(), dtype.element(), [rows, columns]);
        let found =
            arbelos_transform::jacobian(cx, &f.function, &operands, inputs, element, symmetric);
        Ok(match found? {
            DenseJacobian::Entries(entries) => cx.array_of_scalars(&shape, dtype, entries.into()),
            DenseJacobian::Rows(buffer) => cx.array_of_buffer(&shape, dtype, buffer),
            DenseJacobian::Columns(buffer) => {
                cx.array_of_buffer(&[columns, rows], dtype, buffer).transpose()
            }
        })
    })?;
    matrix.with_shape(&shape)
}
