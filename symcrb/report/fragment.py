"""`symcrb.latex`."""

from numbers import Number
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean
from sympy.stats.rv import RandomSymbol

from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, ModelError, MovingRegionError
from symcrb.moments.declared import quantities
from symcrb.moments.formula.textbook import keeping_moments
from symcrb.notation import equations_latex, expression_latex
from symcrb.problem import Cell, ErrorMatrix
from symcrb.report.floats import without_rounding


def latex(thing: Any, *, name: str | sp.Symbol | None = None) -> str:
    """LaTeX for math mode, which needs only amsmath and amssymb.

    A formula becomes one expression, with truncated moments written out in Phi and phi. With a
    `name` it becomes an equation, after those for the quantities that it needs. A cell gives such
    equations for its probability and its FIM, and a bound or a risk for its MSSE and its MSE.
    """
    if isinstance(thing, Cell | ErrorMatrix):
        if name is not None:
            raise ModelError("name= is for one formula, such as cell.fim or bound.mse")
        with keeping_moments():
            found = _of_cell(thing) if isinstance(thing, Cell) else _of_bound(thing)
        formulas = {key: without_rounding(value, thing.source) for key, value in found.items()}
    elif name is None:
        formula = _formula(thing)
        return TimeLimit.DOCUMENT.require(lambda: expression_latex(formula), LimitError)
    elif isinstance(name, str | sp.Symbol) and str(name):
        formulas = {sp.Symbol(str(name)): _formula(thing)}
    else:
        raise ModelError(f"name must be a string or a Symbol, not {name!r}")
    return TimeLimit.DOCUMENT.require(lambda: equations_latex(formulas), LimitError)


def _of_cell(cell: Cell) -> dict[Any, Any]:
    found = {"pi": cell.formula(quantities.PROBABILITY)}
    try:
        return found | {"J": cell.formula(quantities.FIM)}
    except MovingRegionError:
        return found


def _of_bound(errors: ErrorMatrix) -> dict[Any, Any]:
    fresh = ErrorMatrix(errors.source, errors.bound)  # the user's own keeps its integrals
    return {"MSSE": fresh.msse, "MSE": fresh.mse} if errors.bound.uses_rule else {"MSE": fresh.mse}


def _formula(thing: Any) -> Any:
    entries = sp.flatten([thing]) if isinstance(thing, list | tuple | sp.Tuple) else None
    if entries and all(isinstance(entry, sp.Expr | Number) for entry in entries):
        formula = sp.ImmutableMatrix(list(thing))
    elif isinstance(thing, sp.MatrixBase):
        formula = thing.as_immutable()
    elif isinstance(thing, sp.Expr | Boolean | Number):
        formula = sp.sympify(thing)
    else:
        raise ModelError(
            "latex takes a sympy formula, a cell such as problem.given(theta), or a bound such as "
            f"problem.bound(), not {thing!r}"
        )
    return formula.xreplace({x: sp.Symbol(x.name, real=True) for x in formula.atoms(RandomSymbol)})
