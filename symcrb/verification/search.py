"""Look for a point at which a step fails, and make it a simple one."""

import time
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, islice

import sympy as sp
from mpmath.libmp import NoConvergence

from symcrb.deadline import within
from symcrb.errors import AccuracyError, LimitError
from symcrb.verification import boundaries, candidates, scouting
from symcrb.verification.comparison import Comparison, Finding
from symcrb.verification.decimals import as_typed
from symcrb.verification.domain import Domain, Point, exactly
from symcrb.verification.step import Step

SECONDS, _SECONDS_WITH_INTEGRALS = 10.0, 45.0
_FEWEST_POINTS, _FEWEST_IF_SCOUTED = 12, 2
_BATCH = 32
_SECONDS_A_POINT, _SECONDS_A_POINT_WITH_INTEGRALS = 1.0, 20.0
_SECONDS_TO_SHRINK, _SECONDS_TO_SCOUT = 4.0, 8.0
_FIRST_POINTS, _ORDINARY_POINTS = 4, 16
_MOST_AIMED, _MOST_STEERED = 150, 40


class Search:
    """`failure` is the first failing point, and `agreed` lists those at which the step held."""

    def __init__(self, step: Step, domain: Domain, seed: int) -> None:
        self.step, self.domain, self.seed = step, domain, seed
        self.comparison = Comparison(step, domain.symbols)
        self.failure: tuple[Point, Finding] | None = None
        self.agreed: list[Point] = []
        self.admitted = 0
        self.scouted = 0  # points of agreement in float64 alone
        is_scouted = step.has_integrals and step.relation == "=" and domain.spans
        self._scout = scouting.Scout(step, domain) if is_scouted else None
        self.out_of_time = False
        self._everywhere = candidates.listed(domain)
        self._seen: set[tuple[Fraction, ...]] = set()
        self._steered = 0
        self._deadline = time.monotonic() + (
            _SECONDS_WITH_INTEGRALS if step.has_integrals else SECONDS
        )

    @property
    def needed(self) -> int:
        """Points of agreement to thirty digits."""
        return _FEWEST_IF_SCOUTED if self.scouted >= _FEWEST_POINTS else _FEWEST_POINTS

    @property
    def is_convincing(self) -> bool:
        """Whether it found no failure, at enough points."""
        complete = self._everywhere is not None and len(self.agreed) == self.admitted > 0
        return self.failure is None and (complete or len(self.agreed) >= self.needed)

    def glance(self) -> None:
        """A few ordinary points, which is all that most slips need."""
        self._try(self._ordinary(1 if self.step.has_integrals else _FIRST_POINTS))

    def finish(self) -> None:
        self._try(self._everywhere if self._everywhere is not None else self._points())

    def _ordinary(self, count: int) -> Iterator[Point]:
        return map(self._steer, candidates.ordinary(self.domain, self.seed, count))

    def _points(self) -> Iterator[Point]:
        domain, step = self.domain, self.step
        bases = list(self._ordinary(_ORDINARY_POINTS))
        others = chain(
            islice(self._aimed(bases[:2]), _MOST_AIMED),
            bases,
            candidates.special(domain, bases[0]),
            map(self._steer, candidates.drawn(domain, self.seed)),
        )
        if step.has_integrals:  # thirty digits of one take too long for every point
            points = list(filter(self._admits, others))
            yield from self._suspects(points)
            for point in chain(bases, points):
                if len(self.agreed) < self.needed or self._scout is None:
                    yield point
            return
        yield from others
        if step.relation != "=" and self.agreed:
            yield from scouting.lowest_points(step, domain, self.agreed, self.seed)

    def _suspects(self, points: list[Point]) -> Iterator[Point]:
        """In batches, the ordinary points first, for as long as there is time."""
        scout, stop = self._scout, time.monotonic() + _SECONDS_TO_SCOUT
        for at in range(0, len(points), _BATCH) if scout else ():
            assert scout is not None
            found = within(stop - time.monotonic(), partial(scout.survey, points[at : at + _BATCH]))
            if found is None:
                return
            self.scouted += found[1]
            yield from found[0]

    def _aimed(self, bases: list[Point]) -> Iterator[Point]:
        domain, whole = self.domain, sp.Tuple(as_typed(self.step.entries), self.domain.condition)
        for branch in boundaries.branches(whole, domain):
            yield from (
                boundaries.steered(base, branch & domain.condition, domain) for base in bases
            )
        switches = boundaries.switches(whole, domain)
        for base in bases:
            yield from boundaries.across(switches, domain, base)

    def _steer(self, point: Point) -> Point:
        if not self.domain.condition.free_symbols or self._steered >= _MOST_STEERED:
            return point
        if self._admits(point):
            return point
        self._steered += 1
        return boundaries.steered(point, self.domain.condition, self.domain)

    def _admits(self, point: Point) -> bool:
        if self.domain.condition is sp.true:
            return self.domain.admits(point)
        return bool(within(_SECONDS_A_POINT, lambda: self.domain.admits(point)))

    def _try(self, points: Iterable[Point]) -> None:
        def work() -> bool:
            for point in points:
                key = tuple(point[symbol] for symbol in self.domain.spans)
                if key not in self._seen and self._admits(point):
                    self._seen.add(key)
                    self.admitted += 1
                    if (finding := self._judge(point)) is not None and not finding.holds:
                        self.failure = point, finding
                        break
                    self.agreed += [point] * (finding is not None)
            return True

        if self.failure is None:
            self.out_of_time = not within(max(self._deadline - time.monotonic(), 0), work)

    def _judge(self, point: Point) -> Finding | None:
        """A pole or a 0/0 at a lone point, as at theta = 0, does not refute a formula."""
        finding = self._compare(point)
        if finding is None or finding.holds:
            return finding
        if finding.singular:
            nearby = next(filter(self._admits, self._neighbours(point)), None)
            beside = None if nearby is None else self._compare(nearby)
            return finding if beside is not None and not beside.holds else None
        return None if self._divides_by_zero(point) else finding

    def _compare(self, point: Point) -> Finding | None:
        seconds = _SECONDS_A_POINT_WITH_INTEGRALS if self.step.has_integrals else _SECONDS_A_POINT
        try:
            return within(
                seconds, lambda: self._plain_difference(point) or self.comparison.at(point)
            )
        except (AccuracyError, NoConvergence, ArithmeticError, MemoryError):
            return None

    def _plain_difference(self, point: Point) -> Finding | None:
        return None if self._scout is None else self._scout.plain_difference(point)

    def _neighbours(self, point: Point) -> Iterator[Point]:
        for side in (1, -1):
            moved = dict(point)
            for index, (symbol, span) in enumerate(self.domain.spans.items()):
                step = 1 if span.is_whole else (abs(point[symbol]) or 1) / Fraction(10007 + index)
                options = (point[symbol] + side * step, point[symbol] - side * step, point[symbol])
                moved[symbol] = next(value for value in options if value in span)
            yield moved

    def _divides_by_zero(self, point: Point) -> bool:
        """Kernels take 1/0 as infinity, which can give a finite value where there is none."""

        def reached(node: sp.Basic) -> Iterator[sp.Expr]:
            if node.is_Pow and node.exp.is_negative and node.base.is_nonzero is not True:
                yield node.base
            if not isinstance(node, sp.Piecewise | sp.Integral | sp.Sum):
                yield from chain.from_iterable(map(reached, node.args))

        def is_zero(divisor: sp.Expr) -> bool:
            try:
                return Step.between(divisor, "=", sp.S.Zero).substituted(exact).left[0] == 0
            except LimitError:
                return False

        exact = exactly(point)
        return bool(
            within(_SECONDS_A_POINT, lambda: any(map(is_zero, set(reached(self.step.entries)))))
        )

    def shrink(self) -> None:
        within(_SECONDS_TO_SHRINK, self._shrink)

    def _shrink(self) -> None:
        for symbol in self.domain.symbols * 2:
            assert self.failure is not None
            point, last = self.failure
            for value in _simpler(point[symbol]):
                trial = {**point, symbol: value}
                finding = self._judge(trial) if self._admits(trial) else None
                if finding is not None and not finding.holds and _as_telling(finding, last):
                    self.failure = trial, finding
                    break


def _as_telling(finding: Finding, last: Finding) -> bool:
    """Two different numbers say more than an undefined one, and every wrong entry stays in view."""
    return finding.singular <= last.singular and set(finding.entries) >= set(last.entries)


def _simpler(value: Fraction) -> Iterator[Fraction]:
    rounded = (Fraction(f"{float(value):.{digits}g}") for digits in range(1, 16))
    for option in dict.fromkeys((*candidates.SIMPLE, *rounded)):
        if option == value:
            return
        yield option
