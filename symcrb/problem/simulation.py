"""The sampling route of declared problems: which simulator each cell, bound and risk needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.errors import NoFormulaError
from symcrb.model.estimators import is_by_support, is_function
from symcrb.problem.derived import Values
from symcrb.problem.estimates import Estimates
from symcrb.problem.methods import Request
from symcrb.problem.result import Result
from symcrb.problem.sampled import Simulators, sampled_cell, sampled_errors
from symcrb.sampling.declared.estimators import Called, Explicit, Piece
from symcrb.sampling.declared.expressions import Statistics
from symcrb.sampling.declared.simulator import Blueprint, DeclaredSimulator
from symcrb.sampling.maxima.piece import Maximised

if TYPE_CHECKING:
    from symcrb.problem.cell import Cell
    from symcrb.problem.errormatrix import ErrorMatrix


def sample_cell(
    cell: Cell, values: Values, request: Request, estimates: Estimates | None, statistic: Any
) -> Result:
    problem = cell.problem
    # The draws outside the event must select something else.
    regions = {cell.support: cell.event, () if cell.support else (0,): sp.true}
    blueprint = Blueprint.of(
        problem.model,
        (cell.event is None and problem.select_function) or regions,
        pieces=None if estimates is None else _pieces([estimates], subsets=False),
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


def sample_errors(errors: ErrorMatrix, values: Values, request: Request) -> Result:
    problem, model, estimator = errors.problem, errors.problem.model, errors.estimator
    rule, score, pieces = problem.select_function or problem.regions, None, None
    if errors.kind == "oracle":
        rule = {model.true: sp.true}
    if errors.kind == "sms":
        score = [
            sp.Add(*(o.score(p) for o in model.free)).xreplace(model.null)
            for p in model.params + model.nuisance
        ]
    partial = errors.supports is not None
    if estimator is not None:
        by_support = isinstance(estimator, Mapping) and is_by_support(estimator)
        subsets = problem.select_function is not None and not (partial or by_support)
        pieces = _pieces(list(errors.estimates.values()), subsets)
    blueprint = Blueprint.of(model, rule, pieces=pieces, partial=partial, score=score)
    return sampled_errors(
        *_simulators(blueprint, values),
        request,
        errors.kind,
        biased=estimator is not None,
        supports=errors.supports,
    )


def _pieces(cells: list[Estimates], subsets: bool) -> list[Piece]:
    return [_piece(estimates, subsets) for estimates in cells if estimates.support]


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
