"""Run tasks here or on an executor. A task's draws depend on its seed alone, not on who runs it."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from threading import Event
from typing import NamedTuple, Protocol

import cloudpickle
import numpy as np

from symcrb.compiler.kernels.tiers import repeatable
from symcrb.errors import ModelError
from symcrb.moments.sampling.simulator import Simulator
from symcrb.moments.sampling.tally import Tally

_MOST_IN_FLIGHT = 64


class Work(Protocol):
    """What a task does with a simulator: a `Question`, or some chains."""

    @property
    def draws_each(self) -> int: ...

    def tallies(
        self, simulator: Simulator, generator: np.random.Generator, count: int
    ) -> Iterator[Tally]: ...


class Task(NamedTuple):
    work: Work
    seed: np.random.SeedSequence
    draws: int


@repeatable()
def run(simulator: Simulator, task: Task, abandoned: Event | None = None) -> Tally:
    total = Tally()
    for tally in task.work.tallies(simulator, np.random.default_rng(task.seed), task.draws):
        total.add(tally)
        if abandoned and abandoned.is_set():
            break
    return total


_unpacked = lru_cache(maxsize=2)(cloudpickle.loads)  # a worker compiles a simulator once


def _run_packed(simulator: bytes, task: Task) -> Tally:
    return run(_unpacked(simulator), task)


class Crew:
    """One simulator, and whoever runs it."""

    def __init__(self, simulator: Simulator, executor: Executor | None) -> None:
        self.simulator, self.executor = simulator, executor
        self._abandoned = Event()

    def tallies(self, tasks: Iterable[Task]) -> Generator[Tally, None, None]:
        """In the tasks' order, so that the sums round alike. Closing it cancels what is left."""
        if self.executor is None:
            yield from (run(self.simulator, task) for task in tasks)
            return
        pending: deque[Future[Tally]] = deque()
        try:
            for task in tasks:
                pending.append(self._submit(self.executor, task))
                if len(pending) == _MOST_IN_FLIGHT:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BaseException:
            self._abandoned.set()
            for future in pending:
                future.cancel()
            raise

    def _submit(self, executor: Executor, task: Task) -> Future[Tally]:
        if isinstance(executor, ThreadPoolExecutor):
            return executor.submit(run, self.simulator, task, self._abandoned)
        return executor.submit(_run_packed, self._packed, task)

    @cached_property
    def _packed(self) -> bytes:
        """cloudpickle, unlike the executor's own pickle, carries lambdas and closures."""
        try:
            return cloudpickle.dumps(self.simulator)
        except Exception as reason:
            raise ModelError(
                f"the rule or the estimator cannot be sent to another process: {reason}. Let it "
                "hold only things that pickle, or use a ThreadPoolExecutor"
            ) from reason
