"""A variable of which only a function is seen: censored, clipped, quantised or second-stage."""

from dataclasses import dataclass, fields

import sympy as sp

from symcrb.model.scalar import Scalar


@dataclass(frozen=True)
class Censored(Scalar):
    """Its law is the variable's own, so that moments are integrals over that variable.

    Its likelihood and its scores are those of `seen`, written as functions of the variable too.
    """

    seen: sp.Expr = sp.S.Zero  # it may also mention observations that are seen whole
    likelihood: sp.Expr = sp.S.Zero
    scores: tuple[tuple[str, sp.Expr], ...] = ()  # by the parameter's name

    @classmethod
    def of(cls, latent: Scalar, seen: sp.Expr) -> "Censored":
        return cls(*(getattr(latent, field.name) for field in fields(Scalar)), seen=seen)  # type: ignore[misc]

    @property
    def latent(self) -> Scalar:
        return Scalar(*(getattr(self, field.name) for field in fields(Scalar)))

    @property
    def is_whole(self) -> bool:
        return False

    @property
    def log_likelihood(self) -> sp.Expr:
        return self.likelihood

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        return dict(self.scores).get(parameter.name, sp.S.Zero)
