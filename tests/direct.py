"""Conditional moments by direct integration or summation, sharing no code with symcrb."""

import mpmath
import numpy as np
import sympy as sp
from scipy import integrate


def direct(variable, params, values, intervals, estimate=None, discrete=False, kinks=()):
    """Probability, FIM, and the estimate's mean, variance and covariance with the score."""
    x = sp.Symbol("y", real=True)
    law = variable.pspace.distribution
    density = law.pmf(x) if hasattr(law, "pmf") else law.pdf(x)
    density = density.xreplace({sp.Contains(x, sp.Integers): sp.true})
    known = {s: sp.nsimplify(values[s.name], rational=True) for s in density.free_symbols - {x}}
    estimate = sp.S.Zero if estimate is None else estimate.xreplace({variable: x})
    parts = [density, *(density.diff(p) for p in params), estimate]
    at = sp.lambdify(x, [part.subs(known) for part in parts], "mpmath")

    def terms(point):
        weight, *slopes, value = at(point if discrete else mpmath.mpf(point))
        row = [1, *(slope / (weight or 1) for slope in slopes), value]
        return np.array([[float(weight * a * b) for a in row] for b in row])

    total = 0
    for lo, hi in intervals:
        if discrete:
            total += sum(terms(point) for point in range(lo, hi + 1))
        else:
            inner = [kink for kink in kinks if lo < kink < hi] or None
            total += integrate.quad_vec(terms, lo, hi, epsabs=0, epsrel=1e-11, points=inner)[0]
    mean = total[0, 1:] / total[0, 0]
    cov = total[1:, 1:] / total[0, 0] - np.outer(mean, mean)
    return {
        "probability": total[0, 0],
        "fim": cov[:-1, :-1],
        "score_mean": mean[:-1],
        "mean": mean[-1],
        "variance": cov[-1, -1],
        "gradient": cov[-1, :-1],
    }
