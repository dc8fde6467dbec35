import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import mpmath
import pytest

from symcrb.deadline import within


def forever():
    while True:
        pass


def test_a_result_and_an_error_pass_through():
    assert within(5, lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        within(5, lambda: 1 / 0)


def test_work_that_never_ends_is_stopped_in_any_thread():
    assert within(0.05, forever) is None
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(within, 0.05, forever).result(timeout=20) is None


def test_time_spent_waiting_for_the_processor_does_not_count():
    assert within(0.3, lambda: time.sleep(0.5) or "done") == "done"


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="no clock for a thread")
def test_the_work_of_other_threads_does_not_count():
    with ThreadPoolExecutor(1) as pool:
        assert within(0.1, lambda: pool.submit(within, 0.5, forever).result() or "done") == "done"


def test_an_outer_limit_stops_work_made_of_inner_limits():
    def busy():
        while True:
            within(5, int)

    for _ in range(5):
        assert within(0.01, busy) is None
    assert within(20, lambda: (within(0.01, forever), "went on")) == (None, "went on")


def test_a_swallowed_interruption_is_repeated_and_the_precision_restored():
    def stubborn():
        mpmath.mp.prec = 500
        with suppress(BaseException):
            forever()
        forever()

    before = mpmath.mp.prec
    assert within(0.01, stubborn) is None
    assert mpmath.mp.prec == before
