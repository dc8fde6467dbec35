"""What cells and bounds share: their formulas, as users see them and as numbers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import NoFormulaError, SymcrbError
from symcrb.model.names import Names
from symcrb.model.ranges import with_range
from symcrb.numeric.numbers import Estimate, Wanted, numbers
from symcrb.problem.methods import Request
from symcrb.symbolic.unsolved import as_integrals, is_closed

Values = Mapping[sp.Symbol, np.ndarray]


def published(what: str, names: Names, derive: Callable[[], Any]) -> Any:
    """A formula in the user's own symbols, with integrals where there is no closed form."""
    try:
        return with_range(names.outward(as_integrals(derive())), names)
    except NoFormulaError as reason:
        raise NoFormulaError(f"{what} has no formula: {reason}. Use evaluate for numbers") from None


def notebook(formulas: Callable[[], Mapping[str, Any]]) -> str | None:
    """Display mathematics for Jupyter, or None to fall back on the plain text."""
    from symcrb.notation import notebook_latex

    try:
        return notebook_latex(formulas())
    except SymcrbError:
        return None


def exactly(
    request: Request, wanted: Callable[[bool], Mapping[str, Wanted]], values: Values
) -> tuple[bool, dict[str, Estimate]]:
    """Evaluate by formula or by quadrature. Also tells whether closed forms were used in part."""
    items = wanted(True)
    closed = all(is_closed(item.formula) for item in items.values())
    if request.method == "formula" and not closed:
        raise NoFormulaError("a moment has no closed form")
    # Closed forms stay beside the integrals, unless quadrature is to replace them.
    mixed = request.method == "formula" or not (closed or _may_be_undefined(items))
    return mixed, numbers(items if mixed else wanted(False), values, request.rtol)


def _may_be_undefined(items: Mapping[str, Wanted]) -> bool:
    return any(item.formula.has(sp.nan) for item in items.values())
