"""The step that evaluates finite sums term by term. Those with one range share one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath.libmp import NoConvergence

from symcrb.compiler.kernels import approx, doubled
from symcrb.compiler.kernels.approx import EPS, Approx
from symcrb.compiler.kernels.body import SummandGraph, doubling_may_do
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.engine import Engine
from symcrb.compiler.kernels.fallback import Evaluation
from symcrb.compiler.kernels.gather import current_loan
from symcrb.compiler.kernels.gram import CHUNK, Factors, Shape, gram
from symcrb.compiler.kernels.integrals import by_quadrature
from symcrb.compiler.kernels.operations import Node, Operation, Results
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.errors import LimitError
from symcrb.special import ball
from symcrb.special.ball import Ball

MOST_TERMS = 10**9  # in all, for one block of points
_MOST_SMOOTH_TERMS = 2**23  # past this, quadrature is quicker where it applies
_SHORT = 256  # terms, which are never worth quadrature
_MOST_STEPS_IN_MPMATH = 1_000_000  # about 10 seconds
_FEWEST_DOUBLED = 32
_MOST_DOUBLED_TERMS = 2**21  # held at once


@dataclass
class _Gram:
    """The terms that have one weight. Each factor is a position among the body's outputs."""

    left: dict[int, int] = field(default_factory=dict)  # to its row
    right: dict[int, int] = field(default_factory=dict)  # to its column
    results: list[tuple[int, int, int]] = field(default_factory=list)  # position, row, column


