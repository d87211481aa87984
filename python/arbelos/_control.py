"""Loops and branches whose course is decided at run time."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _core
from ._conversion import constant, is_numbers
from ._function import copied, leaves_of, staged
from ._types import Array, Func, Tree
from .error import ShapeDtypeError


def _carry_leaves(structure: _core.TreeDef, carry: Tree) -> list[Array]:
    leaves, found = leaves_of(carry, "a loop's carry")
    if found != structure:
        raise ShapeDtypeError(
            f"a loop's carry must keep its structure, but {structure} becomes {found}"
        )
    return leaves


def _count(what: str, count: int | None) -> int | None:
    if count is None:
        return None
    count = operator.index(constant(what, count))
    if not 0 <= count < 2**63:
        raise ValueError(f"{what} must be from 0 to 2**63 - 1, not {count}")
    return count


def scan(func: Func, init_carry: Tree, xs: Tree = None, length: int | None = None) -> Any:
    """Runs `func(carry, x) -> (carry, y)` down the first axis of `xs`. Returns `(carry, ys)`.

    With `length` in place of `xs`, `x` is the index. The body is compiled once, for any length.
    """
    starts, carried = leaves_of(init_carry, "a loop's carry")
    rows, row_structure = leaves_of(xs, "xs")
    if not rows and length is None:
        raise ValueError("scan needs xs or length")
    if any(np.ndim(row) == 0 for row in rows):
        raise ValueError("each leaf of xs needs an axis. Make a list of numbers an array first.")
    stacked: list[_core.TreeDef] = []

    def body(args: list[Array]) -> list[Array]:
        x = row_structure.unflatten(args[len(starts) :]) if rows else args[-1]
        result = func(carried.unflatten(args[: len(starts)]), x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ShapeDtypeError("the function of scan must return a pair: (carry, y)")
        ys, structure = leaves_of(result[1], "the result")
        stacked.append(structure)
        return _carry_leaves(carried, result[0]) + ys

    def run() -> Tree:
        results = _core.scan(starts, rows, _count("length", length), body)
        return carried.unflatten(results[: len(starts)]), stacked[-1].unflatten(
            results[len(starts) :]
        )

    return staged(run)


def while_loop(cond: Func, body: Func, init: Tree, max_steps: int | None = None) -> Tree:
    """Applies `body` to the carry while `cond(carry)` holds.

    A loop that needs more than `max_steps` raises `SolverError`.
    """
    starts, carried = leaves_of(init, "a loop's carry")

    def test(args: list[Array]) -> Array:
        return cond(carried.unflatten(args))

    def step(args: list[Array]) -> list[Array]:
        return _carry_leaves(carried, body(carried.unflatten(args)))

    limit = _count("max_steps", max_steps)
    return staged(lambda: carried.unflatten(_core.while_loop(starts, limit, test, step)))


def _branch(pred: Array, if_true: Func, if_false: Func, args: tuple[Tree, ...]) -> Tree:
    structures: list[_core.TreeDef] = []

    def arm(func: Func) -> list[Array]:
        given, structure = _core.flatten(args)
        given = [_core.as_traced(leaf) if is_numbers(leaf) else leaf for leaf in given]
        result = func(*copied({0: structure.unflatten(given)})[0])
        leaves, structure = leaves_of(result, "the result of a branch")
        structures.append(structure)
        if structure != structures[0]:
            raise ShapeDtypeError(f"one branch returns {structures[0]} and another {structure}")
        return leaves

    results = _core.cond(pred, lambda _: arm(if_true), lambda _: arm(if_false))
    return structures[0].unflatten(results)


def cond(pred: Array, if_true: Func, if_false: Func, *args: Tree) -> Tree:
    """`if_true(*args)` or `if_false(*args)`. The other has no effect on values or derivatives."""
    return staged(lambda: _branch(pred, if_true, if_false, args))


def switch(
    index: Array,
    branches: Sequence[Func],
    *args: Tree,
    name: str | None = None,
    kind: str | None = None,
) -> Tree:
    """`branches[index](*args)`, with the index clamped to the branches that there are.

    `name` and `kind` are accepted for programs written for Archimedes, and change nothing.
    """
    if not branches:
        raise ValueError("switch needs at least one branch")

    def among(low: int, high: int) -> Func:
        if high - low == 1:
            return branches[low]
        middle = (low + high) // 2
        lower, upper = among(low, middle), among(middle, high)
        return lambda *args: _branch(np.greater_equal(index, middle), upper, lower, args)

    return staged(lambda: among(0, len(branches))(*args))
