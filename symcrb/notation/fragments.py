"""LaTeX to paste into a paper, or to show in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy as sp

from symcrb.errors import LimitError
from symcrb.notation.glossary import ROLES, Letters, first_index
from symcrb.notation.latex import Latex
from symcrb.notation.nodes import Equation, entrywise
from symcrb.notation.sheet import Sheet, is_printable, write_out
from symcrb.notation.tidy import without_minus

_MOST_NODES = 20_000  # in one expression, counting those that repeat


def equations_latex(formulas: Mapping[Any, Any]) -> str:
    """The formulas, each after the quantities that it needs. A key is a label, or a role."""
    letters = _letters([*formulas.values(), *(k for k in formulas if not isinstance(k, str))])
    # The index marks them as a cell's, and tells the probability from the number pi.
    index = letters.symbol("index")
    labels = (
        letters.symbol(key, index) if key in ROLES else sp.Symbol(key) if type(key) is str else key
        for key in formulas
    )
    sheet = write_out(list(map(Equation, labels, formulas.values())), letters)
    printer = Latex(letters.symbols, letters.first)
    return printer.aligned(row for step in sheet.steps for row in step) + _proviso(sheet, printer)


def notebook_latex(formulas: Mapping[str, Any]) -> str:
    return f"$${equations_latex(formulas)}$$"


def expression_latex(formula: Any) -> str:
    """One expression, with no names but the user's own."""
    letters = _letters([formula])
    sheet = write_out([Equation(sp.Dummy(), formula)], letters)
    whole = _spelled_out(sheet.steps[0])
    printer = Latex(letters.symbols, letters.first)
    return printer.doprint(whole) + _proviso(sheet, printer)


def _letters(values: Iterable[Any]) -> Letters:
    values = list(values)
    if not all(map(is_printable, values)):
        raise LimitError("these formulas are too long to print")
    return Letters(set().union(*(v.atoms(sp.Symbol) for v in values)), first_index(values))


def _proviso(sheet: Sheet, printer: Latex) -> str:
    conditions = r",\ ".join(map(printer.doprint, sheet.conditions))
    return conditions and rf" \qquad \text{{for }} {conditions}"


def _spelled_out(equations: Sequence[Equation]) -> Any:
    known: dict[sp.Expr, Any] = {}
    sizes: dict[sp.Expr, int] = {}
    for label, value in equations:
        sizes[label] = sum(sizes.get(node, 1) for node in sp.preorder_traversal(value))
        if sizes[label] > _MOST_NODES:
            raise LimitError("it is too long for one expression: give it a name, as name='J'")
        known[label] = value.xreplace(known)
    whole = known[equations[-1].label]
    return entrywise(lambda entry: entry.replace(lambda n: n.is_Mul, without_minus), whole)
