"""Independent variables given any condition: disjoint products, or one integral inside another."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import sympy as sp
from sympy.logic.boolalg import Boolean, BooleanFunction
from sympy.utilities.iterables import connected_components

from symcrb.errors import NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.law import Composition, Fixed, Law, Mixture, where
from symcrb.moments.formula.scalar import scalar_law
from symcrb.moments.formula.unsolved import Occupied, is_closed

MOST_NESTED = 2  # integrals around the innermost variable, which is done exactly
_MOST_PRODUCTS = 256


class Innermost(Protocol):
    """A variable that has a law on intervals, but cannot be integrated over."""

    symbol: sp.Symbol

    def given(self, condition: Boolean) -> Law: ...


Variable = Scalar | Innermost


def joint_law(variables: Sequence[Variable], condition: Boolean, closed: bool) -> Law:
    if (depth := nesting(variables, condition)) > MOST_NESTED:
        raise NoFormulaError(
            f"the region ties {depth + 1} variables together, "
            f"and quadrature stops at {MOST_NESTED + 1}"
        )
    groups = _groups(variables, condition)
    if len(groups) == 1 and len(variables) > 1:
        return _coupled(variables, condition, closed)
    products = []
    for events, possible in _products(condition, groups):
        product = Composition(
            [_law(group, event, closed) for group, event in zip(groups, events, strict=True)]
        )
        product.possible &= possible
        products.append(product)
        if len(products) > _MOST_PRODUCTS:
            raise NoFormulaError(f"the region splits into more than {_MOST_PRODUCTS} products")
    return products[0] if len(products) == 1 else Mixture(products)


def nesting(variables: Sequence[Variable], condition: Boolean) -> int:
    """How many variables must be integrated over before the rest come apart."""
    depths = [0]
    for group in _groups(variables, condition):
        if len(group) > 1:
            outer = _outer_choices(group, condition)[0]
            depths.append(1 + nesting([v for v in group if v is not outer], condition))
    return max(depths)


def _law(group: Sequence[Variable], event: Boolean, closed: bool) -> Law:
    if len(group) > 1:
        return joint_law(group, event, closed)
    (variable,) = group
    if isinstance(variable, Scalar):
        return scalar_law(variable, event, closed)
    return variable.given(event)


def ties(symbols: set[sp.Symbol], condition: Boolean) -> list[set[sp.Symbol]]:
    """The sets of two or more of these symbols that share an inequality."""
    return [tie for test in _tests(condition) if len(tie := test.free_symbols & symbols) > 1]


def _tests(condition: Boolean) -> Iterator[Boolean]:
    if isinstance(condition, BooleanFunction):
        for part in condition.args:
            yield from _tests(part)
    else:
        yield condition


def _groups(variables: Sequence[Variable], condition: Boolean) -> list[list[Variable]]:
    """No inequality holds variables of two groups."""
    symbols = [variable.symbol for variable in variables]
    links = [(first, other) for first, *others in ties(set(symbols), condition) for other in others]
    return [
        [v for v in variables if v.symbol in group]
        for group in connected_components((symbols, links))
    ]


def _products(
    condition: Boolean, groups: Sequence[Sequence[Variable]]
) -> Iterator[tuple[list[Boolean], Boolean]]:
    """Disjoint products: an event for each group, and a condition on the constants."""
    home = {variable.symbol: index for index, group in enumerate(groups) for variable in group}

    def homes(part: Boolean) -> set[int]:
        return {home[symbol] for symbol in part.free_symbols if symbol in home}

    def event_within(part: Boolean) -> Boolean:
        mine = min(homes(part))
        own = [inner for inner in part.args if homes(inner) == {mine}]
        return own[0] if own else event_within(next(i for i in part.args if mine in homes(i)))

    def split(
        rest: Boolean, decided: tuple[Boolean, ...]
    ) -> Iterator[tuple[list[Boolean], Boolean]]:
        if rest is sp.false:
            return
        parts = (*decided, *sp.And.make_args(rest))
        if mixed := [part for part in parts if len(homes(part)) > 1]:
            event = event_within(mixed[0])
            yield from split(rest.xreplace({event: sp.true, ~event: sp.false}), (*decided, event))
            yield from split(rest.xreplace({event: sp.false, ~event: sp.true}), (*decided, ~event))
            return
        events = [sp.And(*(p for p in parts if homes(p) == {i})) for i in range(len(groups))]
        yield events, sp.And(*(part for part in parts if not homes(part)))

    return split(condition, ())


def _outer_choices(variables: Sequence[Variable], condition: Boolean) -> list[Scalar]:
    """Those in most ties come first. Among equals the first is outermost, as in a Gram-Schmidt."""
    found = ties({variable.symbol for variable in variables}, condition)
    counts = Counter(symbol for tie in found for symbol in tie)
    choices = [variable for variable in variables if isinstance(variable, Scalar)]
    if not choices:
        raise NoFormulaError("the region ties two noncentral quadratic forms together")
    most = max(counts[choice.symbol] for choice in choices)
    # An integer variable inside an integral would make its integrand a staircase.
    return sorted((v for v in choices if counts[v.symbol] == most), key=lambda v: not v.discrete)


def _coupled(variables: Sequence[Variable], condition: Boolean, closed: bool) -> Law:
    """Prefer an outer variable that leaves the innermost in closed form."""
    options = []
    for outer in _outer_choices(variables, condition):
        rest = [variable for variable in variables if variable is not outer]
        options.append(_Iterated(outer, rest, condition, closed))
        if is_closed(options[-1].inner.log_probability):
            return options[-1]
        if len(rest) > 1 or outer.discrete:
            break
    return options[0]


class _Iterated(Composition):
    """Fix one variable, solve for the rest, and average over it."""

    def __init__(
        self, outer: Scalar, rest: Sequence[Variable], condition: Boolean, closed: bool
    ) -> None:
        signed = outer.lo.is_nonnegative and not outer.discrete
        rule = {outer.symbol: sp.Dummy(outer.symbol.name, positive=True)} if signed else {}
        parts = sp.And.make_args(condition.xreplace(rule))
        own = [part for part in parts if not part.has(*(variable.symbol for variable in rest))]
        self.inner = inner = joint_law(rest, sp.And(*(p for p in parts if p not in own)), True)
        known = inner.possible.xreplace(dict.fromkeys(inner.possible.atoms(Occupied), sp.true))
        weight = where(
            inner.possible if known != inner.possible else sp.true, inner.log_probability, -sp.oo
        )
        around = scalar_law(outer.xreplace(rule), sp.And(*own, known), closed, weight)
        super().__init__([Fixed(rule), inner, around])
        self.log_probability, self.possible = around.log_probability, around.possible


@dataclass(frozen=True)
class Reduction:
    """Some observations as independent scalar variables, and the law of the rest given those."""

    variables: Sequence[Variable]
    residuals: Sequence[Law] = ()
    rewrite: Callable[[Any], Any] = lambda expr: expr  # into these variables
    definitions: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)
    provisos: Collection[Boolean] = ()  # what it assumes of the parameters and the constants
