"""Compare the two sides of a step at one point, to more than 30 correct digits."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath
import sympy as sp
from mpmath.libmp import NoConvergence

from symcrb.compiler.kernels.compiler import compile_engine
from symcrb.errors import AccuracyError, LimitError
from symcrb.precision import at_rising_precision
from symcrb.special import ball
from symcrb.verification.domain import Point, balls, exactly
from symcrb.verification.exact_form import RoundedDecimal
from symcrb.verification.proof import vanishes
from symcrb.verification.step import ClaimStep

CANNOT_EVALUATE = (AccuracyError, NoConvergence, ArithmeticError, MemoryError)
_BITS, _CONFIRMING_BITS = 112, 150
_SPARE_BITS = (30, 300, 1300, 2700)  # from 1300 on, kernels recognise an exact zero
_SPARE_BITS_WITH_INTEGRALS = (62, 120, 300)  # quadrature loses the last 55
_LEAST_GAP = mpmath.ldexp(1, 8 - _BITS)  # relative; 5e-32


class Finding(NamedTuple):
    holds: bool
    left: Sequence[Any]
    right: Sequence[Any]
    entries: Sequence[int] = ()  # those that differ, counted along the rows
    remark: str = ""
    singular: bool = False  # a side is not a finite real number, perhaps only at this very point


class Values(NamedTuple):
    """The entries of each side, and of each side less the terms that the two share."""

    left: list[Any]
    right: list[Any]
    own_left: list[Any]
    own_right: list[Any]

    def gap(self, weights: Mapping[int, Any]) -> Any:
        return mpmath.fsum(w * (self.own_left[i] - self.own_right[i]) for i, w in weights.items())

    def size(self, entry: int) -> Any:
        return max(abs(self.own_left[entry]), abs(self.own_right[entry]))


class SideComparison:
    def __init__(self, step: ClaimStep, symbols: Sequence[sp.Symbol]) -> None:
        self.step, self.symbols = step, list(symbols)
        self.decimals = {d: d.interval for d in sorted(step.entries.atoms(RoundedDecimal), key=str)}
        self.may_be_complex = step.entries.has(sp.I)
        own = [_own_terms(*pair) for pair in zip(step.left, step.right, strict=True)]
        outputs = [*step.entries, *(left for left, _ in own), *(right for _, right in own)]
        self._engine = compile_engine(outputs, [*self.symbols, *self.decimals])

    def at(self, point: Point) -> Finding | None:
        """None if the point tells nothing."""
        with mpmath.workprec(2 * _CONFIRMING_BITS):
            finding = self._judge(point, _BITS)
            if finding is None or finding.holds or finding.singular:
                return finding
            # The error bounds are of first order, so a difference must survive more precision.
            again = self._judge(point, _CONFIRMING_BITS)
            return again if again is not None and again.entries == finding.entries else None

    def values(self, point: Point, bits: int = _BITS, moved: Any = None) -> Values | None:
        decimals = {d: centre for d, (centre, _) in self.decimals.items()} | (moved or {})
        numbers = [*(point[s] for s in self.symbols), *decimals.values()]
        count = len(self.step.left)

        def attempt(spare: int) -> Values | None:
            results = self._engine.precise(balls(numbers), spare)
            parts = [results[at : at + count] for at in range(0, 4 * count, count)]
            pairs = zip(parts[0] + parts[2], parts[1] + parts[3], strict=True)
            if not all(_settled(*pair, bits) for pair in pairs):
                return None
            return Values(*([_plain(result) for result in part] for part in parts))

        spares = _SPARE_BITS_WITH_INTEGRALS if self.step.has_integrals else _SPARE_BITS
        try:
            return at_rising_precision(attempt, bits, spares)
        except CANNOT_EVALUATE:
            return None

    def _judge(self, point: Point, bits: int) -> Finding | None:
        if (values := self.values(point, bits)) is None:
            return None
        pairs = list(zip(values.left, values.right, strict=True))
        regular = [i for i, pair in enumerate(pairs) if all(map(self._is_regular, pair))]
        if self.step.relation != "=":
            return self._order(point, values) if len(regular) == len(pairs) else None
        if entries := [i for i in regular if self._differs(point, values, {i: 1}, values.size(i))]:
            return Finding(False, values.left, values.right, entries)
        if entries := [i for i, pair in enumerate(pairs) if self._clash(*pair)]:
            remark = "only one side is a finite real number there"
            return Finding(False, values.left, values.right, entries, remark, singular=True)
        complete = all(i in regular or a == b for i, (a, b) in enumerate(pairs))
        return Finding(True, values.left, values.right) if complete else None

    def _is_regular(self, value: Any) -> bool:
        return mpmath.isfinite(value) and (self.may_be_complex or not value.imag)

    def _clash(self, left: Any, right: Any) -> bool:
        """Where the truth is undefined, as for an empty cell, nothing is claimed."""
        if mpmath.isnan(right) or (mpmath.isnan(left) and not self.step.against_truth):
            return False
        if mpmath.isinf(left) and mpmath.isinf(right):
            return left != right
        return self._is_regular(left) != self._is_regular(right)

    def _order(self, point: Point, values: Values) -> Finding | None:
        def broken(remark: str) -> Finding:
            return Finding(False, values.left, values.right, (), remark)

        size = self.step.left.rows
        margin = mpmath.matrix(size)
        scales = [mpmath.sqrt(values.size(i * size + i)) or 1 for i in range(size)]
        for k in range(size * size):
            i, j = divmod(k, size)
            margin[i, j] = self.step.sign * values.gap({k: 1}) / (scales[i] * scales[j])
        noise = max(values.size(k) / scales[k // size] / scales[k % size] for k in range(size**2))
        asymmetry = 1e-4 if self.decimals else _LEAST_GAP * size
        if mpmath.mnorm(margin - margin.H, 1) > noise * asymmetry:
            return broken("the difference of the sides is not symmetric") if size > 1 else None
        eigenvalues, directions = mpmath.eigh((margin + margin.H) / 2)
        if eigenvalues[0] > noise * size * _LEAST_GAP:
            return Finding(True, values.left, values.right)
        v = [directions[i, 0] / scales[i] for i in range(size)]
        weights = {k: mpmath.conj(v[k // size]) * v[k % size] for k in range(size * size)}
        if self._differs(point, values, weights, noise * size):
            shown = ", ".join(mpmath.nstr(mpmath.chop(x / mpmath.norm(v)), 4) for x in v)
            return broken(f"the order is reversed along the vector [{shown}]" * (size > 1))
        if not self.step.is_strict:
            return Finding(True, values.left, values.right)
        tied = "the sides are equal there" if size == 1 else "the difference is singular there"
        return broken(tied) if self._is_tied(point) else None

    def _is_tied(self, point: Point) -> bool:
        """Exactly: Phi(40) < 1, though no sensible precision shows it."""
        try:
            step = self.step.substituted(exactly(point))
        except LimitError:
            return False
        return vanishes((step.left - step.right).det(method="berkowitz"))

    def _differs(self, point: Point, values: Values, weights: Mapping[int, Any], size: Any) -> bool:
        """Whether a gap is beyond our rounding, and beyond that of the claim's own decimals."""
        gap = values.gap(weights)
        unexplained = abs(gap) - size * _LEAST_GAP
        involved = sp.Tuple(*(self.step.entries[i :: len(self.step.left)] for i in weights))
        for decimal, (centre, radius) in self.decimals.items():
            if unexplained > 0 and involved.has(decimal):
                ends = (centre + radius, centre - radius)
                up, down = (self._gap_with(point, weights, decimal, end) - gap for end in ends)
                reach = max(abs(up), abs(down))
                # Far from linear, as in a far tail, the ends say little of what lies between.
                if not abs(up + down) <= max(reach, abs(gap)) / 100:
                    return False
                unexplained -= 1.02 * reach
        return bool(unexplained > 0)

    def _gap_with(
        self, point: Point, weights: Mapping[int, Any], decimal: RoundedDecimal, value: Fraction
    ) -> Any:
        values = self.values(point, moved={decimal: value})
        return mpmath.nan if values is None else values.gap(weights)


def _own_terms(left: sp.Expr, right: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Each side less the terms that both have, which would swamp a small difference."""
    if (left == 0 or right == 0) and (left - right).has(sp.Integral, sp.Sum):
        first, *rest = sp.Add.make_args(left - right)  # an integral never comes out exactly zero
        return first, -sp.Add(*rest)
    sides = sp.Add.make_args(left), sp.Add.make_args(right)
    own = [[term for term in side if term not in other] for side, other in (sides, sides[::-1])]
    if all(own) or not sp.Tuple(*own[0], *own[1]).has(sp.Integral, sp.Sum):
        return sp.Add(*own[0]), sp.Add(*own[1])
    return left, right


def _settled(a: Any, b: Any, bits: int) -> bool:
    if ball.is_lost(a) or ball.is_lost(b):
        return False
    if not (mpmath.isfinite(a.value) and mpmath.isfinite(b.value)):
        return True
    return a.error + b.error <= mpmath.ldexp(max(abs(a.value), abs(b.value)), -bits)


def _plain(result: Any) -> Any:
    value = mpmath.mpmathify(result.value)
    return value.real if abs(value.imag) <= 4 * result.error else value
