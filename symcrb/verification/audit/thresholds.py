"""Put a rule's threshold where the observations are."""

from contextlib import suppress

import numpy as np
import sympy as sp
from scipy.optimize import brentq

from symcrb.verification.audit.arrays import evaluator
from symcrb.verification.audit.subject import Values

_SIZES = np.geomspace(1e-40, 1e40, 21)
_DRAWS = 32
_OFF_CENTRE = 0.27  # of the spread, so that it falls on none of a count's values


def placed(margin: sp.Expr, symbol: sp.Symbol, values: Values, observed: Values) -> float | None:
    """A value of the symbol at which the margin has either sign among the draws."""

    def heights(line: np.ndarray) -> np.ndarray:
        tiled = {name: np.tile(x[:_DRAWS], (len(line), 1)) for name, x in observed.items()}
        value = evaluator(values | tiled | {symbol.name: np.repeat(line, _DRAWS)[:, None]})
        margins = np.broadcast_to(np.real(value(margin)), (len(line) * _DRAWS, 1))
        rows = np.sort(margins.reshape(-1, _DRAWS), axis=1)
        low, middle, high = rows[:, _DRAWS // 8], rows[:, _DRAWS // 2], rows[:, -_DRAWS // 8]
        return middle + _OFF_CENTRE * np.where(high > low, high - low, rows.std(axis=1)) / 2

    for line in [_SIZES] * (not symbol.is_nonpositive) + [-_SIZES] * (not symbol.is_nonnegative):
        signs = np.sign(heights(line))
        for at in np.flatnonzero(signs[:-1] * signs[1:] < 0)[:1]:
            with suppress(ValueError):  # it is undefined somewhere between
                ends = line[at], line[at + 1]
                return brentq(
                    lambda c: heights(np.array([c]))[0], *ends, xtol=1e-300, rtol=1e-12, disp=False
                )
    return None
