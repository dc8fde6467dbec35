"""Evaluate expressions that hold unsolved moments. An integrand may hold more of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.integration import Integrand, Nodes, Pieces, Totals, integrate, locate_peak
from symcrb.kernels import Program
from symcrb.numeric.cuts import Cuts, is_jagged
from symcrb.symbolic.unsolved import Measure, Occupied, Unsolved, outermost

Arrays = Sequence[np.ndarray]
Diagonals = Mapping[int, tuple[int, int]]


class Moment(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    doubt: np.ndarray  # the error, relative to the moment's natural size


class Formulas:
    """Expressions, with a stand-in for each unsolved moment."""

    def __init__(self, outputs: Sequence[sp.Basic], args: Sequence[sp.Symbol]) -> None:
        self.args, whole = tuple(args), sp.Tuple(*outputs)
        leaves = list(sp.ordered(outermost(whole, Unsolved | Occupied)))
        stand_ins = {leaf: sp.Dummy(real=True) for leaf in leaves}
        rule = {leaf: s > 0 if isinstance(leaf, Occupied) else s for leaf, s in stand_ins.items()}
        self.program = Program(
            whole.xreplace(rule) if rule else whole, [*args, *stand_ins.values()]
        )
        self.leaves, by_measure = leaves, defaultdict(list)
        for leaf in leaves:
            by_measure[leaf.measure].append(leaf)
        self.groups = [Moments(measure, group) for measure, group in by_measure.items()]

    def moments(self, arrays: Arrays, rtol: float, careful: bool | None) -> dict[sp.Basic, Moment]:
        """With `careful` None, only the points that need it get mpmath's help."""
        values = dict(zip(self.args, arrays, strict=True))
        return {k: v for group in self.groups for k, v in group(values, rtol, careful).items()}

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
        # Moving the moments by their errors keeps a singular FIM singular, as an error bound cannot.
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
    """All the wanted moments of one measure, from one set of nodes."""

    _OFFSET = 30  # keeps a log weight off zero, where a relative tolerance would ask too much

    def __init__(self, measure: Measure, leaves: Sequence[sp.Basic]) -> None:
        self.measure, self.leaves, x = measure, leaves, measure.variable
        wanted = [getattr(leaf, "statistics", ()) for leaf in leaves]
        self.statistics = list(sp.ordered({g for statistics in wanted for g in statistics}))
        self.indices = [tuple(map(self.statistics.index, statistics)) for statistics in wanted]
        pairs = {pair for pair in self.indices if len(pair) == 2}
        singles = [(i,) for i in range(len(self.statistics))]
        self.columns = [(), *singles, *sorted(pairs | {(i, i) for pair in pairs for i in pair})]
        self.args = list(sp.ordered(sp.Tuple(measure, *self.statistics).free_symbols - {x}))
        self.cuts = Cuts(measure, self.statistics, self.args)
        self.jagged = is_jagged(measure.condition, measure)
        self.member = Program([measure.condition], [*self.args, x])
        self.at_point = Formulas([measure.log_weight, *self.statistics], [*self.args, x])
        # Each is taken less its value at the peak, so that what all nodes share costs no digits.
        anchor, offset, peak = sp.symbols("anchor offset peak", cls=sp.Dummy, real=True)
        node = {x: anchor if measure.discrete else anchor + offset}
        at_node = [f.xreplace(node) for f in (measure.log_weight, *self.statistics)]
        at_peak = [f.xreplace({x: peak}) for f in (measure.log_weight, *self.statistics)]
        changes = [a - b for a, b in zip(at_node, at_peak, strict=True)]
        self.weight = Formulas(at_node[:1], [*self.args, anchor, offset])
        self.changes = Formulas(
            [changes[0] - self._OFFSET, *changes[1:]], [*self.args, peak, anchor, offset]
        )

    def __call__(
        self, values: Mapping[sp.Symbol, np.ndarray], rtol: float, careful: bool | None
    ) -> dict[sp.Basic, Moment]:
        arrays = np.broadcast_arrays(0.0, *(values[symbol] for symbol in self.args))
        table = np.stack([array.ravel() for array in arrays], axis=1)
        distinct, where = np.unique(table, axis=0, return_inverse=True)
        with np.errstate(all="ignore"):
            found = self._integrate(list(distinct.T[1:]), len(distinct), rtol, bool(careful))
            doubtful = ~(found[:, 2] <= 100 * rtol).all(axis=0)
            if careful is None and doubtful.any():
                again = list(distinct[doubtful].T[1:])
                found[..., doubtful] = self._integrate(again, doubtful.sum(), rtol, True)
        found = found[..., where.reshape(arrays[0].shape)]
        return {leaf: Moment(*parts) for leaf, parts in zip(self.leaves, found, strict=True)}

    def _integrate(self, arrays: Arrays, count: int, rtol: float, careful: bool) -> np.ndarray:
        pieces, blur = self._pieces(arrays, count, careful)

        def run(formulas: Formulas, *inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = formulas.evaluate(
                inputs, formulas.moments(inputs, rtol, careful), 1e-13 if careful else None
            )
            return np.array(found[0], dtype=float), np.array(found[1], dtype=float)

        def at_nodes(formulas: Formulas, *extra: np.ndarray) -> Integrand:
            def integrand(rows: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
                anchor = anchor + offset if self.measure.discrete else anchor
                inputs = [array[rows] for array in (*arrays, *extra)]
                value, error = run(formulas, *inputs, anchor, offset)
                counted = (
                    self.member.settle(*inputs[: len(arrays)], anchor)[0][0] if self.jagged else 1.0
                )
                columns, errors = _products(value[1:], error[1:], self.columns if extra else [()])
                return Nodes(value[0], columns * counted, error[0], errors * counted)

            return integrand

        peak = locate_peak(at_nodes(self.weight), pieces)
        unseen = np.isnan(peak)  # such a row is empty, or lost
        level, level_error = np.zeros((2, 1 + len(self.statistics), count))
        level[:, ~unseen], level_error[:, ~unseen] = run(
            self.at_point, *(a[~unseen] for a in (*arrays, peak))
        )
        totals = integrate(
            at_nodes(self.changes, peak), pieces.where(~unseen), len(self.columns), rtol
        )
        lost = integrate(at_nodes(self.weight), pieces.where(unseen), 1, rtol).error[0] > 0
        found = np.array(
            [
                self._moment(leaf, i, totals, level, level_error, blur)
                for leaf, i in zip(self.leaves, self.indices, strict=True)
            ]
        )
        found[..., ~(totals.value[0] > 0)] = 0
        found[:, 1:, lost | np.isinf(totals.error[0])] = np.inf
        return found

    def _pieces(self, arrays: Arrays, count: int, careful: bool) -> tuple[Pieces, np.ndarray]:
        """The region, and the share of its length that the rounding of its ends leaves open."""
        cells = self.cuts(arrays, count, careful)
        rows, step = np.nonzero(cells.lo <= cells.hi)
        if not self.jagged:
            (member,), _ = self.member.settle(
                *(array[rows] for array in arrays), cells.inside[rows, step]
            )
            rows, step = rows[member], step[member]
        lo, hi = cells.lo[rows, step], cells.hi[rows, step]
        blur = np.bincount(rows, cells.blur[rows, step], count) / np.bincount(rows, hi - lo, count)
        return Pieces(rows, lo, hi, count, self.measure.discrete), np.where(blur > 0, blur, 0.0)

    def _moment(
        self,
        leaf: sp.Basic,
        index: tuple[int, ...],
        totals: Totals,
        level: np.ndarray,
        level_error: np.ndarray,
        blur: np.ndarray,
    ) -> Moment:
        mass, zero = totals.value[0], np.zeros_like(blur)
        drift = totals.error[0] / mass + 2 * blur

        def average(*column: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            value, error, size = (part[self.columns.index(column)] / mass for part in totals[1:])
            return value, np.where(np.isfinite(value), error + size * drift, 0.0), size

        if isinstance(leaf, Occupied):
            return Moment(zero + 1, zero, zero)
        if not index:
            value = np.log(mass) + (totals.log_scale + self._OFFSET) + level[0]
            return Moment(
                value,
                drift + level_error[0] + 2e-16 * np.abs(value),
                drift + level_error[0] / (1 + np.abs(value) / 700),
            )
        if len(index) == 1:
            (value, error, size), centre = average(*index), level[1 + index[0]]
            error = error + level_error[1 + index[0]] + 2e-16 * np.abs(centre)
            return Moment(centre + value, error, _relative(error, size + np.abs(centre)))
        (a, a_error, _), (b, b_error, _), (joint, error, _) = (
            average(index[0]),
            average(index[1]),
            average(*index),
        )
        value = np.where(np.isinf(joint) & (index[0] == index[1]), np.inf, joint - a * b)
        error = np.where(np.isfinite(value), error + np.abs(a) * b_error + np.abs(b) * a_error, 0.0)
        variances = [average(i, i)[0] - average(i)[0] ** 2 for i in index]
        return Moment(value, error, _relative(error, np.sqrt(np.abs(variances[0] * variances[1]))))


def _relative(error: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.where((error == 0) | ~np.isfinite(size), 0.0, error / size)


def _products(
    values: np.ndarray, errors: np.ndarray, columns: Sequence[tuple[int, ...]]
) -> tuple[np.ndarray, np.ndarray]:
    products, bounds = (
        np.ones((len(columns), values.shape[-1])),
        np.zeros((len(columns), values.shape[-1])),
    )
    for product, bound, column in zip(products, bounds, columns, strict=True):
        for i in column:
            bound[:] = bound * (np.abs(values[i]) + errors[i]) + np.abs(product) * errors[i]
            product *= values[i]
    return products, bounds
