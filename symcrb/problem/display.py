"""Formulas as users get them: in a notebook, or not at all and with the reason."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from symcrb.errors import NoFormulaError, SymcrbError
from symcrb.model.names import Names
from symcrb.moments.declared.exact import outward

T = TypeVar("T")


def explained(what: str, derive: Callable[[], T]) -> T:
    try:
        return derive()
    except NoFormulaError as refusal:
        raise refusal.about(what) from None


def published(what: str, names: Names, derive: Callable[[], Any]) -> Any:
    """A formula that is derived in the model's own symbols."""
    return explained(what, lambda: outward(derive(), names))


def notebook(formulas: Callable[[], Mapping[str, Any]]) -> str | None:
    """Display mathematics for Jupyter, or None to fall back on the plain text."""
    from symcrb.notation import notebook_latex

    try:
        return notebook_latex(formulas())
    except SymcrbError:
        return None
