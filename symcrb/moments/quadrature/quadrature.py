"""Evaluate expressions that hold unsolved moments. An integrand may hold more of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import sympy as sp

from symcrb.algebra.index_sums import IndexSum, entry_symbols
from symcrb.compiler.integration import Nodes, Pieces, Totals, integrate, locate_peak
from symcrb.compiler.kernels import Program, symbols_of
from symcrb.compiler.kernels.integrand import anchored, replaced
from symcrb.compiler.kernels.operations import Implicit
from symcrb.errors import NoFormulaError
from symcrb.moments.formula.unsolved import Measure, Occupied, Unsolved, outermost
from symcrb.moments.quadrature.cuts import Cuts, is_jagged
from symcrb.moments.quadrature.roots import Arrays
from symcrb.moments.quadrature.special_points import Values

Column = tuple[int, ...]  # the statistics that are multiplied together
_ROUNDING = 2e-16
Diagonals = Mapping[int, tuple[int, int]]
_LIFT = 30  # keeps a log weight off zero, where a relative tolerance would ask too much
_NEGLIGIBLE = 300  # a fall in the log weight that no polynomial statistic makes up for
_UNDERFLOWED = -1500  # so far below the peak that no statistic that fits a double can make it count

_MOST_MEMBERS, _MEMBERS_AT_ONCE = 10**6, 512
_LEAST_SETTLED = 1e-11  # the rounding that a member's term may keep


class Moment(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    relative_error: np.ndarray  # to the moment's natural size


def _columns_for(wanted: Sequence[Column]) -> list[Column]:
    singles = {(i,) for column in wanted for i in column}
    pairs = {column for column in wanted if len(column) == 2}
    return [(), *sorted(singles | pairs | {(i, i) for pair in pairs for i in pair})]


def _products(
    values: np.ndarray, errors: np.ndarray, columns: Sequence[Column]
) -> tuple[np.ndarray, np.ndarray]:
    shape = len(columns), values.shape[-1]
    table, bounds = np.ones(shape), np.zeros(shape)
    for product, bound, column in zip(table, bounds, columns, strict=True):
        for i in column:
            bound[:] = bound * (np.abs(values[i]) + errors[i]) + np.abs(product) * errors[i]
            product *= values[i]
    return table, bounds


@dataclass
class _Normaliser:
    """Moments from integrals of the log weight and the statistics, each less its `centre`."""

    columns: Sequence[Column]
    totals: Totals
    centre: np.ndarray

    def moment(self, column: Column) -> Moment:
        if len(column) == 2:
            return self._covariance(*column)
        if len(column) == 1:
            (value, error, size), centre = self._average(column), self.centre[1 + column[0]]
            error = error + 2 * _ROUNDING * np.abs(centre)
            return Moment(centre + value, error, _relative(error, size + np.abs(centre)))
        value = np.log(self.totals.value[0]) + self.totals.log_scale + self.centre[0]
        rounding = 2 * _ROUNDING * (np.abs(value) + np.abs(self.centre[0]))
        return Moment(value, self._mass_error + rounding, self._mass_error)

    @property
    def _mass_error(self) -> np.ndarray:
        return self.totals.error[0] / self.totals.value[0]

    def _average(self, column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index, mass = self.columns.index(column), self.totals.value[0]
        value, error, size = (part[index] / mass for part in self.totals[1:])
        return value, np.where(np.isfinite(value), error + size * self._mass_error, 0.0), size

    def _covariance(self, i: int, j: int) -> Moment:
        (a, a_error, _), (b, b_error, _) = self._average((i,)), self._average((j,))
        joint, error, _ = self._average((i, j))
        value = np.where(np.isinf(joint) & (i == j), np.inf, joint - a * b)
        error = np.where(np.isfinite(value), error + np.abs(a) * b_error + np.abs(b) * a_error, 0.0)
        variances = self._average((i, i))[0] - a**2, self._average((j, j))[0] - b**2
        return Moment(value, error, _relative(error, np.sqrt(np.abs(np.multiply(*variances)))))


def _relative(error: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.where((error == 0) | ~np.isfinite(size), 0.0, error / size)


class Formulas:
    """Expressions, with a stand-in for each unsolved moment."""

    def __init__(self, outputs: Sequence[sp.Basic], args: Sequence[sp.Symbol]) -> None:
        self.args, whole = tuple(args), sp.Tuple(*outputs)
        stand_ins, rule = _stand_ins(whole)
        self.program = Program(whole.xreplace(rule), [*args, *stand_ins])
        self.leaves, shared = list(rule), defaultdict(list)
        for leaf in self.leaves:
            shared[leaf.limits[0] if isinstance(leaf, IndexSum) else leaf.measure].append(leaf)
        self.groups = [_group(leaves) for leaves in shared.values()]

    def moments(self, arrays: Arrays, rtol: float, careful: bool) -> dict[sp.Basic, Moment]:
        """If `careful`, nodes that lose digits in float64 go to mpmath."""
        values = dict(zip(self.args, arrays, strict=True))
        return {k: v for group in self.groups for k, v in group(values, rtol, careful).items()}

    def run(self, arrays: Arrays, rtol: float, settle: float | None = None) -> np.ndarray:
        """Values and errors as one array: in float64 alone, unless `settle` is a tolerance."""
        moments = self.moments(arrays, rtol, settle is not None)
        return np.array(self.evaluate(arrays, moments, settle), dtype=float)

    def evaluate(
        self,
        arrays: Arrays,
        moments: Mapping[sp.Basic, Moment],
        rtol: float | None,
        diagonals: Diagonals | None = None,
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Values and errors. With `rtol` None, in float64 alone."""

        def run(leaves: Arrays) -> tuple[list[np.ndarray], list[np.ndarray]]:
            if rtol is None:
                return self.program.estimate(*arrays, *leaves)
            return self.program.settle(*arrays, *leaves, rtol=rtol, diagonals=diagonals)

        used = [moments[leaf] for leaf in self.leaves]
        values, errors = run([moment.value for moment in used])
        # Moving the moments by their errors keeps a singular FIM singular, unlike an error bound.
        generator = np.random.default_rng(0)
        for _ in range(3 if used else 0):
            steps = generator.uniform(0.5, 1, len(used)) * generator.choice([-1, 1], len(used))
            moved, _ = run([m.value + step * m.error for m, step in zip(used, steps, strict=True)])
            errors = [
                error + np.where((new == old) | np.isnan(old), 0.0, np.abs(new - old))
                for error, new, old in zip(errors, moved, values, strict=True)
            ]
        return values, errors


