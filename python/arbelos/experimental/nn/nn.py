"""Activations, layers and training."""

import collections
import itertools
from typing import Any

import numpy as np
import scipy.special

from ..._control import while_loop
from ..._conversion import numbers
from ..._derivatives import grad
from ..._function import compile
from ..._solvers.arguments import as_tuple, bound
from ..._solvers.layout import Layout
from ..._types import Array, Func, Names, Tree
from ...measure._arguments import count


def relu(x: Array) -> Array:
    """`max(x, 0)`."""
    return np.maximum(x, 0)


def elu(x: Array, alpha: Array = 1.0) -> Array:
    """`x` where it is positive, and otherwise `alpha * (exp(x) - 1)`."""
    x = numbers(x)
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    return scipy.special.expit(x)


def swish(x: Array) -> Array:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def rbf(x: Array) -> Array:
    """`exp(-x**2)`."""
    return np.exp(-np.square(x))


def dense(
    num_inputs: int,
    width: int,
    depth: int,
    num_outputs: int,
    activation: Func = np.tanh,
    activate_final: bool = False,
    rng: Any = None,
    kind: str = "MX",
    initialization: str = "glorot_normal",
) -> tuple[Array, Func]:
    """A network of `depth` hidden layers, as `(p, forward)` with `forward(x, p)` compiled.

    `p` is a vector of all the weights, drawn from the generator or seed `rng`, and then all the
    biases, which are zero. `x` is a vector, or has a column for each sample. `kind` does nothing.
    """
    if initialization != "glorot_normal":
        raise ValueError(f"Unknown initialization {initialization}. There is only glorot_normal.")
    sizes = [count(width, "width", 1)] * count(depth, "depth", 0)
    sizes = [count(num_inputs, "num_inputs", 1), *sizes, count(num_outputs, "num_outputs", 1)]
    shapes, rng = [*zip(sizes[1:], sizes[:-1], strict=True)], np.random.default_rng(rng)
    parts = [rng.normal(0, np.sqrt(2 / (m + n)), m * n) for m, n in shapes]
    parts += [np.zeros(m) for m, _ in shapes]
    ends, layers = tuple(itertools.accumulate(len(each) for each in parts)), len(shapes)

    def forward(x: Array, p: Array) -> Array:
        x, p = np.atleast_1d(numbers(x)), numbers(p)
        if x.ndim > 2 or len(x) != num_inputs:
            raise ValueError(f"Input shape {x.shape} incompatible with num_inputs={num_inputs}")
        if p.shape != ends[-1:]:
            raise ValueError(f"the network has {ends[-1]} parameters, not an array of {p.shape}")
        pieces = np.split(p, ends[:-1])
        for k, shape in enumerate(shapes):
            x = ((pieces[k].reshape(shape) @ x).T + pieces[layers + k]).T
            x = activation(x) if activate_final or k < layers - 1 else x
        return x

    return np.concatenate(parts), compile(forward)


def adam(
    obj: Func,
    x0: Tree,
    iters: int,
    args: Any = (),
    static_argnames: Names = None,
    lr: Array = 1e-3,
    betas: tuple[Array, Array] = (0.9, 0.999),
    eps: Array = 1e-8,
    weight_decay: Array = 0,
    print_every: int | None = None,
    callback: Func | None = None,
    callback_iters: int | None = None,
) -> tuple[Tree, collections.OrderedDict[int, Any]]:
    """Takes `iters` steps of Adam on `obj(x, *args)` from the tree `x0`, in a compiled loop.

    `weight_decay * x` is added to the gradient. Returns `x` and a history, which holds
    `callback(iteration, x, value)`, or else the value, for every `callback_iters`-th iteration.
    """
    layout, iters = Layout.of(x0, "x0"), count(iters, "iters", 0)
    model, (first, second) = bound(obj, 1, as_tuple(args), None, static_argnames), betas
    if not (0 <= first < 1 and 0 <= second < 1):
        raise ValueError("both betas must be at least 0 and less than 1")

    def value(x: Array) -> Array:
        return numbers(model(layout.unravel(x))).reshape(())

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, x, mean, square = state
        slope = grad(value)(x) + weight_decay * x
        mean, square = first * mean + (1 - first) * slope, second * square + (1 - second) * slope**2
        size = np.sqrt(square / (1 - second ** (k + 1))) + eps
        return k + 1, x - lr * mean / (1 - first ** (k + 1)) / size, mean, square

    @compile
    def advance(state: tuple[Array, ...], stop: Array) -> Any:
        state = while_loop(lambda state: state[0] < stop, step, state)
        return state, value(state[1])

    printed, recorded = (
        range(0) if every is None else range(count(every, name, 1), iters + 1, every)
        for name, every in (("print_every", print_every), ("callback_iters", callback_iters))
    )
    x, history = layout.ravel(x0, "x0"), collections.OrderedDict[int, Any]()
    state = np.float64(0), x, np.zeros_like(x), np.zeros_like(x)
    for stop in sorted({*printed, *recorded, iters}):
        state, cost = advance(state, np.float64(stop))
        x = layout.unravel(state[1].copy(), is_result=True)
        if stop in printed:
            print(f"Iter {stop}/{iters}: {cost}")
        if stop in recorded:
            history[stop] = cost if callback is None else callback(stop, x, cost)
    return x, history
