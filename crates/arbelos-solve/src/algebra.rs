//! The algebra of traced `f64` arrays, in which solvers and their derivative rules are written.

use arbelos_array::{Dtype, Index, Spec, Traced, TracedArray, Ufunc, elementwise, jvp, vjp};
use arbelos_ir::{Fault, Result, Val};

pub(crate) fn real(shape: &[usize]) -> Spec {
    Spec::new(shape, Dtype::F64)
}

pub(crate) fn zeros(shape: &[usize]) -> Result<TracedArray> {
    TracedArray::full(shape, Dtype::F64, 0.0)
}

pub(crate) fn number(value: f64) -> Result<TracedArray> {
    TracedArray::full(&[], Dtype::F64, value)
}

pub(crate) fn constant(numbers: Vec<f64>) -> Result<TracedArray> {
    TracedArray::constant(&[numbers.len()], Dtype::F64, crate::program::buffer(numbers))
}

/// The elements as a vector of `f64`.
pub(crate) fn flat(x: &TracedArray) -> Result<TracedArray> {
    x.astype(Dtype::F64)?.reshape(&[x.size() as isize])
}

pub(crate) fn shaped(x: &TracedArray, shape: &[usize]) -> Result<TracedArray> {
    x.reshape(&shape.iter().map(|&len| len as isize).collect::<Vec<_>>())
}

/// All the elements of several arrays, in one vector.
pub(crate) fn joined(arrays: &[TracedArray]) -> Result<TracedArray> {
    let parts = arrays.iter().map(flat).chain([zeros(&[0])]).collect::<Result<Vec<_>>>()?;
    arbelos_array::concatenate(&parts, 0)
}

/// Undoes [`joined`], for arrays like these.
pub(crate) fn parted(vector: &TracedArray, specs: &[Spec]) -> Result<Vec<TracedArray>> {
    let mut end = 0;
    let next = |spec: &Spec| {
        end += spec.size();
        shaped(&part(vector, end - spec.size()..end)?, &spec.shape)?.astype(spec.dtype)
    };
    specs.iter().map(next).collect()
}

/// Some positions of the first axis.
pub(crate) fn part(x: &TracedArray, range: std::ops::Range<usize>) -> Result<TracedArray> {
    x.get(&[Index::Slice(Some(range.start as i64), Some(range.end as i64), None)])
}

/// A formula of the elements of arrays that broadcast together.
pub(crate) fn formula<const N: usize>(
    inputs: [&TracedArray; N],
    formula: impl for<'b> Fn([Val<'b>; N]) -> Val<'b>,
) -> Result<TracedArray> {
    elementwise(&inputs, Dtype::F64, |x| formula(std::array::from_fn(|k| x[k])))
}

/// As [`formula`], for one that is true or false.
pub(crate) fn test<const N: usize>(
    inputs: [&TracedArray; N],
    test: impl for<'b> Fn([Val<'b>; N]) -> Val<'b>,
) -> Result<TracedArray> {
    elementwise(&inputs, Dtype::Bool, |x| test(std::array::from_fn(|k| x[k])))
}

/// All the elements, combined.
pub(crate) fn reduce(ufunc: Ufunc, x: &TracedArray) -> Result<TracedArray> {
    x.reduce(ufunc, &(0..x.ndim() as isize).collect::<Vec<_>>(), false)
}

pub(crate) fn dot(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    reduce(Ufunc::Add, &formula([a, b], |[a, b]| a * b)?)
}

/// The largest magnitude, which is NaN if any element is.
pub(crate) fn largest(x: &TracedArray) -> Result<TracedArray> {
    if x.size() == 0 { number(0.0) } else { reduce(Ufunc::Maximum, &formula([x], |[x]| x.abs())?) }
}

/// `result`, or unless the scalar `holds`, a failure that quotes the scalar `offending_value`.
pub(crate) fn require(
    result: &TracedArray,
    holds: &TracedArray,
    fault: Fault,
    offending_value: &TracedArray,
) -> Result<TracedArray> {
    holds.select(result, &formula([offending_value, holds], |[x, holds]| x.require(holds, fault))?)
}

/// The first result of a closed function, given its own arguments and then its parameters.
pub(crate) fn call(
    f: &Traced,
    own: &[&TracedArray],
    params: &[TracedArray],
) -> Result<TracedArray> {
    let args: Vec<TracedArray> = own.iter().copied().chain(params).cloned().collect();
    Ok(f.call(&args)?.swap_remove(0))
}

/// `args`, with those that `is_chosen` replaced by the next of `new`.
fn replaced(
    args: &[TracedArray],
    is_chosen: impl Fn(usize) -> bool,
    new: Vec<TracedArray>,
) -> Vec<TracedArray> {
    let mut new = new.into_iter();
    let arg =
        |k: usize| is_chosen(k).then(|| new.next()).flatten().unwrap_or_else(|| args[k].clone());
    (0..args.len()).map(arg).collect()
}

/// The derivative of `body` at `args`, along the tangents of those that have one.
pub(crate) fn along(
    args: &[TracedArray],
    tangents: &[Option<TracedArray>],
    body: impl FnOnce(&[TracedArray]) -> Result<TracedArray>,
) -> Result<TracedArray> {
    let pair = |(arg, tangent): (&TracedArray, &Option<TracedArray>)| {
        Some((arg.clone(), tangent.clone()?))
    };
    let (moved, directions): (Vec<_>, Vec<_>) = args.iter().zip(tangents).filter_map(pair).unzip();
    let body = |new| Ok(vec![body(&replaced(args, |k| tangents[k].is_some(), new))?]);
    Ok(jvp(&moved, &directions, body)?.swap_remove(0))
}

/// The gradient of `body` weighted by `cotangent`, in each of the `chosen` arguments.
pub(crate) fn back(
    args: &[TracedArray],
    chosen: &[bool],
    cotangent: &TracedArray,
    body: impl FnOnce(&[TracedArray]) -> Result<TracedArray>,
) -> Result<Vec<TracedArray>> {
    let body = |new| Ok(vec![body(&replaced(args, |k| chosen[k], new))?]);
    vjp(&picked(args, chosen), || Ok(vec![cotangent.clone()]), body)
}

pub(crate) fn picked<T: Clone>(all: &[T], chosen: &[bool]) -> Vec<T> {
    all.iter().zip(chosen).filter(|(_, is_chosen)| **is_chosen).map(|(x, _)| x.clone()).collect()
}

/// Undoes [`picked`].
pub(crate) fn placed(some: &[TracedArray], chosen: &[bool]) -> Vec<Option<TracedArray>> {
    let mut some = some.iter().cloned();
    chosen.iter().map(|is_chosen| is_chosen.then(|| some.next()).flatten()).collect()
}

pub(crate) fn gradient(
    x: &TracedArray,
    body: impl FnOnce(&TracedArray) -> Result<TracedArray>,
) -> Result<TracedArray> {
    Ok(arbelos_array::value_and_grad(std::slice::from_ref(x), |x| body(&x[0]))?.1.swap_remove(0))
}
