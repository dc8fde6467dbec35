"""What is kept of the draws: sums that add up, and a few extremes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from symcrb.moments.sampling.tails import Tails

_MOST_STRANGERS = 1 << 17


@dataclass
class Tally:
    """Each sum has the points on its first axis."""

    sums: dict[str, np.ndarray] = field(default_factory=dict)
    tails: Tails | None = None
    # The keys of draws that fell in cells with no sums of their own.
    strangers: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.uint64))

    def add(self, other: Tally) -> None:
        add_sums(self.sums, other.sums)
        if other.tails is not None:
            self.tails = other.tails if self.tails is None else self.tails.merged(other.tails)
        if room := _MOST_STRANGERS - len(self.strangers):
            self.strangers = np.concatenate([self.strangers, other.strangers[:room]])


def add_sums(totals: dict[str, np.ndarray], sums: Mapping[str, np.ndarray]) -> None:
    """A table of cells only ever gains rows, so an older one is padded to fit."""
    for name, new in sums.items():
        if name not in totals:
            totals[name] = np.array(new, float)
            continue
        if (old := totals[name]).shape != new.shape:
            growth = [(0, after - now) for now, after in zip(old.shape, new.shape, strict=True)]
            totals[name] = np.pad(old, growth)
        totals[name] += new


def products(left: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each point, the weighted sum of `left right'` over the draws."""
    return np.stack([(left.T * weight) @ right for weight in weights])


def squares(vectors: np.ndarray, weights: np.ndarray, full: bool) -> np.ndarray:
    """The same for `v v'`, or for its diagonal alone."""
    return products(vectors, vectors, weights) if full else weights @ np.square(vectors)
