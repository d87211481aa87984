//! The user's own derivative rules, and calls out to code that is not traced.

use arbelos_array::tensor::{unwrap, wrap};
use arbelos_array::{Spec, TracedArray, specs};
use arbelos_ir::{Buffer, Result, fail};

use crate::{Array, Dtype, Tensor, Tensors};

/// `f(args)`, differentiated by `rule(args, tangents)`, which returns the tangents of the results
/// and must be linear in its own. Reverse mode and higher orders follow from it.
pub fn custom_jvp<A: Tensors, R: Tensors>(
    args: A,
    f: impl FnOnce(A) -> R,
    rule: impl FnOnce(A, A) -> R,
) -> R {
    let f = |args: Vec<TracedArray>| unwrap(&f(wrap(Ok(args))).members());
    let rule = |args: Vec<TracedArray>, tangents: Vec<TracedArray>| {
        unwrap(&rule(wrap(Ok(args)), wrap(Ok(tangents))).members())
    };
    wrap(unwrap(&args.members()).and_then(|args| arbelos_array::custom_jvp(&args, f, rule)))
}

/// Calls `f` on the values of `args` whenever its results are needed, which must have the given
/// shapes and types. It has no derivative but one from [`custom_jvp`], and cannot be saved.
pub fn callback<const N: usize, const M: usize>(
    args: [Tensor; N],
    results: [(&[usize], Dtype); M],
    f: impl Fn([Array; N]) -> Result<[Array; M]> + Send + Sync + 'static,
) -> [Tensor; M] {
    let outputs = results.map(|(shape, dtype)| Spec::new(shape, dtype));
    wrap(unwrap(&args).and_then(|args| {
        let (inputs, declared) = (specs(&args), outputs.clone());
        let run = move |buffers: Vec<Buffer>| {
            let owned = buffers.into_iter().map(Buffer::into_owned).collect::<Result<Vec<_>>>()?;
            let spec = |k: usize| Spec::new(&inputs[k].shape, inputs[k].dtype);
            let found =
                f(std::array::from_fn(|k| Array { spec: spec(k), data: owned[k].clone() }))?;
            let checked = |(Array { spec, data }, declared): (Array, &Spec)| match spec == *declared
            {
                true => Ok(data),
                false => fail!(Signature, "a callback returned {spec}, but declared {declared}"),
            };
            found.into_iter().zip(&declared).map(checked).collect()
        };
        arbelos_array::callback("a Rust closure", &args, &outputs, Box::new(run))
    }))
}
