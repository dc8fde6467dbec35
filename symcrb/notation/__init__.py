"""Formulas as a paper would print them: named quantities, a few lines each, in text or LaTeX."""

from symcrb.notation.glossary import Letters
from symcrb.notation.latex import Latex
from symcrb.notation.nodes import Equation, estimate
from symcrb.notation.notebook import notebook_latex
from symcrb.notation.sheet import Sheet, is_printable, write_out
from symcrb.notation.spelling import escape_latex
from symcrb.notation.text import Text

__all__ = [
    "Equation",
    "Latex",
    "Letters",
    "Sheet",
    "Text",
    "escape_latex",
    "estimate",
    "is_printable",
    "notebook_latex",
    "write_out",
]
