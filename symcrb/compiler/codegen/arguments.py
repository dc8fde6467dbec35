"""The arguments of a generated function: numbers and arrays, real or complex."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, product, repeat
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.arrays import Axis
from symcrb.compiler.kernels.binding import is_complex

_TRIAL_LENGTHS = (19, 5, 4)  # unequal, so that mixed axes show; and more rows than a FIM has
_LONGEST_TRIAL = 200


class Argument(NamedTuple):
    """Inside the code it is flat: by rows, with each imaginary part after its real part."""

    symbol: sp.Symbol
    axes: tuple[Axis, ...] = ()
    trial_shape: tuple[int, ...] = ()  # in the check and the self-test

    @property
    def is_complex(self) -> bool:
        return is_complex(self.symbol)

    @property
    def is_plain(self) -> bool:
        return not self.axes and not self.is_complex

    @property
    def part(self) -> sp.Symbol:
        """A symbol for any one of its doubles."""
        return sp.Symbol(self.symbol.name, real=True) if self.is_complex else self.symbol

    @property
    def trial_size(self) -> int:
        return math.prod(self.trial_shape) * (1 + self.is_complex)

    def parameters(self, name: str) -> list[str]:
        """What the formula takes for it: its parts, or its data and then its lengths."""
        if not self.axes:
            return [f"{name}_re", f"{name}_im"] if self.is_complex else [name]
        usual = {1: ["length"], 2: ["rows", "columns"]}.get(len(self.axes))
        words = usual or [f"length{axis + 1}" for axis in range(len(self.axes))]
        return [name, *(f"{name}_{word}" for word in words)]

    def unflattened(self, rows: np.ndarray) -> np.ndarray:
        """From `trial_size` doubles in the last axis."""
        numbers = rows[..., ::2] + 1j * rows[..., 1::2] if self.is_complex else rows
        return numbers.reshape(rows.shape[:-1] + self.trial_shape)


def trial_lengths(
    axes: Iterable[Sequence[Axis]], whole: sp.Basic, ranges: Mapping[sp.Symbol, tuple[float, float]]
) -> dict[sp.Symbol, int]:
    """A value for each symbol that decides which entries of the arrays are read."""
    placed = sorted(
        (position, symbol.name, symbol)
        for own in axes
        for position, axis in enumerate(own)
        if axis.length is not None
        for symbol in axis.length.free_symbols
    )
    indices = set().union(*(i.free_symbols for e in whole.atoms(sp.Indexed) for i in e.indices))
    ends = (end for x, *ends in _limits(whole) if x in indices for end in ends)
    others = indices.union(*(end.free_symbols for end in ends)) & whole.free_symbols
    others -= {entry.base.label for entry in whole.atoms(sp.Indexed)}
    ordered = [symbol for *_, symbol in placed] + sorted(others, key=sp.default_sort_key)
    symbols = dict.fromkeys(symbol for symbol in ordered if symbol.is_Symbol)
    lengths = {}
    for symbol, usual in zip(symbols, chain(_TRIAL_LENGTHS, repeat(3)), strict=False):
        low, high = ranges.get(symbol, (1, usual + 1))
        length = int(min(max(usual, math.ceil(low)), high, _LONGEST_TRIAL))
        lengths[symbol] = length + bool(symbol.is_odd if length % 2 == 0 else symbol.is_even)
    return lengths


def trial_shape(
    name: str, axes: Sequence[Axis], whole: sp.Basic, lengths: Mapping[sp.Symbol, int]
) -> tuple[int, ...]:
    entries = [entry for entry in whole.atoms(sp.Indexed) if entry.base.name == name]

    def reach(index: sp.Expr) -> int:
        """Taken at the ends of its ranges. An index that is read from an array is small."""
        ranges = [limit for limit in _limits(whole) if index.has(limit[0])]
        if not ranges or index.has(sp.Indexed):
            value = index.xreplace(lengths)
            return int(value) + 1 if value.is_Integer else _TRIAL_LENGTHS[0]
        ends = product(*([(x, low), (x, high)] for x, low, high in ranges))
        corners = {index.xreplace(dict(corner)) for corner in ends}
        return max(_TRIAL_LENGTHS[0] if c.has(index) else reach(c) for c in corners)

    return tuple(
        max([axis.least, 1, *(reach(entry.indices[position]) for entry in entries)])
        if axis.length is None
        else int(axis.length.xreplace(lengths))
        for position, axis in enumerate(axes)
    )


def _limits(whole: sp.Basic) -> set[sp.Tuple]:
    return {limit for total in whole.atoms(sp.Sum, sp.Product) for limit in total.limits}
