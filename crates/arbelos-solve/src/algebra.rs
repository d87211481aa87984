//! Lists of tensors: as one vector, as the arguments of a model, and as what it is differentiated in.

use arbelos_array::tensor::{Tensor, tensors, unwrap, wrap};
use arbelos_array::{Dtype, Pattern, Sparse, Spec, Traced, TracedArray, jvp, sparse_jacobian, vjp};
use arbelos_ir::Result;

pub(crate) type Results = Result<Vec<Tensor>>;

pub(crate) fn real(shape: &[usize]) -> Spec {
    Spec::new(shape, Dtype::F64)
}

/// A scalar that is no literal, so that a loop which starts with it is traced only once.
pub(crate) fn number(value: f64) -> Tensor {
    Tensor::full(&[], value)
}

/// The elements as a vector of `f64`.
pub(crate) fn flat(x: &Tensor) -> Tensor {
    x.cast(Dtype::F64).reshape(&[-1])
}

/// All the elements of several tensors, in one vector.
pub(crate) fn joined<'t>(tensors: impl IntoIterator<Item = &'t Tensor>) -> Tensor {
    let parts: Vec<Tensor> = tensors.into_iter().map(flat).chain([Tensor::zeros(&[0])]).collect();
    Tensor::concatenate(&parts, 0)
}

/// Undoes [`joined`], for tensors like these.
pub(crate) fn parted(vector: &Tensor, specs: &[Spec]) -> Vec<Tensor> {
    let mut end = 0;
    let next = |spec: &Spec| {
        end += spec.size();
        vector.at(end - spec.size()..end).with_shape(&spec.shape).cast(spec.dtype)
    };
    specs.iter().map(next).collect()
}

/// The first result of a closed function, given its own arguments and then its parameters.
pub(crate) fn call(f: &Traced, own: &[&Tensor], params: &[Tensor]) -> Tensor {
    f.apply(&Vec::from_iter(own.iter().copied().chain(params).cloned()))
}

/// A function's own arguments, and then its parameters.
pub(crate) fn split<const N: usize>(args: &[Tensor]) -> (&[Tensor; N], &[Tensor]) {
    args.split_first_chunk().expect("a function has its own arguments")
}

/// The Jacobian of `f` at `x`. A pattern that is `known` must hold every entry.
pub(crate) fn sparse_jac(
    x: &Tensor,
    known: Option<&Pattern>,
    f: impl FnOnce(&Tensor) -> Tensor,
) -> Result<Sparse> {
    sparse_jacobian(x.array()?, known, |x| f(&x.into()).into_array())
}

/// `body` as a function of the `chosen` arguments alone.
fn in_chosen(
    args: &[Tensor],
    chosen: &[bool],
    body: impl FnOnce(&[Tensor]) -> Tensor,
) -> impl FnOnce(Vec<TracedArray>) -> Result<Vec<TracedArray>> {
    move |new| {
        let all = placed(&tensors(&new), chosen).into_iter().zip(args);
        unwrap(&[body(&Vec::from_iter(all.map(|(new, old)| new.unwrap_or_else(|| old.clone()))))])
    }
}

/// The derivative of `body` at `args`, along the tangents of those that have one.
pub(crate) fn along(
    args: &[Tensor],
    tangents: &[Option<Tensor>],
    body: impl FnOnce(&[Tensor]) -> Tensor,
) -> Tensor {
    let chosen: Vec<bool> = tangents.iter().map(Option::is_some).collect();
    let directions: Vec<Tensor> = tangents.iter().flatten().cloned().collect();
    let body = in_chosen(args, &chosen, body);
    wrap(unwrap(&picked(args, &chosen)).and_then(|at| jvp(&at, &unwrap(&directions)?, body)))
}

/// The gradient of `body` weighted by `cotangent`, in each of the `chosen` arguments.
pub(crate) fn back(
    args: &[Tensor],
    chosen: &[bool],
    cotangent: &Tensor,
    body: impl FnOnce(&[Tensor]) -> Tensor,
) -> Results {
    let weights = || Ok(vec![cotangent.array()?.clone()]);
    Ok(tensors(&vjp(&unwrap(&picked(args, chosen))?, weights, in_chosen(args, chosen, body))?))
}

pub(crate) fn picked<T: Clone>(all: &[T], chosen: &[bool]) -> Vec<T> {
    all.iter().zip(chosen).filter(|(_, is_chosen)| **is_chosen).map(|(x, _)| x.clone()).collect()
}

/// Undoes [`picked`].
pub(crate) fn placed(some: &[Tensor], chosen: &[bool]) -> Vec<Option<Tensor>> {
    let mut some = some.iter().cloned();
    chosen.iter().map(|is_chosen| is_chosen.then(|| some.next()).flatten()).collect()
}
