import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import symcrb as sc
from symcrb.verification import exploring, random_search

x, y = sp.symbols("x y", real=True)
POCKET = sp.Max(0, 2.001 - sp.cosh(x - 3.7) - sp.cosh(x * y - 20))


def test_hypothesis_decides_a_verdict(monkeypatch):
    verdict = sc.verify(POCKET, 0)
    assert POCKET.subs(verdict.counterexample) > 0
    monkeypatch.setattr(random_search, "find", lambda *args: None)
    assert sc.verify(POCKET, 0).status == "agrees"


def test_a_target_leads_where_chance_does_not():
    def search(score):
        def judge(k):
            return exploring.Assessment(k == 31_415, score(k))

        return exploring.find(st.integers(0, 10**5), judge, seed=0, examples=500)

    assert search(lambda k: -abs(k - 31_415)) == 31_415
    assert search(lambda k: None) is None


def test_a_lone_failure_is_shrunk_in_every_symbol():
    failing = dict.fromkeys(range(12), 30)
    simplest = exploring.shrunk(
        failing, lambda _, value: range(value), lambda p: all(p[k] >= k + 9 for k in p), 10**4
    )
    assert simplest == {k: k + 9 for k in failing}


def test_threads_give_the_same_counterexamples():
    def search(seed):
        return sc.verify(POCKET, 0, seed=seed).counterexample

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(search, (0, 1))) == [search(0), search(1)]


def test_the_global_generators_run_on_during_a_search():
    seen = []

    def note(_):
        seen.append((random.random(), np.random.random()))
        return exploring.Assessment(False)

    exploring.find(st.integers(), note, seed=0, examples=10)
    assert len(set(seen)) == len(seen) >= 10
