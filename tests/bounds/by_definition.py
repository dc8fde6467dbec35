"""The further bounds of one variable, by integrating their definitions with SciPy or mpmath."""

from itertools import pairwise

import mpmath
import numpy as np
from scipy import integrate, stats


def barankin(density, theta, points, pieces, digits=30, total=None):
    """A cell's term, for one parameter. `density(x, theta)` is in mpmath."""

    def over(g):
        return sum((total or mpmath.quad)(g, piece) for piece in pieces)

    with mpmath.workdps(digits):
        theta, points = mpmath.mpf(theta), list(map(mpmath.mpf, points))
        mass = over(lambda x: density(x, theta))
        tests = [lambda x: mpmath.diff(lambda t: density(x, t), theta) / density(x, theta)]
        for point in points:
            scale = mass / over(lambda x, t=point: density(x, t))
            tests.append(lambda x, t=point, s=scale: s * density(x, t) / density(x, theta))
        means = [over(lambda x, g=g: g(x) * density(x, theta)) / mass for g in tests]
        spread = mpmath.zeros(len(tests))
        for i, j in zip(*np.triu_indices(len(tests)), strict=True):
            g, h = tests[i], tests[j]
            both = over(lambda x, g=g, h=h: g(x) * h(x) * density(x, theta)) / mass
            spread[int(i), int(j)] = spread[int(j), int(i)] = both - means[i] * means[j]
        steps = mpmath.matrix([1, *(point - theta for point in points)])
        return float((steps.T * mpmath.lu_solve(spread, steps))[0])


def thresholded_with_prior(mean, spread, centre=0):
    """For x ~ N(theta, 1), kept if `abs(x - centre) > 2`, under a normal prior.

    The Bayesian bound's MSSE and MSE, and the average MSE of hard thresholding.
    """
    normal = stats.norm()

    def parts(theta):
        low, high, slope = centre - 2 - theta, centre + 2 - theta, (mean - theta) / spread**2
        chance, first = normal.sf(high) + normal.cdf(low), normal.pdf(high) - normal.pdf(low)
        second = chance + high * normal.pdf(high) - low * normal.pdf(low)
        information = second + 2 * first * slope + chance * slope**2
        missed = (normal.cdf(high) - normal.cdf(low)) * theta**2
        weight = normal.pdf((theta - mean) / spread) / spread
        return weight * np.array([chance, information, missed, second])

    cuts = sorted({*(mean + spread * np.array([-12, 0, 12])), centre - 12, centre + 12})
    chance, information, missed, second = sum(
        integrate.quad_vec(parts, *ends, epsrel=1e-11, epsabs=1e-16)[0] for ends in pairwise(cuts)
    )
    return chance**2 / information, chance**2 / information + missed, second + missed
