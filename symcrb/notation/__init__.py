"""Formulas as a paper would print them: named quantities, a few lines each, in text or LaTeX."""

from symcrb.notation.fragments import equations_latex, expression_latex, notebook_latex
from symcrb.notation.glossary import Letters
from symcrb.notation.latex import Latex
from symcrb.notation.nodes import Equation, estimate
from symcrb.notation.sheet import Sheet, is_printable, write_out
from symcrb.notation.spelling import escape_latex
from symcrb.notation.text import Text

__all__ = [
    "Equation",
    "Latex",
    "Letters",
    "Sheet",
    "Text",
    "equations_latex",
    "escape_latex",
    "estimate",
    "expression_latex",
    "is_printable",
    "notebook_latex",
    "write_out",
]
