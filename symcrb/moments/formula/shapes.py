"""The standard laws whose truncated moments are special functions.

Nothing here knows a distribution's name: `recognise` finds these shapes in a density.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb import special


class Shape(ABC):
    """The law of a variable u, as a frozen dataclass of its parameters."""

    window: ClassVar[Any]
    discrete: ClassVar[bool] = False
    centre: sp.Expr  # the mean
    unit: sp.Expr = sp.S.One  # cumulants are those of (u - centre) / unit
    support: tuple[sp.Expr, sp.Expr] = (sp.S.Zero, sp.oo)

    @property
    def parameters(self) -> list[sp.Expr]:
        mine: Any = self
        return [getattr(self, field.name) for field in fields(mine)]

    def cumulant(self, order: int, lo: sp.Expr, hi: sp.Expr) -> sp.Expr:
        """Given lo <= u <= hi; order 0 is the log of that probability."""
        return self.window(order, *self.parameters, lo, hi)

    def statistics(self, u: sp.Expr) -> list[sp.Expr]:
        """The natural statistics, for a shape that can be tilted."""
        return []

    def tilted(self, steps: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> tuple[sp.Expr, Boolean]:
        """`E[exp(steps . statistics); lo <= u <= hi]`, and where that formula holds."""
        raise NotImplementedError

    def converges(self, steps: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> Boolean:
        """Where that expectation is finite: truncation may make it so where the formula fails."""
        return sp.true

    def total(self, n: sp.Expr) -> "Shape | None":
        """The law of the sum of n copies."""
        return None

    @abstractmethod
    def log_density(self, u: sp.Expr) -> sp.Expr: ...


@dataclass(frozen=True)
class Normal(Shape):
    centre: sp.Expr
    unit: sp.Expr = sp.S.One
    window, support = special.NormalWindow, (-sp.oo, sp.oo)

    def log_density(self, u: sp.Expr) -> sp.Expr:
        return (
            -((u - self.centre) ** 2) / self.unit**2 / 2 - sp.log(self.unit) - sp.log(2 * sp.pi) / 2
        )

    def statistics(self, u: sp.Expr) -> list[sp.Expr]:
        return [u]

    def tilted(self, steps: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> tuple[sp.Expr, Boolean]:
        shift = steps[0] * self.unit**2
        moved = Normal(self.centre + shift, self.unit).cumulant(0, lo, hi)
        return sp.exp(steps[0] * (self.centre + shift / 2) + moved), sp.true


@dataclass(frozen=True)
class Gamma(Shape):
    centre: sp.Expr  # also the shape parameter
    window = special.GammaWindow

    def log_density(self, u: sp.Expr) -> sp.Expr:
        return (self.centre - 1) * sp.log(u) - u - sp.loggamma(self.centre)

    def statistics(self, u: sp.Expr) -> list[sp.Expr]:
        return [sp.log(u), u]

    def tilted(self, steps: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> tuple[sp.Expr, Boolean]:
        shape, rate = self.centre + steps[0], 1 - steps[1]
        moved = Gamma(shape).cumulant(0, lo * rate, hi if hi.is_infinite else hi * rate)
        ratio = sp.gamma(shape) / sp.gamma(self.centre)
        return ratio * rate**-shape * sp.exp(moved), (shape > 0) & (rate > 0)

    def converges(self, steps: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> Boolean:
        return ((self.centre + steps[0] > 0) | (lo > 0)) & ((steps[1] < 1) | (hi != sp.oo))

    def total(self, n: sp.Expr) -> Shape:
        return Gamma(n * self.centre)


@dataclass(frozen=True)
class Beta(Shape):
    a: sp.Expr
    b: sp.Expr
    window, support = special.BetaWindow, (sp.S.Zero, sp.S.One)
    centre = property(lambda self: self.a / (self.a + self.b))

    def log_density(self, u: sp.Expr) -> sp.Expr:
        return (self.a - 1) * sp.log(u) + (self.b - 1) * sp.log(1 - u) - sp.log(self._volume)

    def statistics(self, u: sp.Expr) -> list[sp.Expr]:
        return [sp.log(u), sp.log(1 - u)]

    def tilted(self, steps: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> tuple[sp.Expr, Boolean]:
        moved = Beta(self.a + steps[0], self.b + steps[1])
        mass = sp.exp(moved.cumulant(0, lo, hi))
        return moved._volume / self._volume * mass, (moved.a > 0) & (moved.b > 0)

    def converges(self, steps: Sequence[sp.Expr], lo: sp.Expr, hi: sp.Expr) -> Boolean:
        return ((self.a + steps[0] > 0) | (lo > 0)) & ((self.b + steps[1] > 0) | (hi < 1))

    @property
    def _volume(self) -> sp.Expr:
        return sp.gamma(self.a) * sp.gamma(self.b) / sp.gamma(self.a + self.b)


@dataclass(frozen=True)
class Poisson(Shape):
    centre: sp.Expr
    window, discrete = special.PoissonWindow, True

    def log_density(self, u: sp.Expr) -> sp.Expr:
        return u * sp.log(self.centre) - self.centre - sp.loggamma(u + 1)

    def total(self, n: sp.Expr) -> Shape:
        return Poisson(n * self.centre)


@dataclass(frozen=True)
class Binomial(Shape):
    n: sp.Expr
    p: sp.Expr
    window, discrete = special.BinomialWindow, True
    centre = property(lambda self: self.n * self.p)
    support = property(lambda self: (sp.S.Zero, self.n))

    def log_density(self, u: sp.Expr) -> sp.Expr:
        return (
            sp.log(sp.binomial(self.n, u)) + u * sp.log(self.p) + (self.n - u) * sp.log(1 - self.p)
        )

    def total(self, n: sp.Expr) -> Shape:
        return Binomial(n * self.n, self.p)


@dataclass(frozen=True)
class NegativeBinomial(Shape):
    r: sp.Expr
    q: sp.Expr
    window, discrete = special.NegativeBinomialWindow, True
    centre = property(lambda self: self.r * self.q / (1 - self.q))

    def log_density(self, u: sp.Expr) -> sp.Expr:
        return (
            sp.log(sp.binomial(u + self.r - 1, u))
            + u * sp.log(self.q)
            + self.r * sp.log(1 - self.q)
        )

    def total(self, n: sp.Expr) -> Shape:
        return NegativeBinomial(n * self.r, self.q)
