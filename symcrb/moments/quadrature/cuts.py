"""Cut a variable's domain wherever a condition changes, or an integrand kinks or peaks."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import first_kink, switches
from symcrb.algebra.singular import nodes
from symcrb.algebra.terms import depends, linear_roots
from symcrb.compiler.integration.roots import anchors_of, rough_zeros
from symcrb.compiler.kernels import Program
from symcrb.compiler.kernels.breakpoints import Breakpoints, breakpoints, log_envelope
from symcrb.errors import NoFormulaError
from symcrb.moments.formula.unsolved import INNER_LAWS, Measure, is_closed, outermost, undisguised
from symcrb.moments.quadrature.roots import Arrays, Edges, Gap, KnownEdge, row_function, two_sum
from symcrb.special import BallWindow, NormalGap, NormalWindow
from symcrb.special.window import Window

_HARMLESS = 1e-11  # the change in the log weight across an edge's blur


class Segments(NamedTuple):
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
        guides = breakpoints(sp.Tuple(*(sp.sign(gap, evaluate=False) for gap in unknown)), x)

        def usable(exprs: Iterable[sp.Expr]) -> list[sp.Expr]:
            return [e for e in sp.ordered(exprs) if e.free_symbols <= {*args, x} and is_closed(e)]

        edges = [measure.lo, measure.hi, *sp.ordered(known)]
        marks = usable(set(found.places) - set(edges))
        self.known = [KnownEdge(edge, args) for edge in edges]
        self.terms = Program([term for edge in self.known for term in edge.terms], args)
        self.marks = Program(marks, args)
        self.searched = [Program([function], [*args, x]) for function in usable(found.searched)]
        self.gaps = [Gap(gap, args, x) for gap in sp.ordered(unknown)]
        self.guides = Program(usable(guides.places), args)  # where a brief change of sign may hide
        self._args = [*args, x]
        self._statistics = usable(g for g in others if isinstance(g, sp.Expr))

    @cached_property
    def _size(self) -> Program:
        swing = sp.log(1 + sp.Add(*(g**2 for g in self._statistics)))
        return Program([self.measure.ceiling + swing], self._args)

    @cached_property
    def _weight(self) -> Program:
        return Program([log_envelope(self.measure.ceiling, self.measure.variable)], self._args)

    def __call__(self, arrays: Arrays, count: int, careful: bool, fine: bool = False) -> Segments:
        """Only `fine` cells have ends with more digits than a double."""

        def table(columns: Arrays) -> np.ndarray:
            rows = np.array([np.broadcast_to(column, count) for column in columns])
            return rows.reshape(len(columns), count).T

        found = self.terms.settle(*arrays, rtol=1e-14) if careful else self.terms.estimate(*arrays)
        if not np.isfinite(table(found[1])).all():  # an edge that float64 lost is still there
            found = self.terms.settle(*arrays, rtol=1e-8)
        with np.errstate(all="ignore"):
            terms = zip(*found, strict=True)
            edges = Edges(*map(table, zip(*(e.summed(terms) for e in self.known), strict=True)))
            owners: list[KnownEdge | Gap] = [*self.known]
            known, marks = edges.place, table(self.marks.estimate(*arrays)[0])
            if self.searched:
                functions = [row_function(program, arrays) for program in self.searched]
                size, calm = (row_function(log, arrays) for log in (self._size, self._weight))
                marks = np.c_[marks, rough_zeros(functions, size, calm, np.c_[known, marks])]
            for gap in self.gaps:
                anchors = anchors_of(np.c_[known, marks, table(self.guides.estimate(*arrays)[0])])
                roots = gap.roots(arrays, row_function(self._weight, arrays), anchors)
                edges = Edges(*map(np.hstack, zip(edges, roots, strict=True)))
                owners += [gap] * roots.place.shape[1]
            inside = (edges.place >= known[:, :1]) & (edges.place <= known[:, 1:2])
            edges.blur[~(inside & np.isfinite(edges.place))] = 0
            if fine and not self.measure.discrete:
                self._sharpen(edges, owners, arrays, careful)
            else:
                edges.shift[:] = edges.blur[:] = 0
            return _segments(edges, marks, self.measure.discrete)

    def _sharpen(
        self, edges: Edges, owners: Sequence[KnownEdge | Gap], arrays: Arrays, careful: bool
    ) -> None:
        """Refine each edge whose error matters to the weight, or nears the next edge."""
        rows, columns = np.nonzero(edges.blur > 0)
        place, blur = edges.place[rows, columns], edges.blur[rows, columns]
        due = np.ones(rows.size, bool)
        if rows.size and not careful:
            nearby = place + np.outer([-1, 0, 1], blur / _HARMLESS)
            (level,) = self._weight.plain(*(array[rows] for array in arrays), nearby)
            change = np.nan_to_num(np.abs(np.diff(level, axis=0)), posinf=0).max(axis=0)
            due = change > 1 + np.abs(level[1]) / 100  # deep in a tail, rounding hides the blur
            due |= _room(edges)[rows, columns] < blur / _HARMLESS
        for owner in dict.fromkeys(owners[column] for column in np.unique(columns[due])):
            own = due & np.array([other is owner for other in owners])[columns]
            at = rows[own], columns[own]
            edges.shift[at], edges.blur[at] = owner.sharpened(
                [array[rows[own]] for array in arrays], place[own], blur[own]
            )


def _room(edges: Edges) -> np.ndarray:
    """From each edge to the nearer of its neighbours, unless that is the same point."""
    order = np.lexsort((edges.shift, edges.place))
    gaps = sum(np.diff(np.take_along_axis(part, order, axis=1)) for part in edges[:2])
    gaps = np.pad(np.where(gaps > 0, gaps, np.inf), [(0, 0), (1, 1)], constant_values=np.inf)
    room = np.empty_like(edges.place)
    np.put_along_axis(room, order, np.minimum(gaps[:, 1:], gaps[:, :-1]), axis=1)
    return room


def _segments(edges: Edges, marks: np.ndarray, discrete: bool) -> Segments:
    """The first two edges are the domain's. Marks may be anywhere at no cost, so have no blur."""
    nothing = np.zeros_like(marks)
    table = np.concatenate(
        [[*two_sum(edges.place, edges.shift), edges.blur], [marks, nothing, nothing]], axis=-1
    )
    if discrete:  # the integer nearest to a cut stands alone, so rounding is harmless
        whole = np.round(table[0])
        places = np.c_[whole[:, :1], whole[:, 1:2] + 1, whole, whole + 1]
        table = np.array([places, *np.zeros((2, *places.shape))])
    for end, inward in (table[..., :1].copy(), 1), (table[..., 1:2].copy(), -1):
        beyond = inward * (table - end)[:2].sum(axis=0) < 0
        table = np.where(beyond | np.isnan(table[0]), end, table)
    table = np.take_along_axis(table, np.lexsort(table[1::-1])[None], axis=-1)
    (lo, hi), shift, blur = np.stack([table[..., :-1], table[..., 1:]], axis=1)
    reach = np.where(
        np.isfinite(lo), lo + 1 + np.abs(lo), np.where(np.isfinite(hi), hi - 1 - np.abs(hi), 0)
    )
    inside = np.where(np.isfinite(hi - lo), lo + (hi - lo) / 2, reach)
    used = (lo < hi) | (shift[0] < shift[1])
    inside = np.where(used, np.floor(inside) if discrete else inside, np.nan)
    return Segments(
        np.where(used, lo, 1.0), np.where(used, hi - discrete, 0.0), inside, shift, blur
    )


