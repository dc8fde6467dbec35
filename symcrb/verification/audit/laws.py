"""The density and the score of one declared random variable or Gaussian vector."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import ndtri

from symcrb.model import ComplexGaussianVector
from symcrb.verification.audit import nodes
from symcrb.verification.audit.arrays import evaluator, in_real_symbols, logarithm
from symcrb.verification.audit.subject import Unauditable, Values

# From uniform numbers (draws, copies, dimensions): observations by name, and their scores.
Sampler = Callable[[np.ndarray], tuple[dict[str, np.ndarray], np.ndarray]]
_SAMPLER_PANELS = 400


class ScalarLaw:
    """Only the `domain` is as the library read it, since sympy reports some wrongly. That the
    density integrates to 1 over it is checked."""

    dimensions = 1

    def __init__(self, variable: Any, domain: Any, unknowns: Sequence[str]) -> None:
        self.name, self.domain, self.names = variable.name, domain, [variable.name]
        law, x = variable.pspace.distribution, sp.Symbol(variable.name, real=True)
        if domain.table and hasattr(law, "dict"):
            masses = dict(law.dict).items()
            density = sp.Piecewise(*((mass, sp.Eq(x, at)) for at, mass in masses), (0, True))
        else:
            density = law.pmf(x) if hasattr(law, "pmf") else law.pdf(x)
        self.log_density = logarithm(in_real_symbols(density))
        self.declared, self.exprs = list(law.args), [self.log_density]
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
                rule = nodes.for_integral(
                    probe, low, high, [top, *values.values()], panels, negligible
                )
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

    def sampler(self, values: Values, is_rough: bool) -> Sampler:
        def probe(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.density(values, x), np.zeros(len(x), bool)

        places, weights, _ = self.rule(
            values, probe, *((8, 1e-4) if is_rough else (_SAMPLER_PANELS, 0))
        )
        if not self.domain.discrete:
            heights = self.density(values, places)
            weights = np.r_[0, np.diff(places) * np.minimum(heights[1:], heights[:-1])]
            weights[1:] = np.where(
                weights[1:] > 0, np.diff(places) * (heights[1:] + heights[:-1]), 0
            )
        below = np.cumsum(weights) / weights.sum()

        def sample(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            u = uniform[..., 0]
            if self.domain.discrete:
                x = places[np.minimum(np.searchsorted(below, u), len(places) - 1)]
            else:
                x = np.interp(u, below, places)
            return {self.name: x}, self.columns(self.score, values, x).sum(axis=1)

        return sample


class VectorLaw:
    def __init__(self, vector: Any, unknowns: Sequence[str]) -> None:
        self.names = [entry.name for entry in vector]
        self.parts = 2 if isinstance(vector, ComplexGaussianVector) else 1
        self.dimensions = self.parts * len(self.names)
        self.mean, self.cov = in_real_symbols(vector.mean), in_real_symbols(vector.cov)
        self.declared = self.exprs = [*self.mean, *self.cov.values()]
        symbols = [sp.Symbol(name, real=True) for name in unknowns]
        self.slopes = [(self.mean.diff(symbol), self.cov.diff(symbol)) for symbol in symbols]

    def sampler(self, values: Values, is_rough: bool) -> Sampler:
        value = evaluator(values)

        def numbers(matrix: sp.MatrixBase) -> np.ndarray:
            array = np.array([value(entry) for entry in matrix]).reshape(matrix.shape)
            return array if self.parts == 2 else array.real

        try:
            root = np.linalg.cholesky(numbers(self.cov))
        except np.linalg.LinAlgError:
            raise Unauditable("a covariance is not positive definite") from None
        whiten, mean = np.linalg.inv(root), numbers(self.mean)[:, 0]
        shifts = np.array([(whiten @ numbers(shift))[:, 0] for shift, _ in self.slopes])
        changes = np.array([whiten @ numbers(c) @ whiten.conj().T for _, c in self.slopes])

        def sample(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            w = white_noise(uniform, self.parts)
            x = mean + (w.reshape(-1, len(mean)) @ root.T).reshape(w.shape)
            spread = 0.0
            if changes.any():
                excess = w.conj().swapaxes(1, 2) @ w - w.shape[1] * np.eye(len(mean))
                spread = excess.reshape(len(w), -1) @ changes.reshape(len(changes), -1).T
            scores = self.parts * (w.sum(axis=1) @ shifts.conj().T + spread / 2).real
            return dict(zip(self.names, np.moveaxis(x, -1, 0), strict=True)), scores

        return sample


def white_noise(uniform: np.ndarray, parts: int) -> np.ndarray:
    """Of unit variance. With two parts it is circular, and the last axis is half as long."""
    normal = ndtri(uniform)
    return normal if parts == 1 else (normal[..., ::2] + 1j * normal[..., 1::2]) / np.sqrt(2)
