"""What can be asked of one cell, as a formula or at values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned
from symcrb.moments.declared.exact import Exact, undefined
from symcrb.moments.declared.regions import Region, RegionMoments
from symcrb.moments.estimates import CellQuery
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Request
from symcrb.moments.result import Estimate, Field, Result


class Quantity(NamedTuple):
    """Its query's statistic is in the model's own symbols."""

    title: str
    derive: Callable[[Region, CellQuery], Any]
    mentions_observations: bool = False
    parameter_axes: int = 0  # how many of its axes, from the first, run over the parameters
    integrates: bool = True


def _of_moments(derive: Callable[[RegionMoments, Any], Any]) -> Callable[[Region, Any], Any]:
    return lambda region, query: derive(region.moments(), query)


def _fim(m: RegionMoments, _: object) -> sp.ImmutableMatrix:
    return m.defined(m.fim)


def _crb(m: RegionMoments, _: object) -> sp.ImmutableMatrix:
    return m.defined(m.crb)


def _expectation(m: RegionMoments, query: CellQuery) -> Any:
    return m.defined(m.mean(query.statistic))


def _bias(m: RegionMoments, query: Any) -> sp.ImmutableMatrix:
    return m.defined(m.bias(query.estimator))


def _bias_gradient(m: RegionMoments, query: Any) -> sp.ImmutableMatrix:
    return m.defined(m.mean_gradient(query.estimator) - m.selector)


def _estimate(region: Region, query: CellQuery) -> sp.ImmutableMatrix:
    return sp.ImmutableMatrix(region.estimates(query.estimator).column)


CONDITION = Quantity("region", lambda region, _: region.condition, True, integrates=False)
PROBABILITY = Quantity("probability", _of_moments(lambda m, _: m.probability))
LOG_PROBABILITY = Quantity("probability", _of_moments(lambda m, _: m.log_probability))
DENSITY = Quantity("density", _of_moments(lambda m, _: m.density()), True)
SCORE = Quantity("score", lambda region, _: region.score(), True)
FIM = Quantity("FIM", _of_moments(_fim))
CRB = Quantity("CRB", _of_moments(_crb), parameter_axes=2)
EXPECTATION = Quantity("expectation", _of_moments(_expectation), True)
ESTIMATE = Quantity("estimate", _estimate, True, parameter_axes=1, integrates=False)
BIAS = Quantity("bias", _of_moments(_bias), parameter_axes=1)
BIAS_GRADIENT = Quantity("bias gradient", _of_moments(_bias_gradient), parameter_axes=1)


def exact_cell(
    region: Region, query: CellQuery, values: Values, request: Request, pinned: Pinned
) -> Result:
    def wanted(closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        m, items = region.moments(closed, pinned), {}
        if not region.moves:
            items["fim"] = Wanted(_fim(m, query), symmetric=True)
        if query.estimator is not None:
            items["bias"] = Wanted(_bias(m, query), strict=False)
            items["bias_gradient"] = Wanted(_bias_gradient(m, query), strict=False)
        if query.statistic is not None:
            items["expectation"] = Wanted(_expectation(m, query), strict=False)
        return {
            "probability": Wanted(m.probability, provisos=m.law.provisos),
            "log_probability": Wanted(m.log_probability, strict=False),
        } | items

    def crb(closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        return {"crb": Wanted(_crb(region.moments(closed, pinned), query), symmetric=True)}

    exact = Exact(wanted, values, request, pinned)
    occupied = exact.found["log_probability"].value != -np.inf
    exact.pass_on(occupied & undefined(exact.found.values(), np.ndim(occupied)))

    def inverted() -> Estimate:  # with no FIM, this says why
        return exact.more(crb)["crb"]

    fields: dict[str, Field] = {"fim": inverted, **exact.found, "crb": inverted}
    return Result(request.method, fields)
