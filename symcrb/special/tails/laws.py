"""Truncated cumulants of Pearson's and Katz's laws, from what happens at the window's ends.

Integrating (or summing) by parts gives each moment about the unconditional mean from the lower
ones and a flux through each end. The code serves sympy expressions and `Ball` numbers alike.
"""

from collections.abc import Sequence
from math import comb
from typing import Any, NamedTuple

from symcrb.special.window import lower_terms, moments_from_cumulants


class Pearson(NamedTuple):
    """A density f with (s f)' = -v f, for v = u - mean and s = level + slope v + bend v^2.

    The flux at u is s f.
    """

    mean: Any
    level: Any
    slope: Any
    bend: Any

    def next_moment(self, moments: Sequence[Any], boundary: Any) -> Any:
        k = len(moments) - 1
        interior = k * (self.level * moments[k - 1] + self.slope * moments[k])
        return (interior + boundary) / (1 - k * self.bend)


class Katz(NamedTuple):
    """A pmf f with variance = (1 + excess) mean, whose (u + 1) f(u + 1) / f(u) is linear in u.

    The flux between u - 1 and u is (1 + excess) u f(u).
    """

    mean: Any
    variance: Any
    excess: Any

    def next_moment(self, moments: Sequence[Any], boundary: Any) -> Any:
        k = len(moments) - 1
        terms = (self.variance * moments[j] + self.excess * moments[j + 1] for j in range(k))
        return sum(comb(k, j) * term for j, term in enumerate(terms)) + boundary


Law = Pearson | Katz
End = tuple[Any, Any]  # its place, and the flux into the window over the window's probability


def next_cumulant(law: Law, ends: Sequence[End], lower: Sequence[Any]) -> Any:
    """The cumulant that follows the `lower` ones, the first being the shift of the mean."""
    boundary = sum(flux * (place - law.mean) ** len(lower) for place, flux in ends)
    if not lower:
        return boundary
    moments = moments_from_cumulants(lower)
    return law.next_moment([1, *moments], boundary) - lower_terms(lower, moments)


def cumulant(law: Law, ends: Sequence[End], order: int) -> Any:
    """The cumulant of this order, from 1 up."""
    found: list[Any] = []
    for _ in range(order):
        found.append(next_cumulant(law, ends, found))
    return found[-1]
