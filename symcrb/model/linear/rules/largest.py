"""Keeping the largest projections."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.linear.rules.rule import (
    Data,
    FixedSize,
    Hurdles,
    Observed,
    Ranking,
    Region,
    Rss,
    squared,
)
from symcrb.model.linear.symbols import Numbered
from symcrb.model.selection import Support


class Largest(FixedSize):
    """`Largest(k)` selects the k largest `abs(a_m'x)`; with `signed`, the k largest `a_m'x`."""

    def __init__(self, k: int, signed: bool = False) -> None:
        super().__init__(k)
        self.signed = bool(signed)

    def _fit(self, params: Numbered, rows: int, sigma: sp.Expr | None) -> None:
        if self.k > self.size:
            raise ModelError(f"{self!r} cannot select from the {self.size} columns of A")
        if self.signed and not params[0].is_real:
            raise ModelError("complex projections have no order: use Largest(k) with signed=False")

    def label(self, data: Data) -> np.ndarray:
        return Ranking(self.k, self.signed).label(data.projections)

    def by_definition(self, seen: Observed) -> np.ndarray:
        projections = seen.x @ seen.A.conj()
        sizes = projections.real if self.signed else np.abs(projections)
        return np.argsort(np.argsort(-sizes, axis=1, kind="stable"), axis=1) < self.k

    def regions(self, data: Data) -> Callable[[np.ndarray], Region]:
        return lambda selected: Leaders(np.flatnonzero(selected), self.signed)

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        return self.ranking().on_line(data.line(direction))

    def hurdles(self, data: Data) -> Hurdles:
        return self.ranking().hurdles(data.projections)

    def ranking(self) -> Ranking:
        return Ranking(self.k, self.signed)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Rss) -> sp.Basic:
        sizes = [p if self.signed else squared(p) if p.has(sp.I) else abs(p) for p in projections]
        others = [m for m in range(self.size) if m not in support]
        return sp.And(*(_beats(sizes[m], sizes[j], m < j) for m in support for j in others))

    def __repr__(self) -> str:
        return f"Largest({self.k}{', signed=True' * self.signed})"


class Leaders(NamedTuple):
    support: np.ndarray
    signed: bool

    def features(self, projections: np.ndarray, x: np.ndarray) -> np.ndarray:
        return projections

    def passes(self, selected: float) -> float:
        return 1

    def contains(self, features: np.ndarray, residual: float) -> bool:
        def size(p: complex) -> float:
            return p.real if self.signed else p.real * p.real + p.imag * p.imag

        least, last, ahead = np.inf, 0, 0
        for m in self.support:
            if size(features[m]) <= least:
                least, last = size(features[m]), m
        for m in range(len(features)):
            ahead += (size(features[m]) > least) | ((size(features[m]) == least) & (m <= last))
        return ahead == len(self.support)


def _beats(size: sp.Expr, other: sp.Expr, wins_ties: bool) -> sp.Basic:
    return size >= other if wins_ties else size > other
