"""Cut a variable's domain wherever a condition changes, or an integrand kinks or peaks."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import switches
from symcrb.algebra.terms import depends, polynomial
from symcrb.errors import NoFormulaError
from symcrb.integration.roots import anchors_of, rough_zeros
from symcrb.kernels import Program
from symcrb.kernels.landmarks import Landmarks, envelope, landmarks
from symcrb.numeric.roots import Arrays, Edges, Gap, KnownEdge, row_function
from symcrb.symbolic.unsolved import Measure, is_closed, outermost

_HARMLESS = 1e-11  # the change in the log weight across an edge's blur


class Cells(NamedTuple):
    """Each row's stretches from lo to hi, inclusive for integers. Unused ones have lo > hi."""

    lo: np.ndarray
    hi: np.ndarray
    inside: np.ndarray  # a point in each
    shift: np.ndarray  # of the two ends, on a first axis, as for `Edges`
    blur: np.ndarray


class Cuts:
    """For a measure, and any other expressions in its variable."""

    def __init__(
        self, measure: Measure, others: Sequence[sp.Basic], args: Sequence[sp.Symbol]
    ) -> None:
        self.measure, x = measure, measure.variable
        known, unknown = _solved(measure, others)
        found = _landmarks(measure, others)
        found = found.on_integers(x) if measure.discrete else found
        guides = landmarks(sp.Tuple(*(sp.sign(gap, evaluate=False) for gap in unknown)), x)

        def usable(exprs: Iterable[sp.Expr]) -> list[sp.Expr]:
            return [e for e in sp.ordered(exprs) if e.free_symbols <= {*args, x} and is_closed(e)]

        edges = [measure.lo, measure.hi, *sp.ordered(known)]
        marks = usable(set(found.places) - set(edges))
        self.known = [KnownEdge(edge, args) for edge in edges]
        self.edges, self.marks = Program(edges, args), Program(marks, args)
        self.searched = [Program([function], [*args, x]) for function in usable(found.searched)]
        self.gaps = [Gap(gap, args, x) for gap in sp.ordered(unknown)]
        self.guides = Program(usable(guides.places), args)  # where a gap may swing briefly
        self._args = [*args, x]

    @cached_property
    def _weight(self) -> Program:
        return Program([envelope(self.measure.ceiling, self.measure.variable)], self._args)

    def __call__(self, arrays: Arrays, count: int, careful: bool) -> Cells:
        def table(columns: Arrays) -> np.ndarray:
            return (
                np.array([np.broadcast_to(c, count) for c in columns])
                .reshape(len(columns), count)
                .T
            )

        found = self.edges.settle(*arrays, rtol=1e-14) if careful else self.edges.estimate(*arrays)
        place, blur = map(table, found)
        edges = Edges(place, np.zeros_like(place), blur)
        owners: list[KnownEdge | Gap] = [*self.known]
        marks = table(self.marks.estimate(*arrays)[0])
        if self.searched:
            functions = [row_function(program, arrays) for program in self.searched]
            weight = row_function(self._weight, arrays)
            marks = np.c_[marks, rough_zeros(functions, weight, np.c_[place, marks])]
        for gap in self.gaps:
            guides = table(self.guides.estimate(*arrays)[0])
            anchors = anchors_of(np.c_[place, marks, guides])
            roots = gap.roots(arrays, row_function(self._weight, arrays), anchors)
            edges = Edges(*map(np.hstack, zip(edges, roots, strict=True)))
            owners += [gap] * roots.place.shape[1]
        with np.errstate(all="ignore"):
            inside = (edges.place >= place[:, :1]) & (edges.place <= place[:, 1:2])
            edges.blur[~(inside & np.isfinite(edges.place)) | self.measure.discrete] = 0
            self._sharpen(edges, owners, arrays, careful)
            return _cells(edges, marks, self.measure.discrete)

    def _sharpen(
        self, edges: Edges, owners: Sequence[KnownEdge | Gap], arrays: Arrays, careful: bool
    ) -> None:
        rows, columns = np.nonzero(edges.blur > 0)
        place, blur = edges.place[rows, columns], edges.blur[rows, columns]
        due = np.ones(rows.size, bool)
        if rows.size and not careful:
            nearby = place + np.outer([-1, 0, 1], blur / _HARMLESS)
            (level,) = self._weight.plain(*(array[rows] for array in arrays), nearby)
            change = np.nan_to_num(np.abs(np.diff(level, axis=0)), posinf=0).max(axis=0)
            due = change > 1 + np.abs(level[1]) / 100  # deep in a tail, rounding hides the blur
        for owner in dict.fromkeys(owners[column] for column in np.unique(columns[due])):
            own = due & np.array([other is owner for other in owners])[columns]
            at = rows[own], columns[own]
            edges.shift[at], edges.blur[at] = owner.sharpened(
                [array[rows[own]] for array in arrays], place[own], blur[own]
            )


