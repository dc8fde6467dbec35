"""A conditional law, and the two ways to combine laws: in turn, and as alternatives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.special import LogSumExp


class Law(ABC):
    """Some variables given an event. Other variables in a statistic count as constants.

    The formulas hold only where `possible` does; elsewhere the event is empty.
    """

    log_probability: sp.Expr = sp.S.Zero
    possible: Boolean = sp.true

    @property
    def provisos(self) -> set[Boolean]:
        """What the formulas derived so far assume of the parameters and the constants."""
        return set()

    def guarded(self, formula: Any) -> Any:
        """NaN wherever a proviso fails."""
        return provided(self.provisos, formula)

    @abstractmethod
    def mean(self, g: sp.Expr) -> sp.Expr: ...

    @abstractmethod
    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr: ...


def where(possible: Boolean, value: sp.Expr, otherwise: sp.Expr = sp.S.Zero) -> sp.Expr:
    if possible is sp.true or value == otherwise:
        return value
    return otherwise if possible is sp.false else sp.Piecewise((value, possible), (otherwise, True))


def provided(provisos: Collection[Boolean], formula: Any) -> Any:
    if isinstance(formula, sp.MatrixBase):
        return formula.applyfunc(lambda entry: provided(provisos, entry)) if provisos else formula
    return where(sp.And(*provisos), formula, sp.nan)


class Fixed(Law):
    """Variables whose values the event fixes."""

    def __init__(
        self,
        values: Mapping[sp.Symbol, sp.Expr],
        log_probability: sp.Expr = sp.S.Zero,
        possible: Boolean = sp.true,
    ) -> None:
        self.values, self.log_probability, self.possible = values, log_probability, possible

    def mean(self, g: sp.Expr) -> sp.Expr:
        return g.xreplace(self.values)

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return sp.S.Zero


class Composition(Law):
    """Laws averaged over in turn. Each may depend on the variables of those after it."""

    def __init__(self, links: Sequence[Law]) -> None:
        self.links = links
        self.log_probability = sp.Add(*(link.log_probability for link in links))
        self.possible = sp.And(*(link.possible for link in links))

    @property
    def provisos(self) -> set[Boolean]:
        return set().union(*(link.provisos for link in self.links))

    def mean(self, g: sp.Expr) -> sp.Expr:
        for link in self.links:
            g = link.mean(g)
        return g

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        """By the law of total covariance."""
        total = sp.S.Zero
        for link in self.links:
            total = link.mean(total) + link.covariance(g, h)
            if link is not self.links[-1]:
                g, h = link.mean(g), link.mean(h)
        return total


class Mixture(Law):
    """Disjoint events, joined. Give `log_probability` if it is known more simply."""

    def __init__(self, parts: Sequence[Law], log_probability: sp.Expr | None = None) -> None:
        self.parts = [part for part in parts if part.possible is not sp.false]
        self.possible = sp.Or(*(part.possible for part in self.parts))
        logs = [self._guarded(part, part.log_probability, -sp.oo) for part in self.parts]
        total = LogSumExp(*logs) if log_probability is None or len(logs) == 1 else log_probability
        self.weights = [sp.exp(part.log_probability - total) for part in self.parts]
        self.log_probability = total if log_probability is None else log_probability
        self._considered = parts

    @property
    def provisos(self) -> set[Boolean]:
        return set().union(*(part.provisos for part in self._considered))

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self.average([part.mean(g) for part in self.parts])

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return self.combine([(g, h)] * len(self.parts))

    def combine(self, pairs: Sequence[Sequence[sp.Expr]]) -> sp.Expr:
        """The covariance of two statistics that have a formula of their own in each part."""
        paired = list(zip(self.parts, pairs, strict=True))
        within = self.average([part.covariance(*pair) for part, pair in paired])
        if len(self.parts) < 2:
            return within
        g, h = ([part.mean(pair[i]) for part, pair in paired] for i in (0, 1))
        if len(self.parts) > 4:
            mean_g, mean_h = self.average(g), self.average(h)
            return within + self.average(
                [(a - mean_g) * (b - mean_h) for a, b in zip(g, h, strict=True)]
            )
        # Pair by pair, a part of tiny weight is not lost to cancellation.
        between = (
            where(
                self.parts[i].possible & self.parts[j].possible,
                self.weights[i] * self.weights[j] * (g[i] - g[j]) * (h[i] - h[j]),
            )
            for i, j in combinations(range(len(self.parts)), 2)
        )
        return within + sp.Add(*between)

    def average(self, values: Sequence[sp.Expr]) -> sp.Expr:
        if len(set(values)) == 1:
            return values[0]
        weighted = zip(self.parts, self.weights, values, strict=True)
        return sp.Add(*(self._guarded(part, w * value, sp.S.Zero) for part, w, value in weighted))

    def _guarded(self, part: Law, value: sp.Expr, otherwise: sp.Expr) -> sp.Expr:
        return value if len(self.parts) == 1 else where(part.possible, value, otherwise)
