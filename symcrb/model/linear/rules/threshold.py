"""Thresholding of each column's projection."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.constants import read_constant
from symcrb.model.linear.rules import lines
from symcrb.model.linear.rules.rule import (
    Cutoff,
    Data,
    Hurdles,
    Observed,
    Region,
    Rss,
    Rule,
    squared,
)
from symcrb.model.selection import Support


class Threshold(Rule):
    """`Threshold(c)` selects each m with `abs(a_m'x) > c`. The columns are not normalised."""

    def __init__(self, c: float | sp.Expr) -> None:
        self.c = read_constant(c, "the threshold")
        self.expressions = (self.c,)
        if self.c.is_negative:
            raise ModelError(f"the threshold must not be negative, but is {self.c}")

    def label(self, data: Data) -> np.ndarray:
        return np.abs(data.projections) > Cutoff(self.c).at(data.constants)

    def by_definition(self, seen: Observed) -> np.ndarray:
        return np.abs(seen.x @ seen.A.conj()) > seen.number(self.c)

    def regions(self, data: Data) -> Callable[[np.ndarray], Region]:
        return partial(Exceedances, float(Cutoff(self.c).at(data.constants)))

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        return lines.exceeding(data.line(direction), self.hurdles(data).levels, self.label(data)[0])

    def hurdles(self, data: Data) -> Hurdles:
        return Hurdles(Cutoff(self.c).at(data.constants))

    def threshold(self, orthogonal: bool) -> Cutoff:
        return Cutoff(self.c)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Rss) -> sp.Basic:
        tests = (squared(p) > self.c**2 if p.has(sp.I) else abs(p) > self.c for p in projections)
        return sp.And(*(test if m in support else ~test for m, test in enumerate(tests)))

    def __repr__(self) -> str:
        return f"Threshold({self.c})"


class Exceedances(NamedTuple):
    level: float
    selected: np.ndarray

    def features(self, projections: np.ndarray, x: np.ndarray) -> np.ndarray:
        return projections

    def passes(self, selected: float) -> float:
        return 1

    def contains(self, features: np.ndarray, residual: float) -> bool:
        wrong, limit = 0, self.level**2
        for m in range(len(features)):  # counting vectorises, and an early exit would not
            p = features[m]
            wrong += (p.real * p.real + p.imag * p.imag > limit) != self.selected[m]
        return wrong == 0
