"""Look for a point at which a step fails, and make it a simple one."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import cached_property, partial
from itertools import chain, islice, takewhile

import mpmath
import sympy as sp

from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError
from symcrb.verification import boundaries, candidates, screening
from symcrb.verification.comparison import CANNOT_EVALUATE, Finding, SideComparison
from symcrb.verification.domain import Domain, Point, exactly
from symcrb.verification.exact_form import as_typed
from symcrb.verification.step import ClaimStep

_FEWEST_POINTS, _FEWEST_IF_SCREENED = 12, 2
_BATCH = 32
_FIRST_POINTS, _ORDINARY_POINTS = 4, 16
_MOST_AIMED, _MOST_STEERED, _MOST_DIVERGENT = 600, 40, 24
_SHRINKS_A_SYMBOL = 30
_NEARBY = Fraction(1, 10**40)  # relative; a region is wider than this, and a lone point is not


class CounterexampleSearch:
    """`failure` is the first failing point, and `agreed` lists those at which the step held."""

    def __init__(self, step: ClaimStep, domain: Domain, seed: int) -> None:
        self.step, self.domain, self.seed = step, domain, seed
        self.comparison = SideComparison(step, domain.symbols)
        self.failure: tuple[Point, Finding] | None = None
        self.agreed: list[Point] = []
        self.admitted = 0
        self.screened = 0  # points of agreement in float64 alone
        self._screen = screening.FloatScreen(step, domain) if step.has_integrals else None
        self.out_of_time = False
        self._everywhere = candidates.listed(domain)
        self._fails: dict[tuple[Fraction, ...], bool] = {}
        self._steered = 0

    @property
    def needed(self) -> int:
        """Points of agreement to thirty digits."""
        return _FEWEST_IF_SCREENED if self.screened >= _FEWEST_POINTS else _FEWEST_POINTS

    @property
    def in_doubt(self) -> list[Point]:
        """Ordinary points at which one side has a value, and the other may diverge."""
        doubts = self._screen.in_doubt if self._screen else ()
        return [point for point in doubts if point not in self.agreed]

    @property
    def is_convincing(self) -> bool:
        """Whether it found no failure, at enough points."""
        complete = self._everywhere is not None and len(self.agreed) == self.admitted > 0
        enough = complete or len(self.agreed) >= self.needed
        return self.failure is None and enough and not self.in_doubt

    def try_ordinary_points(self) -> None:
        """A few ordinary points, which is all that most errors need."""
        self._run(partial(self._try, self._ordinary(1 if self._screen else _FIRST_POINTS)))

    def finish(self) -> None:
        self._run(self._screened_first if self._screen else self._precisely)

    def _run(self, work: Callable[[], bool]) -> None:
        if self.failure is None:
            limit = TimeLimit.SEARCH_WITH_INTEGRALS if self._screen else TimeLimit.SEARCH
            self.out_of_time = limit.attempt(work) is None

    def _precisely(self) -> bool:
        if self._everywhere is not None:
            return self._try(self._everywhere)
        if self._try(self._planned()) or self._explore(self.agreed, self._visit):
            return True
        is_ordered = self.step.relation != "=" and bool(self.agreed)
        return is_ordered and self._try(
            screening.lowest_points(self.step, self.domain, self.agreed, self.seed)
        )

    def _screened_first(self) -> bool:
        """Thirty digits of an integral take too long for every point."""
        if self._everywhere is not None:
            return self._screen_points(self._everywhere) or self._try(self._everywhere)
        points = list(filter(self._admits, self._planned()))

        def put_off(point: Point) -> bool:
            points.append(point)
            return False

        self._explore(list(points), put_off)
        if self._screen_points(points):
            return True
        assert self._screen is not None
        is_enough = self._screen.can_compare
        rest = chain(self._ordinary(_ORDINARY_POINTS), points)
        return self._try(p for p in rest if len(self.agreed) < self.needed or not is_enough)

    def _screen_points(self, points: list[Point]) -> bool:
        """In float64 first. Whether a point that looked wrong is a failure."""
        screen, differing, one_diverges = self._screen, list[Point](), list[Point]()
        assert screen is not None
        distinct = list(filter(self._admits, {self._key(p): p for p in points}.values()))

        def classify() -> None:
            for at in range(0, len(distinct), _BATCH):
                different, suspect, agreeing = screen.classify(distinct[at : at + _BATCH])
                self.screened += agreeing
                differing.extend(different)
                one_diverges.extend(suspect)

        TimeLimit.SCREENING.attempt(classify)
        for point in one_diverges[:_MOST_DIVERGENT]:
            if (finding := self._guarded(screen.divergence, point)) is not None:
                self.failure = point, finding
                return True
        return self._try(differing)

    def _ordinary(self, count: int) -> Iterator[Point]:
        return map(self._steer, candidates.ordinary(self.domain, self.seed, count))

    def _planned(self) -> Iterator[Point]:
        bases = list(self._ordinary(_ORDINARY_POINTS))
        yield from islice(self._aimed(bases[:2]), _MOST_AIMED)
        yield from bases
        yield from candidates.special(self.domain, bases[0])

    def _aimed(self, bases: list[Point]) -> Iterator[Point]:
        domain = self.domain
        for branch in boundaries.branches(self._whole, domain):
            yield from (
                boundaries.steered(base, branch & domain.condition, domain) for base in bases
            )
        yield from (corners := list(boundaries.corners(self._switches, domain, bases[0])))
        for base in [bases[0], *corners[:2], *bases[1:]]:
            yield from boundaries.across(self._switches.every, domain, base)

    @cached_property
    def _whole(self) -> sp.Tuple:
        return sp.Tuple(as_typed(self.step.entries), self.domain.condition)

    @cached_property
    def _switches(self) -> boundaries.Switches:
        return boundaries.switches(self._whole, self.domain, next(self._ordinary(1)))

    def _explore(self, tried: list[Point], fails: Callable[[Point], bool]) -> bool:
        from symcrb.verification.random_search import explore  # Hypothesis is slow to import

        def steered_fails(point: Point) -> bool:
            return fails(self._steer(point))

        return explore(self.step, self.domain, self._switches, tried, steered_fails, self.seed)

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
        return bool(TimeLimit.SEARCH_POINT.attempt(lambda: self.domain.admits(point)))

    def _try(self, points: Iterable[Point]) -> bool:
        """Whether one of them fails."""
        return any(map(self._visit, points))

    def _key(self, point: Point) -> tuple[Fraction, ...]:
        return tuple(point[symbol] for symbol in self.domain.spans)

    def _visit(self, point: Point) -> bool:
        if (key := self._key(point)) not in self._fails and self._admits(point):
            self.admitted += 1
            finding = self._judge(point)
            self._fails[key] = finding is not None and not finding.holds
            if finding is not None and finding.holds:
                self.agreed.append(point)
            elif finding is not None:
                self.failure = point, finding
        return self._fails.get(key, False)

    def _judge(self, point: Point) -> Finding | None:
        """A pole or a 0/0 at a lone point, as at theta = 0, does not refute a formula."""
        finding = self._guarded(self._compare, point)
        if finding is None or finding.holds:
            return finding
        if finding.singular:
            nearby = next(filter(self._admits, self._neighbours(point)), None)
            beside = None if nearby is None else self._guarded(self._compare, nearby)
            return finding if beside is not None and not beside.holds else None
        return None if self._divides_by_zero(point) else finding

    def _guarded(self, look: Callable[[Point], Finding | None], point: Point) -> Finding | None:
        slow = self.step.has_integrals
        limit = TimeLimit.SEARCH_POINT_WITH_INTEGRALS if slow else TimeLimit.SEARCH_POINT
        try:
            return limit.attempt(partial(look, point))
        except CANNOT_EVALUATE:
            return None

    def _compare(self, point: Point) -> Finding | None:
        if (screen := self._screen) is None:
            return self.comparison.at(point)
        if (finding := screen.divergence(point) or screen.plain_difference(point)) is not None:
            return finding
        if (finding := self.comparison.at(point)) is None:
            return None
        # Quadrature can mistake distant mass for divergence, so its infinities are not trusted.
        sides = zip(self.step.entries, [*finding.left, *finding.right], strict=True)
        is_infinite = any(mpmath.isinf(v) and side.has(sp.Integral, sp.Sum) for side, v in sides)
        return None if is_infinite else finding

    def _neighbours(self, point: Point) -> Iterator[Point]:
        for side in (1, -1):
            moved = dict(point)
            for index, (symbol, span) in enumerate(self.domain.spans.items()):
                step = 1 if span.is_whole else (abs(point[symbol]) or 1) * _NEARBY / (7 + index)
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
                return ClaimStep.between(divisor, "=", sp.S.Zero).substituted(exact).left[0] == 0
            except LimitError:
                return False

        exact, divisors = exactly(point), reached(self.step.entries)
        return bool(TimeLimit.SEARCH_POINT.attempt(lambda: any(map(is_zero, set(divisors)))))

    def shrink(self) -> None:
        from symcrb.verification.exploring import shrunk  # Hypothesis is slow to import

        assert self.failure is not None
        point, first = self.failure
        findings = {self._key(point): first}

        def simpler(symbol: sp.Symbol, value: Fraction) -> list[Fraction]:
            offered = dict.fromkeys([*candidates.SIMPLE, *candidates.rounded(value)])
            return [v for v in takewhile(value.__ne__, offered) if v in self.domain.spans[symbol]]

        def fails(trial: Point) -> bool:
            finding = self._judge(trial) if self._admits(trial) else None
            if finding is None or finding.holds or not _as_telling(finding, first):
                return False
            findings[self._key(trial)] = finding
            return True

        search = partial(shrunk, point, simpler, fails, _SHRINKS_A_SYMBOL * len(point))
        if simplest := point and TimeLimit.SHRINKING.attempt(search):
            self.failure = simplest, findings[self._key(simplest)]


def _as_telling(finding: Finding, last: Finding) -> bool:
    """Two different numbers say more than an undefined one, and every wrong entry stays in view."""
    return finding.singular <= last.singular and set(finding.entries) >= set(last.entries)
