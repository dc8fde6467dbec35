"""Where a coverage jumps: at each value that an end of the interval takes with some probability."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.kinks import smooth_cases
from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, NoFormulaError
from symcrb.model.model import Model
from symcrb.model.sample import SampleSum
from symcrb.model.scalar import Scalar
from symcrb.topics.intervals.change_points import plain
from symcrb.topics.intervals.curve import ParameterLine

_LISTED = 2**20  # values of the counts behind one end
_MARGIN = 2.0**-44  # of an end's terms: past their rounding, and past the slack of Floor
_RUN = np.arange(6)  # neighbouring counts in one sample of an endless run of jumps


class Budget(NamedTuple):
    """How many jumps to visit: in all, at the start of an endless run, and its last doubling."""

    total: int
    first: int
    last_doubling: int


BUDGETS = {"formula": Budget(200_000, 1024, 26), "quadrature": Budget(4_000, 64, 18)}


class Count(NamedTuple):
    """A statistic on the integers from `lo` to `hi`, or on the values of `table`."""

    lo: sp.Expr = -sp.oo
    hi: sp.Expr = sp.oo
    table: tuple[sp.Expr, ...] = ()


class EndlessRun(NamedTuple):
    """An endless run of jumps from `start` to the end `stop` of the line.

    Each row of `samples` holds the points just beside a few neighbouring jumps, ever further out.
    """

    start: float
    stop: float
    samples: np.ndarray


class Jumps:
    def __init__(self, model: Model, ends: list[sp.Expr]) -> None:
        self.counts: dict[sp.Symbol, Count] = {}
        self.laws = {s: o.single for o in model.observations for s in o.symbols}
        self.atoms = list(sp.ordered({atom for end in ends for atom in self._atoms(end)}))

    def on(
        self, line: ParameterLine, budget: Budget, marks: np.ndarray
    ) -> tuple[np.ndarray, list[EndlessRun]]:
        """Rows of (just below, just above) for the jumps that are listed, and the endless rest.

        The listing goes well past the `marks`, so that a run holds no surprise.
        """
        listed = [np.empty((0, 2))]
        runs: list[EndlessRun] = []
        for atom in self.atoms:
            counts = [symbol for symbol in self.counts if atom.has(symbol)]
            for values, endless in self._runs(counts, line):
                sides = _sides(atom, {**line.fixed, **values})
                run = endless and _endless_run(atom, line, values, sides, budget, marks)
                if run:
                    sides, runs = sides[: run[0]], [*runs, run[1]]
                listed.append(sides[(sides[:, 0] > line.lo) & (sides[:, 1] < line.hi)])
        merged = _merged(np.concatenate(listed))
        if len(merged) > budget.total:
            raise LimitError(
                f"the coverage jumps at {len(merged):,} values of {line.symbol}, and at most "
                f"{budget.total:,} are visited: narrow the range with between="
            )
        return merged, runs

    def _atoms(self, end: sp.Expr) -> Iterator[sp.Expr]:
        """The forms of this end that no continuous statistic moves, with symbols for the counts."""
        end, continuous = self._with_counts(end)
        cases = {sp.Tuple(end)}
        for x in continuous:
            cases = {smooth for case in cases for _, smooth in smooth_cases(case, x)}
        for (case,) in cases:
            case = TimeLimit.INTERVAL_END.attempt(lambda: sp.expand_mul(case)) or case  # noqa: B023
            if not case.has(*continuous) and not case.is_infinite:
                yield case

    def _with_counts(self, end: sp.Expr) -> tuple[sp.Expr, list[sp.Symbol]]:
        """Each statistic as a symbol. Also the symbols of the continuous ones."""
        continuous: list[sp.Symbol] = []

        def replaced(node: sp.Basic) -> sp.Basic:
            if not node.free_symbols.intersection(self.laws):
                return node
            if not isinstance(node, sp.Symbol | SampleSum | sp.floor | sp.ceiling):
                return node.func(*map(replaced, node.args))
            symbol = sp.Symbol(f"[{node}]", real=True)
            if (count := self._count(node)) is None:
                continuous.append(symbol)
            else:
                self.counts[symbol] = count
            return symbol

        return replaced(end), continuous

    def _count(self, node: sp.Expr) -> Count | None:
        if isinstance(node, sp.floor | sp.ceiling):
            return Count()
        (x, *_) = node.args[2] if isinstance(node, SampleSum) else [node]
        law = self.laws[x]
        count = None
        if isinstance(law, Scalar) and law.discrete:
            count = Count(law.lo, law.hi, tuple(value for value, _ in law.table))
        return _count_of_sum(node, x, count) if isinstance(node, SampleSum) else count

    def _runs(self, counts: list[sp.Symbol], line: ParameterLine) -> Iterator[tuple[dict, bool]]:
        """The counts' values, and whether they go on without end."""
        axes = []
        for symbol in counts:
            lo, hi, table = self.counts[symbol]
            lo, hi = (float(e if e.is_number else plain(e, line.fixed)) for e in (lo, hi))
            if table:
                axes.append(np.array([plain(value, line.fixed) for value in table]))
            elif hi - lo < _LISTED:
                axes.append(np.arange(lo, hi + 1))
            elif len(counts) == 1 and hi - lo == np.inf:
                start = lo if lo > -np.inf else hi if hi < np.inf else 0
                for way in (way for way, end in ((-1, lo), (1, hi)) if np.isinf(end)):
                    yield {symbol: start + way * np.arange(_LISTED)}, True
                return
        if len(axes) < len(counts) or prod(map(len, axes)) > _LISTED:
            raise LimitError(
                f"an end of the interval takes more than {_LISTED:,} values of "
                f"{' and '.join(s.name[1:-1] for s in counts)}, too many to list its jumps"
            )
        yield dict(zip(counts, np.meshgrid(*axes), strict=True)), False