def _landmarks(measure: Measure, others: Sequence[sp.Basic]) -> Breakpoints:
    """Those of the weight and the statistics, and the centres of the weight's linear parts."""
    x, statistics = measure.variable, [g for g in others if isinstance(g, sp.Expr)]
    # An inner variable's law is too large to differentiate, and turns only where its windows do.
    own_terms = (term for term in sp.Add.make_args(measure.ceiling) if not term.has(*INNER_LAWS))
    found = breakpoints(sp.Tuple(sp.exp(sp.Add(*own_terms), evaluate=False)), x)
    parts = list(nodes(sp.Tuple(measure.ceiling, *statistics), Measure))
    turns = {sp.sign(gap, evaluate=False) for node in parts for gap in _from_centre(node)}
    inside = nodes(sp.Tuple(*statistics), Measure)
    functions = (node for node in inside if isinstance(node, sp.Function | sp.Sum))
    plain = (f for f in functions if not f.has(Measure, sp.Piecewise, *INNER_LAWS))
    more = breakpoints(sp.Tuple(*sp.ordered(plain)), x)
    steps = breakpoints(sp.Tuple(*sp.ordered(filter(is_closed, turns))), x)
    searched = {*found.searched, *more.searched}
    searched.update(g for g in steps.searched if first_kink(g, x) is None)  # kinks are cuts already
    sums = (node for node in measure.log_weight.atoms(sp.Add) if depends(node, x))
    centres = linear_roots(sums, x) or [sp.S.Zero]  # else every cut might lie far from the mass
    places = {*centres, *found.places, *more.places, *steps.places}
    for nested in outermost(sp.Tuple(measure.log_weight, *statistics), Measure):
        # An inner integral steps or peaks where one of its edges passes one of its landmarks.
        ends = {*_solved(nested, ())[0], *_landmarks(nested, ()).places}
        meetings = (sp.sign(a - b, evaluate=False) for a, b in combinations(ends, 2))
        places.update(breakpoints(sp.Tuple(*meetings), x).places)
    return Breakpoints(tuple(places), tuple(searched), found.is_mixture)


def _from_centre(window: sp.Basic) -> list[sp.Expr]:
    """How far each end of a window lies from the mean of its variable."""
    if isinstance(window, BallWindow):
        _, order, noncentrality, level, _ = window.args
        return [level - 2 * order - noncentrality]
    if not isinstance(window, Window):
        return []
    is_normal = isinstance(window, NormalWindow | NormalGap)
    mean = window.args[1] if is_normal else window.law(*window.params).mean
    return [end - mean for end in window.args[-2:] if not end.is_infinite]


def is_jagged(gap: sp.Basic, measure: Measure) -> bool:
    """On the integers such a condition is tested term by term."""
    found = gap.atoms(sp.Mod, sp.floor, sp.ceiling, sp.sin, sp.cos, sp.Pow)
    rough = (node for node in found if not node.is_Pow or node.base.is_negative)
    return measure.discrete and any(depends(node, measure.variable) for node in rough)


def _solved(measure: Measure, others: Sequence[sp.Basic]) -> tuple[set[sp.Expr], set[sp.Expr]]:
    """The cuts that have a formula, and the functions whose roots are the others."""
    x, everything = measure.variable, sp.Tuple(measure.log_weight, measure.condition, *others)
    gaps = set(map(undisguised, switches(everything, x)))  # some come from inside inner measures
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
