"""Thresholding of each column's projection."""

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.constants import read_constant
from symcrb.model.linear.rules.rule import Cutoff, Data, Observed, Rss, Rule, squared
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

    def threshold(self, orthogonal: bool) -> Cutoff:
        return Cutoff(self.c)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Rss) -> sp.Basic:
        tests = (squared(p) > self.c**2 if p.has(sp.I) else abs(p) > self.c for p in projections)
        return sp.And(*(test if m in support else ~test for m, test in enumerate(tests)))

    def __repr__(self) -> str:
        return f"Threshold({self.c})"