class Summation(Operation):
    """Its inputs are the limits, and the body's imports.

    Each term is a product of three of the body's outputs, so that an information matrix needs far
    fewer arrays than it has entries. Sums of the index alone may be too long to add up. They go to
    quadrature: sooner if they are `smooth`.
    """

    costly = True
    tolerant = True  # an undefined import may be in a branch that no term takes

    def __init__(self, body: SummandGraph, build: Callable[..., Engine], *, smooth: bool) -> None:
        self.body, self.build, self.smooth = body, build, smooth
        self.terms: list[tuple[int, int, int]] = []
        self.sums: list[sp.Sum] = []  # left empty if they hold arrays
        self.symbols: dict[sp.Symbol, Node] = {}  # theirs, each with its node outside
        self.in_two_parts: dict[sp.Basic, sp.Basic] = {}  # of those that may leave the doubles
        self._places: dict[Node, int] = {}

    def add(self, *factors: Node) -> int:
        """The position among the results of the sum of a weight times two more factors."""
        for node in factors:
            if self._places.setdefault(node, len(self._places)) == len(self.body.outputs):
                self.body.outputs.append(node)
        weight, left, right = (self._places[node] for node in factors)
        self.terms.append((weight, left, right))
        return len(self.terms) - 1

    @cached_property
    def _grams(self) -> dict[int, _Gram]:
        grams: dict[int, _Gram] = {}
        for weight, left, right in self.terms:
            one = grams.setdefault(weight, _Gram())
            one.left.setdefault(left, len(one.left))
            one.right.setdefault(right, len(one.right))
        for one in grams.values():  # one stack of factors serves both sides, if they are alike
            both = one.left | one.right
            if len(both) < min(len(one.left), len(one.right)) + 3:
                one.left = one.right = {factor: place for place, factor in enumerate(both)}
        for position, (weight, left, right) in enumerate(self.terms):
            one = grams[weight]
            one.results.append((position, one.left[left], one.right[right]))
        return grams

    def width(self) -> int:
        return 4 * len(self.terms)

    @cached_property
    def _quadrature(self) -> Engine:
        return self.build(list(map(by_quadrature, self.sums)), list(self.symbols))

    def _of_symbols(self, imports: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.body.imports, imports, strict=True))
        return [values[node] for node in self.symbols.values()]

    def _is_long(self, counts: np.ndarray) -> np.ndarray:
        long = counts > _SHORT
        terms = counts[long].sum()
        if self.sums and terms > (_MOST_SMOOTH_TERMS if self.smooth else MOST_TERMS):
            return long
        if terms > MOST_TERMS:
            raise LimitError(
                f"these sums have {terms:.3g} terms, over all their points and any sums around "
                f"them, and the limit is {MOST_TERMS:.0e}: evaluate fewer points at a time"
            )
        return np.zeros(counts.shape, bool)

    def plain(self, *values: Any) -> list[Any]:
        return [total.value for total in self._totals(list(map(Approx, values)), bounded=False)]

    def guarded(self, *args: Approx) -> list[Approx]:
        return self._totals(args, bounded=True)

    def _totals(self, args: Sequence[Approx], *, bounded: bool) -> list[Approx]:
        shape = max(arg.value.shape for arg in args)
        first, last, imports = approx.as_real(args[0]), approx.as_real(args[1]), args[2:]
        known = np.ones(shape or 1, bool)
        for end in (first, last):
            known &= (end.reported_error() == 0) & (end.value == np.rint(end.value))
        signed = np.where(known, last.value + 1 - first.value, 0)
        starts, counts = np.where(signed < 0, last.value + 1, first.value), np.abs(signed)
        long = self._is_long(counts)
        known &= long | (np.abs(starts) + counts < 2.0**53)

        values = np.zeros((len(self.terms), known.size), complex)
        errors, kinds = np.zeros(values.shape), np.zeros(len(self.terms), bool)
        for rows, count in self._batches(np.where(known & ~long, counts, 0)):
            point = [arg.at(rows if rows.size > 1 else rows[0]) for arg in imports]
            summed = self._summed(point, starts[rows], count, bounded, kinds)
            values[:, rows], errors[:, rows] = summed
        values[:, signed < 0] *= -1
        if (rows := np.flatnonzero(long)).size:
            point = [arg.at(rows) for arg in self._of_symbols(imports)]
            totals, _ = self._quadrature.guarded(point, Tolerance(), {})
            for i, total in enumerate(totals):
                values[i, rows], errors[i, rows] = total.value, total.reported_error()
                kinds[i] |= total.is_complex
        values[:, ~known] = np.nan
        errors[:, ~known] = np.inf
        return [
            Approx(
                (value if is_complex else value.real).reshape(shape)[()],
                absolute=error.reshape(shape)[()] if error.any() else None,
            )
            for value, error, is_complex in zip(values, errors, kinds, strict=True)
        ]

    @cached_property
    def _block(self) -> int:
        return max(self.body.tape.block_size // CHUNK, 1) * CHUNK

    def _batches(self, counts: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Points that have one number of terms: as many at a time as fill a block."""
        for count in map(int, np.unique(counts[counts > 0])):
            rows = np.flatnonzero(counts == count)
            step = self._block // count if 8 * count <= self._block else 1
            for start in range(0, rows.size, step):
                yield rows[start : start + step], count

    def _summed(
        self,
        imports: Sequence[Approx],
        starts: np.ndarray,
        count: int,
        bounded: bool,
        is_complex: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The value and error of each sum, at these points. It marks those that are complex."""
        if starts.size > 1:
            repeated = np.arange(starts.size).repeat(count)
            imports = [arg.at(repeated) for arg in imports]
        shared: dict[Node, Any] = {}
        blocks = []
        for offset in range(0, count, self._block):
            grid = starts[:, None] + np.arange(offset, min(offset + self._block, count), 1.0)
            index = Approx(grid.ravel(), nonnegative=bool(starts.min() >= 0))
            if bounded:
                outputs = self.body.tape.guarded([index, *imports], shared)
            else:
                found = self.body.tape.plain_within([arg.value for arg in (index, *imports)])
                outputs = list(map(Approx, found))
            with np.errstate(all="ignore"):
                blocks.append(self._block_sums(outputs, (starts.size, grid.shape[1]), bounded))
        is_complex |= np.array([output.is_complex for output in outputs])[self.terms,].any(axis=1)
        with np.errstate(all="ignore"):
            return _joined(*zip(*blocks, strict=True))

    def _block_sums(
        self, outputs: Sequence[Approx], shape: Shape, bounded: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        values = np.empty((len(self.terms), shape[0]), complex)
        errors = np.empty(values.shape)
        for weight, one in self._grams.items():
            left = Factors([outputs[i] for i in one.left], shape)
            right = (
                left if one.right is one.left else Factors([outputs[i] for i in one.right], shape)
            )
            positions, rows, columns = np.transpose(one.results)
            found = gram(outputs[weight], left, right, bounded=bounded)
            values[positions], errors[positions] = (part[:, rows, columns].T for part in found)
        return values, errors

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball | list[Ball]:
        first, last, imports = ball.as_real(args[0]), ball.as_real(args[1]), args[2:]
        if first.error or last.error:
            return ball.LOST
        if not all(mpmath.isint(end.value) or mpmath.isinf(end.value) for end in (first, last)):
            return ball.UNDEFINED
        start, stop = sorted((first.value, last.value + 1))
        if self._is_long(np.array([float(stop - start)]))[0]:
            spare_bits = mpmath.mp.prec if decisive else 0
            return self._quadrature.precise(self._of_symbols(imports), spare_bits)
        if not mpmath.isfinite(stop - start):
            return ball.UNDEFINED

        evaluation = self.body.evaluation(imports, decisive)
        members: Sequence[int] = range(int(start), int(stop))
        totals, depth = [Ball(ball.ZERO)] * len(self.terms), 0.0
        most = _MOST_STEPS_IN_MPMATH // (len(self.body.tape.nodes) + 2 * len(self.terms))
        # While a few members are what holds the total back, only those need the next precision.
        kept, key = current_loan().kept, (self, *(str(complex(arg.value)) for arg in args))
        quick = (doubling_may_do() or kept.pop(key, False)) and len(members) >= _FEWEST_DOUBLED
        bulk: list[Ball] = []
        if (quick or len(members) > most) and max(-start, stop) < 2**53:
            totals, members = self._doubled(imports, members)
            bulk = totals
            depth = math.inf if any(total.error for total in totals) else 0
        for done, member in enumerate(members):
            if all(mpmath.isnan(total.value) for total in totals):
                break
            if done and len(members) > most:
                raise NoConvergence("too many terms need mpmath")
            totals = list(map(_plus, totals, self._terms(evaluation, member)))
            depth = max(depth, evaluation.depth(self.body.outputs))
        if any(
            not total.error <= 4 * part.error for total, part in zip(totals, bulk, strict=False)
        ):
            kept[key] = True
        return Results([-x if last.value < first.value else x for x in totals], depth)

    def _terms(self, evaluation: Evaluation, member: int) -> Iterator[Ball]:
        factors = self.body.in_mpmath(evaluation, member)
        for weight, left, right in ((factors[i] for i in term) for term in self.terms):
            lost = any(map(ball.is_lost, (weight, left, right)))
            yield ball.LOST if lost else weight * left * right

    def _doubled(
        self, imports: Sequence[Ball], members: Sequence[int]
    ) -> tuple[list[Ball], list[int]]:
        """The sums in pairs of doubles, without the members that need more, which are listed."""
        totals, left = [Ball(ball.ZERO)] * len(self.terms), []
        point = list(map(doubled.of_ball, imports))
        size = max(min(self._block // 4, _MOST_DOUBLED_TERMS // len(self.terms)), CHUNK)
        for offset in range(0, len(members), size):
            block = members[offset : offset + size]
            index = np.arange(block[0], block[-1] + 1, 1.0)
            factors = self.body.tape.doubled([Doubled(index), *point])
            with np.errstate(all="ignore"):
                pairs = {term[:2] for term in self.terms}
                weighted = {(w, i): doubled.multiply(factors[w], factors[i]) for w, i in pairs}
                products = (doubled.multiply(weighted[w, i], factors[j]) for w, i, j in self.terms)
                terms = [doubled.spread(product, index.shape) for product in products]
                sound = np.all(list(map(_is_sound, terms)), axis=0)
                kept = terms if sound.all() else [term.at(sound) for term in terms]
                totals = list(map(_plus, totals, map(doubled.total, kept)))
            left += index[~sound].astype(int).tolist()
        return totals, left


def _plus(total: Ball, term: Ball) -> Ball:
    return ball.LOST if ball.is_lost(total) or ball.is_lost(term) else total + term


def _is_sound(terms: Doubled) -> np.ndarray:
    """Whether each is in range, and not so far off that it would spoil the sum."""
    size, error = np.abs(terms.high), terms.rounded().error()
    finite = (size < 1e290) & (error < np.inf)
    return finite & (error <= 1e-9 * size.max(where=finite, initial=0.0) + 1e-280)


def _joined(values: Sequence[np.ndarray], errors: Sequence[np.ndarray]) -> tuple[Any, Any]:
    """The totals of the blocks."""
    if len(values) == 1:
        return values[0], errors[0]
    parts, error = np.stack(values, axis=-1), np.sum(errors, axis=0)
    size = np.abs(parts).sum(axis=-1)
    return parts.sum(axis=-1), np.where(
        (error == 0) & (size < 2.0**52), 0.0, error + 8 * EPS * size
    )
