"""Tables of values to check at: one array for each symbol, one entry for each row."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
import sympy as sp

from symcrb.algebra.probe import points
from symcrb.kernels import Program
from symcrb.model.observation import Constraint

Values = Mapping[sp.Symbol, np.ndarray]
_PROBES = 24
_MOST_ROWS = 2000


class Rows:
    def __init__(self, symbols: Sequence[sp.Symbol], table: np.ndarray) -> None:
        self.symbols, self.table = list(symbols), table
        self.arrays, self.count = list(table.T), len(table)

    def describe(self, row: int) -> str:
        text = ", ".join(
            f"{s} = {v:.12g}" for s, v in zip(self.symbols, self.table[row], strict=True)
        )
        return f" when {text}" if text else ""


def probe_rows(symbols: Iterable[sp.Symbol], constraints: Iterable[Constraint], wide: bool) -> Rows:
    """Generic values that meet those constraints which involve only these symbols."""
    ordered = sorted(symbols, key=str)
    rule = sp.And(*(c for c, _ in constraints if c.free_symbols <= set(ordered)))
    drawn = islice(points(ordered, wide), (1 if rule is sp.true else 8) * _PROBES if ordered else 1)
    table = np.array([[float(point[symbol]) for symbol in ordered] for point in drawn])
    whole = [any(node.has(symbol) for node in rule.atoms(sp.floor)) for symbol in ordered]
    table = np.where(whole, np.ceil(table) + 1, table)
    if rule is not sp.true:
        table = table[np.broadcast_to(Program([rule], ordered).plain(*table.T)[0], len(table))]
    return Rows(ordered, table[:_PROBES])


def given_rows(symbols: Iterable[sp.Symbol], values: Values) -> Rows | None:
    """The distinct points; of very many, an even spread and each symbol's extremes.

    None if there is nothing to check: a symbol has no value, or none was open at declaration.
    """
    ordered = sorted(symbols, key=str)
    if not ordered or any(symbol not in values for symbol in ordered):
        return None
    arrays = np.broadcast_arrays(*(values[symbol] for symbol in ordered))
    if not (size := arrays[0].size):
        return None
    extremes = [pick(array) for array in arrays for pick in (np.argmin, np.argmax)]
    chosen = np.r_[np.linspace(0, size - 1, min(size, _MOST_ROWS)).round().astype(int), extremes]
    return Rows(
        ordered, np.unique(np.stack([array.flat[chosen] for array in arrays], axis=1), axis=0)
    )
