"""The sampling route of declared problems: which simulator each cell, bound and risk needs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.errors import ModelError
from symcrb.model.criterion import InformationCriterion
from symcrb.model.model import Model
from symcrb.model.selection import Support
from symcrb.moments.criterion import selector_of
from symcrb.moments.declared.regions import Region
from symcrb.moments.declared.sums import CellSum
from symcrb.moments.declared.sweep import SpecialPoints
from symcrb.moments.estimates import CellQuery, Estimates, Estimator
from symcrb.moments.quadrature.special_points import Values, special_groups
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.moments.sampled import Simulators, sampled_cell
from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.declared.matrices import compacted
from symcrb.moments.sampling.declared.rules import CalledRule, Selector
from symcrb.moments.sampling.declared.simulator import Blueprint, DeclaredSimulator

Function = Callable[..., Any] | InformationCriterion | None  # the rule, if it has no regions


def sample_cell(
    region: Region,
    query: CellQuery,
    function: Function,
    values: Values,
    request: Request,
    pinned: Pinned,
) -> Result:
    # The draws outside the event must select something else.
    regions = [(region.support, region.event), (() if region.support else (0,), None)]
    estimator, statistic = query.estimator, query.statistic
    blueprint = Blueprint.of(
        compacted(region.model).pinned(pinned),
        (region.event is None and _selector(function, region.model, pinned, estimator)) or regions,
        pieces=_pieces([region.estimates(estimator)], False, values, pinned) if estimator else None,
        partial=True,
        statistics=None if statistic is None else list(sp.Matrix([statistic])),
    )
    refusal = region.require_fixed if region.moves else None
    return sampled_cell(
        *simulators_of(blueprint, values, request, region.support), request, query, refusal
    )


def error_blueprint(
    total: CellSum, function: Function, values: Values, pinned: Pinned
) -> Blueprint:
    model, bound, score, pieces = compacted(total.model), total.bound, None, None
    regions = [(region.support, region.event) for region in total.partition]
    rule = (
        _selector(function, model, pinned, bound.estimator) or regions if bound.uses_rule else None
    )
    if model.own and (bound.scores_nulls or bound.diagonal_only):
        raise ModelError("with an unknown for each member, only the selective CRB can be sampled")
    if bound.scores_nulls:
        score = [
            pinned_to(sp.Add(*(o.score(p) for o in model.free)), (*model.null.items(), *pinned))
            for p in model.params + model.nuisance
        ]
    partial = bound.supports is not None
    if bound.estimator is not None:
        subsets = callable(function) and not partial
        subsets = subsets and bound.estimator.supports(model.declared_params)[1]
        pieces = _pieces(total.estimates, subsets, values, pinned)
    summed = [(region.support, region.event) for region in total.regions if region.support]
    return Blueprint.of(
        model.pinned(pinned),
        rule or [(model.true, sp.true)],
        pieces=pieces,
        cells=[regions.index(cell) for cell in summed if cell in regions],
        partial=partial,
        score=score,
    )


def _selector(
    function: Function, model: Model, pinned: Pinned, estimator: Estimator | None
) -> Selector | None:
    if isinstance(function, InformationCriterion):
        return selector_of(function, pinned, shares_fits=estimator is not None)
    return None if function is None else CalledRule(function, len(model.params))


def _pieces(
    cells: Iterable[Estimates], subsets: bool, values: Values, pinned: Pinned
) -> list[Piece]:
    special = [estimates.pinned(pinned) for estimates in cells if estimates.support]
    pieces = [estimates.estimator.piece(estimates, subsets) for estimates in special]
    if groups := special_groups(set().union(*(e.provisos for e in special)), values):
        raise SpecialPoints(groups)
    return pieces


def shape_of(values: Values) -> tuple[int, ...]:
    return np.broadcast_shapes(*(array.shape for array in values.values()))


def points_of(values: Values) -> Iterator[dict[sp.Symbol, np.ndarray]]:
    """Those of a sweep, one at a time."""
    for index in np.ndindex(shape := shape_of(values)):
        yield {s: np.broadcast_to(a, shape)[(*index, ...)] for s, a in values.items()}


def simulators_of(
    blueprint: Blueprint, values: Values, request: Request, cell: Support | None = None
) -> tuple[Simulators, tuple[int, ...]]:
    def simulators() -> Iterator[tuple[tuple[int, ...], DeclaredSimulator]]:
        for place, point in enumerate(points_of(values)):
            simulator = DeclaredSimulator(blueprint, point)
            if simulator.elimination is not None:
                simulator.elimination.require(
                    request.rtol, None if cell is None else simulator.layout.mask(cell)
                )
            yield (place,), simulator

    return simulators, shape_of(values)
