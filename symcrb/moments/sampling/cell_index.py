"""Which cells have sums of their own, when there may be far too many to list.

A draw is counted in its own cell if that is listed. Failing that, it goes to the group of cells
that select the same true parameters; and failing that, to bucket 0. Merging cells can only lower
a bound, so any cell index is on the safe side.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

_MOST_DIRECT_KEY = 1 << 20  # small keys are looked up in a plain table
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def keys_of(masks: np.ndarray) -> np.ndarray:
    """One integer for each row: its bits, or a hash of them past 64."""
    count, size = masks.shape
    length = max(1, -(-size // 64))
    padded = np.zeros((count, 64 * length), bool)
    padded[:, :size] = masks
    words = np.packbits(padded.ravel(), bitorder="little").view("<u8").reshape(count, length)
    if length == 1:
        return words[:, 0]
    words = words + _MIXER * np.arange(1, length + 1, dtype=np.uint64)
    for _ in range(3):
        words = (words ^ (words >> np.uint64(31))) * _MIXER
    return (words ^ (words >> np.uint64(31))).sum(axis=1)


@dataclass(frozen=True)
class _BucketTable:
    """Buckets by key, with 0 for a key that is not listed."""

    buckets: dict[int, int] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return _BucketTable, (self.buckets,)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        keys = np.fromiter(self.buckets, np.uint64)
        order = np.argsort(keys)
        return keys[order], np.fromiter(self.buckets.values(), np.int32)[order]

    @cached_property
    def _direct(self) -> np.ndarray:
        keys, buckets = self._sorted
        table = np.zeros(int(keys[-1]) + 2, np.int32)
        table[keys] = buckets
        return table

    def find(self, keys: np.ndarray) -> np.ndarray:
        if not self.buckets:
            return np.zeros(len(keys), np.int32)
        listed, buckets = self._sorted
        if listed[-1] < _MOST_DIRECT_KEY:
            return self._direct[np.minimum(keys, listed[-1] + np.uint64(1)).view(np.int64)]
        at = np.minimum(np.searchsorted(listed, keys), len(listed) - 1)
        return np.where(listed[at] == keys, buckets[at], 0)


@dataclass(frozen=True)
class CellIndex:
    cells: _BucketTable = field(default_factory=_BucketTable)
    groups: _BucketTable = field(default_factory=_BucketTable)
    parents: tuple[int, ...] = (0,)  # the bucket that each one joins if it has too few draws

    def is_cell(self) -> np.ndarray:
        return np.isin(np.arange(len(self.parents)), list(self.cells.buckets.values()))

    def place(self, selected: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's bucket, and the (cell, group) keys of the draws in unlisted cells."""
        keys = keys_of(selected)
        buckets = self.cells.find(keys)
        unlisted = np.flatnonzero(buckets == 0)
        groups = keys_of(selected[unlisted][:, true])
        buckets[unlisted] = self.groups.find(groups)
        return buckets, np.stack([keys[unlisted], groups], axis=1)

    def extended(self, strangers: np.ndarray, capacity: int, grouped: bool) -> CellIndex:
        """With the commonest of the strangers listed, as far as there is room."""
        cells, groups = dict(self.cells.buckets), dict(self.groups.buckets)
        parents = list(self.parents)
        if grouped:
            keys = strangers[self.groups.find(strangers[:, 1]) == 0, 1]
            for key in keys[_commonest(keys, (capacity - len(parents)) // 2)].tolist():
                groups[key] = len(parents)
                parents.append(0)
        for key, group in strangers[_commonest(strangers[:, 0], capacity - len(parents))].tolist():
            cells[key] = len(parents)
            parents.append(groups.get(group, 0))
        return CellIndex(_BucketTable(cells), _BucketTable(groups), tuple(parents))


def _commonest(keys: np.ndarray, room: int) -> np.ndarray:
    """Where to find each. Those met once are left out if they would crowd out later ones."""
    _, places, counts = np.unique(keys, return_index=True, return_counts=True)
    if 2 * len(counts) > room:
        places, counts = places[counts > 1], counts[counts > 1]
    return places[np.argsort(-counts, kind="stable")[:room]]
