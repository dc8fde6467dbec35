"""Run the trace in NumPy, and compare it with the precise kernel.

Many points are screened against the kernel's float64 values and their error bounds. The first few,
and the most doubtful, are then settled in mpmath. Integrals are too slow for that, so there the
kernel's own quadrature is the reference: it shares no code with the one that is printed.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.codegen.domains import TIERS, Tier, points
from symcrb.codegen.lower import distinct_parts
from symcrb.codegen.request import TOLERANCE, Request
from symcrb.deadline import within
from symcrb.errors import AccuracyError, ModelError
from symcrb.kernels import Program
from symcrb.special.trace import Block
from symcrb.special.vectorize import vectorize

_MOST_DECLINED = 0.1  # the share of ordinary points at which it may be NaN
_SMALLEST = 1e-290  # below this, underflow is no error
_SECONDS_A_POINT = 5


class Finding(NamedTuple):
    """For one output, in one tier."""

    error: float
    at: tuple[float, ...]
    checked: int
    declined: int  # points where it is NaN, although the formula has a value
    unknown: int  # points that have no reference
    disputed: int  # those of them where it differs from a reference too rough to blame it


class Report(NamedTuple):
    tier: Tier
    ranges: list[tuple[float, float]]
    findings: list[Finding]
    samples: list[list[float]]  # the arguments, then the true entries, then their allowed errors
    by_quadrature: bool


def _errors(found: np.ndarray, truth: np.ndarray, scale: np.ndarray) -> np.ndarray:
    errors = np.where(found == truth, 0.0, np.abs(found - truth) / scale)
    return np.where(np.isnan(errors), np.inf, errors)


class Checker:
    def __init__(self, request: Request, size: int) -> None:
        self.request = request
        self.program = Program(request.entries, request.args)
        parts = distinct_parts(sp.Tuple(*request.entries))
        self.by_quadrature = any(isinstance(part, sp.Integral | sp.Sum) for part in parts)
        self.count = 48 if self.by_quadrature else 400
        self.settled = 0 if self.by_quadrature else 4 if size > 20_000 else 12
        self._precise, self._estimates = cache(self._settled), cache(self._estimated)

    def reports(self, block: Block) -> list[Report]:
        """One for each tier. It raises if an output is wrong at an ordinary point."""
        tiers = TIERS if self.request.args else TIERS[:1]
        places = list(map(self._points, tiers))
        everywhere = np.vstack(places)  # in one run, as a loop costs much the same for more points
        with np.errstate(all="ignore"):
            results = vectorize(block)(*map(np.ascontiguousarray, everywhere.T))
            found = np.array([np.broadcast_to(x, len(everywhere)) for x in results], float).T
            reports = map(self._report, tiers, places, np.split(found, len(tiers)))
            ordinary = next(reports)
            for output, finding in zip(self.request.outputs, ordinary.findings, strict=True):
                self._require_right(output.name, finding)
            return [ordinary, *reports]

    def _points(self, tier: Tier) -> np.ndarray:
        """A row for each."""
        count = self.count if self.request.args else 1
        columns = points(self.request.args, self.request.ranges(tier), count)
        return np.reshape(columns, (-1, count)).T

    def _report(self, tier: Tier, where: np.ndarray, found: np.ndarray) -> Report:
        truth, known, disputed = self._reference(where, found, tier)
        scale = self._scale(truth)
        errors = _errors(found, truth, scale)
        findings = []
        for output, span in self.request.spans():
            sure = known[:, span]
            if (sure & (np.abs(truth[:, span].imag) > TOLERANCE * scale[:, span])).any():
                raise ModelError(
                    f"cannot generate {output.name}: it is complex, and outputs are real. "
                    "Ask for sympy.re and sympy.im of it as two outputs"
                )
            given, defined = ~np.isnan(found[:, span]), ~np.isnan(truth[:, span])
            worst = np.where(sure & given, errors[:, span], 0.0).max(axis=1)
            declined = (sure & defined & ~given).any(axis=1)
            checked = (sure & defined).all(axis=1)
            unknown = (~sure & given).any(axis=1) & self.by_quadrature
            masks = checked | declined, declined, unknown, disputed[:, span].any(axis=1)
            counts = (int(mask.sum()) for mask in masks)
            findings.append(Finding(worst.max(), tuple(where[worst.argmax()]), *counts))
        usable = (known & (errors <= TOLERANCE)).all(axis=1)
        samples = np.hstack([where, truth.real, TOLERANCE * scale])[usable][:6]
        ranges = self.request.ranges(tier)
        return Report(tier, ranges, findings, samples.tolist(), self.by_quadrature)

    def _reference(
        self, where: np.ndarray, found: np.ndarray, tier: Tier
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true entries, a row for each point; which are known; and which are disputed."""
        truth, bounds = self._estimates(tuple(map(tuple, where)))
        truth, scale = truth.astype(complex), self._scale(truth)
        doubt = np.nan_to_num(bounds / scale, nan=np.inf)
        # Two quadratures that agree are far better than the bound on either.
        known = doubt <= (1e-5 if self.by_quadrature else 1e-11)
        # Where they disagree within that bound, either may be the wrong one.
        errors = _errors(found, truth, scale)
        disputed = known & (errors > TOLERANCE) & (errors <= doubt) & (tier is not TIERS[0])
        known &= ~disputed
        suspicion = np.where(np.isfinite(found) | np.isfinite(truth), doubt, 0)
        suspicion = np.where(np.isnan(found), 0, suspicion + errors)
        order = np.argsort(-suspicion.max(axis=1), kind="stable")
        chosen = dict.fromkeys([*order[: self.settled], *range(min(self.settled, len(where)))])
        failures = 0
        for row in chosen:
            if tier is not TIERS[0] and known[row].all():  # far out, mpmath can take seconds
                continue
            if (values := self._precise(tuple(where[row]))) is not None:
                truth[row], known[row] = values, True
            elif (failures := failures + 1) == 2:
                break
        return truth, known, disputed

    def _estimated(self, where: tuple[tuple[float, ...], ...]) -> list[np.ndarray]:
        """The kernel's float64 values and their bounds, which a second check uses again."""
        return [
            np.array([np.broadcast_to(x, len(where)) for x in part]).T
            for part in self.program.estimate(*np.array(where).T)
        ]

    def _settled(self, point: tuple[float, ...]) -> list[np.ndarray] | None:
        def settle() -> list[np.ndarray]:
            return self.program.settle(*point, rtol=1e-15, diagonals=self.request.diagonals)[0]

        try:
            return within(_SECONDS_A_POINT, settle)
        except AccuracyError:
            return None

    def _scale(self, truth: np.ndarray) -> np.ndarray:
        """What each error is relative to."""
        sizes = np.where(np.isfinite(truth), np.abs(truth), 0.0)
        scale = np.maximum(sizes, self.request.floors)
        for entry, (i, j) in self.request.diagonals.items():
            scale[:, entry] = np.maximum(sizes[:, entry], sizes[:, i] ** 0.5 * sizes[:, j] ** 0.5)
        # Rounding seldom leaves an exact 0, so that is judged by the entry's size elsewhere.
        return np.maximum(np.where(scale == 0, np.median(scale, axis=0), scale), _SMALLEST)

    def _require_right(self, name: str, finding: Finding) -> None:
        pairs = zip(self.request.args, finding.at, strict=True)
        point = ", ".join(f"{symbol} = {value:g}" for symbol, value in pairs)
        if finding.error > TOLERANCE:
            size = f"a relative error of {finding.error:.1e}"
            fault = f"it would have {size if math.isfinite(finding.error) else 'a wrong value'}"
            fault += point and f" at {point}"
        elif finding.checked <= finding.unknown:
            fault = "too few ordinary points give it a value that can be checked"
        elif finding.declined > _MOST_DECLINED * finding.checked:
            fault = f"it would be NaN at {finding.declined} of {finding.checked} ordinary points"
        else:
            return
        raise AccuracyError(
            f"cannot generate {name}: in double precision {fault}. Give the ranges of the "
            "arguments that you need, rearrange the formula, or use sc.kernel, which can add digits"
        )
