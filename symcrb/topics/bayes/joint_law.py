"""A problem and its priors, read together."""

from collections.abc import Mapping
from functools import cached_property
from math import prod

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.errors import LimitError, ModelError
from symcrb.model.names import Given
from symcrb.model.sample import SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.prior_laws import atoms_of, checks_of, components, signed_symbol
from symcrb.moments.declared.priors import read_prior, within_range
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.formula.unsolved import is_closed
from symcrb.topics.posterior import LikelihoodTerm, Posterior, averaged_over, posterior_of

_MOST_BRANCHES = 32


class JointLaw:
    """`prior` is that of the parameter to estimate. The other unknowns are integrated out.

    In `posterior`, stand-ins of known sign take the place of observations and of their sums.
    """

    def __init__(
        self,
        source: DeclaredSource,
        priors: Mapping[sp.Symbol, RandomSymbol],
        wanted: sp.Symbol | None,
    ) -> None:
        self.source, self.model, self.names = source, source.model, source.names
        unknowns = {self.names.outward(twin): twin for twin in self.model.unknowns}
        if not isinstance(priors, Mapping) or set(priors) != set(unknowns):
            raise ModelError(
                "the priors must be {parameter: random variable}, with one for each of "
                f"{', '.join(map(str, unknowns))}. A parameter with no prior is a known constant"
            )
        if wanted is None and len(self.model.true) == 1:
            wanted = next(iter(unknowns))
        if wanted not in unknowns:
            raise ModelError(
                f"name the parameter to estimate: one of {', '.join(map(str, unknowns))}"
            )
        self.priors = [self._read(priors[symbol], twin) for symbol, twin in unknowns.items()]
        self.prior = self.priors[list(unknowns).index(wanted)]
        self._checks = checks_of(self.priors)
        ways = (
            len(atoms_of(p)) + len(components(p))
            for p in self.priors
            if not p.table and p is not self.prior
        )
        if prod(ways) > _MOST_BRANCHES:
            raise LimitError(
                "the other unknowns' atoms and terms can be combined in more than "
                f"{_MOST_BRANCHES} ways, and each way is a posterior of its own"
            )
        whole = sp.Add(*(observation.log_density for observation in self.model.observations))
        self.stand_ins = self._stand_ins(whole)
        self.log_likelihood = whole.xreplace(self.stand_ins)

    @cached_property
    def posterior(self) -> Posterior:
        return self.posterior_for(self.log_likelihood)

    def posterior_for(self, log_likelihood: sp.Expr) -> Posterior:
        branches = [LikelihoodTerm(sp.S.One, log_likelihood)]
        # A listed prior goes last, since its sum is closed whatever it is a sum of.
        for other in sorted(self.priors, key=lambda prior: bool(prior.table)):
            if other is not self.prior:
                branches = averaged_over(other, branches)
                if not all(is_closed(branch.log_likelihood) for branch in branches):
                    raise LimitError(
                        f"{other.symbol} does not integrate out in closed form, and quadrature is "
                        "only for the parameter to estimate. Give it a conjugate or a listed prior"
                    )
        return posterior_of(self.prior, branches)

    def with_data(self, formula: sp.Expr) -> sp.Expr:
        return formula.xreplace({dummy: part for part, dummy in self.stand_ins.items()})

    def bind(self, values: Given) -> dict[sp.Symbol, np.ndarray]:
        """Checked arrays for the constants."""
        bound = self.source.bind(values, self.names)
        for unknown in bound.keys() & set(self.model.unknowns):
            raise ModelError(f"{unknown} has a prior, so it takes no value")
        self._checks.check_values(bound)
        return bound

    def _read(self, variable: RandomSymbol, symbol: sp.Symbol) -> Scalar:
        prior, self.names = read_prior(variable, symbol, self.names, self.model.unknowns)
        return within_range(prior, self.model.observations, self.model.unknowns)

    def _stand_ins(self, log_likelihood: sp.Expr) -> dict[sp.Expr, sp.Dummy]:
        laws = [o.single for o in self.model.observations]
        signs = {law.symbol: signed_symbol(law) for law in laws if isinstance(law, Scalar)}
        found = {
            o.symbol: signs[o.symbol] for o in self.model.observations if isinstance(o, Scalar)
        }
        for node in sp.ordered(log_likelihood.atoms(SampleSum)):
            if not node.has(*self.model.unknowns):
                body = node.body.xreplace(signs)
                signs_held = (s for s in ("positive", "nonnegative") if getattr(body, f"is_{s}"))
                found[node] = sp.Dummy("sum", **{next(signs_held, "real"): True})
        return found
