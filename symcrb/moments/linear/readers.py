"""A linear problem's rule, estimator and statistics, as functions of a batch at one point.

They hold no reference to the problem, whose design may be too large to send to a worker.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.estimators import MSL, as_cml, declared_estimates, is_by_support
from symcrb.model.functions import BatchFunction, constants_of
from symcrb.model.gaussian import real_parts
from symcrb.model.linear.points import Points
from symcrb.model.names import Names, as_sympy
from symcrb.model.selection import Support
from symcrb.moments.linear.least_squares import least_squares
from symcrb.moments.linear.rules import FunctionRule
from symcrb.moments.linear.simulator import Seen
from symcrb.moments.linear.threshold_cml import radii, shrunk
from symcrb.moments.sampling.declared.expressions import Expressions

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem

Reader = Callable[[Seen], np.ndarray]
Estimator = Callable[[Seen, np.ndarray], np.ndarray]


def of_rule(problem: LinearProblem, point: Points) -> Reader:
    if isinstance(rule := problem.rule, FunctionRule):
        function = _function(problem, rule.function, "rule", point)
        return lambda seen: function.select(seen.x)
    return lambda seen: rule.label(seen.data)


def of_support(mask: np.ndarray) -> Reader:
    return lambda seen: np.tile(mask, (len(seen.x), 1))


def of_event(problem: LinearProblem, event: Any, point: Points) -> Reader:
    holds, size = of_expressions(problem, [event], point), problem.design.size
    return lambda seen: np.repeat(holds(seen).astype(bool), size, axis=1)


def of_estimator(
    problem: LinearProblem, estimator: Any, point: Points, wanted: Sequence[Support] | None
) -> Estimator:
    """A dictionary need cover only the `wanted` supports, if they are given."""
    if estimator is MSL:
        return _least_squares
    if (cml := as_cml(estimator)) is not None:
        scales = point.noise[0] / point.design.norms
        return partial(_conditional, scales, radii(problem, point)[0], cml.steps)
    if callable(estimator):
        function = _function(problem, estimator, "estimator", point)
        return lambda seen, mask: function.estimate(seen.x, mask, seen.data.design.parts == 2)
    return _of_dictionary(problem, estimator, point, wanted)


def _least_squares(seen: Seen, selected: np.ndarray) -> np.ndarray:
    return least_squares(seen.data.design, seen.data.projections, selected)


def _conditional(
    scales: np.ndarray, radius: np.ndarray, steps: int | None, seen: Seen, selected: np.ndarray
) -> np.ndarray:
    estimates, columns = _least_squares(seen, selected), np.nonzero(selected)[1]
    lengths = np.abs(estimates[selected]) / scales[columns]
    estimates[selected] *= shrunk(seen.data.design.parts, lengths, radius[columns], steps) / lengths
    return estimates


def _function(problem: LinearProblem, function: Any, role: str, point: Points) -> BatchFunction:
    batch = BatchFunction(function, role, point.constants_at(0), problem.design.size)
    _require_known(problem, list(constants_of(function, role)), batch.title)
    return batch


def _require_known(problem: LinearProblem, names: Sequence[str], who: str) -> None:
    for name in names:
        if name in map(str, problem.nuisance) or problem.params.position(name) is not None:
            raise ModelError(
                f"{who} uses the unknown parameter {name}, but it may use only observations and "
                "known constants"
            )


def _of_dictionary(
    problem: LinearProblem, estimator: Any, point: Points, wanted: Sequence[Support] | None
) -> Estimator:
    params, parts, subsets = problem.params, problem.design.parts, False
    supports = wanted or ()
    if wanted is None and isinstance(estimator, Mapping):
        supports = [params.support(key, "the estimator") for key in estimator]
        if subsets := not is_by_support(estimator):
            supports = [tuple(sorted(set().union(*supports)))]
    pieces = []
    for support in supports or [()]:
        declared = list(declared_estimates(estimator, support, params).values())
        _require_known(problem, list(map(str, sp.Tuple(*declared).free_symbols)), "the estimator")
        columns = [
            part(e) for e in declared for part in ((sp.re, sp.im) if parts == 2 else [sp.Id])
        ]
        pieces.append(
            (np.isin(range(len(params)), support), of_expressions(problem, columns, point))
        )

    def estimate(seen: Seen, selected: np.ndarray) -> np.ndarray:
        estimates, left = np.zeros_like(seen.data.projections), np.any(selected, axis=1)
        for mask, column in pieces:
            rows = np.flatnonzero((selected <= mask if subsets else selected == mask).all(axis=1))
            if rows.size and mask.any():
                values = column(seen._replace(x=seen.x[rows])).astype(float)
                estimates[np.ix_(rows, mask)] = values.view(estimates.dtype)
            left[rows] = False
        if wanted is None and left.any():
            support = tuple(np.flatnonzero(selected[left.argmax()]).tolist())
            raise ModelError(f"the estimator has no expressions for the selected support {support}")
        if not np.isfinite(estimates[selected]).all():
            raise ModelError("the estimator's expressions are not finite for some observations")
        return np.where(selected, estimates, 0)

    return estimate


def of_expressions(problem: LinearProblem, exprs: Sequence[Any], point: Points) -> Reader:
    """Real expressions or conditions in x, theta and the known constants: (n, expressions)."""
    exprs = [as_sympy(expr, "an expression") for expr in exprs]
    meanings, values, entries = {}, dict[sp.Symbol, np.ndarray](), {}
    for symbol in sp.Tuple(*exprs).free_symbols:
        listed = symbol in problem.observations or symbol in problem.params
        is_complex = listed and problem.design.parts == 2
        twins = real_parts(symbol) if is_complex else [sp.Symbol(symbol.name, real=True)]
        meanings[symbol.name] = twins[0] + sp.I * sum(twins[1:])
        if symbol in problem.observations:
            entries[problem.observations.index(symbol)] = twins
        elif listed:
            values |= _split(twins, point.theta[0, problem.params.index(symbol)])
        elif symbol.name in point.constants:
            values |= _split(twins, point.constants[symbol.name][0])
    compiled = Expressions([Names({}, meanings).inward(expr) for expr in exprs])

    def read(seen: Seen) -> np.ndarray:
        batch = dict(values)
        for row, twins in entries.items():
            batch |= _split(twins, seen.x[:, row, None])
        return np.broadcast_to(compiled(batch), (len(seen.x), len(exprs)))

    return read


def _split(twins: Sequence[sp.Symbol], value: Any) -> dict[sp.Symbol, np.ndarray]:
    return dict(zip(twins, (np.asarray(np.real(value)), np.asarray(np.imag(value))), strict=False))
