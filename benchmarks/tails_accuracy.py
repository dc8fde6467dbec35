"""Measure the float64 Marcum, gamma, beta and count algorithms against their mpmath forms.

    python -m benchmarks.tails_accuracy [points for each family]

No guard is involved. Exits with 1 if any error exceeds the bound that its algorithm stated.
"""

import sys
from collections.abc import Callable, Iterator

import mpmath
import numpy as np
from tabulate import tabulate

from symcrb import special
from symcrb.special import ops
from symcrb.special.approx import Approx
from symcrb.special.marcum.algorithm import marcum_q, output_name
from symcrb.special.tails.interval import OUTPUTS, IntervalWindow
from symcrb.special.tails.laws import cumulant

TRUSTED = 1e-10  # kernels take a point with a larger stated relative error to mpmath
Row = tuple[str, Approx, np.ndarray]
rng = np.random.default_rng(0)


def log_uniform(low: float, high: float, size: int) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def around(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Positive points, half within some deviations of the mean and half anywhere."""
    size = mean.size
    near = mean + np.sqrt(variance) * rng.normal(size=size) * log_uniform(0.3, 30, size)
    far = mean * log_uniform(1e-4, 1e3, size)
    return np.where((near > 0) & (rng.random(size) < 0.6), near, far)


def exact(function: Callable[..., mpmath.mpf], *args: object) -> np.ndarray:
    points = zip(*np.broadcast_arrays(*args), strict=True)
    with mpmath.workprec(70):
        return np.array([float(function(*map(mpmath.mpf, map(float, point)))) for point in points])


def ball_rows(size: int) -> Iterator[Row]:
    nu = np.where(rng.random(size) < 0.2, 0.5, log_uniform(0.5, 500, size))
    a = np.where(rng.random(size) < 0.5, rng.uniform(0, 10, size), log_uniform(1e-4, 1e4, size))
    b = np.sqrt(around(a * a + 2 * nu, 4 * (a * a + nu)))
    results = marcum_q(nu, a, b)
    for order in range(5):
        for outside in (False, True):
            truth = exact(
                lambda k, side, n, r, s: special.BallWindow.precise(
                    k, n, mpmath.fmul(r, r, exact=True), mpmath.fmul(s, s, exact=True), side
                ),
                *(order, outside, nu, a, b),
            )
            name = output_name(order, outside)
            yield f"BallWindow {order} {name.split('_')[-1]}", results[name], truth


def window_rows(window: type[IntervalWindow], *params: np.ndarray) -> Iterator[Row]:
    law = window.law(*params)
    mean, variance = law.mean, cumulant(law, [], 2)
    size, last = mean.size, np.asarray(window.last(*params), dtype=float)
    cuts = np.array([around(mean, variance), around(mean, variance)])
    cuts = np.where(cuts < last, cuts, last * (1 - log_uniform(1e-6, 1, cuts.size).reshape(2, -1)))
    cuts = np.ceil(cuts) if window.step else cuts
    upper = rng.random(size) < 0.5
    one_sided = np.where(upper, cuts[0], 0), np.where(upper, np.inf, cuts[0] - window.step)
    for kind, limits in (("one end", one_sided), ("two ends", np.sort(cuts, axis=0))):
        results = window.algorithm(*params, *limits)
        for order, name in enumerate(OUTPUTS):
            truth = exact(window.precise, order, *params, *limits)
            yield f"{window.__name__} {order} {kind}", results[name], truth


def rows(size: int) -> Iterator[Row]:
    def shape() -> np.ndarray:
        return log_uniform(0.1, 1e6, size)

    def chance() -> np.ndarray:
        return 1 / (1 + log_uniform(1e-4, 1e4, size))

    yield from ball_rows(size)
    yield from window_rows(special.GammaWindow, shape())
    yield from window_rows(special.BetaWindow, shape(), shape())
    yield from window_rows(special.PoissonWindow, log_uniform(1e-3, 1e6, size))
    yield from window_rows(special.BinomialWindow, np.ceil(shape()), chance())
    yield from window_rows(special.NegativeBinomialWindow, shape(), chance())


def summary(name: str, found: Approx, truth: np.ndarray) -> tuple[str, float, float, float]:
    """The worst trusted error, the share not trusted, and the worst error over its bound."""
    floor = 1e-300  # underflow is the guard's business
    with np.errstate(invalid="ignore"):
        error = np.where(found.value == truth, 0, np.abs(found.value - truth))
    size = np.abs(truth) + floor
    trusted = found.error() <= TRUSTED * (np.abs(found.value) + floor)
    # A first-order bound means nothing once it nears the value.
    judged = found.error() <= 1e-3 * size
    allowed = found.error() + ops.EPS * size + floor  # the truth is rounded too
    honesty = np.max(error[judged] / allowed[judged])
    return name, np.max((error / size)[trusted]), 100 * np.mean(~trusted), honesty


if __name__ == "__main__":
    table = [summary(*row) for row in rows(int(sys.argv[1]) if sys.argv[1:] else 1000)]
    headers = ["output", "worst relative error", "% left to mpmath", "worst error / bound"]
    print(tabulate(table, headers, "github", floatfmt=("", ".0e", ".1f", ".2f")))
    sys.exit(not all(row[-1] <= 1 for row in table))