class _Group(Protocol):
    """Leaves that are found together."""

    has_inner_law: bool

    def __call__(self, values: Values, rtol: float, careful: bool) -> dict[sp.Basic, Moment]: ...


def _group(leaves: Sequence[sp.Basic]) -> _Group:
    if isinstance(leaves[0], IndexSum):
        return _MemberTotals(leaves)
    whole = sp.Tuple(*leaves)
    entries = entry_symbols(whole, {measure.variable for measure in whole.atoms(Measure)})
    return _WithEntries(leaves, entries) if entries else _of_measure(leaves)


def _of_measure(leaves: Sequence[sp.Basic]) -> _Group:
    has_arrays = sp.Tuple(*leaves).has(sp.Indexed)
    return _WithArrays(leaves) if has_arrays else MeasureMoments(leaves[0].measure, leaves)


class _WithArrays:
    """Moments of sums over arrays that hold the variable, as a FIM's are under a prior."""

    def __init__(self, leaves: Sequence[sp.Basic]) -> None:
        measure, labels = (
            leaves[0].measure,
            {entry.base.name for entry in sp.Tuple(*leaves).atoms(sp.Indexed)},
        )
        if measure.has(sp.Indexed):
            raise NoFormulaError("a sum over an array holds the variable of an integral")
        self.arrays = [s for s in sp.ordered(symbols_of(*leaves)) if s.name in labels]
        self.moments = MeasureMoments(measure, leaves, self.arrays)
        self.has_inner_law = self.moments.has_inner_law

    def __call__(self, values: Values, rtol: float, careful: bool) -> dict[sp.Basic, Moment]:
        def given(point: Values) -> dict[sp.Basic, Moment]:
            moments = copy(self.moments)
            moments.held = [
                np.asarray(point[symbol].flat[:1]).reshape(()) for symbol in self.arrays
            ]
            return moments(point, rtol, careful)

        if all(len(set(map(id, values[symbol].flat))) == 1 for symbol in self.arrays):
            return given(values)
        used = [*self.moments.args, *self.arrays]
        columns = np.broadcast_arrays(*(values[symbol] for symbol in used))
        rows = (
            {s: c[(*at, ...)] for s, c in zip(used, columns, strict=True)}
            for at in np.ndindex(columns[0].shape)
        )
        found = list(map(given, rows))
        return {
            leaf: Moment(
                *np.transpose([each[leaf] for each in found]).reshape(3, *columns[0].shape)
            )
            for leaf in found[0]
        }