def _cells(edges: Edges, marks: np.ndarray, discrete: bool) -> Cells:
    """Marks may be anywhere at no cost, so they have no blur, and give way to an edge nearby."""
    place = np.c_[edges.place, marks]
    shift, blur = (np.c_[part, np.zeros_like(marks)] for part in edges[1:])
    is_edge = np.broadcast_to(np.arange(place.shape[1]) < edges.place.shape[1], place.shape)
    lo, hi = place[:, :1], place[:, 1:2]
    if discrete:  # the integer nearest to a cut stands alone, so rounding is harmless
        place, hi = np.c_[np.round(place), np.round(place) + 1], hi + 1
        shift, blur, is_edge = (np.tile(part, 2) for part in (shift, blur, is_edge))
    is_edge = is_edge & (place >= lo) & (place <= hi)
    place = np.clip(np.where(np.isnan(place), lo, place), lo, hi)
    order = np.argsort(place)
    place, shift, blur, is_edge = (
        np.take_along_axis(part, order, axis=1) for part in (place, shift, blur, is_edge)
    )
    # Of the edges that are one double, each stretch ends at the one nearest to it.
    step = np.arange(place.shape[1])
    below = np.maximum.accumulate(np.where(is_edge, step, 0), axis=1)
    above = np.minimum.accumulate(np.where(is_edge, step, step[-1])[:, ::-1], axis=1)[:, ::-1]
    ends = []
    for edge in below, above:
        at, *parts = (np.take_along_axis(part, edge, axis=1) for part in (place, shift, blur))
        place = np.where(np.abs(place - at) <= 4 * (np.abs(parts[0]) + parts[1]), at, place)
        ends.append((at, np.array(parts)))
    lower, upper = (np.where(at == place, parts, 0.0) for at, parts in ends)
    shift, blur = np.stack([lower[..., :-1], upper[..., 1:]], axis=1)
    lo, hi = place[:, :-1], place[:, 1:]
    reach = np.where(
        np.isfinite(lo), lo + 1 + np.abs(lo), np.where(np.isfinite(hi), hi - 1 - np.abs(hi), 0)
    )
    inside = np.where(np.isfinite(hi - lo), lo + (hi - lo) / 2, reach)
    used = lo < hi
    inside = np.where(used, np.floor(inside) if discrete else inside, np.nan)
    return Cells(np.where(used, lo, 1.0), np.where(used, hi - discrete, 0.0), inside, shift, blur)


def _landmarks(measure: Measure, others: Sequence[sp.Basic]) -> Landmarks:
    """Those of the weight and the statistics, and the centres of the weight's linear parts."""
    x, statistics = measure.variable, [g for g in others if isinstance(g, sp.Expr)]
    weight = sp.exp(measure.ceiling, evaluate=False)
    found = landmarks(sp.Tuple(weight), x)
    inner = (node for g in statistics for node in g.atoms(sp.Function) if is_closed(node))
    more = landmarks(sp.Tuple(*sp.ordered(inner)), x)
    lines = (polynomial(node, x) for node in measure.log_weight.atoms(sp.Add) if depends(node, x))
    centres = {-line[0] / line[1] for line in lines if line and len(line) == 2}
    centres = centres or {sp.S.Zero}  # or a far cut would be the only place to look from
    places = {*centres, *found.places, *more.places}
    for nested in outermost(sp.Tuple(measure.log_weight, *statistics), Measure):
        # An inner integral steps or peaks where one of its edges passes one of its landmarks.
        own = _landmarks(nested, ())
        if found.is_mixture or own.is_mixture:
            ends = {*_solved(nested, ())[0], *own.places}
            meetings = (sp.sign(a - b, evaluate=False) for a, b in combinations(ends, 2))
            places.update(landmarks(sp.Tuple(*meetings), x).places)
    return Landmarks(tuple(places), tuple({*found.searched, *more.searched}), found.is_mixture)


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
