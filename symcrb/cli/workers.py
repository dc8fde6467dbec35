"""The executor that `--jobs` or `--scheduler` asks for."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from symcrb.cli.modelfile import MODULE, load
from symcrb.errors import ModelError, SymcrbError


@contextmanager
def workers(model: Path, jobs: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    if jobs and scheduler:
        raise ModelError("give --jobs or --scheduler, not both")
    if scheduler:
        try:
            from distributed import Client
        except ImportError:
            raise SymcrbError('--scheduler needs Dask: pip install ".[cluster]"') from None
        del sys.modules[MODULE]  # workers lack the file, so its functions must travel by value
        with Client(scheduler) as client:
            yield client.get_executor()
    elif jobs:
        with ProcessPoolExecutor(jobs, initializer=_know, initargs=(model,)) as pool:
            yield pool
    else:
        yield None


def _know(model: Path) -> None:
    """A worker that was not forked needs the model's functions too."""
    if MODULE not in sys.modules:
        load(model)
