import pickle
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb import deadline
from symcrb.deadline import TimeLimit, within
from symcrb.moments.formula import conditioned, scalar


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


theta = sp.Symbol("theta", real=True)
x = stats.Normal("x", theta, 1)
FIM = 1 - 2 / np.pi  # the variance of a half-normal variable


def stall(monkeypatch, limit, owner, name):
    """Make a function run until `limit` stops it, for as long as the returned list is not empty."""
    original, stalling = getattr(owner, name), [0]

    def stalled(*args):
        if stalling:
            stalling[0] += 1
            forever()
        return original(*args)

    monkeypatch.setattr(owner, name, stalled)
    monkeypatch.setattr(limit, "seconds", 0.3)
    return stalling


def one_sided():
    return sc.Problem([x], [theta], {(theta,): x > 0, (): sc.otherwise})


def test_a_refusal_names_the_work_and_the_remedy(monkeypatch):
    monkeypatch.setattr(TimeLimit.AUDIT, "seconds", 0.05)
    assert TimeLimit.AUDIT.require(lambda: None) is None
    with pytest.raises(sc.LimitError, match=r"^the audit took more than 0.05 seconds. Wait$"):
        TimeLimit.AUDIT.require(forever, sc.LimitError, "Wait")


def test_an_expiry_shows_in_each_result_until_it_lapses(monkeypatch):
    stalling = stall(monkeypatch, TimeLimit.CLOSED_FORM, scalar, "recognise")
    problem = one_sided()
    cell, bound = problem.given(theta), problem.bound()
    sentence = "seeking a closed form took more than 0.3 seconds"
    for _ in range(2):
        result = cell.evaluate({theta: 0})
        assert (result.method, result.expired) == ("quadrature", (sentence,))
        assert result.fim[0, 0] == pytest.approx(FIM, rel=1e-8)
    assert stalling[0] <= 1
    assert sentence in repr(result) and pickle.loads(pickle.dumps(result)).expired == (sentence,)
    assert [bound.evaluate({theta: 0}).expired for _ in range(2)] == [(sentence,)] * 2

    stalling.clear()
    monkeypatch.undo()
    monkeypatch.setattr(deadline, "REMEMBERED_SECONDS", 0)
    for result in (cell.evaluate({theta: 0}), bound.evaluate({theta: 0})):
        assert (result.method, result.expired) == ("formula", ())
        assert "expired" not in repr(result)


def test_a_sweep_in_parts_keeps_its_expiries(monkeypatch):
    stall(monkeypatch, TimeLimit.CLOSED_FORM, scalar, "recognise")
    c = sp.Symbol("c", real=True)
    cell = sc.Problem([x], [theta]).where(x > c)
    assert len(cell.evaluate({theta: 0, c: [0, -np.inf]}).expired) == 1


def test_a_call_with_more_time_tries_again(monkeypatch):
    stalling = stall(monkeypatch, TimeLimit.HURRIED_DERIVATION, conditioned, "joint_law")
    bound = one_sided().bound()
    for _ in range(2):
        result = bound.evaluate({theta: 1})
        assert result.method == "sampling" and "where sampling would do" in result.expired[0]
    assert stalling[0] <= 1
    stalling.clear()
    assert bound.evaluate({theta: 1}, method="formula").expired == ()


def test_the_docs_give_the_figures_of_the_table():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (.+?) \| ([\d.]+) \|", page.partition("## Time limits")[2], re.M)
    table = {limit.work.rstrip(",").lower(): limit.seconds for limit in TimeLimit}
    assert len(rows) >= 12 and all(table[work.lower()] == float(seconds) for work, seconds in rows)
    assert f"remembered for {deadline.REMEMBERED_SECONDS} s" in page


@pytest.mark.parametrize(
    ("page", "limit", "words"),
    [
        ("accuracy", TimeLimit.KERNEL_POINT, "{} seconds in mpmath"),
        ("command-line", TimeLimit.DOCUMENT_STEP, "{} s, halved"),
        ("intervals", TimeLimit.WORST_CASE, "over {} s"),
        ("verify", TimeLimit.PROOF, "{} s for the proof"),
        ("verify", TimeLimit.SEARCH, "{} s for the search"),
        ("verify", TimeLimit.SEARCH_WITH_INTEGRALS, "{} s with integrals"),
        ("verify", TimeLimit.AUDIT, "stops after {} s"),
    ],
)
def test_other_pages_give_the_same_figures(page, limit, words):
    text = (Path(__file__).parents[1] / f"docs/{page}.md").read_text(encoding="utf-8")
    assert f" {words.format(limit.seconds)}" in " ".join(text.replace("(", " ").split())
