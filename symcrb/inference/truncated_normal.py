"""A normal estimate, given that it lies in a union of intervals.

Lengths are in standard deviations from the observed estimate. If the mean is at `shift`, the
density is `exp(shift * t - t^2 / 2)`, which stays in range where the usual one underflows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from symcrb.errors import AccuracyError
from symcrb.inference.roots import roots

_THIN = 0.05  # the fall of the log density over a stretch, below which two tails would cancel
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
_UNSEEN = 45  # a fall that leaves nothing for float64 to see
_NEAR, _AT_ONCE = 1e-6, 1 << 14


@dataclass(frozen=True)
class TruncatedNormal:
    method: str
    estimates: np.ndarray
    errors: np.ndarray
    stretches: np.ndarray  # (n, most, 2), padded with empty ones
    limits: tuple[float, float] = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        starts, ends = np.moveaxis(self.stretches, -1, 0)
        gaps = np.where(starts < ends, np.maximum(starts, -ends), np.inf).min(1, initial=np.inf)
        if (gaps > _NEAR * (1 + np.abs(self.estimates / self.errors))).any():
            raise AccuracyError(
                "the data are not inside their own cell, as rounding or a tie decides the selection"
            )

    @cached_property
    def _sides(self) -> list[np.ndarray]:
        """The stretches above the estimate, and the mirror image of those below: (most, 2, n)."""
        whole = np.moveaxis(self.stretches, 0, -1)
        sides = np.maximum(whole, 0), np.maximum(-whole[:, ::-1], 0)
        return [side[(side[:, 0] < side[:, 1]).any(axis=1)] for side in sides]

    @cached_property
    def _inside(self) -> np.ndarray:
        """The rows that have some of the cell on each side."""
        upper, lower = ((side[:, 0] < side[:, 1]).any(axis=0) for side in self._sides)
        return np.flatnonzero(upper & lower)

    @np.errstate(all="ignore")
    def _log_odds(self, shifts: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of a larger estimate than the one observed."""
        upper, lower = (side[..., rows] for side in self._sides)
        return _log_mass(upper, shifts) - _log_mass(lower, -shifts)

    def ends(self, tail: float) -> np.ndarray:
        shifts = np.full((2, len(self.estimates)), np.nan)
        naive, odds = special.ndtri(tail), np.arcsinh(special.logit(tail))
        for start in range(0, len(self._inside), _AT_ONCE):
            block = self._inside[start : start + _AT_ONCE]
            shifts[:, block] = self._shifts(np.tile(block, 2), naive, odds).reshape(2, -1)
        return np.clip(self.estimates + shifts * self.errors, *self.limits)

    def _shifts(self, rows: np.ndarray, naive: float, odds: float) -> np.ndarray:
        """The lower ends for the first half of the rows, and the upper ones for the second."""
        signs = np.repeat([1.0, -1.0], len(rows) // 2)

        def excess(shifts: np.ndarray, at: np.ndarray) -> np.ndarray:
            return np.arcsinh(self._log_odds(shifts, rows[at])) - signs[at] * odds

        return roots(excess, signs * naive, 1.0)

    def p_values(self, nulls: np.ndarray) -> np.ndarray:
        found, rows = np.full(len(nulls), np.nan), self._inside
        odds = self._log_odds(((nulls - self.estimates) / self.errors)[rows], rows)
        found[rows] = 2 * special.expit(-np.abs(odds))
        return found


def padded(stretches: Sequence[np.ndarray]) -> np.ndarray:
    table = np.zeros((len(stretches), max(map(len, stretches)), 2))
    for row, own in zip(table, stretches, strict=True):
        row[: len(own)] = own
    return table


def _log_mass(stretches: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    total = np.full(len(shifts), -np.inf)
    for start, end in stretches:
        top = np.clip(shifts, start, end)
        slope = np.abs(top - shifts)
        log_mass = top * (shifts - top / 2) + np.log(
            _fall(slope, end - top) + _fall(slope, top - start)
        )
        total = np.where(start < end, np.logaddexp(total, log_mass), total)
    return total


def _fall(slopes: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The integral of `exp(-slope * s - s^2 / 2)`, for s from 0 to the width."""
    drops, found = widths * (slopes + widths / 2), np.zeros(len(slopes))
    wide = np.flatnonzero(drops >= _THIN)
    found[wide] = _mills(slopes[wide])
    cut = wide[drops[wide] < _UNSEEN]
    found[cut] -= np.exp(-drops[cut]) * _mills(slopes[cut] + widths[cut])
    thin = np.flatnonzero((drops < _THIN) & (widths > 0))
    s = np.outer((_NODES + 1) / 2, widths[thin])
    found[thin] = _WEIGHTS @ np.exp(-s * (slopes[thin] + s / 2)) * widths[thin] / 2
    return found


def _mills(z: np.ndarray) -> np.ndarray:
    return np.sqrt(np.pi / 2) * special.erfcx(z / np.sqrt(2))
