"""Display mathematics for Jupyter."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from symcrb.errors import LimitError
from symcrb.notation.glossary import ROLES, Letters
from symcrb.notation.latex import Latex
from symcrb.notation.nodes import Equation
from symcrb.notation.sheet import is_printable, write_out


def notebook_latex(formulas: Mapping[str, Any]) -> str:
    """The formulas by their labels, each after the quantities that it needs, between `$$`."""
    if not all(map(is_printable, formulas.values())):
        raise LimitError("these formulas are too long to display")
    symbols = set().union(*(value.atoms(sp.Symbol) for value in formulas.values()))
    letters = Letters(symbols)
    # The index marks them as a cell's, and tells the probability from the number pi.
    index = letters.symbol("index")
    labels = (letters.symbol(n, index) if n in ROLES else sp.Symbol(n) for n in formulas)
    sheet = write_out(list(map(Equation, labels, formulas.values())), letters)
    printer = Latex(symbols)
    text = printer.aligned(equation for step in sheet.steps for equation in step)
    if sheet.conditions:
        text += r" \qquad \text{for } " + r",\ ".join(map(printer.doprint, sheet.conditions))
    return f"$${text}$$"
