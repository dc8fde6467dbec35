"""Pieces of the real line or the integers, as rays that start at their ends."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

_SHORTEST_HALVED = 64  # a longer run of integers is walked from both ends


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
    # By (end, piece): what a true end adds to its double, and how far that may still be off.
    shift: np.ndarray | float = 0.0
    blur: np.ndarray | float = 0.0

    def _kept(self, keep: np.ndarray) -> "Pieces":
        shift, blur = (np.broadcast_to(a, (2, self.rows.size)) for a in (self.shift, self.blur))
        ends = self.rows[keep], self.lo[keep], self.hi[keep]
        return Pieces(*ends, self.count, self.discrete, shift[:, keep], blur[:, keep])

    def where(self, wanted: np.ndarray) -> "Pieces":
        """With the other rows left empty."""
        return self._kept(wanted[self.rows])

    def of_rows(self, start: int, stop: int) -> "Pieces":
        """The pieces of a run of rows, renumbered from zero."""
        kept = self._kept((self.rows >= start) & (self.rows < stop))
        return replace(kept, rows=kept.rows - start, count=min(stop, self.count) - start)

    def cut(self, places: np.ndarray) -> "Pieces":
        """Each piece in two, if its own entry of `places` is inside it."""
        (inside,) = np.nonzero((self.lo < places) & (places < self.hi))
        both = self._kept(np.r_[: self.rows.size, inside])
        upper = np.arange(self.rows.size, both.rows.size)
        both.hi[inside], both.lo[upper] = places[inside] - self.discrete, places[inside]
        for field in map(np.asarray, (both.shift, both.blur)):
            field[1, inside] = field[0, upper] = 0
        return both


class Rays:
    """Rays with a coordinate t: the offset itself on the integers, and its log otherwise."""

    def __init__(self, pieces: Pieces, integrand: Integrand) -> None:
        self.integrand, self.discrete, self.count = integrand, pieces.discrete, pieces.count
        # The whole line has no end to start from, so it is cut at zero.
        pieces = pieces.cut(np.where(np.isinf(pieces.lo) & np.isinf(pieces.hi), 0.0, np.nan))
        self.pieces, ends = pieces, np.array([pieces.lo, pieces.hi])
        shift, blur = np.asarray(pieces.shift), np.asarray(pieces.blur)
        span = (pieces.hi - pieces.lo) + (shift[1] - shift[0])
        lengths = np.array([span / 2] * 2)
        if self.discrete:
            lengths[0] = np.where(span < _SHORTEST_HALVED, span, np.floor(span / 2))
            lengths[1] = np.where(np.isinf(span), span, span - lengths[0] - 1)
        used = np.isfinite(ends) & (lengths >= 0 if self.discrete else lengths > 0)
        side, self.piece = np.nonzero(used)
        self.rows, self.direction = pieces.rows[self.piece], 1.0 - 2 * side
        self.anchor, self.length = ends[used], lengths[used]
        self.shift, self.blur = shift[used], blur[used]

    def offset(self, ray: np.ndarray, t: np.ndarray) -> np.ndarray:
        step = self.direction[ray] * (t if self.discrete else np.exp(t))
        return step + self.shift[ray] if self.shift.any() else step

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
