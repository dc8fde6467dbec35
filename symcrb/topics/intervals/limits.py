"""What a curve tends to at an end of its line."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError
from symcrb.topics.intervals.curve import Curve

_STAGE = 4  # points
_SETTLED = 1e-13


class Walk(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    errors: np.ndarray


def walk(curve: Curve, start: float, end: float, far: bool) -> Walk:
    """From `start` toward `end` in stages of one ratio each, for as long as the numbers hold.

    Only a closed form in continuous variables keeps its digits `far` out.
    """
    if np.isfinite(end):
        points = end + (start - end) * 4.0 ** -np.arange(12)
        points = points[np.abs(points - end) > 2.0**-46 * abs(end)]
    else:
        # The first stage stays inside `start`, in case quadrature fails at once beyond it.
        outer = (4096.0 if far else 4.0) ** np.arange(1, 2 * _STAGE + 1)
        points = start * np.r_[2.0 ** np.arange(1 - _STAGE, 1), outer]
    values, errors = np.empty(0), np.empty(0)
    for first in range(0, points.size, _STAGE):
        found = None
        with suppress(AccuracyError):
            found = TimeLimit.ASYMPTOTE.attempt(lambda: curve(points[first : first + _STAGE]))  # noqa: B023
        if found is None:
            break
        values, errors = np.r_[values, found.value], np.r_[errors, found.error]
    return Walk(points[: values.size], values, errors)


def limit(path: Walk) -> tuple[float, float] | None:
    """The limit and its error, which is infinite if there is no telling. None if it only rises."""
    values = path.values[-4:]
    if np.isneginf(path.values).any():
        return -np.inf, 0.0
    if values.size < 4:
        return 0.0, np.inf
    steps = np.diff(values)
    noise = 4 * path.errors[-2:].sum() + _SETTLED * abs(values[-1])
    if abs(steps[-1]) <= noise:
        return values[-1], abs(steps[-1]) + path.errors[-1]
    if (steps > 0).all():
        return None
    if (steps < 0).all():
        ratios = steps[1:] / steps[:-1]
        if (ratios > 0.999).all():  # a logarithm, or faster
            return -np.inf, 0.0
        if (ratios < 0.9).all():  # a power, whose remaining steps are a geometric series
            earlier, later = values[2:] + steps[1:] * ratios / (1 - ratios)
            return later, abs(later - earlier) + noise
    return values[-1], np.inf
