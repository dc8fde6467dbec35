"""Fit the rational functions in symcrb/special/normal_tail.py, and print their coefficients.

They approximate r_k(t) = k / (t + r_(k+1)(t)), the tails of Laplace's continued fraction, for all
t >= 0. What counts is the relative error of t + r_k, so that is what the fit makes small.
"""

import mpmath as mp

mp.mp.dps = 120


def ratio(k: int, t: mp.mpf) -> mp.mpf:
    value = mp.npdf(t) / mp.ncdf(-t) - t
    for j in range(1, k):
        value = j / value - t
    return value


def fit(k: int, degree: int) -> tuple[list[float], list[float], float]:
    """Reweighted least squares, which tends to the minimax fit. The denominator is monic."""
    points = [4 * mp.tan(mp.pi * j / 240) ** 2 for j in range(117)]
    targets = [ratio(k, t) for t in points]
    emphasis = [mp.mpf(1)] * len(points)
    below = [(t + 3) ** degree for t in points]
    for sweep in range(30):
        rows, right = [], []
        for t, r, stress, q in zip(points, targets, emphasis, below, strict=True):
            weight = mp.sqrt(stress) / (q * (t + r))
            powers = [weight * t**j for j in reversed(range(degree))]
            rows.append(powers + [-r * power for power in powers])
            right.append(weight * r * t**degree)
        design = mp.matrix(rows)
        solution = list(mp.lu_solve(design.T * design, design.T * mp.matrix(right)))
        top, bottom = solution[:degree], [1, *solution[degree:]]
        below = [mp.polyval(bottom, t) for t in points]
        errors = [
            abs(mp.polyval(top, t) / q - r) / (t + r)
            for t, r, q in zip(points, targets, below, strict=True)
        ]
        if sweep > 4:
            emphasis = [s * e / max(errors) for s, e in zip(emphasis, errors, strict=True)]
    return [float(c) for c in top], [float(c) for c in bottom], float(max(errors))


if __name__ == "__main__":
    for k in (3, 5):
        top, bottom, error = fit(k, degree=10)
        print(f"# relative error of t + r{k}: {error:.1e}\n_R{k} = ({tuple(top)}, {tuple(bottom)})")
