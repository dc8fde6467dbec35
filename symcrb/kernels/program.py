"""Several expressions, compiled together and evaluated over broadcast arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from tqdm import tqdm

from symcrb.kernels import approx, ball
from symcrb.kernels.approx import EPS, SMALLEST, SMALLEST_NORMAL, Approx
from symcrb.kernels.fallback import settle_point
from symcrb.kernels.grid import Grid, Table
from symcrb.kernels.logspace import rewrite_in_logs
from symcrb.kernels.rewrite import rewrite
from symcrb.kernels.tape import Tape
from symcrb.kernels.tolerance import Tolerance
from symcrb.special.elimination import Ball

Arrays = list[np.ndarray]
_SECONDS_BEFORE_PROGRESS = 2


class Program:
    """It takes float arrays by position, and does not check them: `bind` does that.

    Values are real, except that an output which holds `I` is complex if it needs to be, and a
    condition is Boolean. An output without `I` is NaN where it would be complex.
    """

    def __init__(self, outputs: Sequence[Any], args: Sequence[sp.Symbol]) -> None:
        self.outputs, self.args = tuple(map(sp.sympify, outputs)), tuple(args)
        self._tape = Tape(self.outputs, self.args, rewrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.outputs, self.args)

    @cached_property
    def _log_tape(self) -> Tape | None:
        """The same outputs by way of logs, if that is a different computation."""
        differs = False

        def rule(expr: sp.Basic) -> sp.Basic | None:
            nonlocal differs
            form = rewrite_in_logs(expr)
            differs = differs or (form is not None and form != rewrite(expr))
            return form

        tape = Tape(self.outputs, self.args, rule)
        return tape if differs else None

    def plain(self, *arrays: Any) -> Arrays:
        """Float64 with the stable primitives, but with no error bounds."""
        grid = Grid(arrays, self._tape.block_size)
        values = Table(grid.shape, len(self.outputs))
        for where, block in grid.blocks():
            results = self._tape.plain(block)
            if not all(np.isfinite(result).all() for result in results) and self._log_tape:
                pairs = zip(results, self._log_tape.plain(block), strict=True)
                results = [np.where(np.isfinite(a) | np.isnan(b), a, b) for a, b in pairs]
            values.put(
                where,
                [
                    _real_if_noise(r, 1e-12 * np.abs(r)) if r.dtype.kind == "c" else r
                    for r in results
                ],
            )
        return values.columns()

    def estimate(self, *arrays: Any) -> tuple[Arrays, Arrays]:
        """The float64 values and bounds on their absolute errors, which are inf or NaN if lost."""
        values, errors = self._evaluate(arrays, Tolerance(), settle=False, with_errors=True)
        return values.columns(), errors.columns()

    def settle(
        self,
        *arrays: Any,
        rtol: float = 1e-10,
        atol: float = 0.0,
        diagonals: Mapping[int, tuple[int, int]] | None = None,
    ) -> tuple[Arrays, Arrays]:
        """Values and error bounds within the tolerance, using mpmath where float64 falls short.

        An output that `diagonals` maps to two others is judged against the root of their product.
        """
        tolerance = Tolerance(rtol, atol, diagonals or {})
        values, errors = self._evaluate(arrays, tolerance, settle=True, with_errors=True)
        return values.columns(), errors.columns()

    def stacked(self, *arrays: Any) -> np.ndarray:
        """The values of `settle` alone, in one array that has the outputs on its last axis."""
        table, _ = self._evaluate(arrays, Tolerance(), settle=True, with_errors=False)
        rows = table.rows != 0 if set(table.kinds) == {"b"} else table.rows
        return rows.reshape(*table.shape, len(self.outputs))

    def precise(self, digits: int, point: Sequence[Any]) -> list[Any]:
        """mpmath values at one point of floats or sympy numbers, right to that many digits."""
        bits = math.ceil(digits * math.log2(10)) + 8

        def enough(results: list[Ball]) -> bool:
            return all(
                r.error == 0 or r.error <= mpmath.ldexp(abs(r.value), -bits) for r in results
            )

        results = settle_point(self._tape.arguments, self._tape.outputs, point, bits, enough)
        return [self._finished(i, result).value for i, result in enumerate(results)]

    def _finished(self, index: int, result: Ball) -> Ball:
        real = ball.as_real(result)
        return result if mpmath.isnan(real.value) and self.outputs[index].has(sp.I) else real

    def _evaluate(
        self, arrays: Sequence[Any], tolerance: Tolerance, *, settle: bool, with_errors: bool
    ) -> tuple[Table, Table]:
        grid, count = Grid(arrays, self._tape.block_size), len(self.outputs)
        values = Table(grid.shape, count, by_point=not with_errors)
        errors = Table(grid.shape, count * with_errors)
        shared: dict[Any, Any] = {}
        progress = None
        with np.errstate(all="ignore"):
            for where, block in grid.blocks():
                args = [approx.given(value) for value in block]
                results, failing = self.bounded(args, tolerance, shared)
                results = [
                    Approx(_real_if_noise(r.value, r.error()), 0.0, r.error())
                    if r.is_complex
                    else r
                    for r in results
                ]
                values.put(where, [result.value for result in results])
                if with_errors:
                    errors.put(where, [_reported_error(result) for result in results])
                if settle and failing is not None:
                    if progress is None:
                        progress = _progress_bar(grid.size)
                    for offset in np.flatnonzero(
                        np.broadcast_to(failing, where.stop - where.start)
                    ):
                        point = [float(value[offset] if value.ndim else value) for value in block]
                        settled = self._settle_point(point, tolerance)
                        place = slice(where.start + offset, where.start + offset + 1)
                        values.put(place, [value for value, _ in settled])
                        if with_errors:
                            errors.put(place, [error for _, error in settled])
                        progress.update(place.stop - progress.n)
        if progress is not None:
            progress.close()
        return values, errors

    def bounded(
        self, args: Sequence[Approx], tolerance: Tolerance, shared: dict[Any, Any]
    ) -> tuple[list[Approx], Any]:
        """One block in float64, and which of its points miss the tolerance (None if none do)."""
        results = self._tape.guarded(args, shared)
        failing = tolerance.failing(results)
        if failing is not None and self._log_tape is not None:
            pairs = zip(results, self._log_tape.guarded(args, shared), strict=True)
            results = [_better(first, second) for first, second in pairs]
            failing = tolerance.failing(results)
        return results, failing

    def _settle_point(self, point: list[float], tolerance: Tolerance) -> list[tuple[Any, Any]]:
        tape = self._tape
        results = settle_point(tape.arguments, tape.outputs, point, 53, tolerance.met_by)
        return [_as_doubles(self._finished(i, result)) for i, result in enumerate(results)]


def _progress_bar(points: int) -> tqdm:
    return tqdm(
        total=points, desc="settling in mpmath", unit="point", leave=False,
        delay=_SECONDS_BEFORE_PROGRESS, miniters=1,
    )  # fmt: skip


def _as_doubles(result: Ball) -> tuple[Any, Any]:
    if isinstance(result.value, bool):
        return np.bool_(result.value), np.float64(0)
    if isinstance(result.value, mpmath.mpc):
        value = np.complex128(result.value)
    else:
        noise = result.may_be_zero() and result.error < SMALLEST_NORMAL
        value = np.float64(0 if noise else result.value)
    error = float(result.error) + EPS * abs(value) + (SMALLEST if result.value else 0)
    return value, np.float64(error if np.isfinite(value) else 0)


def _reported_error(result: Approx) -> Any:
    if np.isfinite(result.value).all():
        return result.error()
    sure = np.isinf(result.value) & (result.absolute is None or result.absolute < np.inf)
    return np.where(np.isfinite(result.value), result.error(), np.where(sure, 0.0, np.inf))


def _better(first: Approx, second: Approx) -> Approx:
    a, b = _reported_error(first), _reported_error(second)
    keep = (a <= b) | ~(b < np.inf)
    return Approx(np.where(keep, first.value, second.value)[()], 0.0, np.where(keep, a, b)[()])


def _real_if_noise(value: Any, error: Any) -> Any:
    """Points that are lost do not count: mpmath has the last word on those."""
    return value if (np.abs(value.imag) > error).any() else value.real
