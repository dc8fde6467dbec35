"""The law of one variable after its prior is weighted by a likelihood."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import smooth_cases
from symcrb.algebra.logs import derivative, expand_logs, log_of
from symcrb.algebra.probe import same
from symcrb.algebra.spans import Span, spans
from symcrb.algebra.terms import terms
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model.sample import SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.prior_laws import MixtureTerm, SpikeAndSlab, components
from symcrb.moments.formula import shapes
from symcrb.moments.formula.law import Fixed, Law, Mixture, where
from symcrb.moments.formula.recognise import Match, recognise
from symcrb.moments.formula.scalar import scalar_law
from symcrb.moments.formula.unsolved import Measure, UnsolvedLaw, is_closed
from symcrb.moments.formula.windows import WindowLaw
from symcrb.special import LogSumExp, Primitive
from symcrb.topics.factoring import shortened


class Posterior(Law):
    """In closed form for a listed prior, or if each smooth piece has a standard shape."""

    atoms: Sequence[tuple[sp.Expr, Law]] = ()  # beside a density: each place, and its weight

    def __init__(self, prior: Scalar, log_likelihood: sp.Expr, closed: bool = True) -> None:
        self.prior, self.log_likelihood, self.symbol = prior, log_likelihood, prior.symbol
        self.log_weight = prior.log_density + log_likelihood
        self.pieces: list[WindowLaw] = []
        if closed and not prior.discrete:
            with suppress(NoFormulaError):
                self.pieces = TimeLimit.POSTERIOR.attempt(self._standard_pieces) or []
        self._total = sp.Dummy(real=True)  # the log evidence, which the reducers need not look into
        if self.pieces:
            self.log_evidence = Mixture(self.pieces).log_probability
            log_density = self.log_weight - self._total
            whole = replace(prior, density=sp.exp(log_density), log_density=log_density)
            self._law = scalar_law(whole, sp.true, True)
        else:
            self._law = scalar_law(prior, sp.true, False, log_likelihood)
            self.log_evidence = self._law.log_probability
        self.log_probability = self.log_evidence
        if prior.table:  # the shares are simpler without the factor that they all have
            self._law = scalar_law(prior, sp.true, False, self.relative_likelihood)

    @property
    def relative_likelihood(self) -> sp.Expr:
        """The log likelihood, less its terms that are free of the variable."""
        parts = terms(self.log_likelihood, self.symbol)
        return sp.Add(*(c * atom for atom, c in parts.items() if atom != 1))

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self._law.mean(g).xreplace({self._total: self.log_evidence})

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return self._law.covariance(g, h).xreplace({self._total: self.log_evidence})

    def log_mass(self, condition: Boolean) -> sp.Expr:
        """The log of the weight where a condition holds, which must be somewhere."""
        if not self.pieces:
            return UnsolvedLaw(self.prior, condition, self.log_likelihood).log_probability
        parts = [
            WindowLaw(piece.match, span, piece.log_probability - piece.cumulant(0))
            for piece in self.pieces
            for span in spans(
                condition, self.symbol, Span(*piece.match.domain, piece.possible), False
            )
        ]
        return Mixture(parts).log_probability

    @cached_property
    def expectation(self) -> sp.Expr:
        return self.mean(self.symbol)

    @cached_property
    def variance(self) -> sp.Expr:
        return self.covariance(self.symbol, self.symbol)

    def loss(self, kind: str, estimate: sp.Expr) -> sp.Expr:
        """The expected "squared" or "absolute" error of an estimate."""
        if kind == "squared":
            bias = 0 if estimate == shortened(self.expectation) else estimate - self.expectation
            return shortened(self.variance + bias**2)
        if isinstance(estimate, sp.Piecewise):
            return sp.Piecewise(*((self.loss(kind, value), case) for value, case in estimate.args))
        if not is_closed(estimate):
            raise NoFormulaError("the loss has its kink at an estimate that is an integral")
        for piece in self.pieces:  # about a normal's centre, the two tails' terms would not cancel
            normal = piece.limits == (-sp.oo, sp.oo) and piece.match.change == self.symbol
            if normal and same(estimate, piece.shape.centre):
                return piece.shape.unit * sp.sqrt(2 / sp.pi)
        return self.mean(sp.Abs(self.symbol - estimate))

    def marginal(self, observed: Scalar) -> Scalar:
        """The law of the one observation in the likelihood, with the variable averaged out."""
        density, x = sp.exp(self.log_evidence), observed.symbol
        table = tuple((value, density.xreplace({x: value})) for value, _ in observed.table)
        return replace(observed, density=density, log_density=self.log_evidence, table=table)

    def average(self, observed: Scalar, g: sp.Expr) -> sp.Expr:
        """The mean of a function of that observation."""
        elementary = is_closed(g) and not self.log_evidence.has(Primitive, Measure)
        return shortened(scalar_law(self.marginal(observed), sp.true, elementary).mean(g))

    def _standard_pieces(self) -> list[WindowLaw]:
        x, pieces = self.symbol, []
        if any(node.has(x) for node in self.log_weight.atoms(SampleSum)):
            return []
        for case, (log_weight,) in smooth_cases(sp.Tuple(self.log_weight), x):
            if -sp.oo in sp.Add.make_args(log_weight):
                continue
            if log_weight.has(-sp.oo):
                return []
            for span in spans(case, x, self.prior.domain, False):
                if (match := recognise(log_weight, x, span.lo, span.hi)) is None:
                    return []
                pieces.append(WindowLaw(match, span, _log_ratio(log_weight, match)))
        return pieces


def integrated_out(prior: Scalar, log_likelihood: sp.Expr) -> sp.Expr:
    """The log likelihood of the other unknowns, with this one averaged over its prior."""
    x, log_weight = prior.symbol, prior.log_density + log_likelihood
    parts = terms(expand_logs(log_weight), x)
    powers = [atom for atom in parts if atom not in (1, sp.log(x))]
    if (prior.lo, prior.hi) == (0, sp.oo) and powers in ([x], [1 / x], [x**2], [x**-2]):
        # Only a positive rate gives a proper posterior, which sympy cannot tell from its terms.
        rate = sp.Dummy(positive=True)
        simple = sp.Add(*(c * atom for atom, c in (parts | {powers[0]: -rate}).items()))
        evidence = Posterior(prior, simple - prior.log_density).log_evidence
        return evidence.xreplace({rate: -parts[powers[0]]})
    return Posterior(prior, log_likelihood).log_evidence


def _log_ratio(log_weight: sp.Expr, match: Match) -> sp.Expr:
    """Of the weight to the shape's density. It is constant, so take it where it is simplest."""
    shape, slope = match.shape, log_of(derivative(match.change, match.x))
    at = {shapes.Normal: shape.centre, shapes.Beta: sp.S.Half}.get(type(shape), sp.S.One)
    ratio = (match.in_u(log_weight - slope) - shape.log_density(match.u)).xreplace({match.u: at})
    opened = (sp.expand_mul(term, deep=False) for term in sp.Add.make_args(sp.expand_log(ratio)))
    parts = sp.Add.make_args(sp.Add(*opened))
    logs = [part for part in parts if part.has(sp.Function)]
    return sp.Add(*logs) + shortened(sp.Add(*(part for part in parts if part not in logs)))


