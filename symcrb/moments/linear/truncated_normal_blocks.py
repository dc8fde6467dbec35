"""A block of unit normals z = m + u, given that |z| is above, below or at a radius.

Its statistics are the part of u along m and, if `spread` is set, `q = |u|^2 - dimensions`, which
is the score of the noise level. Across m the mean is zero and the variance is `across`.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import special

from symcrb.compiler.kernels import Program
from symcrb.special import BallWindow, NormalGap, NormalWindow

PRIMITIVE_ERROR = 1e-12  # relative; what the stable tails keep to
_UNDERFLOW = 700  # in the logarithm
_MOST_BESSEL_DIMENSIONS = 24  # above it, the scaled Bessel function underflows near zero


class BlockMoments(NamedTuple):
    """Any batch axes, then one or two over the statistics."""

    log_probability: np.ndarray
    mean: np.ndarray
    cov: np.ndarray
    across: np.ndarray

    def take(self, index: Any) -> "BlockMoments":
        return BlockMoments(*(part[index] for part in self))


def window(lo: Any, hi: Any, spread: bool) -> BlockMoments:
    """A unit normal u, given `lo <= u <= hi`."""
    return _side(*_normal(NormalWindow, spread).plain(0.0, lo, hi))


def ball(
    dimensions: int, length: Any, radius: Any, outside: bool, spread: bool, guarded: bool = False
) -> BlockMoments:
    """`length` is |m|. The moments of q may cancel unless `guarded`, which is slower."""
    if dimensions == 1:
        program = _normal(NormalGap if outside else NormalWindow, spread)
        return _side(*program.plain(length, -radius, radius))
    program = _ball(outside, spread)
    if not spread:
        return _side(*program.plain(dimensions, length, radius))
    cut = (radius > 0) & (radius < np.inf)  # the derivatives in the radius divide by it
    args = (dimensions, length, np.where(cut, radius, 1.0))
    found = program.settle(*args, rtol=PRIMITIVE_ERROR, atol=1e-14)[0] if guarded else None
    whole: Any = (np.where((radius > 0) != outside, 0.0, -np.inf), 1, 0, 1, 0, 0, 2 * dimensions)
    pairs = zip(found or program.plain(*args), whole, strict=True)
    return _side(*(np.where(cut, part, uncut) for part, uncut in pairs))


class Shell(NamedTuple):
    """A block given |z|, of which this is the density. There q is a line in the first statistic."""

    log_density: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    q: np.ndarray
    across: np.ndarray

    def moments(self, length: Any, spread: bool) -> BlockMoments:
        of_q = (self.q, -2 * length * self.variance, 4 * length**2 * self.variance)
        return _side(self.log_density, self.across, self.mean, self.variance, *of_q * spread)


def shell(dimensions: int, length: Any, radius: np.ndarray) -> Shell:
    """Given `|z| = radius`."""
    pull = length * radius if np.any(length) else 0.0
    log_mean, bend, bend_variance, sine_squared = _direction(dimensions, pull)
    gap, half, squared = radius - length, dimensions / 2, radius * radius
    constant = (1 - half) * np.log(2) - special.gammaln(half)
    gap_squared, fall = gap * gap, radius * bend
    log_density = (log_mean + constant) - 0.5 * gap_squared
    if dimensions > 1:
        log_density += (dimensions - 1) * np.log(radius)
    q = gap_squared + (2 * length * fall - dimensions)
    across = squared * (sine_squared / max(dimensions - 1, 1))
    return Shell(log_density, gap - fall, squared * bend_variance, q, across)


def mixture(parts: BlockMoments) -> BlockMoments:
    """Disjoint events, along the first axis, as one. `across` may have a further axis."""
    top = parts.log_probability.max(initial=-np.inf)
    parts = parts.take(~(parts.log_probability <= top - _UNDERFLOW))
    weights = np.exp(parts.log_probability - top)
    total = top + np.log(weights.sum()) if len(weights) else -np.inf
    weights /= weights.sum()
    mean = weights @ parts.mean
    apart = parts.mean - mean
    cov = np.einsum("p,p...->...", weights, parts.cov) + (apart.T * weights) @ apart
    return BlockMoments(np.asarray(total), mean, cov, weights @ parts.across)


def stacked(sides: list[BlockMoments]) -> BlockMoments:
    return BlockMoments(*map(np.stack, zip(*sides, strict=True)))


def side_by_side(parts: list[BlockMoments], spread: bool) -> BlockMoments:
    """Independent events as one. Their statistics are joined, with a single q at the end."""
    count = sum(part.mean.shape[-1] - spread for part in parts)
    batch = np.broadcast_shapes(*(np.shape(part.log_probability) for part in parts))
    mean, cov = np.zeros((*batch, count + spread)), np.zeros((*batch, *[count + spread] * 2))
    start = 0
    for part in parts:
        stop = start + part.mean.shape[-1] - spread
        slots = np.array([*range(start, stop), *[count] * spread], int)
        mean[..., slots] += part.mean
        cov[..., slots[:, None], slots] += part.cov
        start = stop
    across = [np.reshape(part.across, (*batch, -1)) for part in parts]
    total = np.asarray(sum(part.log_probability for part in parts))
    return BlockMoments(total, mean, cov, np.concatenate(across, axis=-1))


def _side(log: Any, across: Any, mean: Any, variance: Any, *of_q: Any) -> BlockMoments:
    if not of_q:
        return BlockMoments(log, mean[..., None], variance[..., None, None], across)
    q, both, q_variance = of_q
    cov = np.stack([variance, both, both, q_variance], -1).reshape(*np.shape(mean), 2, 2)
    return BlockMoments(log, np.stack([mean, q], -1), cov, across)


@cache
def _normal(kind: Any, spread: bool) -> Program:
    args = sp.symbols("centre lo hi", extended_real=True)
    log, mean, variance, third, fourth = (kind(k, args[0], 1, *args[1:]) for k in range(5))
    of_q = [
        variance + mean**2 - 1,
        third + 2 * mean * variance,
        fourth + 4 * mean * third + 2 * variance**2 + 4 * mean**2 * variance,
    ]
    return Program([log, 1, mean, variance, *of_q * spread], args)


@cache
def _ball(outside: bool, spread: bool) -> Program:
    args = n, length, radius = sp.symbols("n length radius", nonnegative=True)
    lam, level = sp.symbols("lam level", positive=True)
    log, excess, variance, across = (
        BallWindow(k, n / 2, lam, level, int(outside)) for k in range(4)
    )
    outputs = [log, across, length * excess, variance]
    if spread:

        def by_noise(f: sp.Expr) -> sp.Expr:
            return -2 * (lam * f.diff(lam) + level * f.diff(level))

        # A mean score is a derivative of the log probability, and a covariance one of a mean.
        q = by_noise(log)
        outputs += [q, length * by_noise(excess), by_noise(q) + 2 * q + 2 * n]
    squares = {lam: length**2, level: radius**2}
    return Program([output.xreplace(squares) for output in outputs], args)


def _direction(dimensions: int, pull: Any) -> tuple[np.ndarray, ...]:
    """For the angle t between z and m, whose law is tilted by `exp(-pull * (1 - cos t))`.

    The log of that tilt's mean, the mean and variance of `1 - cos t`, and the mean of `sin^2 t`.
    """
    pull = np.asarray(pull, float)
    if dimensions == 1:
        odds = np.exp(-2 * pull)
        mean = 0.5 + 0.5 * odds
        bend = odds / mean
        return np.log(mean), bend, bend / mean, np.zeros(())
    if not pull.any():
        return pull, pull + 1, pull + 1 / dimensions, pull + 1 - 1 / dimensions
    if dimensions > _MOST_BESSEL_DIMENSIONS:
        log_mass, *moments = _over_angles(dimensions, pull)
        return log_mass - _over_angles(dimensions, np.zeros(()))[0], *moments
    order, pull = dimensions / 2 - 1, np.maximum(pull, 1e-16)
    if dimensions == 2:
        first, second = special.i0e(pull), special.i1e(pull)
    else:
        first, second = special.ive(order, pull), special.ive(order + 1, pull)
    cosine = second / first
    sine_squared = (dimensions - 1) * cosine / pull
    log_mean = np.log(first) + order * np.log(2 / pull) + special.gammaln(order + 1)
    return log_mean, 1 - cosine, 1 - cosine**2 - sine_squared, sine_squared


def _over_angles(dimensions: int, pull: np.ndarray) -> tuple[np.ndarray, ...]:
    """In many dimensions the angle's density is one smooth peak, which suits the midpoint rule."""
    power, pull = dimensions - 2, pull[..., None]
    cosine = 2 * pull / (power + np.hypot(power, 2 * pull))
    peak, width = np.arccos(cosine), (pull * cosine + power / (1 - cosine**2)) ** -0.5
    lo, hi = np.maximum(peak - 10 * width, 0), np.minimum(peak + 12 * width, np.pi)
    angles = lo + (hi - lo) * (np.arange(40) + 0.5) / 40
    bend, sine = 2 * np.sin(angles / 2) ** 2, np.sin(angles)
    logs = power * np.log(sine) - pull * bend + np.log(hi - lo)
    weights = special.softmax(logs, axis=-1)
    mean = (weights * bend).sum(-1)
    variance = (weights * (bend - mean[..., None]) ** 2).sum(-1)
    return special.logsumexp(logs, axis=-1), mean, variance, (weights * sine**2).sum(-1)
