"""Run Hypothesis as a library: the same for a seed, in any thread, and leaving no trace."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.internal import entropy
from hypothesis.internal.conjecture.providers import HypothesisProvider

K = TypeVar("K")
V = TypeVar("V")
_is_ours = ContextVar("is_ours", default=False)


def _mute(owner: Any, name: str, result: Any) -> None:
    """During our own searches only, so that the user's tests run as usual."""
    usual = getattr(owner, name, None)

    def muted(*args: Any, **options: Any) -> Any:
        return result if _is_ours.get() or usual is None else usual(*args, **options)

    setattr(owner, name, muted)


# Hypothesis has no setting for either of these. It draws numbers from the source of whatever
# modules are loaded, which changes what a seed gives, and caches them in the user's folder.
_mute(HypothesisProvider, "_maybe_draw_constant", None)
# And it reseeds `random` and `numpy.random`, which would repeat the draws of the user's threads.
_mute(entropy, "get_seeder_and_restorer", (lambda: None, lambda: None))


class _ExampleFound(Exception):
    """To Hypothesis, a failing test."""


class Assessment(NamedTuple):
    is_wanted: bool
    score: float | None = None  # which the search tries to raise


def find(
    strategy: st.SearchStrategy[V],
    judge: Callable[[V], Assessment | None],
    seed: int,
    examples: int,
    *,
    shrink: bool = False,
) -> V | None:
    """A wanted example. One that `judge` gives None for is not counted among the `examples`."""
    found: list[V] = []
    outcomes: dict[str, Assessment | None] = {}  # Hypothesis replays, and needs the same answer

    def test(example: V) -> None:
        if (key := repr(example)) not in outcomes:
            outcomes[key] = judge(example)
        if (outcome := outcomes[key]) is None:
            hypothesis.reject()
        if outcome.is_wanted:
            found.append(example)
            raise _ExampleFound
        if outcome.score is not None:
            hypothesis.target(outcome.score)

    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.target, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    # Hypothesis objects to a test being defined in a thread that is running one of the user's.
    with ThreadPoolExecutor(1) as thread:
        as_test = thread.submit(hypothesis.given, strategy).result()
    token = _is_ours.set(True)
    try:
        with suppress(_ExampleFound, hypothesis.errors.Unsatisfiable):
            hypothesis.seed(seed)(settings(as_test(test)))()
    finally:
        _is_ours.reset(token)
    return found[-1] if found else None


def shrunk(
    failing: Mapping[K, V],
    simpler: Callable[[K, V], Sequence[V]],
    fails: Callable[[dict[K, V]], bool],
    most_trials: int,
) -> dict[K, V]:
    """What Hypothesis shrinks a failing point to. `simpler` offers values, the simplest first."""
    offers = {key: [*simpler(key, value), value, value] for key, value in failing.items()}
    trials = itertools.count()

    @st.composite
    def points(draw: st.DrawFn) -> dict[K, V]:
        # Hypothesis shrinks only what it has drawn. This flag leaves just the failing values to
        # draw, and once it has been shrunk away the same draws are free to shrink too.
        is_pinned = draw(st.booleans())
        return {
            key: values[draw(st.integers(is_pinned * (len(values) - 2), len(values) - 1))]
            for key, values in offers.items()
        }

    def judge(point: dict[K, V]) -> Assessment:
        return Assessment(point == failing or (next(trials) < most_trials and fails(point)))

    return find(points(), judge, seed=0, examples=50, shrink=True) or dict(failing)
