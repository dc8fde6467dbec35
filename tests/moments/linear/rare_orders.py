"""MDL's cells among three nested models with sigma unknown, in mpmath. Nothing is from symcrb.

In the design's own coordinates, its second and third columns take z1^2 and z2^2 from the RSS. Given
z2 and the last RSS, a cell is an interval of z1 or all but one, whose moments are in closed form.
The other two are integrated.

Run this file to write rare_orders.json, which takes a minute or two.
"""

import json
from itertools import count, pairwise
from pathlib import Path

import mpmath as mp
import numpy as np

TRIANGLE = np.array([[1, 0.5, -0.25], [0, 1, 0.75], [0, 0, 1]])  # the design, above rows of zeros
STORED = Path(__file__).with_suffix(".json")
CASES = [  # rows, the cell's order, and theta for a sigma of 1
    (20, 1, [3, 7, 3]),
    (20, 1, [3, 19, 6]),
    (10, 2, [1, -4, 11]),
    (10, 2, [1, 2, 26]),
    (100, 1, [0.5, -33, 25]),
    (100_000, 1, [2, 11, 1]),
    (100_000, 2, [2, -18, 25]),
    (8, 1, [1, 30, -80]),
]
STEP = mp.mpf(5) / 16  # of the trapezoid rule in the root of the last RSS


def gauss(lo, hi, width):
    unit, weights = np.polynomial.legendre.leggauss(30)
    for a, b in pairwise(mp.linspace(lo, hi, int((hi - lo) / width) + 2)):
        for x, weight in zip(unit, weights, strict=True):
            yield (a + b + (b - a) * x) / 2, (b - a) * weight / 2


def beyond(edge, sign):
    """E[u^k; sign * u > sign * edge], for k up to 4."""
    density = sign * mp.npdf(edge)
    moments = [mp.ncdf(-sign * edge), density]
    for k in (2, 3, 4):
        moments.append(edge ** (k - 1) * density + (k - 1) * moments[k - 2])
    return np.array(moments)


def lines(rows, order, rss, mean):
    """Each z2 with its weight, and the moments of the noise in z1 over the cell there."""
    c = mp.root(rows, rows)  # the factor by which a column must lower the RSS
    near, far = mp.sqrt((c - 1) * rss), mp.sqrt((c * c - 1) * rss)
    edges = [(z, w, mp.sqrt((c - 1) * (rss + z * z))) for z, w in gauss(-near, near, 2)]
    if order == 2:
        return [(z, w, beyond(e - mean, 1) + beyond(-e - mean, -1)) for z, w, e in edges]
    for angle, w in gauss(mp.asin(near / far), mp.pi / 2, 2 / far):
        z, edge = far * mp.sin(angle), far * mp.cos(angle)
        edges += [(z, w * edge, edge), (-z, w * edge, edge)]
    side = -1 if mean > 0 else 1
    return [
        (z, w, beyond(-side * e - mean, side) - beyond(side * e - mean, side)) for z, w, e in edges
    ]


def given_rss(rows, order, means, root):
    """The second moments of (1, u1, u2, q) on the cell, times the density of the root."""
    total, half = np.zeros((4, 4), object), mp.mpf(rows - 3) / 2
    for z, weight, moments in lines(rows, order, root**2, means[1]):
        u = z - means[2]
        in_u1 = np.array([[1, 0, 0], [0, 1, 0], [u, 0, 0], [u * u + root**2 - rows + 1, 0, 1]])
        hankel = np.array([moments[k : k + 3] for k in range(3)])
        total += in_u1 @ (hankel * (weight * mp.npdf(u))) @ in_u1.T
    return total * (
        root * mp.exp((half - 1) * mp.log(root**2 / 2) - root**2 / 2 - mp.loggamma(half))
    )


def cell(rows, order, theta):
    means, total = TRIANGLE @ theta, np.zeros((4, 4), object)
    start = int(np.sqrt(rows + means[order:] @ means[order:] / 3) / STEP)
    for indices in (count(start), range(start - 1, 0, -1)):
        for index in indices:
            total += (term := given_rss(rows, order, means, index * STEP) * STEP)
            if term[0, 0] < 1e-20 * total[0, 0]:
                break
    mean, cov = np.zeros(4), np.diag([1.0, 0, 0, 2])  # the first coordinate is free
    shares = total / total[0, 0]
    mean[1:] = shares[0, 1:]
    cov[1:, 1:] += (shares[1:, 1:] - np.outer(shares[0, 1:], shares[0, 1:])).astype(float)
    scores = np.eye(4)
    scores[:3, :3] = TRIANGLE.T
    fitted = np.linalg.solve(TRIANGLE[:order, :order], (means + mean[:3])[:order])
    return {
        "rows": rows,
        "order": order,
        "theta": theta,
        "log_probability": float(mp.log(total[0, 0])),
        "fim": (scores @ cov @ scores.T).tolist(),
        "bias": [*(fitted - theta[:order]), *[0] * (3 - order)],
    }


if __name__ == "__main__":
    with mp.workdps(30):
        STORED.write_text("[\n" + ",\n".join(json.dumps(cell(*case)) for case in CASES) + "\n]\n")
