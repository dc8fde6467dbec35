"""The sampling route of declared problems: which simulator each cell, bound and risk needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.errors import NoFormulaError
from symcrb.model.estimators import is_by_support, is_function
from symcrb.moments.quadrature.special_points import Values, special_groups
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.moments.sampling.declared.estimators import Called, Explicit, Piece
from symcrb.moments.sampling.declared.expressions import Statistics
from symcrb.moments.sampling.declared.simulator import Blueprint, DeclaredSimulator
from symcrb.moments.sampling.maxima.piece import Maximised
from symcrb.problem.estimates import Estimates
from symcrb.problem.sampled import Simulators, sampled_cell, sampled_errors
from symcrb.problem.sweep import SpecialPoints

if TYPE_CHECKING:
    from symcrb.problem.cell import Cell
    from symcrb.problem.errormatrix import ErrorMatrix


def sample_cell(
    cell: Cell,
    values: Values,
    request: Request,
    pinned: Pinned,
    estimates: Estimates | None,
    statistic: Any,
) -> Result:
    problem = cell.problem
    # The draws outside the event must select something else.
    regions = {cell.support: cell.event, () if cell.support else (0,): None}
    blueprint = Blueprint.of(
        problem.model.pinned(pinned),
        (cell.event is None and problem.select_function) or regions,
        pieces=None if estimates is None else _pieces([estimates], False, values, pinned),
        partial=True,
        statistics=None if statistic is None else list(sp.Matrix([statistic])),
    )
    return sampled_cell(
        *_simulators(blueprint, values),
        request,
        cell.support,
        require_fixed=cell.require_fixed if cell.moves else None,
        statistic_shape=getattr(statistic, "shape", ()),
    )


def sample_errors(errors: ErrorMatrix, values: Values, request: Request, pinned: Pinned) -> Result:
    problem, model, estimator = errors.problem, errors.problem.model, errors.estimator
    rule, score, pieces = problem.select_function or problem.regions, None, None
    if errors.kind == "oracle":
        rule = {model.true: sp.true}
    if errors.kind == "sms":
        score = [
            pinned_to(sp.Add(*(o.score(p) for o in model.free)), (*model.null.items(), *pinned))
            for p in model.params + model.nuisance
        ]
    partial = errors.supports is not None
    if estimator is not None:
        by_support = isinstance(estimator, Mapping) and is_by_support(estimator)
        subsets = problem.select_function is not None and not (partial or by_support)
        pieces = _pieces(errors.estimates.values(), subsets, values, pinned)
    blueprint = Blueprint.of(
        model.pinned(pinned), rule, pieces=pieces, partial=partial, score=score
    )
    return sampled_errors(
        *_simulators(blueprint, values),
        request,
        errors.kind,
        biased=estimator is not None,
        supports=errors.supports,
    )


def _pieces(
    cells: Iterable[Estimates], subsets: bool, values: Values, pinned: Pinned
) -> list[Piece]:
    special = [estimates.pinned(pinned) for estimates in cells if estimates.support]
    pieces = [_piece(estimates, subsets) for estimates in special]
    if groups := special_groups(set().union(*(e.provisos for e in special)), values):
        raise SpecialPoints(groups)
    return pieces


def _piece(estimates: Estimates, subsets: bool) -> Piece:
    mask = np.isin(np.arange(len(estimates.model.params)), estimates.support)
    if is_function(estimates.estimator):
        return Called(mask, subsets, estimates.estimator)
    if estimates.cml is not None and estimates.cml.steps is None:
        return Maximised(mask, subsets, estimates.likelihood(), Statistics([estimates.event]))
    if estimates.msl and subsets and mask.sum() > 1:  # too many supports to solve each
        return Maximised(mask, subsets, estimates.likelihood())
    try:
        return Explicit(mask, subsets, Statistics(estimates.column, careful=True))
    except NoFormulaError:
        if estimates.msl is None:
            raise
        return Maximised(mask, subsets, estimates.likelihood())


def _simulators(blueprint: Blueprint, values: Values) -> tuple[Simulators, tuple[int, ...]]:
    shape = np.broadcast_shapes(*(array.shape for array in values.values()))

    def simulators() -> Iterator[tuple[tuple[int, ...], DeclaredSimulator]]:
        for place, index in enumerate(np.ndindex(shape)):
            point = {s: np.asarray(np.broadcast_to(a, shape)[index]) for s, a in values.items()}
            yield (place,), DeclaredSimulator(blueprint, point)

    return simulators, shape
