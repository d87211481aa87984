//! Derivatives, batches and control flow. Each function may close over other tensors.

use arbelos_array::{self as array, TracedArray};
use arbelos_ir::Result;

use crate::tensor::{unwrap, wrap};
use crate::{Tensor, Tensors};

fn first(arrays: Vec<TracedArray>) -> Tensor {
    wrap(Ok(arrays))
}

/// The value of a function that returns one number, and its gradient.
pub fn value_and_grad(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> [Tensor; 2] {
    move |x| {
        let both = |x: Vec<TracedArray>| array::value_and_grad(&x, |x| f(&first(x)).0);
        let found = unwrap(x.members()).and_then(both);
        wrap(found.map(|(value, gradient)| [vec![value], gradient].concat()))
    }
}

/// The gradient of a function that returns one number.
pub fn grad(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> Tensor {
    let both = value_and_grad(f);
    move |x| both(x)[1].clone()
}

fn jacobian(x: &Tensor, symmetric: bool, f: impl Fn(&Tensor) -> Tensor) -> Tensor {
    Tensor(x.array().and_then(|x| array::jacobian(x, symmetric, |x| f(&Tensor(Ok(x))).0)))
}

/// The Jacobian, with the result's axes and then the argument's.
pub fn jac(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> Tensor {
    move |x| jacobian(x, false, &f)
}

/// The Hessian, with the result's axes and then the argument's twice.
pub fn hess(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> Tensor {
    move |x| jacobian(x, true, jac(&f))
}

/// `jvp(f)(x, v)` is the derivative of `f` at `x` along `v`.
pub fn jvp(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor, &Tensor) -> Tensor {
    move |x, v| {
        let body = |x| unwrap(f(&first(x)).members());
        wrap((|| array::jvp(&unwrap(x.members())?, &unwrap(v.members())?, body))())
    }
}

/// `vjp(f)(x, w)` is the gradient at `x` of the result of `f` weighted by `w`.
pub fn vjp(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor, &Tensor) -> Tensor {
    move |x, w| {
        let (body, weights) = (|x| unwrap(f(&first(x)).members()), || unwrap(w.members()));
        wrap(unwrap(x.members()).and_then(|x| array::vjp(&x, weights, body)))
    }
}

/// Applies `f` to each row of `batches`, on vector lanes and threads, and stacks its results.
pub fn vmap<const N: usize, R: Tensors>(
    batches: [Tensor; N],
    f: impl FnOnce([Tensor; N]) -> R,
) -> R {
    let body = |rows: Vec<TracedArray>| unwrap(f(wrap(Ok(rows))).members());
    wrap(unwrap(&batches).and_then(|batches| array::vmap(&batches, body)))
}

/// Runs `f(carry, row)`, which returns the next carry and an output, down the rows of `xs`. Returns
/// the last carry and the outputs, stacked. The body is compiled once, whatever the length.
pub fn scan<C: Tensors, X: Tensors, Y: Tensors>(
    start: C,
    xs: X,
    f: impl Fn(C, X) -> (C, Y),
) -> (C, Y) {
    let carried = start.members().len();
    let body = |args: Vec<TracedArray>| {
        let (carry, output) = f(wrap(Ok(&args)), wrap(Ok(&args[carried..])));
        unwrap(&[carry.members(), output.members()].concat())
    };
    let results = (|| array::scan(&unwrap(start.members())?, &unwrap(xs.members())?, None, body))();
    (wrap(results.clone()), wrap(results.map(|mut all| all.split_off(carried))))
}

/// Applies `body` to the carry while `condition` holds. Needing more than `max_steps` is an error
/// of the call.
pub fn while_loop<C: Tensors>(
    start: C,
    max_steps: Option<usize>,
    condition: impl FnOnce(C) -> Tensor,
    body: impl Fn(C) -> C,
) -> C {
    let test = |carry: Vec<TracedArray>| condition(wrap(Ok(carry))).0;
    let step = |carry: Vec<TracedArray>| unwrap(body(wrap(Ok(carry))).members());
    wrap(unwrap(start.members()).and_then(|start| array::while_loop(&start, max_steps, test, step)))
}

/// The result of `if_true` or of `if_false`. The other has no effect on values or derivatives.
pub fn cond<R: Tensors>(
    condition: &Tensor,
    if_true: impl FnOnce() -> R,
    if_false: impl FnOnce() -> R,
) -> R {
    let arm = |results: R| -> Result<Vec<TracedArray>> { unwrap(results.members()) };
    let branch = |condition| array::cond(condition, || arm(if_true()), || arm(if_false()));
    wrap(condition.array().and_then(branch))
}
