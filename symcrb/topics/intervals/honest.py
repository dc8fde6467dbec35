"""The least value of a constant at which an interval's lowest coverage reaches a level."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from symcrb.errors import LimitError, ModelError
from symcrb.topics.intervals.curve import Worst

_RATIO, _STEPS = 4.0, 40
_HOPELESS = 2  # widenings after which the coverage still vanishes at infinity
_RTOL, _NOISE = 1e-11, 1e-7


def least_honest(infimum: Callable[[float], Worst], level: float, name: str) -> Worst:
    """The constant, with the place where the coverage is lowest just short of it."""
    seen: dict[float, Worst] = {}

    def excess(width: float) -> float:
        if width not in seen:
            seen[width] = infimum(width)
            _require_rising(seen, name)
        return seen[width].value - level

    width, shrink = 1.0, excess(1.0) >= 0
    for step in range(_STEPS):
        previous, width = width, width / _RATIO if shrink else width * _RATIO
        if (excess(width) >= 0) != shrink:
            # With counts the infimum jumps with the width, and Brent's method then bisects.
            optimize.brentq(excess, previous, width, xtol=1e-300, rtol=_RTOL, maxiter=500)
            return _bracketed(seen, level)
        if step >= _HOPELESS and np.isinf(seen[width].at) and seen[width].value < _NOISE:
            break
    worst = seen[width]
    if shrink:
        return worst._replace(value=0.0, error=width)
    raise LimitError(
        f"no {name} up to {width:g} is honest: the coverage still falls to {worst.value:.3g} at "
        f"{worst.at:g}. Let the width grow with the estimate, or narrow the range with between="
    )


def _bracketed(seen: dict[float, Worst], level: float) -> Worst:
    enough = min(width for width, worst in seen.items() if worst.value >= level)
    short = max(width for width in seen if width < enough)
    # Rounded up, since jumps that nearly meet were taken to meet.
    return seen[short]._replace(value=enough * (1 + _RTOL), error=3 * _RTOL * enough)


def _require_rising(seen: dict[float, Worst], name: str) -> None:
    if (np.diff([seen[width].value for width in sorted(seen)]) < -_NOISE).any():
        raise ModelError(f"the lowest coverage must rise with {name}, as it does with a half-width")
