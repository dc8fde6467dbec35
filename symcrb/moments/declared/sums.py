"""A bound or a risk of a declared problem, as a sum over its cells in sympy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned
from symcrb.deadline import kept
from symcrb.errors import AccuracyError, ModelError, NoFormulaError
from symcrb.model.names import Names
from symcrb.moments.bound import Bound, second_moments
from symcrb.moments.declared.exact import Exact, undefined
from symcrb.moments.declared.regions import Region, RegionMoments
from symcrb.moments.declared.seen import SeenModel
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.formula.law import provided, where
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Field, Result, with_traces

_MOST_KEPT = 64  # derivations, counting those for special values
_SLACK = 1e-8  # in the total probability, for users' own densities, whose constants may be rounded


class CellSum:
    """`partition` holds all of the rule's regions, and `regions` those that are summed."""

    def __init__(
        self,
        bound: Bound,
        regions: Sequence[Region],
        partition: Sequence[Region],
        model: SeenModel,
        names: Names,
        checks: Checks,
    ) -> None:
        self.bound, self.regions, self.partition = bound, regions, partition
        self.model, self.checks, estimator = model, checks, bound.estimator
        self.estimates = [r.estimates(estimator) for r in regions] if estimator else []
        self.names = names.including(s for cell in self.estimates for s in cell.names.twins)
        self.matrices = kept(self._derive, _MOST_KEPT)
        self._events: dict[int, list[Region]] = {}

    def events(self, position: int) -> list[Region]:
        """That this parameter is selected, and that it is not."""
        if position not in self._events:
            event = sp.Or(*(r.condition for r in self.regions if position in r.support))
            event = sp.simplify_logic(event, deep=False)
            self._events[position] = [
                Region(self.model, (position,), side, self.names) for side in (event, ~event)
            ]
        return self._events[position]

    def _derive(self, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        if self.bound.uses_rule and not self.partition:
            raise NoFormulaError(
                "the selection rule is a Python function, or needs a numerical fit"
            )
        size, provisos = len(self.model.params), set()
        columns = 1 if self.bound.diagonal_only else size
        totals = dict.fromkeys(KINDS, sp.ImmutableMatrix.zeros(size, columns))
        for cell, covariance, bias, missed in self.bound.terms(_Cells(self, closed, pinned)):
            missed = cell.missed(missed)
            covariance = sp.ImmutableMatrix.zeros(size) if covariance is None else covariance
            shares = second_moments(covariance, 0 * missed if bias is None else bias, missed)
            provisos |= cell.law.provisos
            for kind, share in zip(KINDS, shares, strict=True):
                share = share.diagonal().T if self.bound.diagonal_only else share
                weighted = sp.exp(cell.law.log_probability) * share
                totals[kind] += weighted.applyfunc(partial(where, cell.law.possible))
        return {
            kind: Wanted(provided(provisos, total), symmetric=True, provisos=provisos)
            for kind, total in totals.items()
        }

    def _diagonals(self, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        items = {
            kind: Wanted(
                m if self.bound.diagonal_only else m.diagonal().T, vector=True, provisos=provisos
            )
            for kind, (m, *_, provisos) in self.matrices(closed, pinned).items()
        }
        exhaustive = self.bound.uses_every_cell and self.bound.supports is None
        return items | self._total(closed, pinned) if exhaustive else items

    def exact(self, values: Values, request: Request, pinned: Pinned) -> Result:
        exact = Exact(self._diagonals, values, request, pinned)
        exact.pass_on(undefined([exact.found["mse"]], np.ndim(exact.found["mse"].value) - 1))
        if self.bound.uses_rule:
            self._require_total_of_one(exact)
        diagonals = {kind: self.bound.with_divergence(exact.found[kind]) for kind in KINDS}

        def whole(kind: str) -> Estimate:
            if self.bound.diagonal_only:
                return Estimate(*(part[..., None] for part in exact.found[kind]))
            matrix = exact.more(lambda *how: {kind: self.matrices(*how)[kind]})[kind]
            np.einsum("...ii->...i", matrix.value)[...] = diagonals[kind].value
            return matrix

        fields: dict[str, Field] = {f"{kind}_diagonal": diagonals[kind] for kind in KINDS}
        fields |= {kind: partial(whole, kind) for kind in KINDS}
        return Result(request.method, with_traces(fields))

    def _total(self, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        cells = [region.moments(closed, pinned) for region in self.partition]
        total = sp.Add(*(cell.probability for cell in cells))
        return {"total": Wanted(total, provisos=set().union(*(c.law.provisos for c in cells)))}

    def _require_total_of_one(self, exact: Exact) -> None:
        """A result that lacks some cells derives them only if the regions could be at fault."""
        plain = self.checks.is_plain_partition
        if "total" not in exact.found and plain:
            return
        try:
            found = exact.found if "total" in exact.found else exact.more(self._total)
        except NoFormulaError:
            return
        total, error = found["total"]
        if not (wrong := np.abs(total - 1) > 10 * (error + exact.request.rtol) + _SLACK).any():
            return
        point = {
            s: np.broadcast_to(array, wrong.shape)[wrong][0] for s, array in exact.values.items()
        }
        named = ", ".join(f"{symbol} = {value:.12g}" for symbol, value in point.items())
        fault = f"the cells' probabilities add up to {total[wrong][0]:.10g} when {named}"
        if not plain:
            cause = "overlap" if total[wrong][0] > 1 else "leave a gap"
            raise ModelError(f"{fault}, so the regions {cause}. Use `otherwise` for what is left")
        exact.pass_on(wrong)
        raise AccuracyError(
            f"{fault}. Either a density does not integrate to 1, or mass was missed"
        )


class _Cells:
    def __init__(self, total: CellSum, closed: bool, pinned: Pinned) -> None:
        self.total, self.how, self.true = total, (closed, pinned), total.model.true

    def __iter__(self) -> Iterator[RegionMoments]:
        return (region.moments(*self.how) for region in self.total.regions)

    def selecting(self, position: int) -> list[RegionMoments]:
        return [self.total.events(position)[0].moments(*self.how)]

    def dropping(self, position: int) -> RegionMoments:
        return self.total.events(position)[1].moments(*self.how)
