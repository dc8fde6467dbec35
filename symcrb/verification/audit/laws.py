"""The density and the score of one declared random variable or Gaussian vector."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import ndtri
from sympy.stats.crv_types import NormalDistribution

from symcrb.model import ComplexGaussianVector, ComplexNormal
from symcrb.verification.audit import nodes
from symcrb.verification.audit.arrays import LogAbs, evaluator, in_real_symbols, logarithm
from symcrb.verification.audit.matrices import with_slopes
from symcrb.verification.audit.subject import Unauditable, Values

# From uniform numbers (draws, copies, dimensions): observations by name, and their scores.
Sampler = Callable[[np.ndarray], tuple[dict[str, np.ndarray], np.ndarray]]
Nudged = Mapping[sp.Indexed, sp.Expr]  # a member's own unknown, plus symbols to differentiate in
_SAMPLER_PANELS = 400


class ScalarLaw:
    """Only the `domain` is as the library read it, since sympy reports some wrongly. That the
    density integrates to 1 over it is checked."""

    dimensions = 1

    def __init__(self, variable: Any, domain: Any, unknowns: Sequence[str], nudged: Nudged) -> None:
        self.name, self.domain, self.names = variable.name, domain, [variable.name]
        law, x = variable.pspace.distribution, sp.Symbol(variable.name, real=True)
        if domain.table and hasattr(law, "dict"):
            masses = dict(law.dict).items()
            density = sp.Piecewise(*((mass, sp.Eq(x, at)) for at, mass in masses), (0, True))
        else:
            density = law.pmf(x) if hasattr(law, "pmf") else law.pdf(x)
        self.log_density = logarithm(_with_nudges(density, nudged))
        self.declared, self.exprs = list(law.args), [self.log_density]
        self.is_normal = isinstance(law, NormalDistribution)
        self.unknowns = [sp.Symbol(name, real=True) for name in unknowns]
        self.score = [self.log_density.diff(unknown) for unknown in self.unknowns]

    def curvature(self) -> list[sp.Expr] | None:
        """None if the density has a kink that moves, as Laplace's does."""
        kinks = self.log_density.atoms(sp.Abs, sp.sign, sp.Rel, sp.Max, sp.Min, sp.Heaviside)
        if any(kink.has(*self.unknowns) for kink in kinks):
            return None
        return [entry.diff(unknown) for entry in self.score for unknown in self.unknowns]

    def columns(self, exprs: Sequence[sp.Expr], values: Values, x: np.ndarray) -> np.ndarray:
        value = evaluator({**values, self.name: x})
        return np.stack([np.broadcast_to(np.real(value(e)), x.shape) for e in exprs], axis=-1)

    def density(self, values: Values, x: np.ndarray) -> np.ndarray:
        """Overflow far out, or at a pole, counts as zero: the total shows whether that mattered."""
        return np.nan_to_num(np.exp(self.columns([self.log_density], values, x)[:, 0]), posinf=0)

    def rule(
        self, values: Values, probe: nodes.Probe, panels: int, negligible: float
    ) -> nodes.NodeRule:
        """Its weights include the density."""
        value = evaluator(values)
        low, high = float(value(self.domain.lo)), float(value(self.domain.hi))
        if not low <= high:
            raise Unauditable(f"the domain of {self.name} is empty")
        if self.domain.table:
            places = np.unique([float(value(at)) for at, _ in self.domain.table])
            rule = nodes.NodeRule(places, np.ones(len(places)), np.ones(len(places)))
        else:
            whole = np.round if self.domain.discrete else np.asarray
            top = nodes.peak(
                lambda x: self.columns([self.log_density], values, whole(x))[:, 0],
                max(low, -1e12) if self.domain.discrete else low,
                min(high, 1e12) if self.domain.discrete else high,
                is_rough=negligible > 0,
            )
            if self.domain.discrete:
                rule = nodes.for_sum(low, high, round(top))
            else:
                numbers = (v for v in values.values() if np.isrealobj(v) and not np.ndim(v))
                rule = nodes.for_integral(probe, low, high, [top, *numbers], panels, negligible)
        density = self.density(values, rule.places)
        places, fine, coarse = (
            column[density > 0]
            for column in (rule.places, rule.fine * density, rule.coarse * density)
        )
        doubt = abs(fine.sum() - coarse.sum())
        if not abs(fine.sum() - 1) <= min(1e-8 + 4 * doubt, 1e-3):
            raise Unauditable(
                f"the audit finds a total probability of {fine.sum():.9g} for {self.name}"
            )
        return nodes.NodeRule(places, fine, coarse)

    def require_steady(self, values: Values) -> None:
        """Its score may cancel in float64, where the library's does not."""
        x = self.quantiles(values, is_rough=True)(np.array([0.13, 0.52, 0.91]))
        found = self.columns(self.score, values, x)
        scores = sp.Tuple(*self.score).replace(LogAbs, lambda z: sp.log(sp.Abs(z)))
        for place, row in zip(x, found, strict=True):
            value = evaluator(values | {self.name: place})
            given = {s: sp.Float(float(np.real(value(s))), 60) for s in _inputs(scores)}
            for score, rounded, size in zip(scores, row, np.abs(found).max(axis=0), strict=True):
                true = score.xreplace(given).evalf(15) if given else score
                if true.is_Float and abs(true - rounded) > 1e-6 * size:
                    raise Unauditable(f"the audit's own score of {self.name} loses its digits here")

    def plain_rule(self, values: Values, is_rough: bool) -> nodes.NodeRule:
        """For the density alone."""

        def probe(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.density(values, x), np.zeros(len(x), bool)

        return self.rule(values, probe, *((8, 1e-4) if is_rough else (_SAMPLER_PANELS, 0)))

    def quantiles(self, values: Values, is_rough: bool) -> Callable[[np.ndarray], np.ndarray]:
        if self.is_normal:  # a table for each member, at each draw of a prior, takes minutes
            mean, deviation = (float(np.real(evaluator(values)(part))) for part in self.declared)
            return lambda u: mean + deviation * ndtri(np.clip(u, 1e-16, 1 - 1e-16))

        places, weights, _ = self.plain_rule(values, is_rough)
        if not self.domain.discrete:
            heights = self.density(values, places)
            weights = np.r_[0, np.diff(places) * np.minimum(heights[1:], heights[:-1])]
            weights[1:] = np.where(
                weights[1:] > 0, np.diff(places) * (heights[1:] + heights[:-1]), 0
            )
        below = np.cumsum(weights) / weights.sum()
        if self.domain.discrete:
            return lambda u: places[np.minimum(np.searchsorted(below, u), len(places) - 1)]
        return lambda u: np.interp(u, below, places)

    def sampler(self, values: Values, is_rough: bool) -> Sampler:
        quantile = self.quantiles(values, is_rough)

        def sample(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            x = quantile(uniform[..., 0])
            return {self.name: x}, self.columns(self.score, values, x).sum(axis=1)

        return sample


class VectorLaw:
    """A Gaussian vector, or a complex normal scalar as a vector of one entry."""

    def __init__(self, vector: Any, unknowns: Sequence[str], nudged: Nudged) -> None:
        if isinstance(vector, ComplexNormal):
            self.names = [vector.name]
            self.mean, self.cov = (sp.ImmutableMatrix([x]) for x in (vector.mean, vector.variance))
        else:
            self.names, self.mean, self.cov = [x.name for x in vector], vector.mean, vector.cov
        self.mean, self.cov = (
            _with_nudges(m, nudged) if nudged else m for m in (self.mean, self.cov)
        )
        self.parts = 2 if isinstance(vector, ComplexGaussianVector | ComplexNormal) else 1
        self.dimensions = self.parts * len(self.names)
        written = [m for m in (self.mean, self.cov) if isinstance(m, sp.MatrixBase)]
        self.declared = self.exprs = [in_real_symbols(x) for m in written for x in m.values()]
        self.unknowns = [sp.Symbol(name, real=True) for name in unknowns]

    @cached_property
    def log_density(self) -> sp.Expr:
        """Up to a constant."""
        mean, cov = (in_real_symbols(m.as_explicit()) for m in (self.mean, self.cov))
        if any(i != j for i, j in cov.todok()):
            raise Unauditable(
                "the audit fits a Gaussian vector only if its entries are independent"
            )
        terms = []
        for i, name in enumerate(self.names):
            if self.parts == 1:
                square = (sp.Symbol(name, real=True) - mean[i]) ** 2
            else:
                x = sp.Symbol(name, complex=True)
                square = (x - mean[i]) * (sp.conjugate(x) - sp.conjugate(mean[i]))
            terms.append(square / cov[i, i] + sp.log(cov[i, i]))
        return -self.parts * sp.Add(*terms) / 2

    def heights(self, values: Values, x: np.ndarray) -> np.ndarray:
        """The log density at rows of entries, up to a constant."""
        mean, cov = (with_slopes(m, values, [])[0] for m in (self.mean, self.cov))
        noise = x - mean[:, 0]
        distance = (noise.conj() * (noise @ np.linalg.inv(cov).T)).sum(axis=-1).real
        return -self.parts * (distance + np.linalg.slogdet(cov)[1]) / 2

    def sampler(self, values: Values, is_rough: bool) -> Sampler:
        try:
            stacks = (with_slopes(m, values, self.unknowns) for m in (self.mean, self.cov))
            means, covs = (stack if self.parts == 2 else stack.real for stack in stacks)
            root = np.linalg.cholesky(covs[0])
        except np.linalg.LinAlgError:
            raise Unauditable("a covariance is not positive definite") from None
        whiten, mean = np.linalg.inv(root), means[0, :, 0]
        shifts, changes = (whiten @ means[1:])[..., 0], whiten @ covs[1:] @ whiten.conj().T

        def sample(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            w = white_noise(uniform, self.parts)
            x = mean + (w.reshape(-1, len(mean)) @ root.T).reshape(w.shape)
            spread = 0.0
            if changes.any() and w.shape[1] == 1:  # without a matrix for each draw
                squares = [((w[:, 0].conj() @ c) * w[:, 0]).sum(axis=1) for c in changes]
                spread = np.transpose(squares) - np.trace(changes, axis1=1, axis2=2)
            elif changes.any():
                excess = w.conj().swapaxes(1, 2) @ w - w.shape[1] * np.eye(len(mean))
                spread = excess.reshape(len(w), -1) @ changes.reshape(len(changes), -1).T
            scores = self.parts * (w.sum(axis=1) @ shifts.conj().T + spread / 2).real
            return dict(zip(self.names, np.moveaxis(x, -1, 0), strict=True)), scores

        return sample


class MultinomialLaw:
    """Each count is binomial, given those before it."""

    def __init__(self, variable: Any, unknowns: Sequence[str]) -> None:
        self.trials, chances = variable.pspace.distribution.args
        self.chances = in_real_symbols(sp.ImmutableMatrix(list(chances)))
        self.names = [f"{variable.name}_{i}" for i in range(len(self.chances))]
        self.dimensions, self.unknowns = len(self.names), sp.symbols(list(unknowns), real=True)
        self.declared = self.exprs = list(self.chances)
        counts = (sp.Symbol(name, real=True) for name in self.names)
        self.log_density = sp.Add(*map(sp.Mul, counts, map(sp.log, self.chances)))

    def sampler(self, values: Values, is_rough: bool) -> Sampler:
        from scipy.stats import binom  # slow to import

        chances, *slopes = with_slopes(self.chances, values, self.unknowns).real[..., 0]
        shares = np.nan_to_num(chances / np.cumsum(chances[::-1])[::-1]).clip(0, 1)

        def sample(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            left, counts = np.full(uniform.shape[:2], evaluator(values)(self.trials)), []
            for i, share in enumerate(shares):
                counts.append(binom.ppf(uniform[..., i], left, share))
                left = left - counts[-1]
            scores = np.sum(counts, axis=-1).T @ np.nan_to_num(slopes / chances).T
            return dict(zip(self.names, counts, strict=True)), scores

        return sample


def _inputs(exprs: sp.Tuple) -> list[sp.Expr]:
    """None, unless they are all real numbers that can simply be put in."""
    if exprs.has(sp.Sum, sp.Derivative, sp.Subs, sp.I):
        return []
    arrays = {entry.base.label for entry in exprs.atoms(sp.Indexed)}
    return list(exprs.free_symbols - arrays)


def _with_nudges(expr: Any, nudged: Nudged) -> Any:
    return in_real_symbols(expr).xreplace(
        {in_real_symbols(a): in_real_symbols(b) for a, b in nudged.items()}
    )


def white_noise(uniform: np.ndarray, parts: int) -> np.ndarray:
    """Of unit variance. With two parts it is circular, and the last axis is half as long."""
    normal = ndtri(uniform)
    return normal if parts == 1 else (normal[..., ::2] + 1j * normal[..., 1::2]) / np.sqrt(2)
