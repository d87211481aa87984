//! The algebra of traced `f64` arrays, in which solvers and their derivative rules are written.

use arbelos_array::{Array, Dtype, Index, Spec, Traced, Ufunc, elementwise, jvp, vjp};
use arbelos_ir::{Fault, Result, Val};

pub(crate) fn real(shape: &[usize]) -> Spec {
    Spec::new(shape, Dtype::F64)
}

pub(crate) fn zeros(shape: &[usize]) -> Result<Array> {
    Array::full(shape, Dtype::F64, 0.0)
}

pub(crate) fn number(value: f64) -> Result<Array> {
    Array::full(&[], Dtype::F64, value)
}

pub(crate) fn constant(numbers: Vec<f64>) -> Result<Array> {
    Array::constant(&[numbers.len()], Dtype::F64, crate::program::buffer(numbers))
}

/// The elements as a vector of `f64`.
pub(crate) fn flat(x: &Array) -> Result<Array> {
    x.astype(Dtype::F64)?.reshape(&[x.size() as isize])
}

pub(crate) fn shaped(x: &Array, shape: &[usize]) -> Result<Array> {
    x.reshape(&shape.iter().map(|&len| len as isize).collect::<Vec<_>>())
}

/// All the elements of several arrays, in one vector.
pub(crate) fn joined(arrays: &[Array]) -> Result<Array> {
    let parts = arrays.iter().map(flat).chain([zeros(&[0])]).collect::<Result<Vec<_>>>()?;
    arbelos_array::concatenate(&parts, 0)
}

/// Undoes [`joined`], for arrays like these.
pub(crate) fn parted(vector: &Array, specs: &[Spec]) -> Result<Vec<Array>> {
    let mut end = 0;
    let next = |spec: &Spec| {
        end += spec.size();
        shaped(&part(vector, end - spec.size()..end)?, &spec.shape)?.astype(spec.dtype)
    };
    specs.iter().map(next).collect()
}

/// Some positions of the first axis.
pub(crate) fn part(x: &Array, range: std::ops::Range<usize>) -> Result<Array> {
    x.get(&[Index::Slice(Some(range.start as i64), Some(range.end as i64), None)])
}

/// A formula of the elements of arrays that broadcast together.
pub(crate) fn formula<const N: usize>(
    inputs: [&Array; N],
    formula: impl for<'b> Fn([Val<'b>; N]) -> Val<'b>,
) -> Result<Array> {
    elementwise(&inputs, Dtype::F64, |x| formula(std::array::from_fn(|k| x[k])))
}

/// As [`formula`], for one that is true or false.
pub(crate) fn test<const N: usize>(
    inputs: [&Array; N],
    test: impl for<'b> Fn([Val<'b>; N]) -> Val<'b>,
) -> Result<Array> {
    elementwise(&inputs, Dtype::Bool, |x| test(std::array::from_fn(|k| x[k])))
}

/// All the elements, combined.
pub(crate) fn reduce(ufunc: Ufunc, x: &Array) -> Result<Array> {
    x.reduce(ufunc, &(0..x.ndim() as isize).collect::<Vec<_>>(), false)
}

pub(crate) fn dot(a: &Array, b: &Array) -> Result<Array> {
    reduce(Ufunc::Add, &formula([a, b], |[a, b]| a * b)?)
}

/// The largest magnitude, which is NaN if any element is.
pub(crate) fn largest(x: &Array) -> Result<Array> {
    if x.size() == 0 { number(0.0) } else { reduce(Ufunc::Maximum, &formula([x], |[x]| x.abs())?) }
}

/// `result`, or unless the scalar `holds`, a failure that quotes the scalar `evidence`.
pub(crate) fn require(
    result: &Array,
    holds: &Array,
    fault: Fault,
    evidence: &Array,
) -> Result<Array> {
    holds.select(result, &formula([evidence, holds], |[x, holds]| x.require(holds, fault))?)
}

/// The first result of a closed function, given its own arguments and then its parameters.
pub(crate) fn call(f: &Traced, own: &[&Array], params: &[Array]) -> Result<Array> {
    let args: Vec<Array> = own.iter().copied().chain(params).cloned().collect();
    Ok(f.call(&args)?.swap_remove(0))
}

/// `args`, with those that `is_chosen` replaced by the next of `new`.
fn replaced(args: &[Array], is_chosen: impl Fn(usize) -> bool, new: Vec<Array>) -> Vec<Array> {
    let mut new = new.into_iter();
    let arg =
        |k: usize| is_chosen(k).then(|| new.next()).flatten().unwrap_or_else(|| args[k].clone());
    (0..args.len()).map(arg).collect()
}

/// The derivative of `body` at `args`, along the tangents of those that have one.
pub(crate) fn along(
    args: &[Array],
    tangents: &[Option<Array>],
    body: impl FnOnce(&[Array]) -> Result<Array>,
) -> Result<Array> {
    let pair = |(arg, tangent): (&Array, &Option<Array>)| Some((arg.clone(), tangent.clone()?));
    let (moved, directions): (Vec<_>, Vec<_>) = args.iter().zip(tangents).filter_map(pair).unzip();
    let body = |new| Ok(vec![body(&replaced(args, |k| tangents[k].is_some(), new))?]);
    Ok(jvp(&moved, &directions, body)?.swap_remove(0))
}

/// The gradient of `body` weighted by `cotangent`, in each of the `chosen` arguments.
pub(crate) fn back(
    args: &[Array],
    chosen: &[bool],
    cotangent: &Array,
    body: impl FnOnce(&[Array]) -> Result<Array>,
) -> Result<Vec<Array>> {
    let body = |new| Ok(vec![body(&replaced(args, |k| chosen[k], new))?]);
    vjp(&picked(args, chosen), || Ok(vec![cotangent.clone()]), body)
}

pub(crate) fn picked<T: Clone>(all: &[T], chosen: &[bool]) -> Vec<T> {
    all.iter().zip(chosen).filter(|(_, is_chosen)| **is_chosen).map(|(x, _)| x.clone()).collect()
}

/// Undoes [`picked`].
pub(crate) fn placed(some: &[Array], chosen: &[bool]) -> Vec<Option<Array>> {
    let mut some = some.iter().cloned();
    chosen.iter().map(|is_chosen| is_chosen.then(|| some.next()).flatten()).collect()
}

pub(crate) fn gradient(x: &Array, body: impl FnOnce(&Array) -> Result<Array>) -> Result<Array> {
    Ok(arbelos_array::value_and_grad(std::slice::from_ref(x), |x| body(&x[0]))?.1.swap_remove(0))
}
