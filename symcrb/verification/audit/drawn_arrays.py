"""Ordinary values for the arrays that the user left out."""

import math
import zlib

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.arrays import ArrayShape
from symcrb.verification.audit.arrays import evaluator
from symcrb.verification.audit.subject import MOST_NUMBERS, Unauditable, Values


def drawn(symbol: sp.Symbol, shape: ArrayShape, values: Values) -> np.ndarray:
    """A row is positive, as times and exposures are; a square matrix may be a covariance."""
    if any(axis.length is None and not axis.least for axis in shape.axes):
        raise Unauditable(
            f"the length of {symbol} is not plain from the model: give it in `values`"
        )
    value, chance = evaluator(values), np.random.default_rng(zlib.crc32(symbol.name.encode()))
    lengths = [a.least if a.length is None else max(int(value(a.length)), 1) for a in shape.axes]
    if math.prod(lengths) > MOST_NUMBERS:
        raise Unauditable(f"{symbol} would have too many entries to sample")
    if symbol.is_integer:
        return chance.integers(1, 6, lengths).astype(float)
    if symbol.is_complex and not symbol.is_real:
        return chance.normal(size=[*lengths, 2]) @ [0.7, 0.7j]
    if len(lengths) == 1 or symbol.is_nonnegative or symbol.is_nonpositive:
        return chance.uniform(0.1, 1.5, lengths) * (-1 if symbol.is_nonpositive else 1)
    table = chance.normal(0, 0.7, lengths)
    if shape.is_matrix and lengths[0] == lengths[1]:
        return table @ table.T / len(table) + np.eye(len(table)) / 2
    return table
