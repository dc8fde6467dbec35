"""One panel's rule: Lobatto nodes, or integers near them for a sum."""

from functools import cache
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import bernoulli

SIZE = 32
# Below this many terms the nodes are not distinct integers, and a sum is taken in full.
SHORTEST_SAMPLED = 512


class PanelRule(NamedTuple):
    """For a panel of unit length."""

    nodes: np.ndarray
    weights: np.ndarray
    null_rules: np.ndarray  # give the interpolant's highest Legendre coefficients


def _interpolatory(nodes: np.ndarray, moments: np.ndarray) -> PanelRule:
    coefficients = np.linalg.inv(legendre.legvander(2 * nodes - 1, SIZE - 1))
    return PanelRule(nodes, moments @ coefficients, coefficients[-4:] / 2)


@cache
def integral_rule() -> PanelRule:
    inner = legendre.Legendre.basis(SIZE - 1).deriv().roots().real
    return _interpolatory((np.r_[-1, inner, 1] + 1) / 2, np.eye(SIZE)[0])


@cache
def sum_rule(length: float) -> PanelRule:
    """The mean of `length` terms: all of them, or their interpolant's by Euler-Maclaurin."""
    if length <= SIZE:
        index = np.arange(SIZE)
        nodes = np.minimum(index, length - 1) / length
        return PanelRule(nodes, (index < length) / length, np.zeros((4, SIZE)))
    moments = np.eye(SIZE)[0] + (2 / length) ** np.arange(1, SIZE + 1) @ _end_corrections()
    nodes = np.minimum(np.round(integral_rule().nodes * (length - 1)), length - 1)
    return _interpolatory(nodes / length, moments)


@cache
def _end_corrections() -> np.ndarray:
    """Euler-Maclaurin's terms by order, for each Legendre polynomial."""
    terms = []
    derivatives: np.ndarray = np.eye(SIZE)
    for order, number in enumerate(bernoulli(SIZE)[1:], start=1):
        left, right = legendre.legval([-1, 1], derivatives).T
        terms.append(number / factorial(order) * (right - left) / 2)
        derivatives = legendre.legder(derivatives)
    return np.array(terms)
