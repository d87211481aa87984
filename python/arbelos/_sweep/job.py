"""What a worker of a sweep does. It needs no Python source, and none of the user's classes."""

import json
import threading
from typing import NamedTuple

import numpy as np

from .. import _core
from .._types import Array
from ..error import FileError

# A process keeps this many jobs, and then drops the oldest.
MAX_JOBS = 4


class Outcome(NamedTuple):
    """The results of a chunk's first instances, and why the next one has none."""

    count: int  # type: ignore[assignment]
    results: list[Array]
    error: Exception | None = None
    # Whether the error is that instance's, and not the executor's.
    has_run: bool = True


def _raise_if_from_signal(error: Exception) -> None:
    """What a signal's handler raises stops the sweep, whatever its class."""
    if getattr(error, "_is_from_signal", False):
        raise error


class Job:
    """The program of one instance, with the arguments that all share, by their positions."""

    def __init__(self, program: _core.Program, shared: dict[int, Array]) -> None:
        inputs, outputs = program.specs()
        as_list = _core.flatten([0] * len(outputs))[1]
        self.program = program.with_results(as_list, [False] * len(outputs))
        self.shared, self.arity = shared, len(inputs)
        self.batched: dict[int, _core.Program] = {}

    def encode(self) -> bytes:
        try:
            return _core.encode(self.program, json.dumps([*self.shared]), [*self.shared.values()])
        except FileError as error:
            error.add_note("So it cannot reach another process. Sweep here, or on threads.")
            raise

    @staticmethod
    def decode(encoded: bytes) -> "Job":
        program, positions, arrays = _core.decode(encoded)
        assert isinstance(program, _core.Program)
        return Job(program, dict(zip(json.loads(positions), arrays, strict=True)))

    def _one(self, shared: list[Array], rows: list[Array]) -> list[Array]:
        rest, given = iter(rows), dict(zip(self.shared, shared, strict=True))
        return list(
            self.program([given[k] if k in given else next(rest) for k in range(self.arity)])
        )

    def _body(self, leaves: list[Array]) -> tuple[list[Array], _core.TreeDef]:
        shared, chunk = leaves[: len(self.shared)], leaves[len(self.shared) :]
        return _core.flatten(_core.vmap(chunk, lambda rows: self._one(shared, rows)))

    def run(self, chunk: list[Array], is_alone: bool) -> Outcome:
        """Unless it `is_alone`, other chunks run beside it, and so it keeps to one thread."""
        count, shared = len(chunk[0]), [*self.shared.values()]
        if count not in self.batched:
            program = _core.Program(shared + chunk, self._body)
            if not is_alone:
                program.keep_to_one_thread()
            self.batched[count] = program
        try:
            return Outcome(count, self.batched[count](shared + chunk))
        except Exception as error:
            _raise_if_from_signal(error)
            failure = error
        # One by one, to find the first that fails and to keep those before it.
        results = [np.zeros((count, *shape), dtype) for shape, dtype, _ in self.program.specs()[1]]
        for k in range(count):
            try:
                rows = self._one(shared, [array[k] for array in chunk])
            except Exception as error:
                _raise_if_from_signal(error)
                return Outcome(k, [result[:k] for result in results], error)
            for result, row in zip(results, rows, strict=True):
                result[k] = row
        # Only a lack of memory is cured by that. What else came and went was no instance's error.
        if not isinstance(failure, MemoryError):
            raise failure
        return Outcome(count, results)


_jobs: dict[str, Job] = {}
_lock = threading.Lock()


def run_remotely(key: str, encoded: bytes | None, chunk: list[Array]) -> Outcome | None:
    """`None` asks for the job, which this process has not seen."""
    job = _jobs.get(key)
    if job is None:
        if encoded is None:
            return None
        job = Job.decode(encoded)
        with _lock:
            _jobs[key] = job
            for old in [*_jobs][:-MAX_JOBS]:
                del _jobs[old]
    return job.run(chunk, is_alone=False)
