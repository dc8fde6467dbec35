"""Derived formulas, as users see them and as numbers."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from operator import or_
from typing import Any

import numpy as np
import sympy as sp

from symcrb.algebra.index_sums import as_sums, sums_in, with_waves_summed
from symcrb.algebra.singular import Pinned
from symcrb.compiler.matrices.node import as_published
from symcrb.errors import NoFormulaError
from symcrb.model.constants import value_of
from symcrb.model.names import Names, shortened
from symcrb.model.ranges import with_range
from symcrb.moments.declared.sweep import SpecialPoints
from symcrb.moments.formula.law import provided
from symcrb.moments.formula.textbook import in_textbook_form
from symcrb.moments.formula.unsolved import is_closed, without_fallbacks
from symcrb.moments.quadrature.numbers import Wanted, numbers
from symcrb.moments.quadrature.special_points import Group, Values, special_groups
from symcrb.moments.request import Request
from symcrb.moments.result import Estimate

_LONG_SUM, _MANY_TERMS = 4096, 10**6  # of one sum, and over all the points

# Formulas by name, with or without closed forms, and with some symbols pinned to values.
Derivation = Callable[[bool, Pinned], Mapping[str, Wanted]]


def outward(formula: Any, names: Names) -> Any:
    """In the user's own symbols, with integrals where there is no closed form."""
    formula = as_published(formula)
    if isinstance(formula, sp.Expr | sp.ImmutableMatrix):
        formula, provisos = with_waves_summed(formula)
        formula = provided(provisos, formula)
    return with_range(shortened(names.outward(as_sums(in_textbook_form(formula, names)))), names)


class Exact:
    """A cell's or a bound's formulas at some values, by formula or by quadrature."""

    def __init__(
        self, derive: Derivation, values: Values, request: Request, pinned: Pinned = ()
    ) -> None:
        self.values, self.request, self.pinned = values, request, pinned
        items = self._shortest(derive(True, pinned), may_split=True)
        _require_provisos(items, values)
        closed = all(is_closed(item.formula) for item in items.values())
        if request.method == "formula" and not closed:
            raise NoFormulaError("a moment has no closed form")
        # Closed forms stay beside the integrals, unless quadrature is to replace them.
        self.closed = request.method == "formula" or not (closed or _may_be_undefined(items))
        self.found = self._numbers(items if self.closed else None, derive)

    def more(self, derive: Derivation) -> dict[str, Estimate]:
        """Other formulas of the same laws."""
        return self._numbers(None, derive)

    def pass_on(self, undefined: np.ndarray) -> None:
        """Leave to quadrature the points at which a closed form does not hold."""
        if self.request.method == "formula" and undefined.any():
            if undefined.all():
                raise NoFormulaError("a closed form does not hold at these values")
            raise SpecialPoints([Group((), undefined)])

    def _shortest(self, items: Mapping[str, Wanted], may_split: bool) -> Mapping[str, Wanted]:
        """With closed forms in place of sums that would be slow to add up."""
        named = {symbol.name: value for symbol, value in self.values.items()}
        sizes = set().union(*(_sizes(item.formula) for item in items.values()))
        known = (size for size in sizes if size.free_symbols <= self.values.keys())
        longest = max((value_of(size, named).max(initial=0) for size in known), default=0)
        points = math.prod(np.broadcast_shapes(*(value.shape for value in named.values())))
        if longest < _LONG_SUM or longest * points < _MANY_TERMS:
            return items
        closed = {}
        for name, item in items.items():
            formula, provisos = with_waves_summed(item.formula)
            if (groups := special_groups(provisos, self.values)) and may_split:
                raise SpecialPoints(groups)
            closed[name] = item if groups else item._replace(formula=formula)
        return closed

    def _numbers(
        self, items: Mapping[str, Wanted] | None, derive: Derivation
    ) -> dict[str, Estimate]:
        pinned = self.pinned
        items = items or self._shortest(derive(self.closed, pinned), may_split=False)
        if self.request.method == "formula":
            items = {k: v._replace(formula=without_fallbacks(v.formula)) for k, v in items.items()}
        return numbers(
            items, self.values, self.request.rtol, lambda point: derive(True, pinned + point)
        )


def undefined(estimates: Iterable[Estimate], axes: int) -> np.ndarray:
    """The points at which any entry is NaN. The first `axes` axes are the batch's."""
    masks = (np.isnan(e.value).any(axis=tuple(range(axes, np.ndim(e.value)))) for e in estimates)
    return reduce(or_, masks)


@lru_cache(maxsize=256)
def _sizes(formula: sp.Basic) -> set[sp.Expr]:
    return {total.size for total in sums_in(formula) if not total.has(sp.Indexed)}


def _require_provisos(items: Mapping[str, Wanted], values: Values) -> None:
    if groups := special_groups(set().union(*(item.provisos for item in items.values())), values):
        raise SpecialPoints(groups)


def _may_be_undefined(items: Mapping[str, Wanted]) -> bool:
    return any(item.formula.has(sp.nan) for item in items.values())
