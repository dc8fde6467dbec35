"""Write out the formulas of one document, which share their named quantities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.notation.conditions import worth_stating
from symcrb.notation.facts import Facts
from symcrb.notation.glossary import ROLES, Glossary, Letters
from symcrb.notation.layout import width
from symcrb.notation.matrices import with_named_matrices
from symcrb.notation.members import with_members
from symcrb.notation.nodes import (
    Applied,
    Average,
    Equation,
    Projection,
    UnitColumn,
    is_calculation,
    nodes,
    varphi,
)
from symcrb.notation.rewrite import Rewriter
from symcrb.notation.shorten import shorten, without_lone_shorthands
from symcrb.notation.spelling import stem, with_decimals
from symcrb.notation.tidy import without_minus
from symcrb.notation.vectors import Vectors, by_formula, with_vectors
from symcrb.special import MarcumQ, Phi, Primitive, phi
from symcrb.special.inverse import InverseTrace

_MOST_NODES = 1500
_MOST_ENTRIES = 64
_MOST_TRACED = 12  # matrices, each of which needs a definition
_SHORT = 24  # characters
_MSSE, _MSE = sp.symbols("MSSE MSE")
_a, _b, _z = sp.symbols("a b z")
_FUNCTIONS = {
    Phi(_z): "the standard normal distribution function",
    phi(_z): "the standard normal density",
    varphi(_z): "the standard normal density",
    MarcumQ(sp.Symbol("nu"), _a, _b): "Marcum's Q function",
    UnitColumn(sp.Symbol("j")): "that column of the identity",
    Projection(_a): "the orthogonal projection onto the span of its columns",
    sp.polygamma(sp.Symbol("j"), _z): "that derivative of the digamma function",
    sp.lowergamma(_a, _z): "the lower incomplete gamma function",
    sp.uppergamma(_a, _z): "the upper incomplete gamma function",
    sp.betainc_regularized(_a, _b, *sp.symbols("y z")): "a beta law's mass between two points",
}


@dataclass(frozen=True)
class Sheet:
    """The equations hold where all the `conditions` do.

    `steps` has one list for each formula: the definitions that it is the first to need, and then
    itself. `legend` says what each letter and function stands for.
    """

    conditions: list[Boolean]
    steps: list[list[Equation]]
    legend: dict[sp.Expr, str]


def is_printable(value: Any) -> bool:
    """Whether it is small enough for anyone to read."""
    if isinstance(value, sp.MatrixBase) and len(value.todok()) > _MOST_ENTRIES:
        return False
    parts = list(islice(nodes(value), _MOST_NODES + 1))
    traced = {matrix for part in parts if isinstance(part, InverseTrace) for matrix in part.args}
    return len(parts) <= _MOST_NODES and len(traced) <= _MOST_TRACED


def write_out(
    formulas: Sequence[Equation], letters: Letters, vectors: Vectors | None = None
) -> Sheet:
    """`letters` must know every symbol of the document."""
    glossary = Glossary(letters)
    values = [with_members(_plain(formula.value), glossary) for formula in formulas]
    integrals = [n for v in values for n in nodes(v) if isinstance(n, sp.Integral | sp.Sum)]
    glossary.variables |= {variable for integral in integrals for variable in integral.variables}
    values = [with_named_matrices(value, glossary) for value in values]
    values = [with_vectors(value, vectors or {}, glossary) for value in values]
    conditions = worth_stating([v for v in values if not _is_condition(v)], glossary.variables)
    writer = _Writer(
        Rewriter(glossary, values), Facts(glossary.spell_out).given(sp.And(*conditions))
    )
    steps = [list(writer.step(f.label, value)) for f, value in zip(formulas, values, strict=True)]

    unlettered = {*glossary.labels, *without_lone_shorthands(steps, glossary)}
    lettered = [name for name in writer.shown if name not in unlettered]
    symbols = glossary.lettered(lettered) | glossary.labels

    def final(part: Any) -> Any:
        part = with_decimals(
            part.xreplace(symbols).replace(lambda node: node.is_Mul, without_minus)
        )
        return part.replace(phi, varphi) if "phi" in letters.taken else part

    roles = {glossary.definitions[name].role for name in lettered}
    steps = [[Equation(*map(final, equation)) for equation in step] for step in steps]
    used = {type(node) for step in steps for _, value in step for node in nodes(value)}
    legend = {letters.symbol(role): ROLES[role].meaning for role in ROLES if role in roles}
    legend |= {call: meaning for call, meaning in _FUNCTIONS.items() if type(call) in used}
    return Sheet(conditions, steps, legend)


class _Writer:
    """Puts each definition before its first use."""

    def __init__(self, rewriter: Rewriter, facts: Facts) -> None:
        self.rewriter, self.facts, self.glossary = rewriter, facts, rewriter.glossary
        letters = self.glossary.letters
        self.cited = {letters.symbol(role).name for role in ("pi", "J")}  # by later formulas
        self.probability = letters.symbol("pi").name
        self.citations: dict[sp.Expr, sp.Symbol] = {}  # by value, before any rewriting
        self.shown: dict[sp.Expr, None] = {}
        self.previous: Equation | None = None

    def step(self, label: sp.Expr, value: Any) -> Iterator[Equation]:
        original = value
        if _is_condition(value):
            value = sp.to_nnf(value, simplify=False)
        else:
            value = self.rewriter.formula(value.xreplace(self.citations), self.facts)
        if label.is_Symbol and value.is_Matrix:
            self.glossary.label(value, label)
        if isinstance(value, sp.ImmutableMatrix) and not label.is_Symbol:
            value = by_formula(value, self.glossary)
        previous, self.previous = self.previous, Equation(label, value)
        if previous and (previous.label, label) == (_MSSE, _MSE):
            value = _citing(previous, value)
        if label.is_Symbol and value.is_Symbol and self._is_new(value):
            self.glossary.labels[value] = label
            yield from self._definition(value)
        else:
            yield from self._equation(label, value)
        if label.is_Symbol and stem(label.name) in self.cited and is_calculation(value):
            if value.is_Add or stem(label.name) == self.probability:
                self.glossary.shorthands[value] = label
            if original.is_Add and not original.has(Primitive):  # those have names of their own
                self.citations[original] = label

    def _is_new(self, node: sp.Basic) -> bool:
        return node in self.glossary.definitions and node not in self.shown

    def _definition(self, name: sp.Expr) -> Iterator[Equation]:
        self.glossary.being_defined.add(name)
        value, role, *_ = self.glossary.definitions[name]
        label = name
        if role == "law":
            g = next(n for n in value.atoms(Applied) if n.args[0] == self.rewriter.statistic)
            label = Average(name, g.args[1], g)
        yield from self._equation(label, value)
        self.glossary.being_defined.remove(name)
        self.shown[name] = None

    def _equation(self, label: sp.Expr, value: Any) -> Iterator[Equation]:
        value = shorten(value, self.glossary)
        used = set(nodes(value))
        for name in [name for name in self.glossary.definitions if name in used]:
            if self._is_new(name):
                yield from self._definition(name)
        yield Equation(label, value)


def _citing(earlier: Equation, value: Any) -> Any:
    """The MSE as the MSSE and what is added to it, if that saves a long repeat."""
    label, part = earlier
    if value.is_Matrix or part.is_Matrix:
        return label if value == part and width(part) > _SHORT else value
    repeated = set(sp.Add.make_args(part)) <= set(sp.Add.make_args(value))
    return value - part + label if repeated and width(part) > _SHORT else value


def _is_condition(value: Any) -> bool:
    return isinstance(value, Boolean) and not value.is_Symbol


def _plain(value: Any) -> Any:
    """A 1 x 1 matrix is written as its entry."""
    if not isinstance(value, sp.MatrixBase):
        return sp.sympify(value)
    return value[0] if len(value) == 1 else sp.ImmutableMatrix(value)
