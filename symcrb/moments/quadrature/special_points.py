"""The points of a sweep at which a general formula does not hold, and how to pin them down."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned, factors, put
from symcrb.algebra.terms import polynomial
from symcrb.compiler.kernels import Program, is_boxed, symbols_of

Values = Mapping[sp.Symbol, np.ndarray]


class Group(NamedTuple):
    """Points that share one derivation. The mask broadcasts with the values."""

    pinned: Pinned
    mask: np.ndarray


def special_groups(provisos: Iterable[Boolean], values: Values) -> list[Group]:
    """Disjoint groups, which hold every point where a proviso fails."""
    tests = tuple(sp.ordered(p for p in provisos if symbols_of(p) <= values.keys()))
    if not tests:
        return []
    program = _compiled(tests)
    verdicts, _ = program.settle(*(values[symbol] for symbol in program.args))
    groups: list[Group] = []
    taken = np.zeros((), dtype=bool)
    for test, holds in zip(tests, verdicts, strict=True):
        if (failing := ~holds & ~taken).any():
            groups += _pinning(test, values, failing)
            taken = taken | failing
    return groups


def nonzero(divisors: Iterable[sp.Expr], pinned: Pinned = ()) -> set[Boolean]:
    """Provisos, for those divisors that `pinned` has not settled. No array can be pinned."""
    left = (factor for divisor in divisors for factor in factors(put(divisor, pinned)))
    return {sp.Ne(factor, 0, evaluate=False) for factor in left if not factor.has(sp.Indexed)}


def infinite_groups(values: Values, symbols: Iterable[sp.Symbol]) -> list[Group]:
    """For the first of the symbols that is ever infinite."""
    for symbol in symbols:
        if not is_boxed(array := values[symbol]) and np.isinf(array).any():
            ends = (Group(((symbol, end),), array == float(end)) for end in (sp.oo, -sp.oo))
            return [group for group in ends if group.mask.any()]
    return []


def with_the_rest(groups: Sequence[Group], values: Values) -> list[Group]:
    """The groups, then the ordinary points if there are any, all with masks of the full shape."""
    shape = np.broadcast_shapes(*(array.shape for array in values.values()))
    whole = [Group(pinned, np.broadcast_to(mask, shape)) for pinned, mask in groups]
    rest = np.ones(shape, dtype=bool)
    for group in whole:
        rest &= ~group.mask
    return [*whole, Group((), rest)] if rest.any() else whole


def at_mask(values: Values, mask: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
    """Those points in one row, or the values as they are if the mask has them all."""
    if mask.all():
        return dict(values)
    return {
        symbol: np.broadcast_to(array, mask.shape)[mask] if array.size > 1 else array.reshape(())
        for symbol, array in values.items()
    }


def as_typed(symbols: Sequence[sp.Symbol], point: Iterable[float]) -> Pinned:
    """Each value as the shortest decimal that gives it."""
    exact = (sp.Rational(repr(float(v))) if np.isfinite(v) else sp.sympify(v) for v in point)
    return tuple(zip(symbols, exact, strict=True))


def _pinning(test: Boolean, values: Values, failing: np.ndarray) -> Iterator[Group]:
    """One symbol in terms of the others if that can be, so that a sweep needs one derivation."""
    symbols = sorted((s for s in symbols_of(test) if not is_boxed(values[s])), key=str)
    if not symbols:
        yield Group((), failing)
        return
    for symbol in symbols if isinstance(test, sp.Ne) and not test.has(sp.Indexed) else ():
        line = polynomial(test.lhs - test.rhs, symbol)
        if line and len(line) == 2 and not factors(line[1]):
            yield Group(((symbol, -line[0] / line[1]),), failing)
            return
    *arrays, failing = np.broadcast_arrays(*(values[symbol] for symbol in symbols), failing)
    table = np.stack(arrays, axis=-1)
    for point in np.unique(table[failing], axis=0):
        yield Group(as_typed(symbols, point), failing & (table == point).all(axis=-1))


@lru_cache(maxsize=256)
def _compiled(tests: tuple[Boolean, ...]) -> Program:
    return Program(tests, sorted(symbols_of(*tests), key=str))