class _WithEntries:
    """Moments that mention arrays. Each entry, or sum of them, is worked out first."""

    def __init__(self, leaves: Sequence[sp.Basic], entries: Mapping[sp.Expr, sp.Symbol]) -> None:
        self.plain = {leaf: replaced(leaf, dict(entries)) for leaf in leaves}
        plain = list(dict.fromkeys(self.plain.values()))
        self.moments, self.symbols = _of_measure(plain), [*entries.values()]
        self.entries = Formulas(list(entries), sorted(symbols_of(*entries), key=str))
        self.has_inner_law = self.moments.has_inner_law

    def __call__(self, values: Values, rtol: float, careful: bool) -> dict[sp.Basic, Moment]:
        arrays = [values[symbol] for symbol in self.entries.args]
        entries = dict(zip(self.symbols, self.entries.run(arrays, rtol, rtol)[0], strict=True))
        found = self.moments({**values, **entries}, rtol, careful)
        return {leaf: found[plain] for leaf, plain in self.plain.items()}


class _MemberTotals:
    """Sums over one index whose terms need quadrature. Members that are alike share theirs."""

    has_inner_law = False

    def __init__(self, sums: Sequence[IndexSum]) -> None:
        self.sums, index, size = sums, sums[0].index, sums[0].size
        self.args = sorted(symbols_of(*sums), key=str)
        self.terms = Formulas([total.function for total in sums], [*self.args, index])
        self.size = Program([size], self.args)

    def __call__(self, values: Values, rtol: float, careful: bool) -> dict[sp.Basic, Moment]:
        arrays = [values[symbol] for symbol in self.args]
        zero, sizes, *arrays = np.broadcast_arrays(0.0, *self.size.plain(*arrays), *arrays)
        if sizes.max(initial=0) > _MOST_MEMBERS:
            raise NoFormulaError(f"more than {_MOST_MEMBERS:,} members would each need an integral")
        ends = np.cumsum(sizes, dtype=int)
        totals = np.zeros((3, len(self.sums), zero.size))  # values, errors, and the terms' sizes
        for start in range(0, ends.max(initial=0), _MEMBERS_AT_ONCE):
            place = np.arange(start, min(start + _MEMBERS_AT_ONCE, ends[-1]))
            point = np.searchsorted(ends, place, side="right")
            index = place - ends[point] + sizes.flat[point]
            terms, errors = self._terms([*(a.flat[point] for a in arrays), index], rtol, careful)
            errors = errors + _ROUNDING * np.abs(terms)
            np.add.at(totals.T, point, np.array([terms, errors, np.abs(terms)]).T)
        value, error, size = totals.reshape(*totals.shape[:2], *zero.shape)
        found = map(Moment, value, error, _relative(error, size))
        return dict(zip(self.sums, found, strict=True))

    def _terms(self, arrays: Arrays, rtol: float, careful: bool) -> np.ndarray:
        """If `careful`, only the members that float64 does not settle get mpmath."""
        moments = self.terms.moments(arrays, rtol, False)
        table = np.array(self.terms.evaluate(arrays, moments, _LEAST_SETTLED), dtype=float)
        lost = np.any([~np.isfinite(m.error + arrays[-1]) for m in moments.values()], axis=0)
        table[1][:, lost] = np.inf
        share = np.abs(np.nan_to_num(table[0])).mean(axis=1, keepdims=True)
        if careful and (redo := ~(table[1] <= _LEAST_SETTLED * share).all(axis=0)).any():
            table[..., redo] = self.terms.run(_at(arrays, redo), rtol, _LEAST_SETTLED)
        return table


