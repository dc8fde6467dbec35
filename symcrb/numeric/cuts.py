"""Cut a variable's domain wherever a condition changes, or an integrand kinks or peaks."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import switches
from symcrb.algebra.terms import depends, polynomial
from symcrb.errors import NoFormulaError
from symcrb.kernels import Program
from symcrb.numeric.roots import Function, sign_changes
from symcrb.symbolic.unsolved import Measure, outermost


class Cells(NamedTuple):
    """Each row's stretches from lo to hi, inclusive for integers. Unused ones have lo > hi."""

    lo: np.ndarray
    hi: np.ndarray
    inside: np.ndarray  # a point in each
    blur: np.ndarray  # the rounding error of its two ends, together


class Cuts:
    """For a measure, and any other expressions in its variable."""

    def __init__(
        self, measure: Measure, others: Sequence[sp.Basic], args: Sequence[sp.Symbol]
    ) -> None:
        self.measure, x = measure, measure.variable
        known, unknown = _solved(measure, others)
        lines = (
            polynomial(node, x) for node in measure.log_weight.atoms(sp.Add) if depends(node, x)
        )
        centres = {-line[0] / line[1] for line in lines if line and len(line) == 2}
        centres = centres or {sp.S.Zero}  # or a far cut would be the only place to look from
        marks = [mark for mark in sp.ordered(centres - known) if mark.free_symbols <= set(args)]
        marks = [mark for mark in marks if not mark.has(Measure)]
        self.edges = 2 + len(known)  # marks come last: they may be inexact at no cost
        self.places = Program([measure.lo, measure.hi, *sp.ordered(known), *marks], args)
        self.gaps = {gap: Program([gap], [*args, x]) for gap in sp.ordered(unknown)}
        self.weight = Program([measure.ceiling], [*args, x]) if unknown else None

    def __call__(self, arrays: Sequence[np.ndarray], count: int, careful: bool) -> Cells:
        found = (
            self.places.settle(*arrays, rtol=1e-14) if careful else self.places.estimate(*arrays)
        )
        places, blur = (
            np.stack([np.broadcast_to(c, count) for c in part], axis=1) for part in found
        )
        blur = np.where(np.isfinite(places) & (np.arange(places.shape[1]) < self.edges), blur, 0.0)
        lo, hi = places[:, :1], places[:, 1:2]
        for gap, program in self.gaps.items():
            anchors = np.sort(np.clip(np.where(np.isnan(places), lo, places), lo, hi))
            assert self.weight is not None
            functions = row_function(program, arrays), row_function(self.weight, arrays)
            roots, widths = sign_changes(*functions, anchors, str(gap))
            places, blur = np.c_[places, roots], np.c_[blur, widths]
        if (
            self.measure.discrete
        ):  # the integer nearest to a cut stands alone, so rounding is harmless
            places, hi = np.c_[np.round(places), np.round(places) + 1], hi + 1
            blur = np.zeros_like(places)
        blur = np.where((places >= lo) & (places <= hi), blur, 0.0)
        places = np.clip(np.where(np.isnan(places), lo, places), lo, hi)
        order = np.argsort(places)
        places, blur = (np.take_along_axis(a, order, axis=1) for a in (places, blur))
        return _cells(
            places[:, :-1], places[:, 1:], blur[:, :-1] + blur[:, 1:], self.measure.discrete
        )


def _cells(lo: np.ndarray, hi: np.ndarray, blur: np.ndarray, discrete: bool) -> Cells:
    reach = np.where(
        np.isfinite(lo), lo + 1 + np.abs(lo), np.where(np.isfinite(hi), hi - 1 - np.abs(hi), 0)
    )
    inside = np.where(np.isfinite(hi - lo), lo + (hi - lo) / 2, reach)
    used = lo < hi
    inside = np.where(used, np.floor(inside) if discrete else inside, np.nan)
    return Cells(np.where(used, lo, 1.0), np.where(used, hi - discrete, 0.0), inside, blur)


def row_function(program: Program, arrays: Sequence[np.ndarray]) -> Function:
    def at(rows: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (value,), (error,) = program.estimate(*(array[rows] for array in arrays), x)
        return value, error

    return at


def is_jagged(gap: sp.Basic, measure: Measure) -> bool:
    """On the integers such a condition is tested term by term."""
    nodes = gap.atoms(sp.Mod, sp.floor, sp.ceiling, sp.sin, sp.cos, sp.Pow)
    rough = (node for node in nodes if not node.is_Pow or node.base.is_negative)
    return measure.discrete and any(depends(node, measure.variable) for node in rough)


def _solved(measure: Measure, others: Sequence[sp.Basic]) -> tuple[set[sp.Expr], set[sp.Expr]]:
    """The cuts that have a formula, and the functions whose roots are the others."""
    x, everything = measure.variable, sp.Tuple(measure.log_weight, measure.condition, *others)
    gaps = switches(everything, x)
    for inner in outermost(everything, Measure):
        # An inner integral kinks where two of its own cuts meet.
        ends = _solved(inner, ())[0] | {end for end in (inner.lo, inner.hi) if end.is_finite}
        gaps |= {a - b for a, b in combinations(sp.ordered(ends), 2) if depends(a - b, x)}
    visible = everything.free_symbols | {x}
    known, unknown = set(), set()
    for gap in gaps:
        if gap.free_symbols <= visible and not gap.has(Measure) and not is_jagged(gap, measure):
            try:
                found = thresholds(sp.Gt(gap, 0, evaluate=False), x, discrete=False)
                known |= {atom.args[0] for atom in found.atoms(Above)}
            except NoFormulaError:
                unknown.add(gap)
    return known, unknown
