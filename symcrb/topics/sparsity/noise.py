"""A declared noise law: its centre, its scale and its characteristic function."""

from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
import sympy as sp
from scipy.special import ndtri
from sympy.logic.boolalg import Boolean
from sympy.stats.rv import random_symbols

from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, ModelError
from symcrb.model.families import read_scalar
from symcrb.model.names import exact
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.law import where
from symcrb.moments.quadrature.numbers import Wanted, numbers

_RTOL = 1e-9  # made absolute by a constant that is added and then taken off
# A far tail oscillates too long for quadrature. Fading it out over this many radians changes the
# integral only by the transform of a very smooth function, which is far below the tolerance.
_FADE = 400
_T, _CENTRE = sp.Dummy("t", real=True), sp.Dummy("centre", real=True)


class Noise:
    """`centre` is the median, and `scale` the deviation of a normal law with the same quartiles."""

    def __init__(self, declared: sp.Expr) -> None:
        variables = list(sp.ordered(random_symbols(declared)))
        self.declared, self._laws = declared, list(map(read_scalar, variables))
        symbols = {rv: law.symbol for rv, law in zip(variables, self._laws, strict=True)}
        self._value = exact(declared.xreplace(symbols))
        unknown = self._value.free_symbols.union(*(law.inputs for law in self._laws))
        if unknown := unknown - set(symbols.values()):
            names = ", ".join(sorted(map(str, unknown)))
            raise ModelError(f"the noise must be known: declare it with a number for {names}")
        if all(law.discrete for law in self._laws):
            raise ModelError(f"the noise must have a density, but {declared} is discrete")
        low, self.centre, high = self._in_time(self._quartiles)
        self.scale = (high - low) / (2 * ndtri(0.75))
        if not self.scale > 1e-9 * abs(self.centre):
            raise ModelError(f"the noise must have a density, but {declared} is mostly one value")
        self._characteristic = cache(lambda t: self._in_time(lambda: self._transform(np.array(t))))

    def characteristic(self, frequencies: np.ndarray) -> np.ndarray:
        """E exp(i t (Z - centre)), for t >= 0."""
        return self._characteristic(tuple(frequencies))

    def _transform(self, frequencies: np.ndarray) -> np.ndarray:
        t, offset = sp.Dummy("t", positive=True), self._value - _CENTRE
        law = Conditioned(self._laws, abs(offset) < 2 * _FADE / t, False)
        weight = sp.exp(law.log_probability)
        fade = sp.exp(-((t * offset / _FADE) ** 16))
        parts = [2 + weight * law.mean(wave(t * offset) * fade) for wave in (sp.cos, sp.sin)]
        wanted = {"parts": Wanted(sp.ImmutableMatrix(parts), strict=False, vector=True)}
        psi, moving = np.ones(frequencies.size, dtype=complex), frequencies > 0
        values = {t: frequencies[moving], _CENTRE: np.array(self.centre)}
        psi[moving] = (numbers(wanted, values, _RTOL)["parts"].value - 2) @ [1, 1j]
        return psi

    def _quartiles(self) -> np.ndarray:
        cdf, survival = map(self._probability, (self._value <= _T, self._value > _T))
        if not abs((total := cdf(np.array(1.0)) + survival(np.array(1.0))) - 1) < 1e-6:
            raise ModelError(f"the density of {self.declared} integrates to {total:.6g}, not 1")
        ends = np.array([-1.0, 1.0]) * 2.0**-100
        while ends[1] < 1e100 and (np.abs(cdf(ends) - [0, 1]) >= 0.25).any():
            ends *= 256
        rows, points = np.arange(3), np.tile(ends, (3, 1))
        for _ in range(14):
            points = np.linspace(points[:, 0], points[:, 1], 17, axis=1)
            below = (cdf(points[:, 1:-1]) < [[0.25], [0.5], [0.75]]).sum(axis=1)
            points = np.column_stack([points[rows, below], points[rows, below + 1]])
        return points[:, 1]

    def _probability(self, event: Boolean) -> Callable[[np.ndarray], np.ndarray]:
        law = Conditioned(self._laws, event, True)
        wanted = {"p": Wanted(1 + where(law.possible, sp.exp(law.log_probability)), strict=False)}
        return lambda points: numbers(wanted, {_T: points}, _RTOL)["p"].value - 1

    def _in_time(self, work: Callable[[], np.ndarray]) -> np.ndarray:
        if (found := TimeLimit.NOISE_LAW.attempt(work)) is None or np.isnan(found).any():
            raise AccuracyError(
                f"quadrature over the law of {self.declared} fails, or does not end within "
                f"{TimeLimit.NOISE_LAW.seconds:g} seconds. Check its parameters"
            )
        return found


def read_noise(noise: sp.Expr) -> Noise:
    if not isinstance(noise, sp.Expr) or not random_symbols(noise):
        raise ModelError(
            "the noise must be a sympy.stats random variable, or an expression in one, such as "
            f'stats.Normal("z", 0, 1), not {noise!r}'
        )
    return _kept(noise)


_kept = lru_cache(maxsize=32)(Noise)
