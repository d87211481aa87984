//! Derivatives, batches and control flow. Each function may close over other tensors.

use arbelos_ir::{Error, ErrorKind, Result};

use super::{Tensor, Tensors, tensors, unwrap, wrap};
use crate::{Spec, Traced, TracedArray};

fn arrays(group: &impl Tensors) -> Result<Vec<TracedArray>> {
    unwrap(&group.members())
}

/// Records what `body` does to tensors of the given shapes and types.
pub fn trace<R: Tensors>(
    inputs: &[Spec],
    body: impl FnOnce(&[Tensor]) -> Result<R>,
) -> Result<Traced> {
    crate::trace(inputs, |args| arrays(&body(&tensors(&args))?))
}

impl Traced {
    /// As [`call`](Self::call), for tensors.
    pub fn apply<R: Tensors>(&self, args: &[Tensor]) -> R {
        wrap(unwrap(args).and_then(|args| self.call(&args)))
    }
}

/// The value of a function that returns one number, and its gradient.
pub fn value_and_grad(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> [Tensor; 2] {
    move |x| {
        let found = arrays(x).and_then(|x| crate::value_and_grad(&x, |x| f(&wrap(Ok(x))).0));
        wrap(found.map(|(value, gradient)| [vec![value], gradient].concat()))
    }
}

/// The gradient of a function that returns one number.
pub fn grad(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> Tensor {
    let both = value_and_grad(f);
    move |x| both(x)[1].clone()
}

fn jacobian(x: &Tensor, symmetric: bool, f: impl Fn(&Tensor) -> Tensor) -> Tensor {
    Tensor(x.array().and_then(|x| crate::jacobian(x, symmetric, |x| f(&x.into()).0)))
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
        wrap(arrays(x).and_then(|x| crate::jvp(&x, &arrays(v)?, |x| arrays(&f(&wrap(Ok(x)))))))
    }
}

/// `vjp(f)(x, w)` is the gradient at `x` of the result of `f` weighted by `w`.
pub fn vjp(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor, &Tensor) -> Tensor {
    move |x, w| {
        wrap(arrays(x).and_then(|x| crate::vjp(&x, || arrays(w), |x| arrays(&f(&wrap(Ok(x)))))))
    }
}

/// Applies `f` to each row of `batches`, on vector lanes and threads, and stacks its results.
pub fn vmap<const N: usize, R: Tensors>(
    batches: [Tensor; N],
    f: impl FnOnce([Tensor; N]) -> R,
) -> R {
    wrap(arrays(&batches).and_then(|all| crate::vmap(&all, |rows| arrays(&f(wrap(Ok(rows)))))))
}

/// Runs `f(carry, row)`, which returns the next carry and an output, down the rows of `xs`. Returns
/// the last carry and the outputs, stacked. The body is compiled once, whatever the length.
pub fn scan<C: Tensors, X: Tensors, Y: Tensors>(
    start: C,
    xs: X,
    f: impl Fn(C, X) -> (C, Y),
) -> (C, Y) {
    let body = |args: Vec<TracedArray>| {
        let (carry, output) = f(wrap(Ok(&args)), wrap(Ok(&args[C::LEN..])));
        unwrap(&[carry.members(), output.members()].concat())
    };
    let results = arrays(&start).and_then(|start| crate::scan(&start, &arrays(&xs)?, None, body));
    (wrap(results.clone()), wrap(results.map(|mut all| all.split_off(C::LEN))))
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
    let step = |carry: Vec<TracedArray>| arrays(&body(wrap(Ok(carry))));
    wrap(arrays(&start).and_then(|start| crate::while_loop(&start, max_steps, test, step)))
}

/// The result of `if_true` or of `if_false`. The other has no effect on values or derivatives.
pub fn cond<R: Tensors>(
    condition: &Tensor,
    if_true: impl FnOnce() -> R,
    if_false: impl FnOnce() -> R,
) -> R {
    let branch = |condition| crate::cond(condition, || arrays(&if_true()), || arrays(&if_false()));
    wrap(condition.array().and_then(branch))
}

/// The result of the branch at `index`, which is clamped to the branches that there are.
pub fn switch<R: Tensors>(index: &Tensor, branches: &[&dyn Fn() -> R]) -> R {
    fn among<R: Tensors>(index: &Tensor, first: usize, branches: &[&dyn Fn() -> R]) -> R {
        let (lower, upper) = branches.split_at(branches.len() / 2);
        let middle = first + lower.len();
        match branches {
            [] => {
                wrap(Err::<[Tensor; 0], _>(Error::new(ErrorKind::Value, "switch needs a branch")))
            }
            [only] => only(),
            _ => cond(
                &index.greater_equal(middle as i64),
                || among(index, middle, upper),
                || among(index, first, lower),
            ),
        }
    }
    among(index, 0, branches)
}

/// [`Tensor::select`] for each member of two groups.
pub fn select<R: Tensors>(condition: &Tensor, yes: &R, no: &R) -> R {
    let pairs = yes.members().into_iter().zip(no.members());
    wrap(Ok(pairs.map(|(yes, no)| condition.select(yes, no))))
}
