"""Where the chunks of a sweep run."""

import os
import queue
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

from .. import _core
from .._types import Array
from .job import Job, Outcome, run_remotely

Chunks = Iterator[tuple[int, list[Array]]]
# It is given each chunk's start and outcome, and says whether to go on.
Take = Callable[[int, Outcome], bool]

LANES = 8


class Here:
    """One chunk at a time, on all of this process's threads."""

    workers = 1

    def __init__(self, job: Job) -> None:
        self.job, self.least_chunk = job, 8 * LANES * _core.threads()

    def run(self, chunks: Chunks, take: Take) -> None:
        all(take(start, self.job.run(chunk, is_alone=True)) for start, chunk in chunks)


class Pool:
    """Any executor. A chunk cannot be sent to a chosen worker, so one that lacks the job asks."""

    least_chunk = 1

    def __init__(self, executor: Any, job: Job) -> None:
        self.executor, self.job, self.key = executor, job, uuid.uuid4().hex
        self.workers: int = getattr(executor, "_max_workers", None) or os.cpu_count() or 1
        self.encoded: Any = None if isinstance(executor, ThreadPoolExecutor) else job.encode()

    def submit(self, chunk: list[Array], with_job: bool) -> Any:
        if self.encoded is None:
            return self.executor.submit(self.job.run, chunk, False)
        return self.executor.submit(
            run_remotely, self.key, self.encoded if with_job else None, chunk
        )

    def run(self, chunks: Chunks, take: Take) -> None:
        pending: dict[Any, tuple[int, list[Array]]] = {}
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        goes_on = True

        def send(start: int, chunk: list[Array], with_job: bool) -> bool:
            try:
                future = self.submit(chunk, with_job)
            except Exception as error:
                return take(start, Outcome(0, [], error, has_run=False))
            pending[future] = start, chunk
            future.add_done_callback(done.put)
            return True

        def receive() -> bool:
            future = done.get()
            start, chunk = pending.pop(future)
            try:
                outcome = future.result()
            except (Exception, CancelledError) as error:
                outcome = Outcome(0, [], error, has_run=False)
            return send(start, chunk, True) if outcome is None else take(start, outcome)

        try:
            for number, (start, chunk) in enumerate(chunks):
                while len(pending) >= 2 * self.workers:
                    goes_on &= receive()
                if not (goes_on and send(start, chunk, number < self.workers)):
                    break
            while pending:
                receive()
        finally:
            for future in pending:
                future.cancel()


class Cluster(Pool):
    """A Dask client. The job is a task, which each worker fetches once and which can be redone."""

    def __init__(self, client: Any, job: Job) -> None:
        super().__init__(client, job)
        self.workers = max(sum(client.nthreads().values()), 1)
        self.encoded = client.submit(bytes, self.encoded, pure=False)

    def submit(self, chunk: list[Array], with_job: bool) -> Any:
        return self.executor.submit(run_remotely, self.key, self.encoded, chunk, pure=False)


def place_of(executor: Any, job: Job) -> Here | Pool:
    if executor is None:
        return Here(job)
    if isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ())):
        return Cluster(executor, job)
    if not hasattr(executor, "submit"):
        raise TypeError(f"expected an Executor or a Dask Client, not a {type(executor).__name__}")
    return Pool(executor, job)
