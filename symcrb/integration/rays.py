"""Pieces of the real line or the integers, as rays that start at their ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Nodes(NamedTuple):
    """An integrand at n nodes, with absolute rounding errors (inf or NaN where it is lost)."""

    log_weight: np.ndarray  # (n,)
    values: np.ndarray  # (columns, n)
    log_weight_error: np.ndarray
    value_errors: np.ndarray


# (rows, anchor, offset) -> the integrand of each row at x = anchor + offset. The sum is left
# undone because an offset may be too small to change its anchor.
Integrand = Callable[[np.ndarray, np.ndarray, np.ndarray], Nodes]


@dataclass(frozen=True)
class Pieces:
    """Disjoint intervals, each belonging to one of `count` rows. Integer ends are inclusive."""

    rows: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    count: int
    discrete: bool = False

    def where(self, wanted: np.ndarray) -> "Pieces":
        """With the other rows left empty."""
        keep = wanted[self.rows]
        return Pieces(self.rows[keep], self.lo[keep], self.hi[keep], self.count, self.discrete)

    def of_rows(self, start: int, stop: int) -> "Pieces":
        """The pieces of a run of rows, renumbered from zero."""
        keep = (self.rows >= start) & (self.rows < stop)
        count = min(stop, self.count) - start
        return Pieces(self.rows[keep] - start, self.lo[keep], self.hi[keep], count, self.discrete)


class Rays:
    """Rays with a coordinate t: the offset itself on the integers, and its log otherwise."""

    def __init__(self, pieces: Pieces, integrand: Integrand) -> None:
        self.integrand, self.discrete, self.count = integrand, pieces.discrete, pieces.count
        filled = pieces.lo <= pieces.hi if self.discrete else pieces.lo < pieces.hi
        rows, lo, hi = pieces.rows[filled], pieces.lo[filled], pieces.hi[filled]
        # The whole line has no end to start from, so it is cut at zero.
        whole = np.isinf(lo) & np.isinf(hi)
        rows = np.concatenate([rows, rows[whole]])
        lo = np.concatenate([np.where(whole, 0.0, lo), lo[whole]])
        hi = np.concatenate([hi, np.full(whole.sum(), -1.0 if self.discrete else 0.0)])
        up = np.isfinite(lo)
        down = ~up if self.discrete else np.isfinite(hi)
        length = hi - lo if self.discrete else (hi - lo) / 2
        self.rows = np.concatenate([rows[up], rows[down]])
        self.anchor = np.concatenate([lo[up], hi[down]])
        self.direction = np.concatenate([np.ones(up.sum()), -np.ones(down.sum())])
        self.length = np.concatenate([length[up], length[down]])

    def offset(self, ray: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self.direction[ray] * (t if self.discrete else np.exp(t))

    def evaluate(self, ray: np.ndarray, t: np.ndarray) -> Nodes:
        """The integrand for unit steps in t.

        A lost node has zero values and an infinite `log_weight_error`, and keeps a known weight.
        """
        inside = np.minimum(t, self.length[ray]) if self.discrete else t
        nodes = self.integrand(self.rows[ray], self.anchor[ray], self.offset(ray, inside))
        log_weight = nodes.log_weight + (np.where(t > inside, -np.inf, 0) if self.discrete else t)
        # An overflow to -inf has no error bound, and so is lost rather than empty.
        empty = (t > inside) | ((log_weight == -np.inf) & np.isfinite(nodes.log_weight_error))
        tolerated = np.maximum(np.abs(log_weight) / 2, 1)  # past this it could pass for a peak
        weighed = np.isfinite(log_weight) & (nodes.log_weight_error < tolerated)
        usable = weighed & np.isfinite(nodes.values + nodes.value_errors).all(axis=0)
        return Nodes(
            np.where(weighed, log_weight, -np.inf),
            np.where(usable, nodes.values, 0.0),
            np.where(usable, nodes.log_weight_error, np.where(empty, 0.0, np.inf)),
            np.where(usable, nodes.value_errors, 0.0),
        )
