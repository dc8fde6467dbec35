"""Formulas, and the numbers for unusual events and estimators, from the general problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.errors import NoFormulaError
from symcrb.model.estimators import MSL, as_msl
from symcrb.model.linear.column_space import folded, unpaired
from symcrb.model.linear.design import Design
from symcrb.model.linear.points import Points
from symcrb.moments.linear import algebra
from symcrb.moments.linear.general import MOST_CELLS, MOST_COLUMNS, General
from symcrb.moments.linear.refinement import Fields
from symcrb.moments.linear.rules import Threshold
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.problem.errormatrix import KINDS

if TYPE_CHECKING:
    from symcrb.moments.linear.results import LinearCell, LinearErrors


def require_expressions(estimator: Any) -> None:
    if not (estimator is None or as_msl(estimator) or isinstance(estimator, Mapping)):
        raise NoFormulaError("the estimator is not given by expressions")


def general_cell(cell: LinearCell, observed: bool) -> tuple[General, Any]:
    if cell.event is not None:
        general = cell.problem.general((), True)
        return general, general.problem.where(general.inward(cell.event))
    general = cell.problem.general((cell.support,), observed)
    return general, general.problem.given(general.real(cell.support))


def _general_errors(errors: LinearErrors) -> tuple[General, Any]:
    linear, kind = errors.problem, errors.kind
    require_expressions(errors.estimator)
    named = [] if kind == "oracle" else errors.supports
    if (linear.rule.count() if named is None else len(named)) > MOST_CELLS:
        raise NoFormulaError(f"formulas are summed over at most {MOST_CELLS} cells")
    supports = tuple(linear.rule.candidates() if named is None else named)
    general = linear.general(supports, isinstance(errors.estimator, Mapping))
    problem, estimator = general.problem, general.estimator(errors.estimator)
    if kind == "bound":
        return general, problem.bound(estimator, supports=map(general.real, supports))
    return general, problem.risk(estimator) if kind == "risk" else getattr(
        problem, f"{kind}_bound"
    )()


def error_formulas(errors: LinearErrors) -> dict[str, sp.ImmutableMatrix]:
    if _is_separable(errors):
        return _entry_by_entry(errors)
    general, derived = _general_errors(errors)
    matrices = {kind: getattr(derived, kind) for kind in KINDS}
    if not errors.diagonal_only:
        return {kind: general.outward(matrices[kind], True, True) for kind in KINDS}
    ones = sp.ones(general.parts, 1)
    return {
        kind: general.outward(matrix.reshape(errors.problem.design.size, general.parts) * ones)
        for kind, matrix in matrices.items()
    }


def _is_separable(errors: LinearErrors) -> bool:
    problem, design = errors.problem, errors.problem.design
    return (
        isinstance(problem.rule, Threshold)
        and errors.kind in ("bound", "risk", "inclusion")
        and (errors.estimator is None or errors.estimator is MSL)
        and errors.supports is None
        and not problem.nuisance
        and 1 < design.size <= (16 * MOST_COLUMNS if isinstance(design, Design) else MOST_COLUMNS)
        and (
            design.orthogonal
            if isinstance(design, Design)
            else algebra.gram(design)[0].is_diagonal()
        )
    )


def _entry_by_entry(errors: LinearErrors) -> dict[str, sp.ImmutableMatrix]:
    """Derive one column's formulas, and give each of the independent entries a copy."""
    problem, norm = errors.problem, sp.Symbol("_norm", positive=True)
    column = sp.Matrix([norm * sp.I ** (problem.design.parts - 1)])
    single = type(problem)(column, problem.sigma, problem.rule, "all", ())
    alone = type(errors)(single, errors.kind, errors.estimator)
    kept, (theta,) = single.given(0), single.params
    shift = sp.S.Zero if errors.estimator is None else kept.probability * kept.bias(MSL)[0]
    means = {"msse": shift, "mse": shift - single.given().probability * theta}
    squares = problem.names.outward(algebra.gram(problem.design)[0].diagonal())

    def copy(formula: sp.Expr, m: int) -> sp.Expr:
        value = problem.params[m] if problem.is_true[m] else sp.S.Zero
        return formula.xreplace({theta: value, norm: sp.sqrt(squares[m])})

    matrices, everyone = {}, range(len(squares))
    for kind in KINDS:
        counts = problem.is_true | (errors.kind == "risk")
        diagonal = [copy(getattr(alone, kind)[0], m) if counts[m] else 0 for m in everyone]
        mean = [copy(means[kind], m) if problem.is_true[m] else sp.S.Zero for m in everyone]
        mirror = [_conjugate(entry) for entry in mean]
        rows = [
            [diagonal[i] if i == j else mean[i] * mirror[j] for j in everyone] for i in everyone
        ]
        matrices[kind] = sp.ImmutableMatrix(diagonal if errors.diagonal_only else rows)
    return matrices


def _conjugate(entry: sp.Expr) -> sp.Expr:
    """Its only complex parts are the imaginary unit and the bare parameters."""
    whole = {part: part for part in entry.atoms(sp.re, sp.im)}
    bare = {s: sp.conjugate(s) for s in entry.free_symbols if s.is_complex and not s.is_real}
    return entry.xreplace({**whole, **bare, sp.I: -sp.I})


def delegated_cell(
    cell: LinearCell, estimator: Any, expect: Any, points: Points, request: Request
) -> Fields:
    require_expressions(estimator)
    general, derived = general_cell(cell, True)
    estimator, expect = general.estimator(estimator), general.inward(expect)
    result = derived.evaluate(
        general.values(points, estimator, expect, cell.event),
        estimator=estimator,
        expect=expect,
        method=request.method,
        rtol=request.rtol,
    )
    folds = dict.fromkeys(["probability", "log_probability", "fim"]) | {"crb": folded}
    if estimator is not None:
        folds |= dict.fromkeys(["bias", "bias_gradient"], unpaired)
    if expect is not None:
        folds["expectation"] = None
    fields = {
        name: partial(_field, result, name, fold, general.parts) for name, fold in folds.items()
    }
    return {name: field if name in ("fim", "crb") else field() for name, field in fields.items()}


def delegated_errors(errors: LinearErrors, points: Points, request: Request) -> Fields:
    general, derived = _general_errors(errors)
    values = general.values(points, errors.estimator)
    result = derived.evaluate(values, method=request.method, rtol=request.rtol)

    def summed(diagonal: np.ndarray, parts: int) -> np.ndarray:
        return diagonal.reshape(len(diagonal), -1, parts).sum(axis=-1)

    return {
        f"{kind}_diagonal": _field(result, f"{kind}_diagonal", summed, general.parts)
        for kind in KINDS
    } | {kind: partial(_field, result, kind, folded, general.parts) for kind in KINDS}


def _field(
    result: Result, name: str, fold: Callable[..., np.ndarray] | None, parts: int
) -> Estimate:
    value, error = getattr(result, name), getattr(result.error, name)
    if fold is None or parts == 1:
        return Estimate(value, error)
    return Estimate(fold(value, parts), 2 * np.abs(fold(error, parts)))
