"""The step that evaluates finite sums term by term. Those with one range share one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath.libmp import NoConvergence

from symcrb.compiler.kernels import approx, doubled
from symcrb.compiler.kernels.approx import EPS, SMALLEST, Approx
from symcrb.compiler.kernels.body import Body, doubling_may_do
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.engine import Engine
from symcrb.compiler.kernels.fallback import Evaluation
from symcrb.compiler.kernels.integrals import by_quadrature
from symcrb.compiler.kernels.operations import Node, Operation, Results
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.errors import LimitError
from symcrb.special import ball
from symcrb.special.ball import Ball

MOST_TERMS = 10**9  # in all, for one block of points
_MOST_SMOOTH_TERMS = 2**23  # past this, quadrature is quicker where it applies
_SHORT = 256  # terms, which are never worth quadrature
_MOST_STEPS_IN_MPMATH = 2_000_000  # about 20 seconds
_FEWEST_DOUBLED = 32
_BLOCK = 16_384
_CHUNK = 128  # terms of one dot product. Those are added pairwise, so rounding does not pile up
_ROUNDINGS = 64


class Summation(Operation):
    """Its inputs are the limits, and the body's imports.

    Each term is a product of two of the body's outputs, so that a sum is a dot product and an
    information matrix needs far fewer arrays than it has entries. Sums of the index alone may be
    too long for that. They go to quadrature: sooner if they are `smooth`.
    """

    tolerant = True  # an undefined import may be in a branch that no term takes

    def __init__(self, body: Body, build: Callable[..., Engine], *, smooth: bool) -> None:
        self.body, self.build, self.smooth = body, build, smooth
        self.pairs: list[tuple[int, int]] = []
        self.sums: list[sp.Sum] = []  # left empty if they hold arrays
        self.symbols: dict[sp.Symbol, Node] = {}  # theirs, each with its node outside
        self._places: dict[Node, int] = {}

    def add(self, left: Node, right: Node) -> int:
        """The position of the sum of that product among the results."""
        for node in (left, right):
            if self._places.setdefault(node, len(self._places)) == len(self.body.outputs):
                self.body.outputs.append(node)
        self.pairs.append((self._places[left], self._places[right]))
        return len(self.pairs) - 1

    def width(self) -> int:
        return 4 * len(self.pairs)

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

        values = np.zeros((len(self.pairs), known.size), complex)
        errors, kinds = np.zeros(values.shape), np.zeros(len(self.pairs), bool)

        def put(rows: np.ndarray, totals: Sequence[tuple[Any, Any]]) -> None:
            for i, (value, error) in enumerate(totals):
                values[i, rows], errors[i, rows] = value, error
                kinds[i] |= value.dtype.kind == "c"

        for rows, count in self._batches(np.where(known & ~long, counts, 0)):
            where = rows if rows.size > 1 else rows[0]
            put(
                rows, self._summed([arg.at(where) for arg in imports], starts[rows], count, bounded)
            )
        values[:, signed < 0] *= -1
        if (rows := np.flatnonzero(long)).size:
            point = [arg.at(rows) for arg in self._of_symbols(imports)]
            totals, _ = self._quadrature.guarded(point, Tolerance(), {})
            put(rows, [(total.value, total.reported_error()) for total in totals])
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
        return min(_BLOCK, max(self.body.tape.block_size // _CHUNK, 1) * _CHUNK)

    def _batches(self, counts: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Points that have one number of terms: as many at a time as fill a block."""
        for count in map(int, np.unique(counts[counts > 0])):
            rows = np.flatnonzero(counts == count)
            step = self._block // count if 4 * count <= self._block else 1
            for start in range(0, rows.size, step):
                yield rows[start : start + step], count

    def _summed(
        self, imports: Sequence[Approx], starts: np.ndarray, count: int, bounded: bool
    ) -> list[tuple[Any, Any]]:
        """The value and error of each sum, at these points."""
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
                outputs = list(map(Approx, self._plain([index, *imports])))
            factors = [_Factor(output, grid.shape) for output in outputs]
            with np.errstate(all="ignore"):
                blocks.append([factors[i].dot(factors[j], bounded) for i, j in self.pairs])
        with np.errstate(all="ignore"):
            return [_joined(parts) for parts in zip(*blocks, strict=True)]

    def _plain(self, args: Sequence[Approx]) -> list[Any]:
        values, overflowed = self.body.tape.plain([arg.value for arg in args])
        if overflowed:
            np.exp(np.float64(1000))  # raises NumPy's flag again, for the tape outside
        return values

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
        totals, depth = [Ball(ball.ZERO)] * len(self.pairs), 0.0
        most = _MOST_STEPS_IN_MPMATH // (len(self.body.tape.nodes) + 2 * len(self.pairs))
        quick = doubling_may_do() and len(members) >= _FEWEST_DOUBLED
        if (quick or len(members) > most) and max(-start, stop) < 2**53:
            totals, members = self._doubled(imports, members)
            depth = math.inf if any(total.error for total in totals) else 0
        for done, member in enumerate(members):
            if all(mpmath.isnan(total.value) for total in totals):
                break
            if done and len(members) > most:
                raise NoConvergence("too many terms need mpmath")
            totals = list(map(_plus, totals, self._terms(evaluation, member)))
            depth = max(depth, evaluation.depth(self.body.outputs))
        return Results([-x if last.value < first.value else x for x in totals], depth)

    def _terms(self, evaluation: Evaluation, member: int) -> Iterator[Ball]:
        factors = self.body.in_mpmath(evaluation, member)
        for i, j in self.pairs:
            lost = ball.is_lost(factors[i]) or ball.is_lost(factors[j])
            yield ball.LOST if lost else factors[i] * factors[j]

    def _doubled(
        self, imports: Sequence[Ball], members: Sequence[int]
    ) -> tuple[list[Ball], list[int]]:
        """The sums in pairs of doubles, without the members that need more, which are listed."""
        totals, left = [Ball(ball.ZERO)] * len(self.pairs), []
        point = list(map(doubled.of_ball, imports))
        for offset in range(0, len(members), self._block // 2):
            block = members[offset : offset + self._block // 2]
            index = np.arange(block[0], block[-1] + 1, 1.0)
            factors = self.body.tape.doubled([Doubled(index), *point])
            with np.errstate(all="ignore"):
                terms = [
                    doubled.spread(doubled.multiply(factors[i], factors[j]), index.shape)
                    for i, j in self.pairs
                ]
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


class _Factor:
    """One side of the terms, with a row for each point."""

    def __init__(self, factor: Approx, shape: tuple[int, ...]) -> None:
        self.factor, self.shape = factor, shape
        self.value = self._rows(factor.value)

    def _rows(self, values: Any) -> np.ndarray:
        return values.reshape(self.shape) if np.ndim(values) else np.full(self.shape, values)

    @cached_property
    def size(self) -> np.ndarray:
        return self.value if self.factor.nonnegative else np.abs(self.value)

    @cached_property
    def slack(self) -> np.ndarray:
        """Its error, with the rounding of the sum."""
        share = self.factor.relative + EPS * min(self.shape[1] + 4, _ROUNDINGS)
        absolute = self.factor.absolute
        return share * self.size if absolute is None else share * self.size + self._rows(absolute)

    @cached_property
    def reach(self) -> np.ndarray:
        absolute = self.factor.absolute
        return self.size if absolute is None else self.size + self._rows(absolute)

    @cached_property
    def error(self) -> np.ndarray:
        return self._rows(self.factor.error())

    @cached_property
    def is_whole(self) -> bool:
        if not self.factor.exact or self.factor.is_complex or self.value.flat[-1] % 1:
            return False
        return bool((self.value == np.rint(self.value)).all())

    def dot(self, other: "_Factor", bounded: bool) -> tuple[Any, Any]:
        """Sums of small whole numbers are exact, so that counts can be compared and used."""
        value = _dot(self.value, other.value)
        if not bounded:
            return value, np.zeros(value.shape)
        if self.is_whole and other.is_whole and np.vecdot(self.size, other.size).max() < 2.0**45:
            return value, np.zeros(value.shape)
        error = np.vecdot(self.slack, other.reach) + 2 * SMALLEST * self.shape[1]
        if not other.factor.exact:
            error += np.vecdot(self.size, other.error)
        return value, np.where(np.isfinite(value), error, np.inf)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a = a.conjugate() if a.dtype.kind == "c" else a  # which vecdot undoes
    rows, count = a.shape
    if count <= _CHUNK:
        return np.vecdot(a, b)
    whole = count - count % _CHUNK
    chunks = np.vecdot(*(x[:, :whole].reshape(rows, -1, _CHUNK) for x in (a, b)))
    total = chunks.sum(axis=1)
    return total if whole == count else total + np.vecdot(a[:, whole:], b[:, whole:])


def _joined(blocks: Sequence[tuple[Any, Any]]) -> tuple[Any, Any]:
    if len(blocks) == 1:
        return blocks[0]
    values, errors = (np.stack(parts, axis=-1) for parts in zip(*blocks, strict=True))
    size, error = np.abs(values).sum(axis=-1), errors.sum(axis=-1)
    exact = (error == 0) & (size < 2.0**52)
    return values.sum(axis=-1), np.where(exact, 0.0, error + 8 * EPS * size)
