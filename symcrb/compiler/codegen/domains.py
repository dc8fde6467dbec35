"""What an argument's assumptions allow, and the points at which generated code is checked."""

import math
import random
from collections.abc import Sequence

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.binding import conditions


def allows(symbol: sp.Symbol, values: np.ndarray) -> np.ndarray:
    return np.all([test(values) for test in conditions(symbol).values()], axis=0)


def ordinary_range(symbol: sp.Symbol) -> tuple[float, float]:
    high = 12 if symbol.is_integer else 4 if symbol.is_nonnegative or symbol.is_nonpositive else 3
    least = 0 if not symbol.is_nonzero else 1 if symbol.is_integer else 1 / high
    if symbol.is_nonpositive:
        return -high, -least
    return least if symbol.is_nonnegative else -high, high


def in_other_units(symbols: Sequence[sp.Symbol], columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each value times its own power of ten, from 1e-12 to 1e12. Counts only grow."""
    source = random.Random(1)
    return [
        column
        * [10.0 ** source.randint(*(0, 3) if symbol.is_integer else (-12, 12)) for _ in column]
        for symbol, column in zip(symbols, columns, strict=True)
    ]


def points(
    symbols: Sequence[sp.Symbol], ranges: Sequence[tuple[float, float]], count: int
) -> list[np.ndarray]:
    """A column for each symbol. The generator is Python's, whose stream never changes."""
    source = random.Random(0)
    columns = []
    for symbol, (low, high) in zip(symbols, ranges, strict=True):
        drawn = np.array([_draw(source, low, high) for _ in range(count)])
        if symbol.is_integer:
            drawn = np.clip(np.rint(drawn), math.ceil(low), math.floor(high))
        allowed = drawn[allows(symbol, drawn)]
        columns.append(np.resize(allowed, count) if allowed.size else allowed)
    return columns


def _draw(source: random.Random, low: float, high: float) -> float:
    """Mostly spread out, and sometimes on an end or a round number, as users' values are."""
    kind, share = source.random(), source.random()
    if kind < 0.1:
        special = [low, high, *(x for x in (0.0, 1.0) if low < x < high)]
        return special[int(share * len(special))]
    if low * high > 0:
        value = low * (high / low) ** share
    else:  # evenly near 0, and by orders of magnitude beyond 1
        value = math.sinh(math.asinh(low) + share * (math.asinh(high) - math.asinh(low)))
    return min(max(float(f"{value:.6g}"), low), high)  # short enough to quote in a message
