"""Batches that outgrow a call or a machine."""

import operator
from typing import Any

import numpy as np

from .. import _core
from .._batching import axis_per_argument_leaf
from .._conversion import has_traced, numbers
from .._function import copied, leaves_of, name_of
from .._parameters import Parameters
from .._refusals import refusal
from .._rewrite import invoke
from .._rewrite.isolation import modelled
from .._rewrite.snapshots import snapshot
from .._types import Array, Func, Tree
from ..error import DeviceError
from .errors import sweep_error
from .job import Job, Outcome
from .places import place_of

# A chunk's arguments and results take about this much at most, unless its size is given.
MAX_CHUNK_BYTES = 2**24
CHUNKS_PER_WORKER = 12


def _arguments(parameters: Parameters, batch: Tree) -> tuple[Tree, ...]:
    takes_one = len(parameters.signature.parameters) == len(parameters.positional) == 1
    return batch if type(batch) is tuple and (len(batch) == 1 or not takes_one) else (batch,)


def _prepared(func: Func, batch: Tree, in_axes: Tree) -> tuple[Job, list[Array], _core.TreeDef]:
    """The job, each mapped array with its instances first, and the structure of the results."""
    parameters = Parameters.of(func)
    if parameters.device != "cpu":
        raise DeviceError("sweep runs on CPUs.\nFor a batch on the GPU, use vmap.")
    args = _arguments(parameters, batch)
    traced, merge = parameters.partition(args, {})
    leaves, structure = leaves_of([*traced.values()], "the batch")
    if _core.is_tracing() or has_traced(leaves):
        raise refusal("sweep takes numbers, and cannot be traced.\nUse vmap inside a function.")
    axes = axis_per_argument_leaf(in_axes, len(args), traced)
    mapped = {k: numbers(leaves[k]) for k, axis in enumerate(axes) if axis is not None}
    if not mapped or any(array.ndim == 0 for array in mapped.values()):
        raise ValueError("sweep needs arrays to run over. Give None in in_axes for a scalar.")
    mapped = {k: np.moveaxis(array, axes[k] or 0, 0) for k, array in mapped.items()}
    if len(lengths := {len(array) for array in mapped.values()}) > 1:
        raise ValueError(f"the arrays of a batch must have one length, not {sorted(lengths)}")
    rows = [
        np.zeros(mapped[k].shape[1:], mapped[k].dtype)[()] if k in mapped else leaf
        for k, leaf in enumerate(leaves)
    ]
    one = merge(dict(zip(traced, structure.unflatten(rows), strict=True)))

    def instance(*args: Tree) -> Tree:
        traced, merge = parameters.partition(args, {})
        return modelled(lambda: invoke(func, *merge(copied(traced))[0]), "sweep")

    program = snapshot(instance, parameters, *one, None).program
    shared = {k: numbers(leaf) for k, leaf in enumerate(leaves) if k not in mapped}
    return Job(program, shared), [*mapped.values()], program.results()[0]


def sweep(
    func: Func,
    batch: Tree,
    *,
    executor: Any = None,
    in_axes: Tree = 0,
    chunk_size: int | None = None,
    progress: bool = True,
) -> Tree:
    """`vmap(func, in_axes)` in chunks. If `func` takes several arguments, `batch` is their tuple.

    Chunks run on this process's threads, on a `concurrent.futures.Executor`, or on a Dask `Client`.
    A failure raises `SweepError`, which has the instance's index and the finished results.
    """
    from tqdm.auto import tqdm

    job, arrays, structure = _prepared(func, batch, in_axes)
    count, place = len(arrays[0]), place_of(executor, job)
    results = [np.zeros((count, *shape), dtype) for shape, dtype, _ in job.program.specs()[1]]
    if chunk_size is None:
        most = MAX_CHUNK_BYTES * count // max(sum(array.nbytes for array in arrays + results), 1)
        even = max(-(-count // (CHUNKS_PER_WORKER * place.workers)), place.least_chunk)
        chunk_size = max(min(most, even), 1)
    if operator.index(chunk_size) < 1:
        raise ValueError(f"chunk_size must be positive, not {chunk_size}")
    chunks = (
        (start, [x[start : start + chunk_size] for x in arrays])
        for start in range(0, count, chunk_size)
    )
    finished, failures = np.zeros(count, bool), []

    with tqdm(total=count, desc=name_of(func), disable=not progress, unit=" instances") as bar:

        def take(start: int, outcome: Outcome) -> bool:
            own = slice(start, start + outcome.count)
            for result, rows in zip(results, outcome.results, strict=False):
                result[own] = rows
            finished[own] = True
            bar.update(outcome.count)
            if outcome.error:
                failures.append((own.stop, outcome))
            return not failures

        place.run(chunks, take)
    if failures:
        index, outcome = min(failures, key=lambda failure: failure[0])
        for result in (result for result in results if result.dtype.kind == "f"):
            result[~finished] = np.nan
        assert outcome.error
        cause = f"{type(outcome.error).__name__}: {outcome.error}"
        what = f"instance {index} of the sweep failed"
        what = what if outcome.has_run else f"the executor failed, from instance {index} on"
        error = sweep_error(f"{what}: {cause}", outcome.error)
        error.index, error.finished = index if outcome.has_run else None, finished
        error.results = structure.unflatten(results)
        raise error from outcome.error
    return structure.unflatten(results)
