"""Loops and branches whose course is decided at run time."""

import contextlib
import operator
from collections.abc import Sequence
from types import CellType
from typing import Any

import numpy as np

from . import _core
from ._conversion import constant
from ._function import leaves_of, staged
from ._masks import row
from ._rewrite import branches as branching
from ._rewrite import invoke
from ._rewrite.journal import Cell
from ._rewrite.operators import truth
from ._rewrite.repetition import Body, Loop
from ._types import Array, Func, Tree
from .error import ShapeDtypeError, TraceError


class _Carry:
    """A tree that a loop carries, as a variable for each leaf."""

    def __init__(self, start: Tree) -> None:
        leaves, self.structure = leaves_of(start, "a loop's carry")
        self.cells = [Cell(CellType(_core.as_traced(leaf))) for leaf in leaves]

    def get(self) -> Tree:
        return self.structure.unflatten(cell.get() for cell in self.cells)

    def set(self, value: Tree) -> None:
        leaves, found = leaves_of(value, "a loop's carry")
        if found != self.structure:
            raise ShapeDtypeError(
                f"a loop's carry must keep its structure, but {self.structure} becomes {found}"
            )
        for cell, leaf in zip(self.cells, map(_core.as_traced, leaves), strict=True):
            if leaf.shape != cell.get().shape:
                shapes = f"{cell.get().shape} and {leaf.shape}"
                raise ShapeDtypeError(f"a loop's carry must keep its shape, but has both {shapes}")
            cell.set(leaf)

    def loop(self, body: Body, is_open: bool = False) -> Loop:
        variables = [cell.owner for cell in self.cells]
        with contextlib.suppress(TraceError):
            if not (loop := Loop(body, variables, self.cells, is_open)).stale:
                return loop
        # A body that writes to its carry writes to the arrays that the loop began with.
        return Loop(body, variables, is_open=is_open)


def _condition(what: str, value: Array) -> Array:
    if np.size(value) != 1:
        raise ValueError(
            f"the condition of {what} must be one value, not of shape {np.shape(value)}"
        )
    return truth(value)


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
    count = _count("length", length)

    def run(init_carry: Tree, xs: Tree) -> Tree:
        carry, (rows, row_structure) = _Carry(init_carry), leaves_of(xs, "xs")
        if not rows and count is None:
            raise ValueError("scan needs xs or length")
        if any(np.ndim(each) == 0 for each in rows):
            raise ValueError(
                "each leaf of xs needs an axis. Make a list of numbers an array first."
            )
        rows = [*map(_core.as_traced, rows)]
        lengths = [*map(len, rows), *([] if count is None else [count])]
        if len({*lengths}) > 1:
            raise ValueError(f"scan needs axes of one length, but they have the lengths {lengths}")
        stacked: list[_core.TreeDef] = []

        def body(index: Array) -> tuple[Array, list[Array]]:
            x = row_structure.unflatten(row(each, index) for each in rows) if rows else index
            result = invoke(func, carry.get(), x)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ShapeDtypeError("the function of scan must return a pair: (carry, y)")
            ys, structure = leaves_of(result[1], "the result")
            stacked.append(structure)
            carry.set(result[0])
            return True, ys

        loop = carry.loop(body)
        if not loop.is_live:
            # There are no results to stack, so the exception is raised here.
            body(0)
        ys = loop.counted(lengths[0])
        return carry.get(), stacked[-1].unflatten(ys)

    return staged(run, init_carry, xs)


def while_loop(cond: Func, body: Func, init: Tree, max_steps: int | None = None) -> Tree:
    """Applies `body` to the carry while `cond(carry)` holds.

    A loop that needs more than `max_steps` raises `SolverError`.
    """
    limit = _count("max_steps", max_steps)

    def run(init: Tree) -> Tree:
        carry = _Carry(init)

        def iteration(index: Array) -> tuple[Array, list[Array]]:
            carry.set(invoke(body, carry.get()))
            return _condition("while_loop", invoke(cond, carry.get())), []

        first = _condition("while_loop", invoke(cond, carry.get()))
        carry.loop(iteration, is_open=True).conditional(first, limit)
        return carry.get()

    return staged(run, init)


def _branch(pred: Array, if_true: Func, if_false: Func, args: tuple[Tree, ...]) -> Tree:
    forms: list[tuple[_core.TreeDef, list[tuple[int, ...]]]] = []

    def arm(func: Func) -> tuple[Array, ...]:
        leaves, structure = leaves_of(invoke(func, *args), "the result of a branch")
        forms.append((structure, [*map(np.shape, leaves)]))
        if structure != forms[0][0]:
            raise ShapeDtypeError(f"one branch returns {forms[0][0]} and another {structure}")
        if forms[-1][1] != forms[0][1]:
            shapes = f"{forms[0][1]} and {forms[-1][1]}"
            raise ShapeDtypeError(
                f"a result of the branches must keep its shape, but has both {shapes}"
            )
        return tuple(leaves)

    holds = _condition("cond", pred)
    results = branching.branch(holds, lambda: arm(if_true), lambda: arm(if_false))
    return forms[0][0].unflatten(results)


def cond(pred: Array, if_true: Func, if_false: Func, *args: Tree) -> Tree:
    """`if_true(*args)` or `if_false(*args)`. The other has no effect on values or derivatives."""
    return staged(lambda pred, *args: _branch(pred, if_true, if_false, args), pred, *args)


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

    def among(index: Array, low: int, high: int) -> Func:
        if high - low == 1:
            return branches[low]
        middle = (low + high) // 2
        lower, upper = among(index, low, middle), among(index, middle, high)
        return lambda *args: _branch(np.greater_equal(index, middle), upper, lower, args)

    return staged(lambda index, *args: invoke(among(index, 0, len(branches)), *args), index, *args)