class LikelihoodTerm(NamedTuple):
    """One choice of an atom or a term from the prior of each unknown that is integrated out."""

    probability: sp.Expr
    log_likelihood: sp.Expr


def averaged_over(prior: Scalar, branches: Sequence[LikelihoodTerm]) -> list[LikelihoodTerm]:
    """The branches stay apart, so that each keeps a shape that the next integral may know."""
    x, found = prior.symbol, []
    for probability, level in branches:
        if not level.has(x):
            found.append(LikelihoodTerm(probability, level))
            continue
        atoms = prior.atoms if isinstance(prior, SpikeAndSlab) else ()
        found += [LikelihoodTerm(probability * mass, level.xreplace({x: at})) for at, mass in atoms]
        for weight, part in components(prior):
            found.append(LikelihoodTerm(probability * weight, integrated_out(part, level)))
    return found


def posterior_of(
    prior: Scalar, branches: Sequence[LikelihoodTerm], closed: bool = True
) -> Posterior:
    several = len(branches) * len(components(prior)) > 1
    if isinstance(prior, SpikeAndSlab) or (several and not prior.discrete):
        return MixturePosterior(prior, branches, closed)
    return Posterior(prior, _mixture(branches), closed)


def _mixture(branches: Sequence[LikelihoodTerm]) -> sp.Expr:
    return LogSumExp(*(sp.log(probability) + level for probability, level in branches))


class MixturePosterior(Posterior):
    """A prior has atoms or several terms. `log_weight` is that of the continuous part alone."""

    def __init__(self, prior: Scalar, branches: Sequence[LikelihoodTerm], closed: bool) -> None:
        self.prior, self.symbol, self.pieces = prior, prior.symbol, []
        self.log_likelihood, self._total = _mixture(branches), sp.Dummy()
        atoms = prior.atoms if isinstance(prior, SpikeAndSlab) else ()
        parts = components(prior)
        log_density = LogSumExp(*(sp.log(weight) + part.log_density for weight, part in parts))
        self.log_weight = log_density + self.log_likelihood
        self._slabs = [
            (weight * probability, Posterior(part, level, closed))
            for weight, part in parts
            for probability, level in branches
        ]
        self.atoms = [
            (place, MixtureTerm(Fixed(at, self.log_likelihood.xreplace(at)), mass))
            for place, mass in atoms
            for at in [{self.symbol: place}]
        ]
        slabs = [MixtureTerm(posterior, weight) for weight, posterior in self._slabs]
        self._law = Mixture([*(law for _, law in self.atoms), *slabs])
        self.log_evidence = self.log_probability = self._law.log_probability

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
