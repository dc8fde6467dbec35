"""The step that evaluates an `Integral` or a `Sum` in one variable."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath.libmp import NoConvergence

from symcrb.compiler.integration import Integrand, Nodes, Pieces, integrate, locate_peak
from symcrb.compiler.integration.roots import Function, rough_zeros
from symcrb.compiler.kernels import approx, quadrature
from symcrb.compiler.kernels.approx import EPS, Approx
from symcrb.compiler.kernels.arrays import holds_arrays, index_symbols, may_be_complex, symbols_of
from symcrb.compiler.kernels.breakpoints import breakpoints, cuts, envelope, mixture_over_array
from symcrb.compiler.kernels.engine import Engine
from symcrb.compiler.kernels.integrand import anchored
from symcrb.compiler.kernels.logspace import split_scale
from symcrb.compiler.kernels.operations import Operation
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.errors import LimitError, ModelError
from symcrb.special import ball
from symcrb.special.ball import Ball

_RTOL = 1e-13
_DEEPEST = 3
_LOG_SMALLEST, _LOG_MARGIN = -708.0, 5.0
_FINITE = Tolerance(atol=1e300)
_LONGEST_ROUGH_SUM = 256  # a longer one is sampled, which could miss isolated terms


class log_scale_of(sp.Function):
    """With `scaled`, an integral in two parts, which may be far outside the range of doubles."""


class scaled(sp.Function):
    """An integral over the exponential of its `log_scale_of`."""


class by_quadrature(sp.Function):
    """A `Sum` that is not to be added up term by term."""


def two_parts(total: sp.Expr) -> dict[sp.Basic, sp.Basic]:
    """What replaces it in a second try by way of logs."""
    parts = scaled(total) * sp.exp(log_scale_of(total))
    return {total: parts, by_quadrature(total): parts}


class Integration(Operation):
    """Its inputs are `operands`. Its results are the value, the log scale and the scaled value."""

    tolerant = True  # an undefined cut is ignored, and does not make the total undefined

    def __init__(self, total: sp.Expr, build: Callable[..., Engine]) -> None:
        *inner, limit = total.limits
        if len(limit) != 3 or total.function.has(sp.DiracDelta):
            raise ModelError(
                f"a kernel cannot evaluate {total}: it needs both limits, and no DiracDelta inside"
            )
        if _depth(total) > _DEEPEST:
            raise LimitError(
                f"a kernel nests at most {_DEEPEST} integrals and sums, unlike {total}"
            )
        x, lo, hi = limit
        if holds_arrays(total.function) and x in index_symbols(total.function):
            raise ModelError(
                f"a kernel cannot evaluate {total}: an array's index must have a finite Sum"
            )
        body = total.func(total.function, *inner) if inner else total.function
        if (mixture := mixture_over_array(body, x)) is not None:
            raise ModelError(
                f"a kernel cannot find the peaks of {mixture} in {x}: move that sum outside the "
                "integral, or write out its terms"
            )
        self.in_two_parts = two_parts(total)
        self.build, self.discrete = build, isinstance(total, sp.Sum)
        self.symbols = sorted(symbols_of(body) - {x}, key=sp.default_sort_key)
        self.operands = [*self.symbols, lo, hi, *cuts(body, x)]
        found = breakpoints(sp.Tuple(body), x)
        searched = (found.on_integers(x) if self.discrete else found).searched
        self.searched = [build([function], [*self.symbols, x]) for function in searched]
        self.sizes = [
            build([_log_size(shape)], [*self.symbols, x])
            for shape in ((body, envelope(body, x)) if searched else ())
        ]
        anchor, offset = sp.Dummy("anchor", real=True), sp.Dummy("offset", real=True)
        self.variables = [*self.symbols, *([x, offset] if self.discrete else [anchor, offset])]
        self.body = body if self.discrete else anchored(_unshadowed(body, x), x, anchor, offset)
        self.columns = 2 if may_be_complex(body) else 1
        self.rough = self.discrete and body.has(sp.Mod, sp.floor, sp.ceiling, sp.frac)
        self.direct = build([self.body], self.variables)

    @cached_property
    def in_logs(self) -> Engine:
        return self.build(split_scale(self.body), self.variables)

    def width(self) -> int:
        return 8000 if self.searched else 1  # a search may find thousands of cuts for each point

    def guarded(self, *args: Approx) -> list[Approx]:
        shape = max(arg.value.shape for arg in args)
        with np.errstate(all="ignore"):
            log_scale, value, error = self._totals(args, shape or (1,))
            scale = Approx(np.where(np.isfinite(log_scale), log_scale, 0.0).reshape(shape)[()])
            part = Approx(value.reshape(shape)[()], 0.0, error.reshape(shape)[()])
            whole = approx.multiply(part, approx.exp(scale)).floored()
            diverges = np.isinf(part.value) & (part.absolute < np.inf)
            error = np.where(diverges, 0.0, whole.lost_where(np.isinf(whole.value)).error())
            value = np.where(diverges, part.value, whole.value)
        return [Approx(value[()], 0.0, error[()]), scale, part]

    def _totals(self, args: Sequence[Approx], shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
        count = len(self.symbols)
        first, last = map(approx.as_real, args[count : count + 2])
        pieces, sign = self._pieces(self._marks(args, shape))
        integrand = self._integrand(args[:count])
        totals = integrate(integrand, pieces, self.columns, _RTOL)
        value = totals.value[0] if self.columns == 1 else totals.value[0] + 1j * totals.value[1]
        error = totals.error.sum(axis=0)
        lost = np.isnan(first.value) | np.isnan(last.value) | np.isnan(value)
        lost |= np.isinf(value) & ~(error < 1e-6 * totals.size.sum(axis=0))  # it may oscillate
        for end, inward in ((first, sign), (last, -sign)):
            doubt = np.broadcast_to(0.0 if end.exact else end.reported_error(), shape)
            if self.discrete:
                lost = lost | (doubt != 0) | (end.value != np.rint(end.value))
            elif (rows := np.flatnonzero(doubt != 0)).size:
                at = np.broadcast_to(end.value, shape)[rows]
                edge = integrand(rows, at, 4 * (inward * doubt)[rows])
                height = (np.abs(edge.values) + edge.value_errors).sum(axis=0)
                share = np.exp(edge.log_weight + edge.log_weight_error - totals.log_scale[rows])
                error[rows] += 8 * doubt[rows] * height * share
        if self.rough:
            lost = lost | (np.abs(last.value - first.value) > _LONGEST_ROUGH_SUM)
        return totals.log_scale, sign * value, np.where(lost, np.inf, error)

    def _marks(self, args: Sequence[Approx], shape: tuple[int, ...]) -> np.ndarray:
        """The limits and then the cuts, with a column for each point."""
        outer = args[: len(self.symbols)]
        marks = np.array([np.broadcast_to(a.value.real, shape) for a in args[len(outer) :]])

        def on_rows(engine: Engine) -> Function:
            def at(rows: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                point = [*(arg.at(rows) for arg in outer), Approx(x)]
                result = approx.as_real(engine.guarded(point, _FINITE, {})[0][0])
                return np.broadcast_to(result.value, x.shape), result.reported_error() + 0 * x

            return at

        if not self.searched:
            return marks
        functions, (size, calm) = (list(map(on_rows, e)) for e in (self.searched, self.sizes))
        return np.r_[marks, rough_zeros(functions, size, calm, marks.T).T]

    def _pieces(self, places: np.ndarray) -> tuple[Pieces, np.ndarray]:
        """Each point's range, cut up; and -1 where it runs backwards."""
        first, last, *marks = places
        if self.discrete:  # half-open, with each mark a piece of its own
            last, marks = last + 1, [*np.ceil(marks), *(np.floor(marks) + 1)]
        lo, hi = np.minimum(first, last), np.maximum(first, last)
        inside = (np.where((lo < mark) & (mark < hi), mark, lo) for mark in marks)
        edges = np.sort([lo, *inside, hi], axis=0)
        step, rows = np.nonzero(edges[:-1] < edges[1:])
        ends = edges[step, rows], edges[step + 1, rows] - self.discrete
        return Pieces(rows, *ends, first.size, self.discrete), np.where(last < first, -1.0, 1.0)

    def _integrand(self, outer: Sequence[Approx]) -> Integrand:
        def block(rows: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
            place = anchor + offset if self.discrete else anchor
            args = [*(arg.at(rows) for arg in outer), Approx(place), Approx(offset)]
            (log_weight, rest), _ = self.in_logs.guarded(args, _FINITE, {})
            nodes = self._as_nodes(log_weight, rest, rows.size)
            # The logs need positive factors, and terms that have not underflowed.
            lost = np.flatnonzero(np.isnan(nodes.log_weight) | ~(nodes.log_weight_error < np.inf))
            if lost.size:
                (value,) = self.direct.tape.guarded([arg.at(lost) for arg in args], {})
                if self.discrete:  # this far out all doubles are even, which hides a changing sign
                    value = value.lost_where(np.abs(place[lost]) >= 2.0**53)
                again = self._as_nodes(Approx(np.float64(0)), value, lost.size)
                better = np.isnan(nodes.log_weight[lost]) | np.isfinite(again.log_weight)
                for field, part in zip(nodes, again, strict=True):
                    field[..., lost[better]] = part[..., better]
            return nodes

        def integrand(*at: np.ndarray) -> Nodes:
            size = self.direct.tape.block_size
            if not at[0].size:
                return Nodes(*(np.empty(shape) for shape in (0, (self.columns, 0)) * 2))
            starts = range(0, at[0].size, size)
            blocks = [block(*(array[i : i + size] for array in at)) for i in starts]
            return Nodes(*(np.concatenate(field, axis=-1) for field in zip(*blocks, strict=True)))

        return integrand

    def _as_nodes(self, log_weight: Approx, rest: Approx, size: int) -> Nodes:
        """Move all the magnitude into the weight, as the search for peaks reads only that."""
        log_weight = approx.as_real(log_weight)
        error = np.broadcast_to(rest.reported_error(), size)
        scale = np.abs(rest.value) + error
        unit = np.where(scale > 0, scale, 1.0)
        values = np.array([rest.value.real / unit, rest.value.imag / unit][: self.columns])
        errors = np.array([error / unit + 2 * EPS] * self.columns)
        level = np.where(scale == 0, -np.inf, log_weight.value + np.log(scale))
        return Nodes(level, values, np.array(np.broadcast_to(log_weight.error(), size)), errors)

    def precise(self, args: Sequence[Ball], decisive: bool) -> list[Ball]:
        count = len(self.symbols)
        outer, (first, last) = args[:count], map(ball.as_real, args[count : count + 2])
        if any(map(ball.is_lost, (*outer, first, last))):
            return [ball.LOST]
        if any(mpmath.isnan(arg.value) for arg in (*outer, first, last)):
            return [ball.UNDEFINED]
        rounded = [_in_float64(ball.as_real(arg)) for arg in args]
        integrand = self._integrand(rounded[:count])
        with np.errstate(all="ignore"):
            estimate = self.guarded(*rounded)[0]
            places = self._marks(rounded, (1,))
            peak = locate_peak(integrand, self._pieces(places)[0])[0]
        if np.isinf(estimate.value) and estimate.absolute == 0:
            return [Ball(mpmath.mpf(float(estimate.value)))]

        evaluate = self.direct.with_leading(outer)
        is_real = not any(isinstance(arg.value, mpmath.mpc) for arg in outer)

        def at(anchor: Any, offset: Any) -> Ball:
            place = [Ball(anchor), Ball(offset)]
            return evaluate(place, mpmath.mp.prec if decisive else 0)[0]

        def ceiling(anchor: np.ndarray, offset: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                level, _, doubt, _ = integrand(np.zeros(anchor.size, int), anchor, offset)
                # A size that has underflowed is no bound at a precision that reaches so far down.
                bound = np.where(level == -np.inf, _LOG_SMALLEST, level + doubt) + _LOG_MARGIN
            return np.where(is_real & np.isfinite(bound), bound, np.inf)

        marks = [ball.as_real(arg).value for arg in args[count + 2 :]]
        marks += map(mpmath.mpf, places[len(args) - count :, 0].tolist())
        if self.discrete:
            marks += [mpmath.mpf(peak)] if estimate.error() < abs(estimate.value) / 1000 else []
            result = quadrature.series(at, first, last, marks, rough=self.rough)
        elif abs(estimate.value) <= estimate.error() < np.inf and quadrature.is_odd(
            at, first, last, marks
        ):
            result = Ball(ball.ZERO)
        else:
            result = quadrature.integral(at, ceiling, first, last, [*marks, mpmath.mpf(peak)])
        if abs(result.value - estimate.value.item()) > 100 * (result.error + estimate.error()):
            raise NoConvergence("the two methods disagree, so one has missed a part of the mass")
        return [result]


def _log_size(body: sp.Expr) -> sp.Expr:
    """The log of an integrand's size, leaving out inner integrals, which cost too much."""
    log_weight, rest = split_scale(body)
    return log_weight + (0 if _depth(rest) else sp.log(sp.Abs(rest, evaluate=False)))


def _in_float64(a: Ball) -> Approx:
    value = np.float64(a.value)
    return Approx(value, EPS * bool(a.error or float(value) != a.value))


def _depth(expr: sp.Basic) -> int:
    totals = expr.atoms(sp.Integral, sp.Sum)
    return max((len(total.limits) + _depth(total.function) for total in totals), default=0)


def _unshadowed(body: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """Rename inner variables of integration that are also called x."""
    shadows = [total for total in body.atoms(sp.Integral, sp.Sum) if x in total.variables]
    renamed = {}
    for total in shadows:
        fresh, hidden = sp.Dummy(real=True), False
        limits: list[tuple[sp.Expr, ...]] = []
        for variable, *ends in reversed(total.limits):
            ends = [end.subs(x, fresh) if hidden else end for end in ends]
            limits.insert(0, (fresh if variable == x else variable, *ends))
            hidden = hidden or variable == x
        renamed[total] = total.func(_unshadowed(total.function, x).xreplace({x: fresh}), *limits)
    return body.xreplace(renamed)
