"""Rejection sampling for many members at once, each under its own scaled copy of one envelope.

The domain is opened onto the line. There a proposal is `centre + width * sinh(u)`, with u Cauchy,
whose tails outlast any power. A member keeps three numbers, and no table.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from symcrb.errors import AccuracyError
from symcrb.model.scalar import Scalar
from symcrb.moments.sampling.declared.expressions import Batch, Expressions

_SIZES = 10.0 ** np.arange(-30, 31, 2)
_LADDER = np.unique(np.r_[-_SIZES, np.arange(-90, 91, 6), _SIZES])
_ZOOM, _MOST_ZOOMS = np.linspace(0, 1, 9), 60
_NODES, _FURTHEST = (96, 384, 1536, 6144, 24576), 40  # along u
_MASS_TOLERANCE, _MARGIN, _MOST_TRIES = 1e-3, 1.3, 300
_CHUNK = 1 << 20
_LARGEST_COUNT = 2.0**48  # past it, log factorials cancel to nothing


def opened(x: np.ndarray, lo: Any, hi: Any) -> np.ndarray:
    """The domain, mapped onto the whole line."""
    below, above = np.isfinite(lo).all(), np.isfinite(hi).all()
    return np.log(x - lo if below else 1) - np.log(hi - x if above else 1) if below or above else x


def closed(y: np.ndarray, lo: Any, hi: Any) -> np.ndarray:
    if np.isinf(lo).any():
        return y if np.isinf(hi).any() else hi - np.exp(-y)
    return lo + (np.exp(y) if np.isinf(hi).any() else (hi - lo) * special.expit(y))


class Envelope:
    """`known` holds constants, and profiles (1, copies)."""

    @np.errstate(all="ignore")
    def __init__(
        self, log_density: Expressions, ends: Expressions, law: Scalar, known: Batch, copies: int
    ) -> None:
        self.log_density, self.law, self.known = log_density, law, known
        lo, hi = (np.broadcast_to(end, (1, copies))[0] for end in ends.each(known))
        self.lo, self.hi = lo, hi + law.discrete  # a count is the floor of a continuous variable
        self.centre, self.width, self.bound = np.zeros((3, copies))
        for members in _chunks(np.arange(copies), len(_LADDER)):
            self.centre[members], self.width[members] = self._peak(members)
        left = np.arange(copies)
        for nodes in _NODES:
            parts = [members[~self._covered(members, nodes)] for members in _chunks(left, nodes)]
            if not (left := np.concatenate(parts)).size:
                break
            if len(left) * nodes > 16 * _CHUNK:
                break
        self.bound[left] = np.inf
        _require_affordable(self.bound, law)

    @np.errstate(all="ignore")
    def draw(self, generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        drawn = np.empty(shape[0] * shape[1])
        left, bound = np.arange(len(drawn)), self.bound
        while left.size:
            members, u = left % shape[1], generator.standard_cauchy((1, len(left)))
            x, (excess,) = self._proposed(members, u)
            if (worst := (excess := excess - bound[members]).max()) > 0:
                # A peak stood between the nodes, so every draw so far was under too low a roof.
                left, bound = np.arange(len(drawn)), bound + worst + np.log(_MARGIN)
                _require_affordable(bound, self.law)
                continue
            kept = generator.standard_exponential(len(left)) > -excess
            drawn[left[kept]], left = x[0, kept], left[~kept]
        return drawn.reshape(*shape, 1)

    def _heights(self, members: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The members are on the last axis."""
        known = {s: value[:, members] if value.ndim else value for s, value in self.known.items()}
        within = np.abs(x) < (_LARGEST_COUNT if self.law.discrete else np.inf)
        inside = within & (x >= self.lo[members]) & (x < self.hi[members])
        (heights,) = self.log_density.each(known | {self.law.symbol: np.where(inside, x, 0.0)})
        return np.where(inside & np.isfinite(heights), heights.real, -np.inf)

    def _on_line(self, members: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value that each point of the line stands for, and the log density on the line."""
        lo, hi = self.lo[members], self.hi[members]
        x = closed(y, lo, hi)
        if np.isfinite(hi - lo).all():
            stretch = np.log(hi - lo) + special.log_expit(y) + special.log_expit(-y)
        else:
            stretch = y * (int(np.isfinite(lo).all()) - int(np.isfinite(hi).all()))
        x = np.floor(x) if self.law.discrete else x
        heights = self._heights(members, x) + stretch
        return x, np.where(np.isnan(heights), -np.inf, heights)

    def _proposed(self, members: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the log of the density over the proposal's."""
        width = self.width[members]
        x, heights = self._on_line(members, self.centre[members] + width * np.sinh(u))
        slope = np.log(width) + np.logaddexp(u, -u) - np.log(2)
        return x, heights + slope + np.log(np.pi * (1 + u * u))

    def _peak(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A mode, in any units, and how far from it the density has fallen by a half in its log."""
        nodes = np.repeat(_LADDER[:, None], len(members), axis=1)
        each = np.arange(len(members))
        for _ in range(_MOST_ZOOMS):
            heights = self._on_line(members, nodes)[1]
            best = heights.argmax(axis=0)
            centre, top = nodes[best, each], heights[best, each]
            sides = np.clip([best - 1, best + 1], 0, len(nodes) - 1)
            low, high = nodes[sides, each]
            # At a jump one side never rises, so the bracket also closes by its own size.
            level = (top - heights[sides, each] < 0.05).all(axis=0) & (len(nodes) == len(_ZOOM))
            if (level | (high - low <= 1e-12 * np.abs(centre))).all():
                break
            nodes = low + (high - low) * _ZOOM[:, None]
        least, most = np.full((2, len(members)), [[-100.0], [100.0]])
        for _ in range(10):
            reach = np.exp(middle := (least + most) / 2)
            beside = self._on_line(members, centre + [[-1], [1]] * reach)[1].max(axis=0)
            near = top - beside < 0.5 + self.law.discrete
            least, most = np.where(near, middle, least), np.where(near, most, middle)
        return centre, np.exp(most)

    def _covered(self, members: np.ndarray, nodes: int) -> np.ndarray:
        """Set the bounds. True for the members whose whole probability these nodes have seen."""
        steps = np.linspace(-1, 1, 2 * nodes + 1)[:, None] * np.arcsinh(_FURTHEST)
        edges, middles = np.sinh(steps[::2]), np.sinh(steps[1::2])
        ratios = self._proposed(members, middles)[1]
        # Between nodes, a parabola rises by up to an eighth of its second difference.
        rise = np.clip(np.nan_to_num(-np.diff(ratios, 2, axis=0) / 8), 0, 1)
        self.bound[members] = (ratios[1:-1] + rise).max(axis=0) + np.log(
            _MARGIN + self.law.discrete
        )
        if self.law.discrete:
            y = self.centre[members] + self.width[members] * np.sinh(edges)
            cuts = np.ceil(
                np.clip(
                    closed(y, self.lo[members], self.hi[members]), -_LARGEST_COUNT, _LARGEST_COUNT
                )
            )
            # Rounding up and down in turn keeps a run's middle from leaning one way.
            middle = np.floor((cuts[:-1] + cuts[1:] - np.arange(nodes)[:, None] % 2) / 2)
            masses = np.exp(self._heights(members, middle)) * np.diff(cuts, axis=0)
        else:
            chances = np.cosh(steps[1::2]) * (steps[2] - steps[0]) / (np.pi * (1 + middles**2))
            masses = np.exp(ratios) * chances
        return np.abs(masses.sum(axis=0) - 1) < _MASS_TOLERANCE


def _require_affordable(bounds: np.ndarray, law: Scalar) -> None:
    if not bounds.max() < np.log(_MOST_TRIES):
        raise AccuracyError(
            f"the members of {law.symbol} cannot be drawn accurately at these values: a density "
            "has narrow peaks that lie far apart, or mass that float64 cannot resolve"
        )


def _chunks(members: np.ndarray, width: int) -> Iterator[np.ndarray]:
    step = max(_CHUNK // width, 1)
    return (members[start : start + step] for start in range(0, len(members), step))
