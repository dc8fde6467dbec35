"""Evaluate expressions that hold unsolved moments. An integrand may hold more of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from symcrb.compiler.integration import Nodes, Pieces, integrate, locate_peak
from symcrb.compiler.kernels import Program
from symcrb.compiler.kernels.integrand import anchored, replaced
from symcrb.moments.formula.unsolved import Measure, Occupied, Unsolved, outermost
from symcrb.moments.quadrature.cuts import Cuts, is_jagged
from symcrb.moments.quadrature.readout import Column, Moment, Readout, columns_for, products

Arrays = Sequence[np.ndarray]
Diagonals = Mapping[int, tuple[int, int]]
_LIFT = 30  # keeps a log weight off zero, where a relative tolerance would ask too much
_SPARED = 300  # a fall in the log weight that no polynomial statistic makes up for
_HOPELESS = -1500  # so far below the peak that no statistic that fits a double can make it count


class Formulas:
    """Expressions, with a stand-in for each unsolved moment."""

    def __init__(self, outputs: Sequence[sp.Basic], args: Sequence[sp.Symbol]) -> None:
        self.args, whole = tuple(args), sp.Tuple(*outputs)
        leaves = outermost(whole, Unsolved | Occupied)
        stand_ins = {leaf: sp.Dummy(real=True) for leaf in leaves}
        rule = {leaf: s > 0 if isinstance(leaf, Occupied) else s for leaf, s in stand_ins.items()}
        self.program = Program(
            whole.xreplace(rule) if rule else whole, [*args, *stand_ins.values()]
        )
        self.leaves, by_measure = leaves, defaultdict(list)
        for leaf in leaves:
            by_measure[leaf.measure].append(leaf)
        self.groups = [Moments(measure, group) for measure, group in by_measure.items()]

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


class Moments:
    """All the wanted moments of one measure, from one set of nodes.

    The log weight and the statistics are taken less their values at the peak, so that what all
    the nodes share costs no digits.
    """

    def __init__(self, measure: Measure, leaves: Sequence[sp.Basic]) -> None:
        self.measure, self.leaves, x = measure, leaves, measure.variable
        wanted = [getattr(leaf, "statistics", ()) for leaf in leaves]
        statistics = list(dict.fromkeys(g for group in wanted for g in group))
        self.wanted = [tuple(map(statistics.index, group)) for group in wanted]
        self.columns = columns_for(self.wanted)
        self.functions = [measure.log_weight, *statistics]
        self.args = list(sp.ordered(sp.Tuple(measure, *statistics).free_symbols - {x}))
        self.cuts = Cuts(measure, statistics, self.args)
        self.jagged = is_jagged(measure.condition, measure)
        self.place = sp.symbols("anchor offset", cls=sp.Dummy, real=True)
        self.node = {x: self.place[0] if measure.discrete else sum(self.place)}
        at_node = list(map(self._at_node, self.functions))
        self.member = Program([self._at_node(measure.condition)], [*self.args, *self.place])
        self.weight = Formulas(at_node[:1], [*self.args, *self.place])
        self.at_node = Formulas(at_node, [*self.args, *self.place]) if statistics else self.weight

    def _at_node(self, function: sp.Expr) -> sp.Expr:
        """Inner integrals stay in plain terms, in which their own structure can be read."""
        if self.measure.discrete:
            return replaced(function, dict(self.node))
        inner = {leaf: sp.Dummy(real=True) for leaf in outermost(function, Unsolved | Occupied)}
        held = {leaf: s > 0 if isinstance(leaf, Occupied) else s for leaf, s in inner.items()}
        outer = anchored(function.xreplace(held), self.measure.variable, *self.place)
        return replaced(outer, {s: leaf.xreplace(self.node) for leaf, s in held.items()})

    @cached_property
    def _from_peak(self) -> Formulas:
        first, *rest = (f.xreplace(self.node) - f for f in self.functions)
        return Formulas([first - _LIFT, *rest], [*self.args, *self.place, self.measure.variable])

    def _changes(self, inputs: Arrays, rtol: float) -> np.ndarray:
        """The differences from the peak, with mpmath's help, which is dear for an exact zero."""
        distinct, where = np.unique(inputs, axis=1, return_inverse=True)
        moved = (distinct[-3] != distinct[-1]) | (distinct[-2] != 0)
        table = np.zeros((2, len(self.functions), moved.size))
        table[..., moved] = self._from_peak.run(list(distinct[:, moved]), rtol, 1e-13)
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
                value[:, redo], error[:, redo] = self.weight.run(_at(inputs, redo), rtol, 1e-3)
            return self._nodes(value, error, inputs, [()])

        peak = locate_peak(weight, pieces)
        unseen = np.isnan(peak)  # such a row is empty, or lost
        centre = np.zeros((len(self.functions), count))
        at_peak = _at([*arrays, peak, np.zeros(count)], ~unseen)
        centre[:, ~unseen] = self.at_node.run(at_peak, rtol, 1e-15 if careful else None)[0]

        def integrand(rows: np.ndarray, *place: np.ndarray) -> Nodes:
            inputs = self._inputs(arrays, rows, *place)
            value, error = self._run(self.at_node, inputs, rows, top, rtol)
            value -= centre[:, rows]
            if careful and (redo := ~(value[0] + error[0] < _HOPELESS)).any():
                value[:, redo], error[:, redo] = self._changes(
                    _at([*inputs, peak[rows]], redo), rtol
                )
            return self._nodes(value, error, inputs, self.columns)

        totals = integrate(integrand, pieces.where(~unseen), len(self.columns), rtol)
        readout = Readout(self.columns, totals, centre)
        found = np.array(
            [
                np.outer([1, 0, 0], np.ones(count))
                if isinstance(leaf, Occupied)
                else readout.moment(column)
                for leaf, column in zip(self.leaves, self.wanted, strict=True)
            ]
        )
        found[..., ~(totals.value[0] > 0)] = 0
        lost = integrate(weight, pieces.where(unseen), 1, rtol).error[0] > 0
        found[:, 1:, lost | ~np.isfinite(totals.value[0] + totals.error[0])] = np.inf
        return found

    def _run(
        self, formulas: Formulas, inputs: Arrays, rows: np.ndarray, top: np.ndarray, rtol: float
    ) -> np.ndarray:
        """Inner integrals are spared where the node cannot count. `top` keeps each row's best."""
        if not formulas.leaves:
            return formulas.run(inputs, rtol)
        (ceiling,) = self._ceiling.plain(*inputs)
        table = np.zeros((2, len(formulas.program.outputs), rows.size))
        table[0, 0], waiting = ceiling, np.ones(rows.size, dtype=bool)
        for floor in (-_SPARED, -np.inf):  # the likely nodes first, to learn the top
            if (due := waiting & ~(ceiling <= np.fmax(top[rows] - _SPARED, floor))).any():
                table[..., due] = formulas.run(_at(inputs, due), rtol)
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
        table, bounds = products(value[1:], error[1:], columns)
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


def _at(arrays: Arrays, where: np.ndarray) -> Arrays:
    return [array[where] for array in arrays]
