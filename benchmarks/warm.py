"""Call a kernel until it has had every chance to compile itself."""

import time
from collections.abc import Callable
from typing import Any

SECONDS = 3  # of CPU time. None of the benchmarks' kernels gets faster after that


def warm_up(work: Callable[[], Any]) -> None:
    end = time.process_time() + SECONDS
    while time.process_time() < end:
        work()
