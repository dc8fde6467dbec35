"""A bound or a risk of a declared problem, as a sum over its cells in sympy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned
from symcrb.deadline import HURRIED, TimeLimit, kept
from symcrb.errors import AccuracyError, ModelError, NoFormulaError
from symcrb.model.names import Names
from symcrb.moments.aim import Aim
from symcrb.moments.bound import Bound, second_moments
from symcrb.moments.declared.exact import Exact, undefined
from symcrb.moments.declared.joint import JointMoments, averaged
from symcrb.moments.declared.priors import Priors
from symcrb.moments.declared.ratios import RatioMoments, demands
from symcrb.moments.declared.regions import Region, RegionMoments
from symcrb.moments.declared.seen import SeenModel
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.estimates import Estimator
from symcrb.moments.formula.law import provided, where
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Field, Result, with_traces
from symcrb.moments.rise import MOST_WRITTEN, outside_range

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
        self.regions, self.partition = regions, partition
        self.model, self.checks, estimator = model, checks, bound.estimator
        self.estimates = [r.estimates(estimator) for r in regions] if estimator else []
        names = names.including(s for cell in self.estimates for s in cell.names.twins)
        names = names.covering(bound.written)
        self.bound = bound = bound.rewritten(lambda e: model.read(e, names).xreplace(model.null))
        for number, point in enumerate(bound.points[:MOST_WRITTEN]):  # values show the rest
            if sp.false in demands(model, dict(point)):
                raise outside_range(number, ", ".join(f"{p} cannot be {to}" for p, to in point))
        self.aim = Aim(model.unknowns, bound.target, bound.constraints)
        laws = model.params + model.nuisance, model.observations
        self.priors = Priors(bound.priors, names, *laws)
        self.averaging = Priors(bound.averaged, self.priors.names, *laws)
        self.own_names, self.names = self.priors.names, self.averaging.names
        self.ratios = kept(partial(RatioMoments, bound.points), _MOST_KEPT)
        self.matrices = kept(self._derive, _MOST_KEPT)
        self._events: dict[int, list[Region]] = {}

    @cached_property
    def everything(self) -> Region:
        """The cell of no selection."""
        return Region(self.model.in_cells([sp.true]), self.model.true, sp.true, self.names)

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
        bound, provisos = self.bound, set()
        size = len(bound.target or self.model.params)
        empty = sp.ImmutableMatrix.zeros(size, 1 if bound.diagonal_only else size)
        totals = dict.fromkeys(KINDS, empty)
        for cell, covariance, bias, missed in bound.terms(_Cells(self, closed, pinned)):
            if isinstance(cell, JointMoments):
                shares = covariance, covariance + sp.diag(*cell.missed_squares())
            else:
                missed = empty[:, 0] if bound.target else cell.missed(missed)
                covariance = sp.ImmutableMatrix.zeros(size) if covariance is None else covariance
                shares = second_moments(covariance, 0 * missed if bias is None else bias, missed)
            provisos |= cell.law.provisos
            for kind, share in zip(KINDS, shares, strict=True):
                share = share.diagonal().T if bound.diagonal_only else share
                if bound.cell is None:
                    weighted = sp.exp(cell.law.log_probability) * share
                    share = weighted.applyfunc(partial(where, cell.law.possible))
                totals[kind] += share
        found = {}
        for kind, total in totals.items():
            needed = provisos
            if bound.cell is not None:
                total = total.applyfunc(
                    partial(where, self._occupied(closed, pinned), otherwise=sp.nan)
                )
            if bound.averaged:
                total, needed = averaged(total, provisos, self.averaging.laws, (closed, pinned))
            found[kind] = Wanted(provided(needed, total), symmetric=True, provisos=needed)
        return found

    def _occupied(self, closed: bool, pinned: Pinned) -> Boolean:
        return self.regions[0].moments(closed, pinned).law.possible

    def _diagonals(self, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        bound = self.bound
        items = {
            kind: Wanted(
                m if bound.diagonal_only else m.diagonal().T, vector=True, provisos=provisos
            )
            for kind, (m, *_, provisos) in self.matrices(closed, pinned).items()
        }
        if bound.cell is not None and not bound.averaged:
            items["occupied"] = Wanted(where(self._occupied(closed, pinned), sp.S.One))
        exhaustive = bound.uses_every_cell and bound.supports is None and not bound.random
        return items | self._total(closed, pinned) if exhaustive else items

    def exact(self, values: Values, request: Request, pinned: Pinned) -> Result:
        find = partial(Exact, self._diagonals, values, request, pinned)
        if self.bound.random and request.method == "quadrature" and HURRIED.get():
            # A prior can reach values at which every node needs mpmath. Sampling is quicker then.
            points = np.prod(np.broadcast_shapes(*(array.shape for array in values.values())))
            seconds = TimeLimit.DOUBLE_INTEGRAL.seconds * points
            exact = TimeLimit.DOUBLE_INTEGRAL.require(find, seconds=seconds)
        else:
            exact = find()
        axes = np.ndim(exact.found["mse"].value) - 1
        is_empty = exact.found["occupied"].value == 0 if "occupied" in exact.found else np.False_
        exact.pass_on(undefined([exact.found["mse"]], axes) & ~is_empty)
        if self.bound.uses_rule and not (self.bound.cell or self.bound.random):
            self._require_total_of_one(exact)

        def diagonal(kind: str) -> Estimate:
            blank = np.expand_dims(is_empty, -1)
            found = Estimate(*(np.where(blank, 0.0, part) for part in exact.found[kind]))
            value, error = self.bound.with_divergence(found)
            return Estimate(np.where(blank, np.nan, value), error)

        diagonals = {kind: diagonal(kind) for kind in KINDS}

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

    def least_covariance(self, cell: RegionMoments, estimator: Estimator | None) -> sp.Matrix:
        return cell.least_covariance(estimator, self.total.aim)

    def joint(self, cell: RegionMoments) -> JointMoments:
        return JointMoments(cell, self.total.priors.laws)

    def ratios(self, cell: RegionMoments) -> RatioMoments:
        return self.total.ratios(cell)
