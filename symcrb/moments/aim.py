"""What a bound is on, if not the parameters; and the constraints that these are known to keep."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from symcrb.algebra.kinks import switches
from symcrb.algebra.logs import derivative
from symcrb.algebra.matrices import symmetric
from symcrb.algebra.probe import vanishes
from symcrb.algebra.terms import tidy
from symcrb.errors import ModelError, RegularityError
from symcrb.moments.formula.information import least_spread
from symcrb.moments.named_values import Named, table_of

_SLACK = 1e-9  # of a constraint's terms, which typed decimals may miss it by
_LEAST_PIVOT = 1e-12  # of what cancelled in it


class Aim:
    """`target` and `constraints` are in the unknowns and the constants. Each constraint is zero."""

    def __init__(
        self,
        unknowns: Sequence[sp.Symbol],
        target: Sequence[sp.Expr] = (),
        constraints: Sequence[sp.Expr] = (),
    ) -> None:
        self.unknowns, self.target, self.constraints = unknowns, target, constraints
        for constraint in constraints:
            if constraint != 0 and constraint.free_symbols.isdisjoint(unknowns):
                raise ModelError(f"the constraint {constraint} = 0 holds no unknown parameter")

    @cached_property
    def gradient(self) -> sp.ImmutableMatrix:
        return jacobian(self.target, self.unknowns)

    @cached_property
    def normals(self) -> sp.ImmutableMatrix:
        """The gradients of the constraints, without those that follow from the others."""
        every = jacobian(self.constraints, self.unknowns)
        if every.rows == 1 and every.todok():
            return every
        rows = every.T.rref(iszerofunc=lambda entry: vanishes(entry, rounding=True))[1]
        return every.extract(list(rows), list(range(every.cols)))

    def least_spread(
        self, gradient: sp.Matrix, fim: sp.Matrix, may_vanish: bool = False
    ) -> sp.ImmutableMatrix:
        """`H U inv(U' J U) U' H'`, for U a basis of the directions that keep the constraints."""
        if not self.normals.rows:
            return least_spread(gradient, fim, may_vanish)
        basis, filling = self._directions
        if not basis.cols:
            return sp.ImmutableMatrix.zeros(gradient.rows)
        inner = basis.T * fim * basis + filling
        return least_spread(
            gradient * basis, symmetric(inner.rows, lambda *at: inner[at]), may_vanish
        )

    @cached_property
    def _directions(self) -> tuple[sp.Matrix, sp.Matrix]:
        """Columns that span them at all values, and what makes up for any that are spare."""
        normals, (count, size) = self.normals, self.normals.shape
        free = size - count
        fixed = [j for j in range(size) if not normals[:, j].free_symbols]
        pivots = [fixed[j] for j in normals[:, fixed].rref(iszerofunc=vanishes)[1]]
        if len(pivots) == count or not free:
            others = [j for j in range(size) if j not in pivots][:free]
            basis = sp.eye(size)[:, others]
            if free:
                basis -= sp.eye(size)[:, pivots] * normals[:, pivots].inv() * normals[:, others]
            return basis, sp.zeros(free)
        if free == 1:  # the cross product of the normals
            minors = (normals[:, [k for k in range(size) if k != j]].det() for j in range(size))
            return sp.Matrix([(-1) ** j * tidy(m) for j, m in enumerate(minors)]), sp.zeros(1)
        # No basis serves everywhere on a sphere, but the projector does.
        across = least_spread(normals.T, normals * normals.T)
        return sp.eye(size) - across, normals.T * normals

    def require_met(self, values: Named) -> None:
        for constraint in self.constraints:
            moved = (
                u * derivative(constraint, u) for u in constraint.free_symbols & {*self.unknowns}
            )
            table = table_of([constraint, *sp.Add.make_args(constraint), *moved], values)
            gap, size = table[..., 0], np.abs(table[..., 1:]).sum(axis=-1)
            if (broken := ~(np.abs(gap) <= _SLACK * size)).any():
                raise ModelError(
                    f"the values break the constraint {constraint} = 0: its left side is "
                    f"{gap[broken].flat[0]:.3g}. Give values that keep it, to nine digits"
                )
        if self.constraints:
            free_directions(self.at(self.normals, values))

    def require_smooth(self, values: Named) -> None:
        for expr, needed, kinks in self._smoothness:
            table = table_of([*needed, *kinks], values)
            if not (np.isfinite(table).all() and table[..., len(needed) :].all()):
                raise RegularityError(
                    f"at these values, {expr} is not a finite real number or has no gradient, so "
                    "it cannot be a target or a constraint"
                )

    @cached_property
    def _smoothness(self) -> list[tuple[sp.Expr, list[sp.Expr], list[sp.Expr]]]:
        """For each expression but a polynomial: what must be finite, and what must not be zero."""
        found = []
        for expr in (e for e in (*self.target, *self.constraints) if not e.is_polynomial()):
            own = list(sp.ordered(expr.free_symbols & {*self.unknowns}))
            kinks = [gap for unknown in own for gap in sp.ordered(switches(expr, unknown))]
            found.append((expr, [expr, *(derivative(expr, unknown) for unknown in own)], kinks))
        return found

    @staticmethod
    def at(matrix: sp.ImmutableMatrix, values: Named) -> np.ndarray:
        """Batch axes come first."""
        entries = matrix.todok()
        table = table_of(list(entries.values()), values)
        whole = np.zeros((*table.shape[:-1], *matrix.shape))
        whole[(..., *np.array(list(entries), int).reshape(-1, 2).T)] = table
        return whole


def jacobian(column: Sequence[sp.Expr], unknowns: Sequence[sp.Symbol]) -> sp.ImmutableMatrix:
    places = {unknown: j for j, unknown in enumerate(unknowns)}
    slopes = {
        (i, places[symbol]): derivative(entry, symbol)
        for i, entry in enumerate(column)
        for symbol in entry.free_symbols & places.keys()
    }
    return sp.ImmutableMatrix.from_dok(len(column), len(unknowns), slopes)


def free_directions(normals: np.ndarray) -> np.ndarray:
    """Stacks of bases of the null spaces, by elimination, which keeps small entries accurate."""
    *batch, count, size = normals.shape
    rows = (
        normals.reshape(-1, count, size).copy()
        if count
        else np.zeros((int(np.prod(batch)), 0, size))
    )
    sizes, each = np.abs(rows), np.arange(len(rows))
    basis, is_free = np.tile(np.eye(size), (len(rows), 1, 1)), np.ones((len(rows), size), bool)
    for i in range(count):
        row = np.where(np.abs(rows[:, i]) > _LEAST_PIVOT * sizes[:, i], rows[:, i], 0.0)
        if not row.any(axis=1).all():
            raise RegularityError(
                "at these values the constraints' gradients are zero or dependent, so the "
                "directions that keep them are not defined. Write the constraints another way"
            )
        pivot = np.abs(row).argmax(axis=1)
        row = (row / row[each, pivot, None])[:, None]
        sizes = sizes + np.abs(rows[each, :, pivot, None] * row)
        rows = rows - rows[each, :, pivot, None] * row
        basis = basis - basis[each, :, pivot, None] * row
        is_free[each, pivot] = False
    return basis.mT[is_free].reshape(*batch, size - count, size).mT