def _count_of_sum(total: SampleSum, x: sp.Symbol, copy: Count | None) -> Count | None:
    body, size = total.args[:2]
    whole = copy is not None and all(value.is_integer for value in copy.table)
    if copy is not None and whole and body == x:
        return Count(size * copy.lo, size * copy.hi)
    steps = [smooth[0] for _, smooth in smooth_cases(sp.Tuple(body), x)]
    if all(step.is_Integer for step in steps):
        return Count(size * min(steps), size * max(steps))
    if whole and body.xreplace({x: sp.Dummy(integer=True)}).is_integer:
        return Count(sp.S.Zero if body.is_nonnegative else -sp.oo)
    if copy is None and any(step.has(x) for step in steps):
        return None
    raise NoFormulaError(f"{total} is discrete but not an integer, so its values cannot be listed")


def _sides(atom: sp.Expr, values: dict) -> np.ndarray:
    place = plain(atom, values).ravel()
    size = sum(np.abs(plain(term, values)) for term in sp.Add.make_args(atom))
    with np.errstate(invalid="ignore"):
        margin = _MARGIN * np.ravel(size) + 1e-100
        return np.column_stack([place - margin, place + margin])


def _endless_run(
    atom: sp.Expr,
    line: ParameterLine,
    values: dict,
    sides: np.ndarray,
    budget: Budget,
    marks: np.ndarray,
) -> tuple[int, EndlessRun] | None:
    """How many of an endless run to list, and the rest. None if the run has left the line."""
    ((symbol, counts),) = values.items()

    def at(steps: np.ndarray) -> np.ndarray:
        return _sides(atom, {**line.fixed, symbol: counts[0] + (counts[1] - counts[0]) * steps})

    beyond = at(2.0 ** np.arange(np.log2(_LISTED), 64))[:, 0]
    if (beyond <= line.lo).all() or (beyond >= line.hi).all() or np.ptp(beyond) == 0:
        return None
    way = np.sign(beyond[-1] - beyond[0])
    (before,) = np.nonzero(way * sides[:, 0] <= np.max(way * marks, initial=-np.inf))
    first = min(max(budget.first, 2 * before.max(initial=0)), _LISTED - 1)
    starts = np.round(2.0 ** np.arange(np.log2(first), budget.last_doubling))
    samples = at((starts[:, None] + _RUN).ravel()).reshape(starts.size, -1)
    stop = line.hi if way > 0 else line.lo
    return first, EndlessRun(sides[first, 0], stop, samples[line.holds(samples).all(axis=1)])


def _merged(sides: np.ndarray) -> np.ndarray:
    """Jumps that only rounding tells apart are one."""
    below, above = sides[np.argsort(sides[:, 0])].T
    reached = np.maximum.accumulate(above)
    apart = below[1:] > reached[:-1]
    every = np.ones(min(len(below), 1), dtype=bool)
    return np.column_stack([below[np.r_[every, apart]], reached[np.r_[apart, every]]])
