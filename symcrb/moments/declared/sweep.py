"""Evaluate a sweep in parts: its special points by their own derivation, and the rest as one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import sympy as sp

from symcrb.algebra.singular import Pinned
from symcrb.moments.quadrature.special_points import (
    Group,
    Values,
    at_mask,
    infinite_groups,
    nonzero,
    special_groups,
    with_the_rest,
)
from symcrb.moments.request import Options, Request, first_that_applies
from symcrb.moments.result import Result, joined

Route = Callable[[Values, Request, Pinned], Result]


class SpecialPoints(Exception):
    """A route hands these back. A group with nothing pinned is for the methods after it."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups


@dataclass(frozen=True)
class Sweep:
    """`divisors` are the declaration's own: where one is zero, the model is only a limit."""

    routes: Mapping[str, Route]
    divisors: Collection[sp.Expr]
    options: Options

    def evaluate(self, values: Values, pinned: Pinned = (), first: int = 0) -> Result:
        """By the routes from `first` on."""
        free = [symbol for symbol in values if symbol not in dict(pinned)]
        groups = infinite_groups(values, free) or special_groups(
            nonzero(self.divisors, pinned), values
        )
        if groups:
            return self._in_parts(groups, values, pinned, first)

        def attempt(position: int, route: Route, request: Request) -> Result:
            try:
                return route(values, request, pinned)
            except SpecialPoints as special:
                groups = special.groups
            return self._in_parts(groups, values, pinned, position)

        routes = {
            name: partial(attempt, position, route)
            for position, (name, route) in enumerate(self.routes.items())
            if position >= first
        }
        return first_that_applies(routes, self.options)

    def _in_parts(
        self, groups: Sequence[Group], values: Values, pinned: Pinned, position: int
    ) -> Result:
        parts = []
        for index, (more, mask) in enumerate(with_the_rest(groups, values)):
            first = 0 if more else position + (index < len(groups))
            parts.append((mask, self.evaluate(at_mask(values, mask), pinned + more, first)))
        return parts[0][1] if len(parts) == 1 else joined(parts)
