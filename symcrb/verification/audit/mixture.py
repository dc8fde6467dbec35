"""Draws from several laws, weighted to stand for the first.

A likelihood ratio's variance lies beyond its test point, where the true law's draws seldom go.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from symcrb.verification.audit.subject import Values, WeightedDraws


class Difference(NamedTuple):
    """Values just below and above the true ones, in one unknown."""

    below: Values
    above: Values
    distance: float


def weighted_back(
    parts: Sequence[WeightedDraws], laws: Sequence[Values], differences: Sequence[Difference]
) -> Iterator[WeightedDraws]:
    """One part from each law. Their weights add up to about 1, and their scores are the first's."""
    counts = [len(part.weights) for part in parts]
    for part in parts:
        height = part.log_likelihood
        assert height is not None
        heights = np.column_stack(list(map(height, laws)))
        weights = np.exp(heights[:, 0] - special.logsumexp(heights, axis=1, b=counts))
        slopes = [(height(above) - height(below)) / step for below, above, step in differences]
        scores = part.scores if part is parts[0] else np.column_stack(slopes)
        yield part._replace(weights=weights, scores=scores)
