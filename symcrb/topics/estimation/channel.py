"""The channel Y = a X + V, for a receiver that takes the gain to be b."""

from functools import cached_property

import sympy as sp

from symcrb.algebra.probe import vanishes
from symcrb.errors import ModelError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.normals import normal_match
from symcrb.moments.formula.unsolved import is_closed
from symcrb.topics.estimation.atoms import atoms_of, components, whole_law
from symcrb.topics.estimation.mixed import Branch, posterior_of
from symcrb.topics.estimation.variables import shortened


class Channel:
    """Every quantity in the twin symbols, with unsolved moments where there is no closed form."""

    def __init__(
        self, source: Scalar, y: sp.Symbol, a: sp.Symbol, b: sp.Symbol, noise: sp.Expr
    ) -> None:
        self.source, self.x, self.a, self.b, self.noise, self.y = (
            source,
            source.symbol,
            a,
            b,
            noise,
            y,
        )
        log_density = shapes.Normal(a * self.x, sp.sqrt(noise)).log_density(y)
        self.observed = Scalar(y, sp.exp(log_density), log_density)
        # Other closed forms divide by the gain, and so fail where it is zero or small.
        matches = (normal_match(part) for _, part in components(source))
        normal = all(match is not None and match.change == match.x for match in matches)
        self.posterior = posterior_of(source, [Branch(sp.S.One, log_density)], closed=normal)
        self.score = self.x * (y - a * self.x) / noise

    def average(self, g: sp.Expr) -> sp.Expr:
        """Over the output, under the true gain."""
        return self.posterior.average(self.observed, shortened(g))

    def assumed(self, g: sp.Expr) -> sp.Expr:
        return g.xreplace({self.a: self.b})

    @cached_property
    def matched(self) -> sp.Expr:
        return shortened(self.posterior.mean)

    @cached_property
    def mismatched(self) -> sp.Expr:
        return self.assumed(self.matched)

    @cached_property
    def second_moment(self) -> sp.Expr:
        return shortened(self.posterior.expect(self.x**2))

    @cached_property
    def divergence(self) -> sp.Expr:
        posterior = self.posterior
        level = posterior.log_likelihood
        ratio = (level - self.assumed(level)).xreplace({self.b: (other := sp.Dummy(real=True))})
        mean = self.assumed(posterior.expect(ratio)).xreplace({other: self.a})
        return mean - self.assumed(posterior.log_evidence) + posterior.log_evidence

    @cached_property
    def posterior_information(self) -> sp.Expr:
        return shortened(self.posterior.covariance(self.score, self.score))

    @cached_property
    def mmse(self) -> sp.Expr:
        return self.average(shortened(self.posterior.variance))

    @cached_property
    def regret(self) -> sp.Expr:
        return self.average(self._difference**2)

    @cached_property
    def relative_regret(self) -> sp.Expr:
        energy = self.second_moment + self.assumed(self.second_moment)
        return self.average(self._difference**2 / energy)

    @cached_property
    def curvature(self) -> sp.Expr:
        """The estimator's derivative in the gain is its covariance with the score."""
        return self.average(shortened(self.posterior.covariance(self.x, self.score)) ** 2)

    @cached_property
    def output_information(self) -> sp.Expr:
        return self.average(shortened(self.posterior.expect(self.score)) ** 2)

    @cached_property
    def conditional_information(self) -> sp.Expr:
        return self.average(self.posterior_information)

    @cached_property
    def regret_scalar(self) -> sp.Expr:
        return shortened(self.conditional_information / self.output_information)

    @cached_property
    def curvature_bound(self) -> sp.Expr:
        weight = 6 * self._power + 8 * self.y**2 / self.a**2
        return self.average(weight * self.posterior_information)

    @cached_property
    def uncorrelated_bound(self) -> sp.Expr:
        weight = 14 * self._power + 8 * self.noise / self.a**2
        return shortened(weight * self.conditional_information)

    @cached_property
    def local_relative_bound(self) -> sp.Expr:
        return (self.b - self.a) ** 2 * self.conditional_information

    @cached_property
    def _difference(self) -> sp.Expr:
        """Of the two estimators. Taken value by value, it keeps its digits where both saturate."""
        if not self.source.table:
            return shortened(self.mismatched - self.matched)
        guess, true = sp.Dummy(real=True), sp.Dummy(real=True)
        error = self.posterior.expect(guess - self.x).xreplace({self.a: true, guess: self.x})
        return self.assumed(self.posterior.expect(error)).xreplace({true: self.a})

    @cached_property
    def _power(self) -> sp.Expr:
        law, x = whole_law(self.source, True), self.x
        mirrored = self.source.log_density.xreplace({x: -x}) == self.source.log_density
        atoms = set(atoms_of(self.source))
        mirrored &= atoms == {(-place, mass) for place, mass in atoms}
        mean = law.mean(x)
        if not (
            (mirrored and self.source.lo == -self.source.hi) or (is_closed(mean) and vanishes(mean))
        ):
            raise ModelError(
                "this bound needs an input of zero mean, which is not shown for this one"
            )
        return law.mean(x**2)
