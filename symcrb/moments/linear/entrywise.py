"""Orthogonal columns under a threshold: each entry is a problem of one column."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from symcrb.errors import LimitError
from symcrb.model.gaussian import real_parts
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import THETA, Points
from symcrb.moments.bound import Bound
from symcrb.moments.declared import quantities
from symcrb.moments.estimates import CellQuery
from symcrb.moments.linear import algebra
from symcrb.moments.request import Options, Request
from symcrb.moments.result import KINDS, Estimate, Fields, Result
from symcrb.moments.source import Source

_NORM = sp.Symbol("_norm", positive=True)


class Entrywise:
    """`single` is the source for one column, whose norm is a constant."""

    def __init__(self, model: LinearModel, source_of: Callable[[LinearModel], Source]) -> None:
        column = sp.Matrix([_NORM * sp.I ** (model.design.parts - 1)])
        self.model = model
        self.single = source_of(LinearModel(column, model.sigma, model.rule, "all", ()))

    def formula(self, bound: Bound, kind: str) -> sp.ImmutableMatrix:
        """Derive one column's formulas, and give each of the independent entries a copy."""
        model, single = self.model, self.single
        (theta,), own = single.params, list(self._alone(bound))
        alone = {each: single.bound_formula(each, kind)[0] for each in set(own)}
        squares = self.model.names.outward(algebra.gram(model.design)[0].diagonal())

        def copy(formula: sp.Expr, m: int) -> sp.Expr:
            value = self.model.params[m] if model.is_true[m] else sp.S.Zero
            return formula.xreplace({theta: value, _NORM: sp.sqrt(squares[m])})

        everyone = range(len(squares))
        diagonal = [
            copy(alone[own[m]], m) if model.is_true[m] or bound.is_risk else 0 for m in everyone
        ]
        if bound.diagonal_only:
            return sp.ImmutableMatrix(diagonal)
        kept, dropped = (
            single.cell_formula(CellQuery(support), quantities.PROBABILITY)
            for support in ((0,), ())
        )
        shift = -dropped * theta if kind == "mse" else sp.S.Zero
        if bound.estimator is not None:
            shift += (
                kept
                * single.cell_formula(CellQuery((0,), None, bound.estimator), quantities.BIAS)[0]
            )
        mean = [copy(shift, m) if model.is_true[m] else sp.S.Zero for m in everyone]
        mirror = list(map(_conjugate, mean))
        return sp.ImmutableMatrix(
            [[diagonal[i] if i == j else mean[i] * mirror[j] for j in everyone] for i in everyone]
        )

    def numbers(
        self, bound: Bound, whole: Callable[[], Result], points: Points, request: Request
    ) -> Fields:
        """One column's result, for all the entries that share a prior at once."""
        model, single = self.model, self.single
        groups: dict[Bound, list[int]] = {}
        for m, own in enumerate(self._alone(bound)):
            if model.is_true[m] or bound.is_risk:
                groups.setdefault(own, []).append(m)
        found = np.zeros((len(KINDS), 2, len(points), len(self.model.params)))
        for own, members in groups.items():
            names = {symbol.name for symbol in single.bound_names(own).twins}
            known = {
                name: value[:, None] for name, value in points.constants.items() if name in names
            }
            known[_NORM.name] = np.broadcast_to(
                points.design.norms[members], (len(points), len(members))
            )
            if not own.random:
                known[THETA.name] = points.theta[:, members, None]
            method = request.method if own.random else "auto"
            result = single.evaluate_bound(own, known, Options(*request)._replace(method=method))
            for table, kind in zip(found, KINDS, strict=True):
                table[:, :, members] = [
                    getattr(part, f"{kind}_trace") for part in (result, result.error)
                ]

        def matrix(kind: str, diagonal: Estimate) -> Estimate:
            if bound.diagonal_only:
                return Estimate(*(part[..., None] for part in diagonal))
            size = len(self.model.params)
            parts = [
                np.array(getattr(part, kind)).reshape(-1, size, size)
                for part in (whole(), whole().error)
            ]
            if len(parts[0]) != len(points):
                raise LimitError("in a sweep that changes A, only the diagonals are averaged")
            for part, own in zip(parts, diagonal, strict=True):
                np.einsum("nii->ni", part)[...] = own
            return Estimate(*parts)

        diagonals = {kind: Estimate(*table) for kind, table in zip(KINDS, found, strict=True)}
        return {f"{kind}_diagonal": diagonal for kind, diagonal in diagonals.items()} | {
            kind: partial(matrix, kind, diagonal) for kind, diagonal in diagonals.items()
        }

    def _alone(self, bound: Bound) -> Iterator[Bound]:
        """For each entry, the same bound of the one column, with that entry's own priors."""
        (theta,), split = self.single.params, self.model.design.parts == 2
        priors, averaged = dict(bound.priors), dict(bound.averaged)
        for parameter in self.model.params:
            parts = (
                list(zip(*map(real_parts, (theta, parameter)), strict=True))
                if split
                else [(theta, parameter)]
            )
            own, mean = (
                tuple((part, given[mine]) for part, mine in parts if mine in given)
                for given in (priors, averaged)
            )
            yield replace(bound, priors=own, averaged=mean)


def _conjugate(entry: sp.Expr) -> sp.Expr:
    """Its only complex parts are the imaginary unit and the bare parameters."""
    whole = {part: part for part in entry.atoms(sp.re, sp.im)}
    bare = {s: sp.conjugate(s) for s in entry.free_symbols if s.is_complex and not s.is_real}
    return entry.xreplace({**whole, **bare, sp.I: -sp.I})
