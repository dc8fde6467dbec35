"""One seed gives one result, whoever does the work."""

import _thread
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster

import symcrb as sc
from tests.moments.sampling.common import AT, dictionary, theta, x


def numbers(executor, before=lambda: None):
    shrinkage = 0.9

    def rule(x, c):
        before()
        return abs(x) > c

    declared = sc.Problem([x], [theta], rule).bound(lambda x, mask: shrinkage * x)
    problem, values, _ = dictionary()
    results = [
        declared.evaluate(AT, seed=3, executor=executor),
        problem.bound().evaluate({**values, "sigma": [0.25, 0.3]}, rtol=0.5, executor=executor),
    ]
    return np.hstack([part.mse_trace for result in results for part in (result, result.error)])


@pytest.fixture(scope="module")
def alone():
    return numbers(None)


def test_threads(alone):
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(numbers(pool), alone)


def test_processes(alone):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(numbers(pool), alone)


def test_a_cluster_that_loses_a_worker(alone, tmp_path):
    home, calls, lost = os.getpid(), [], tmp_path / "lost"

    def die_once():
        calls.append(None)
        if os.getpid() != home and len(calls) == 3:
            try:
                lost.touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        np.testing.assert_array_equal(numbers(client.get_executor(), die_once), alone)
    assert lost.exists()


def test_an_interrupt_abandons_the_rest(request):
    # A shell's background job inherits an order to ignore the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    calls = []

    def rule(x):
        calls.append(None)
        if len(calls) == 3:
            _thread.interrupt_main()
        time.sleep(0.05)
        return x > 0

    bound = sc.Problem([x], [theta], rule).bound()
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        bound.evaluate({"theta": 1, "sigma": 1}, executor=pool)
    assert len(calls) < 8  # of the 17 that the first round takes
