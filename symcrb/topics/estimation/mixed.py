"""Posteriors that are mixtures, because some unknown's prior has atoms or several terms."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.spans import spans
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.law import Fixed, Law, Mixture, where
from symcrb.special import LogSumExp
from symcrb.topics.estimation.atoms import Spiked, Weighted, components
from symcrb.topics.estimation.posterior import Posterior, integrated_out


class Branch(NamedTuple):
    """One choice of an atom or a term from the prior of each unknown that is integrated out."""

    probability: sp.Expr
    log_likelihood: sp.Expr


def averaged_over(prior: Scalar, branches: Sequence[Branch]) -> list[Branch]:
    """The branches stay apart, so that each keeps a shape that the next integral may know."""
    x, found = prior.symbol, []
    for probability, level in branches:
        if not level.has(x):
            found.append(Branch(probability, level))
            continue
        atoms = prior.atoms if isinstance(prior, Spiked) else ()
        found += [Branch(probability * mass, level.xreplace({x: at})) for at, mass in atoms]
        for weight, part in components(prior):
            found.append(Branch(probability * weight, integrated_out(part, level)))
    return found


def posterior_of(prior: Scalar, branches: Sequence[Branch], closed: bool = True) -> Posterior:
    several = len(branches) * len(components(prior)) > 1
    if isinstance(prior, Spiked) or (several and not prior.discrete):
        return MixedPosterior(prior, branches, closed)
    return Posterior(prior, _joined(branches), closed)


def _joined(branches: Sequence[Branch]) -> sp.Expr:
    return LogSumExp(*(sp.log(probability) + level for probability, level in branches))


class _AsLaw(Law):
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.log_probability = posterior, posterior.log_evidence

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self.posterior.expect(g)

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return self.posterior.covariance(g, h)


class MixedPosterior(Posterior):
    """`log_weight` is that of the continuous part alone."""

    def __init__(self, prior: Scalar, branches: Sequence[Branch], closed: bool) -> None:
        self.prior, self.symbol, self.pieces = prior, prior.symbol, []
        self.log_likelihood, self._total = _joined(branches), sp.Dummy()
        atoms = prior.atoms if isinstance(prior, Spiked) else ()
        parts = components(prior)
        log_density = LogSumExp(*(sp.log(weight) + part.log_density for weight, part in parts))
        self.log_weight = log_density + self.log_likelihood
        self._slabs = [
            (weight * probability, Posterior(part, level, closed))
            for weight, part in parts
            for probability, level in branches
        ]
        self.atoms = [
            (place, Weighted(Fixed(at, self.log_likelihood.xreplace(at)), mass))
            for place, mass in atoms
            for at in [{self.symbol: place}]
        ]
        slabs = [Weighted(_AsLaw(posterior), weight) for weight, posterior in self._slabs]
        self._law = Mixture([*(law for _, law in self.atoms), *slabs])
        self.log_evidence = self._law.log_probability

    def log_mass(self, condition: Boolean) -> sp.Expr:
        region = spans(condition, self.symbol, self.prior.domain, False)
        reached = sp.Or(*(span.possible for span in region))
        parts = [
            (law.possible & condition.xreplace({self.symbol: place}), law.log_probability)
            for place, law in self.atoms
        ]
        for weight, slab in self._slabs if region else ():
            parts.append((reached & (weight > 0), sp.log(weight) + slab.log_mass(condition)))
        return LogSumExp(*(where(possible, level, -sp.oo) for possible, level in parts))