class MeasureMoments:
    """All the wanted moments of one measure, from one set of nodes.

    The log weight and the statistics are taken less their values at the peak, so that what all
    the nodes share costs no digits.
    """

    held: Arrays = ()  # the one value of each of `arrays`

    def __init__(
        self, measure: Measure, leaves: Sequence[sp.Basic], arrays: Sequence[sp.Symbol] = ()
    ) -> None:
        self.arrays = arrays
        self.measure, self.leaves, x = measure, leaves, measure.variable
        self.has_inner_law = measure.has_inner_law
        wanted = [getattr(leaf, "statistics", ()) for leaf in leaves]
        statistics = list(dict.fromkeys(g for group in wanted for g in group))
        self.wanted = [tuple(map(statistics.index, group)) for group in wanted]
        self.columns = _columns_for(self.wanted)
        self.functions = [measure.log_weight, *statistics]
        self.explicit = [i for i, f in enumerate(self.functions) if not f.has(Implicit)]
        self.args = list(sp.ordered(symbols_of(measure, *statistics) - {x, *arrays}))
        self.cuts = Cuts(measure, statistics, self.args)
        self.jagged = is_jagged(measure.condition, measure)
        self.place = sp.symbols("anchor offset", cls=sp.Dummy, real=True)
        self.node = {x: self.place[0] if measure.discrete else sum(self.place)}
        at_node = list(map(self._at_node, self.functions))
        self.member = Program([self._at_node(measure.condition)], [*self.args, *self.place])
        self.weight = Formulas(at_node[:1], [*self.args, *self.place, *arrays])
        self.at_node = (
            Formulas(at_node, [*self.args, *self.place, *arrays]) if statistics else self.weight
        )

    def _at_node(self, function: sp.Expr) -> sp.Expr:
        """Inner integrals stay in plain terms, in which their own structure can be read."""
        if self.measure.discrete:
            return replaced(function, dict(self.node))
        _, held = _stand_ins(function)
        outer = anchored(function.xreplace(held), self.measure.variable, *self.place)
        return replaced(outer, {s: leaf.xreplace(self.node) for leaf, s in held.items()})

    @cached_property
    def _explicit(self) -> Formulas:
        if len(self.explicit) == len(self.functions):
            return self.at_node
        at_node = [self._at_node(self.functions[i]) for i in self.explicit]
        return Formulas(at_node, [*self.args, *self.place, *self.arrays])

    @cached_property
    def _from_peak(self) -> Formulas:
        """Of the explicit functions, which are those that mpmath can evaluate."""
        functions = (self.functions[i] for i in self.explicit)
        first, *rest = (f.xreplace(self.node) - f for f in functions)
        return Formulas(
            [first - _LIFT, *rest], [*self.args, *self.place, self.measure.variable, *self.arrays]
        )

    def _changes(self, inputs: Arrays, rtol: float) -> np.ndarray:
        """The differences from the peak, by mpmath if need be, which is slow on an exact zero."""
        distinct, where = np.unique(inputs, axis=1, return_inverse=True)
        moved = (distinct[-3] != distinct[-1]) | (distinct[-2] != 0)
        table = np.zeros((2, len(self.explicit), moved.size))
        table[..., moved] = self._from_peak.run([*distinct[:, moved], *self.held], rtol, 1e-13)
        table[0, 0, moved] += _LIFT
        return table[..., where.ravel()]

    def __call__(
        self, values: Mapping[sp.Symbol, np.ndarray], rtol: float, careful: bool
    ) -> dict[sp.Basic, Moment]:
        arrays = np.broadcast_arrays(0.0, *(values[symbol] for symbol in self.args))
        if not arrays[0].size:  # no outer node needs it
            return dict.fromkeys(self.leaves, Moment(*[arrays[0]] * 3))
        table = np.stack([array.ravel() for array in arrays], axis=1)
        distinct, where = np.unique(table, axis=0, return_inverse=True)
        with np.errstate(all="ignore"):
            found = self._integrate(list(distinct.T[1:]), len(distinct), rtol, careful)
        found = found[..., where.reshape(arrays[0].shape)]
        return {leaf: Moment(*parts) for leaf, parts in zip(self.leaves, found, strict=True)}

    def _integrate(self, arrays: Arrays, count: int, rtol: float, careful: bool) -> np.ndarray:
        pieces = self._pieces(arrays, count, careful)
        top = np.full(count, -np.inf)

        def weight(rows: np.ndarray, *place: np.ndarray) -> Nodes:
            inputs = self._inputs(arrays, rows, *place)
            value, error = self._run(self.weight, inputs, rows, top, rtol)
            if careful and (redo := ~(error[0] <= 1e-3 * (1 + np.abs(value[0])))).any():
                value[:, redo], error[:, redo] = self.weight.run(
                    [*_at(inputs, redo), *self.held], rtol, 1e-3
                )
            return self._nodes(value, error, inputs, [()])

        peak = locate_peak(weight, pieces)
        unseen = np.isnan(peak)  # such a row has no mass, or float64 cannot find it
        centre = np.zeros((len(self.functions), count))
        at_peak = [*_at([*arrays, peak, np.zeros(count)], ~unseen), *self.held]
        centre[:, ~unseen] = self.at_node.run(at_peak, rtol)[0]
        if careful:
            centre[np.ix_(self.explicit, ~unseen)] = self._explicit.run(at_peak, rtol, 1e-15)[0]

        def integrand(rows: np.ndarray, *place: np.ndarray) -> Nodes:
            inputs = self._inputs(arrays, rows, *place)
            value, error = self._run(self.at_node, inputs, rows, top, rtol)
            value -= centre[:, rows]
            if careful and (redo := ~(value[0] + error[0] < _UNDERFLOWED)).any():
                part = np.ix_(self.explicit, redo)
                value[part], error[part] = self._changes(_at([*inputs, peak[rows]], redo), rtol)
            return self._nodes(value, error, inputs, self.columns)

        totals = integrate(integrand, pieces.where(~unseen), len(self.columns), rtol)
        normaliser = _Normaliser(self.columns, totals, centre)
        found = np.array([normaliser.moment(column) for column in self.wanted])
        found[[isinstance(leaf, Occupied) for leaf in self.leaves]] = [[1], [0], [0]]
        found[..., ~(totals.value[0] > 0)] = 0
        lost = integrate(weight, pieces.where(unseen), 1, rtol).error[0] > 0
        found[:, 1:, lost | ~np.isfinite(totals.value[0] + totals.error[0])] = np.inf
        return found

    def _run(
        self, formulas: Formulas, inputs: Arrays, rows: np.ndarray, top: np.ndarray, rtol: float
    ) -> np.ndarray:
        """Skips inner integrals at negligible nodes. `top` tracks each row's top log weight."""
        if not formulas.leaves:
            return formulas.run([*inputs, *self.held], rtol)
        (ceiling,) = self._ceiling.plain(*inputs)
        table = np.zeros((2, len(formulas.program.outputs), rows.size))
        table[0, 0], waiting = ceiling, np.ones(rows.size, dtype=bool)
        for floor in (-_NEGLIGIBLE, -np.inf):  # the likely nodes first, to learn the top
            if (due := waiting & ~(ceiling <= np.fmax(top[rows] - _NEGLIGIBLE, floor))).any():
                table[..., due] = formulas.run([*_at(inputs, due), *self.held], rtol)
                np.fmax.at(top, rows[due], table[0, 0, due] - table[1, 0, due])
                waiting &= ~due
        return table

    @cached_property
    def _ceiling(self) -> Program:
        return Program([self._at_node(self.measure.ceiling)], [*self.args, *self.place])

    def _inputs(
        self, arrays: Arrays, rows: np.ndarray, anchor: np.ndarray, offset: np.ndarray
    ) -> Arrays:
        place = (anchor + offset, 0 * offset) if self.measure.discrete else (anchor, offset)
        return [*_at(arrays, rows), *place]

    def _nodes(
        self, value: np.ndarray, error: np.ndarray, inputs: Arrays, columns: Sequence[Column]
    ) -> Nodes:
        table, bounds = _products(value[1:], error[1:], columns)
        if self.jagged:
            (counted,), _ = self.member.settle(*inputs)
            table, bounds = table * counted, bounds * counted
        return Nodes(value[0], table, error[0], bounds)

    def _pieces(self, arrays: Arrays, count: int, careful: bool) -> Pieces:
        cells = self.cuts(arrays, count, careful, fine=True)
        rows, step = np.nonzero(cells.lo <= cells.hi)
        if not self.jagged:
            inside = cells.inside[rows, step]
            ends = (
                np.array([cells.lo, cells.hi])[:, rows, step] - inside + cells.shift[:, rows, step]
            )
            offset = np.nan_to_num(ends.mean(axis=0), posinf=0, neginf=0)
            (member,), _ = self.member.settle(*_at(arrays, rows), inside, offset)
            rows, step = rows[member], step[member]
        lo, hi = cells.lo[rows, step], cells.hi[rows, step]
        blur = cells.blur[:, rows, step]
        (joint,) = np.nonzero((rows[1:] == rows[:-1]) & (lo[1:] == hi[:-1]))
        blur[1, joint] = blur[0, joint + 1] = 0  # only the region's own ends move its mass
        return Pieces(rows, lo, hi, count, self.measure.discrete, cells.shift[:, rows, step], blur)


def _stand_ins(expr: sp.Basic) -> tuple[list[sp.Dummy], dict[sp.Basic, sp.Basic]]:
    """A symbol for each unsolved moment, and the rule that puts them in."""
    symbols = {leaf: sp.Dummy(real=True) for leaf in _leaves(expr)}
    rule = {leaf: s > 0 if isinstance(leaf, Occupied) else s for leaf, s in symbols.items()}
    return list(symbols.values()), rule


def _leaves(expr: sp.Basic) -> list[sp.Basic]:
    found = outermost(expr, Unsolved | Occupied | IndexSum)
    return [leaf for leaf in found if not isinstance(leaf, IndexSum) or leaf.has(Measure)]


def _at(arrays: Arrays, where: np.ndarray) -> Arrays:
    return [array[where] for array in arrays]
