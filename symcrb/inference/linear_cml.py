"""The CML of a linear problem, with its standard errors.

Given the cell, the selected model is still an exponential family. Its statistics are the data along
the selected columns and, if sigma is unknown, their squared length. So the log likelihood is
concave in the natural parameters, and its first two derivatives are the cell's moments.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symcrb.errors import AccuracyError, NoFormulaError, RegularityError
from symcrb.inference.noise_in_cell import noise_in_cell
from symcrb.model.linear.column_space import ColumnSpace, pairs, real_form
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support

_MOST_TRIALS = 100
_ROUGH = 0.05  # standard deviations: the error that the moments may have, far from the maximum
_OVERSHOOT = 0.1  # of the slope at the start of a step, by which that at its end may be negative


class _Slopes(NamedTuple):
    score: np.ndarray
    information: np.ndarray


class LinearCml:
    """For one data set. Lengths are from the MSL, in units of the noise that goes with it."""

    def __init__(self, point: Points, support: Support, x: np.ndarray) -> None:
        self.point, self.support = point, support
        design, self._sigma_unknown = point.design, bool(point.model.nuisance)
        span = ColumnSpace(design.reduced[:, list(support)])
        basis = design.basis @ span.basis
        self._noise, self._solver = noise_in_cell(point, support, span, x), real_form(span.solver)
        self._centre, self._count = pairs(x @ basis.conj()), design.parts * design.rows
        self._unit, self.is_sampled = float(point.noise[0]), self._noise.is_sampled
        if self._sigma_unknown:
            if span.rank == design.rows:
                raise RegularityError("the selected columns leave no residual to estimate sigma")
            residual = x - basis @ (x @ basis.conj())
            self._unit = float(np.linalg.norm(residual) / np.sqrt(self._count))

    def estimates(self, steps: int | None) -> np.ndarray:
        """The real coordinates of the selected coefficients."""
        if steps is None:
            return self._coefficients(self._law(self._maximum[0])[0])
        if steps > 1 and self._sigma_unknown:
            raise NoFormulaError("with sigma unknown, the CML takes one step or else all of them")
        shift = np.zeros(len(self._centre))
        for _ in range(steps):
            shift = -self._moments(shift, 1.0, self._noise.least_error)[0][: len(shift)]
        return self._coefficients(shift)

    def standard_errors(self) -> np.ndarray:
        tilt, information = self._maximum
        shift, scale = self._law(tilt)
        rates = scale**2 * np.c_[np.eye(len(shift)), 2 * shift][:, : len(tilt)]
        rates = self._unit * self._solver @ rates
        return np.sqrt(np.einsum("ij,ji->i", rates, np.linalg.solve(information, rates.T)))

    def _coefficients(self, shift: np.ndarray) -> np.ndarray:
        return self._solver @ (self._centre + self._unit * shift)

    def _law(self, tilt: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean and the standard deviation that go with these natural parameters."""
        precision = 1 - 2 * tilt[-1] if self._sigma_unknown else 1.0
        return tilt[: len(self._centre)] / precision, precision**-0.5

    @cached_property
    def _maximum(self) -> tuple[np.ndarray, np.ndarray]:
        """With the information there. A step is halved if it goes well past the top of its line."""
        tilt = np.zeros(len(self._centre) + self._sigma_unknown)
        error, least, share = _ROUGH, self._noise.least_error, 1.0
        here = self._slopes(tilt, error)
        for _ in range(_MOST_TRIALS):
            newton = np.linalg.solve(here.information, here.score)
            length = np.sqrt(newton @ here.score)  # in standard errors
            if length < 3 * error * np.sqrt(len(tilt)):  # which the error of the moments explains
                if error <= least:
                    return self._stepped(tilt, newton), here.information
                error = least
                tilt = self._stepped(tilt, newton)
                here = self._slopes(tilt, error)
                continue
            trial = self._stepped(tilt, share * newton / max(length, 1))
            there = self._slopes(trial, error)
            if newton @ there.score < -length * (_OVERSHOOT * length + 2 * error):
                share /= 2
            else:
                tilt, here, share = trial, there, min(2 * share, max(length, 1))
        raise AccuracyError(
            "the conditional likelihood has no maximum within reach, as happens when the data lie "
            "close to the edge of their cell"
        )

    def _stepped(self, tilt: np.ndarray, step: np.ndarray) -> np.ndarray:
        """By no more than doubles the variance, which so stays positive."""
        room = (1 - 2 * tilt[-1]) / 4 if self._sigma_unknown else np.inf
        return tilt + step * (room / step[-1] if step[-1] > room else 1)

    def _slopes(self, tilt: np.ndarray, error: float) -> _Slopes:
        """At the MSL each observed statistic is 0, so the score is minus their mean."""
        shift, scale = self._law(tilt)
        mean, covariance = self._moments(shift, scale, error)
        offset, rates = shift, scale * np.eye(len(tilt))
        if self._sigma_unknown:
            offset = np.r_[shift, shift @ shift + (scale**2 - 1) * self._count]
            rates[-1] = np.r_[2 * scale * shift, scale**2]
        return _Slopes(-offset - rates @ mean, rates @ covariance @ rates.T)

    def _moments(
        self, shift: np.ndarray, scale: float, error: float
    ) -> tuple[np.ndarray, np.ndarray]:
        design = self.point.design
        theta = np.zeros((1, design.size), design.matrix.dtype)
        theta[0, list(self.support)] = self._coefficients(shift).view(theta.dtype)
        sigma = np.array([scale * self._unit * np.sqrt(design.parts)])
        point = replace(self.point, declared=design, given_theta=theta, sigma=sigma)
        return self._noise.moments(point, error)
