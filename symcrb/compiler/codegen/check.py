"""Run the trace in NumPy before it is printed: it must give numbers, and agree with the kernel.

Many points are screened against the kernel's float64 values and their error bounds. The first few,
and the most doubtful, are then settled in mpmath. Integrals are too slow for that, so there the
kernel's own quadrature is the reference: it shares no code with the one that is printed.
"""

import math

import numpy as np
import sympy as sp

from symcrb.compiler.codegen.domains import in_other_units, points
from symcrb.compiler.codegen.languages.python import Python
from symcrb.compiler.codegen.request import SMALLEST, TOLERANCE, Specification, distinct_parts
from symcrb.compiler.codegen.tidy import size_of
from symcrb.compiler.kernels import Program
from symcrb.compiler.kernels.arrays import boxed
from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, ModelError
from symcrb.special.trace import TraceBlock

# The share of points at which an output may be NaN: in the user's ranges, and in our own.
_MOST_DECLINED, _MOST_DECLINED_UNASKED = 0.1, 0.9
_SAMPLES, _SAMPLES_WITH_ARRAYS = 18, 6


class Checker:
    def __init__(self, request: Specification, block: TraceBlock) -> None:
        self.request, self.run = request, Python.runner(request, block)
        self.program = Program(request.entries, [*request.args, *request.lengths])
        parts = distinct_parts(sp.Tuple(*request.entries))
        self.by_quadrature = any(isinstance(part, sp.Integral | sp.Sum) for part in parts)
        self.count = 1 if not request.args else 48 if self.by_quadrature else 400
        self.settled = 0 if self.by_quadrature else 4 if size_of(block) > 50_000 else 12

    @np.errstate(all="ignore")
    def samples(self) -> list[list[float]]:
        """Each has the arguments, the true entries and their allowed errors. A fault is raised."""
        where, found = self._tried()
        truth, known = self._reference(where, found)
        scale = self._scale(truth)
        errors = _errors(found, truth, scale)
        for output, span in self.request.spans():
            sure, given = known[:, span], ~np.isnan(found[:, span])
            if (sure & (np.abs(truth[:, span].imag) > TOLERANCE * scale[:, span])).any():
                raise ModelError(
                    f"cannot generate {output.name}: it is complex, and outputs are real. "
                    "Ask for sympy.re and sympy.im of it as two outputs"
                )
            worst = np.where(sure & given, errors[:, span], 0.0).max(axis=1)
            declined = (~np.isnan(truth[:, span]) & ~given).any(axis=1)
            fault = self._wrong(worst, where) or self._scarce(given.all(axis=1), declined)
            if fault:
                raise AccuracyError(
                    f"cannot generate {output.name}: in double precision {fault}. Give the ranges "
                    "of the arguments that you need, rearrange the formula, or use sc.kernel, "
                    "which can add digits"
                )
        usable = (known & (errors <= TOLERANCE)).all(axis=1)
        most = _SAMPLES if self.request.is_plain else _SAMPLES_WITH_ARRAYS
        return np.hstack([where, truth.real, TOLERANCE * scale])[usable][:most].tolist()

    def _tried(self) -> tuple[np.ndarray, np.ndarray]:
        """The points and the entries there, by rows."""
        request = self.request
        symbols = [a.part for a in request.arguments for _ in range(a.trial_size)]
        ranges = [
            request.range_of(a.symbol) for a in request.arguments for _ in range(a.trial_size)
        ]
        columns = points(symbols, ranges, self.count)
        found = self._entries(columns)
        if request.args and not request.has_ranges and np.isnan(found).mean(axis=0).max() > 0.5:
            others = in_other_units(symbols, columns)  # the formula may live far from 1
            for argument, place in request.places():
                if argument.symbol in request.trial_lengths:
                    others[place] = columns[place]
                elif argument.axes:  # its entries share their unit
                    (unit,) = in_other_units([argument.part], [np.ones(self.count)])
                    others[place] = [unit * column for column in columns[place]]
            found = np.vstack([found, self._entries(others)])
            columns = list(np.hstack([columns, others]))
        return np.reshape(columns, (-1, len(found))).T, found

    def _entries(self, columns: list[np.ndarray]) -> np.ndarray:
        given = self.request.unflattened(np.reshape(columns, (-1, self.count)).T)
        return np.hstack([np.reshape(output, (self.count, -1)) for output in self.run(*given)])

    def _for_kernel(self, where: np.ndarray) -> list[np.ndarray]:
        request = self.request
        pairs = zip(request.arguments, request.unflattened(where), strict=True)
        lengths = [np.array(float(request.trial_lengths[symbol])) for symbol in request.lengths]
        return [boxed(x, len(a.axes)) if a.axes else x for a, x in pairs] + lengths

    def _reference(self, where: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The true entries, a row for each point, and which of them are known."""
        truth, bounds = (
            np.array([np.broadcast_to(x, len(where)) for x in part]).T
            for part in self.program.estimate(*self._for_kernel(where))
        )
        truth, scale = truth.astype(complex), self._scale(truth)
        doubt, errors = np.nan_to_num(bounds / scale, nan=np.inf), _errors(found, truth, scale)
        # Two quadratures that agree are far better than the bound on either.
        known = doubt <= (1e-5 if self.by_quadrature else 1e-11)
        known &= (errors <= TOLERANCE) | (errors > doubt + TOLERANCE)
        suspicion = np.where(np.isnan(found), 0, doubt + errors).max(axis=1)
        order = np.argsort(-suspicion, kind="stable")
        failures = 0
        for row in dict.fromkeys([*order[: self.settled], *range(min(self.settled, len(where)))]):
            if (values := self._settled(where[row])) is not None:
                truth[row], known[row] = values, True
            elif (failures := failures + 1) == 2:
                break
        return truth, known

    def _settled(self, point: np.ndarray) -> list[np.ndarray] | None:
        def settle() -> list[np.ndarray]:
            given = self._for_kernel(point)
            return self.program.settle(*given, rtol=1e-15, diagonals=self.request.diagonals)[0]

        try:
            return TimeLimit.CODE_CHECK_POINT.attempt(settle)
        except AccuracyError:
            return None

    def _scale(self, truth: np.ndarray) -> np.ndarray:
        """What each error is relative to."""
        sizes = np.where(np.isfinite(truth), np.abs(truth), 0.0)
        scale = np.maximum(sizes, self.request.floors)
        for entry, (i, j) in self.request.diagonals.items():
            scale[:, entry] = np.maximum(sizes[:, entry], sizes[:, i] ** 0.5 * sizes[:, j] ** 0.5)
        # The kernel seldom finds an exact 0, so that is judged by the entry's size elsewhere.
        scale = np.where(scale == 0, np.median(scale, axis=0), scale)
        return np.maximum(scale, SMALLEST / TOLERANCE)

    def _wrong(self, errors: np.ndarray, where: np.ndarray) -> str:
        if (error := errors.max()) <= TOLERANCE:
            return ""
        pairs = zip(
            self.request.args, self.request.unflattened(where[errors.argmax()]), strict=True
        )
        point = ", ".join(f"{symbol} = {value:g}" for symbol, value in pairs if not value.ndim)
        size = f"a relative error of {error:.1e}" if math.isfinite(error) else "a wrong value"
        return f"it would have {size}{point and ' at '}{point}"

    def _scarce(self, given: np.ndarray, declined: np.ndarray) -> str:
        most = _MOST_DECLINED if self.request.has_ranges else _MOST_DECLINED_UNASKED
        if not given.any():
            return "it would be NaN at all the ordinary points, or at all those in its ranges"
        if (count := declined.sum()) > most * (tried := (given | declined).sum()):
            return f"its relative error could pass {TOLERANCE:g} at {count} of {tried} points"
        return ""


def _errors(found: np.ndarray, truth: np.ndarray, scale: np.ndarray) -> np.ndarray:
    errors = np.where(found == truth, 0.0, np.abs(found - truth) / scale)
    return np.where(np.isnan(errors), np.inf, errors)
