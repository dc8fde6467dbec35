"""What a problem offers of its data, and the pivots that intervals and p-values come from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from symcrb.moments.estimates import Estimator

EXACT = "exact"
CONSERVATIVE = "exact, and conservative because the data are discrete"
SEARCHED = "found by searching a line through the data, which can miss a thin piece of the cell"
APPROXIMATE = "approximate, from the CML and the conditional FIM"
SAMPLED = f"{APPROXIMATE}, both found by sampling"


class Pivot(Protocol):
    """For n pairs of a data set and a parameter. NaN stands for data on the edge of their cell."""

    @property
    def method(self) -> str: ...

    def ends(self, tail: float) -> np.ndarray:
        """(2, n): of the intervals that leave this probability on each side."""

    def p_values(self, nulls: np.ndarray) -> np.ndarray: ...


class Targets(NamedTuple):
    """Pairs of a row of the batch and a real coordinate that it selects."""

    rows: np.ndarray
    coordinates: np.ndarray


Pivots = Iterator[tuple[np.ndarray, Pivot]]  # each with the places of the targets that it serves


class Analysis(Protocol):
    """A flat batch of n data sets. A complex parameter is two real coordinates, (re, im)."""

    shape: tuple[int, ...]  # of the batch, as it was given
    mask: np.ndarray  # (n, coordinates)

    @property
    def is_entrywise(self) -> bool:
        """Whether the pivots of all the parameters cost little more than one."""

    def estimate(self, estimator: Estimator) -> np.ndarray:
        """(n, coordinates)."""

    def nulls(self, targets: Targets) -> np.ndarray: ...

    def pivots(self, targets: Targets, selective: bool) -> Pivots:
        """Unless `selective`, as if the selection had not used the data."""


@dataclass(frozen=True)
class Wald:
    """An estimate over its standard error is normal, or else Student's with `freedom`."""

    method: str
    estimates: np.ndarray
    errors: np.ndarray
    freedom: np.ndarray | float = np.inf
    limits: tuple[float, float] = (-np.inf, np.inf)

    def ends(self, tail: float) -> np.ndarray:
        reach = -special.stdtrit(self.freedom, tail) * self.errors
        return np.clip([self.estimates - reach, self.estimates + reach], *self.limits)

    @np.errstate(divide="ignore", invalid="ignore")
    def p_values(self, nulls: np.ndarray) -> np.ndarray:
        return 2 * special.stdtr(self.freedom, -np.abs(self.estimates - nulls) / self.errors)


def alike(table: np.ndarray) -> list[np.ndarray]:
    """The places of each distinct row."""
    if len(table) < 2 or (table == table[0]).all():
        return [np.arange(len(table))] if len(table) else []
    order = np.lexsort(table.T)
    return np.split(order, np.flatnonzero((table[order[1:]] != table[order[:-1]]).any(axis=1)) + 1)
