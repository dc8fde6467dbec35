"""The regret of MMSE estimation with a wrong gain, in the channel Y = a X + V."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.probe import vanishes
from symcrb.compiler.kernels import bind
from symcrb.errors import ModelError
from symcrb.model.names import Given, Names, as_sympy, exact
from symcrb.model.observation import Constraint
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.prior_laws import (
    atoms_of,
    checks_of,
    components,
    read_variable,
    whole_law,
)
from symcrb.moments.formula import shapes
from symcrb.moments.formula.normals import normal_match
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.quadrature.numbers import Wanted, numbers
from symcrb.moments.request import Options, Request, first_that_applies
from symcrb.moments.result import Estimate, Field, Result
from symcrb.problem.display import published
from symcrb.topics.factoring import shortened
from symcrb.topics.posterior import LikelihoodTerm, posterior_of

_AVERAGES: list[str] = []  # over the output, in the order of declaration


def _formula(name: str, meaning: str) -> "cached_property[sp.Expr]":
    def derive(self: "Mismatch") -> sp.Expr:
        return published(name, self._names, lambda: self._derived(name))

    derive.__doc__ = meaning
    return cached_property(derive)


def _average(name: str, meaning: str) -> "cached_property[sp.Expr]":
    _AVERAGES.append(name)
    return _formula(name, meaning)


class Mismatch:
    """`Y = gain * source + V`, with V normal, and a receiver that takes the gain to be `assumed`.

    The source is any `sympy.stats` variable, and the gains are symbols. Functions of the output
    are in the symbol `.output`. Averages are under the true gain.
    """

    matched = _formula("matched", "E[X | y] under the true gain.")
    mismatched = _formula("mismatched", "E[X | y] under the assumed gain.")
    second_moment = _formula("second_moment", "E[X^2 | y] under the true gain.")
    divergence = _formula("divergence", "KL(assumed posterior || true posterior), given y.")
    posterior_information = _formula("posterior_information", "J(y), about the gain.")
    mmse = _average("mmse", "The matched estimator's mean square error.")
    regret = _average("regret", "What the mismatched estimator adds to that error.")
    relative_regret = _average("relative_regret", "The regret, over both second moments given y.")
    curvature = _average("curvature", "K, in regret = K (assumed - gain)^2 + ...")
    output_information = _average("output_information", "Fisher information on the gain in Y.")
    conditional_information = _average("conditional_information", "The mean of J(Y).")
    regret_scalar = _average("regret_scalar", "The conditional over the output information.")
    curvature_bound = _average("curvature_bound", "Above K, for an input of zero mean.")
    uncorrelated_bound = _average("uncorrelated_bound", "That, if J(Y) and Y^2 were uncorrelated.")
    local_relative_bound = _average("local_relative_bound", "Above the relative regret, locally.")

    def __init__(
        self,
        source: RandomSymbol,
        gain: sp.Symbol,
        assumed: sp.Symbol,
        noise_variance: sp.Expr | float = 1,
    ) -> None:
        if not (isinstance(gain, sp.Symbol) and isinstance(assumed, sp.Symbol)) or gain == assumed:
            raise ModelError("the true and the assumed gain must be two different sympy Symbols")
        noise = exact(as_sympy(noise_variance, "the noise variance"))
        if not isinstance(noise, sp.Expr) or noise.is_positive is False or noise.has(RandomSymbol):
            raise ModelError(f"the noise variance must be a positive constant, not {noise}")
        self.output = sp.Symbol("y", real=True)
        names = Names(observed={"y": self.output})
        names = names.including({gain, assumed} | noise.free_symbols, positive={noise})
        law, self._names = read_variable(source, "the source", names, sp.Dummy("x", real=True))
        a, b, noise = (part.xreplace(self._names.twins) for part in (gain, assumed, noise))
        if {a, b} & (law.inputs | noise.free_symbols):
            raise ModelError("neither the source nor the noise may depend on a gain")
        positive = Constraint(noise > 0, "The noise variance must be positive.")
        self._checks = checks_of([replace(law, constraints=(*law.constraints, positive))])
        # Derived for gains of any sign, since the one takes the other's place.
        true, wrong = sp.Dummy(real=True), sp.Dummy(real=True)
        self._gains = {true: a, wrong: b}
        self._channel = Channel(law, self.output, true, wrong, noise)

    def evaluate(self, values: Given, *, rtol: float | None = None) -> Result:
        """Every average over the output, by its name. Each is computed when it is read."""
        bound = bind((), values, optional=list(self._names.twins.values()))
        if not all(np.isfinite(array).all() for array in bound.values()):
            raise ModelError("the gains and the constants must be finite")
        self._checks.check_values(bound)
        bound = {symbol: array.copy() for symbol, array in bound.items()}

        def field(name: str, request: Request) -> Estimate:
            return numbers({name: Wanted(self._derived(name))}, bound, request.rtol)[name]

        def compute(request: Request) -> Result:
            fields: dict[str, Field] = {name: partial(field, name, request) for name in _AVERAGES}
            return Result(request.method, fields)

        return first_that_applies({"quadrature": compute}, Options(rtol=rtol))

    def _derived(self, name: str) -> sp.Expr:
        return getattr(self._channel, name).xreplace(self._gains)


class Channel:
    """Every quantity in the twin symbols, with unsolved moments where there is no closed form."""

    def __init__(
        self, source: Scalar, y: sp.Symbol, a: sp.Symbol, b: sp.Symbol, noise: sp.Expr
    ) -> None:
        self.source, self.x, self.y = source, source.symbol, y
        self.a, self.b, self.noise = a, b, noise
        log_density = shapes.Normal(a * self.x, sp.sqrt(noise)).log_density(y)
        self.observed = Scalar(y, sp.exp(log_density), log_density)
        # Other closed forms divide by the gain, and so fail where it is zero or small.
        matches = (normal_match(part) for _, part in components(source))
        normal = all(match is not None and match.change == match.x for match in matches)
        self.posterior = posterior_of(
            source, [LikelihoodTerm(sp.S.One, log_density)], closed=normal
        )
        self.score = self.x * (y - a * self.x) / noise

    def average(self, g: sp.Expr) -> sp.Expr:
        """Over the output, under the true gain."""
        return self.posterior.average(self.observed, shortened(g))

    def assumed(self, g: sp.Expr) -> sp.Expr:
        return g.xreplace({self.a: self.b})

    @cached_property
    def matched(self) -> sp.Expr:
        return shortened(self.posterior.expectation)

    @cached_property
    def mismatched(self) -> sp.Expr:
        return self.assumed(self.matched)

    @cached_property
    def second_moment(self) -> sp.Expr:
        return shortened(self.posterior.mean(self.x**2))

    @cached_property
    def divergence(self) -> sp.Expr:
        posterior = self.posterior
        level = posterior.log_likelihood
        ratio = (level - self.assumed(level)).xreplace({self.b: (other := sp.Dummy(real=True))})
        mean = self.assumed(posterior.mean(ratio)).xreplace({other: self.a})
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
        return self.average(shortened(self.posterior.mean(self.score)) ** 2)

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
        error = self.posterior.mean(guess - self.x).xreplace({self.a: true, guess: self.x})
        return self.assumed(self.posterior.mean(error)).xreplace({true: self.a})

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
