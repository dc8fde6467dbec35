"""Thresholding with correlated columns: the product formula beside the exact values.

Theorem 2 of Meir and Routtenberg (arXiv 1904.06837), as rebuilt here from the paper's prose, takes
a support's probability to be the product of each column's chance of being kept or dropped. That
holds only if the projections `a_m'x` are independent, that is, for orthogonal columns.

    python derivations/product_formula.py
"""

from itertools import product

import numpy as np
import sympy as sp
from scipy.stats import norm
from tabulate import tabulate

import symcrb as sc

sigma, c = sp.symbols("sigma c", positive=True)
angles = np.radians([20, 75, 140])
A, true = np.array([np.cos(angles), np.sin(angles)]), [0, 2]

problem = sc.linear_problem(A, sigma, sc.Threshold(c), true_support=true)
estimator = sc.MSL
values = {"theta": [1.0, 0.0, 1.0], "sigma": 0.4, "c": 0.6}


def product_formula(A, true, theta, sigma, c):
    """For unit columns: each support, with the probability and the FIM that the product gives."""
    lo, hi = (np.array([[-c], [c]]) - A.T @ A @ theta) / sigma
    kept = norm.sf(hi) + norm.cdf(lo)
    first, second = norm.pdf(hi) - norm.pdf(lo), hi * norm.pdf(hi) - lo * norm.pdf(lo)
    overlaps = A[:, true].T @ A
    for mask in map(np.array, product([False, True], repeat=A.shape[1])):
        chance, sign = np.where(mask, kept, 1 - kept), np.where(mask, 1, -1)
        variance = 1 + sign * second / chance - (first / chance) ** 2
        fim = (overlaps[:, true] + overlaps * (variance - 1) @ overlaps.T) / sigma**2
        yield tuple(np.flatnonzero(mask).tolist()), chance.prod(), fim


def compare(A, true, values):
    """For each support: its probability, then its share of the MSSE bound, by both routes."""
    problem = sc.linear_problem(A, sigma, sc.Threshold(c), true_support=true)
    for support, probability, fim in product_formula(A, true, **values):
        exact, counted = problem.given(support).evaluate(values), np.isin(true, support)
        claimed_share = probability * np.diag(np.linalg.inv(fim))[counted].sum()
        exact_share = exact.probability * np.diag(exact.crb)[counted].sum()
        yield support, probability, exact.probability, claimed_share, exact_share


def verdict(columns):
    """On the product, for the chance that both of two unit columns are kept at theta = 0."""
    both = sc.linear_problem(columns, 1, sc.Threshold(c), true_support=[]).given(0, 1)
    return sc.verify("(2 Phi(-c))^2", both.probability, ranges={c: (0, 5)})


if __name__ == "__main__":
    orthogonal = verdict(sp.Matrix([[3, -4], [4, 3]]) / 5)
    correlated = verdict(sp.Matrix([[5, 3], [0, 4]]) / 5)
    print(f"Orthogonal columns: {orthogonal}\nA coherence of 0.6: {correlated}")
    assert orthogonal and correlated.status == "refuted"

    headers = ["support", "probability, product", "exact", "MSSE bound, product", "exact"]
    for title, design in {"Columns at 20, 75 and 140 degrees": A, "A = I": np.eye(3)}.items():
        rows = list(compare(design, true, values))
        rows.append(("all", *np.sum([row[1:] for row in rows], axis=0)))
        print(f"\n{title}\n\n{tabulate(rows, headers, floatfmt='.6f')}")
