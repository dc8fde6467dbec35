"""Tables of values to check at: one array for each symbol, one entry for each row."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import prod

import numpy as np
import sympy as sp

from symcrb.algebra.probe import points
from symcrb.compiler.kernels import Program
from symcrb.model.observation import Constraint
from symcrb.moments.quadrature.special_points import Values

_PROBES, _BLOCK = 12, 2000
MEMBER = sp.Dummy("member")  # among the values, if they are those of a sample's members


class Rows:
    """`members` holds each row's place in its sample, if the law is that of a generic member."""

    def __init__(
        self, symbols: Sequence[sp.Symbol], table: np.ndarray, members: np.ndarray | None = None
    ) -> None:
        self.symbols, self.table, self.members = list(symbols), table, members
        self.arrays, self.count = list(table.T), len(table)

    def describe(self, row: int) -> str:
        text = ", ".join(
            f"{s} = {v:.12g}" for s, v in zip(self.symbols, self.table[row], strict=True)
        )
        member = "" if self.members is None else f" for member {self.members[row]:.0f}"
        return f"{member} when {text}" if text else member


def probe_rows(symbols: Iterable[sp.Symbol], constraints: Iterable[Constraint]) -> Rows:
    """Generic values that meet those constraints which involve only these symbols."""
    ordered = sorted(symbols, key=str)
    rule = sp.And(*(c for c, _ in constraints if c.free_symbols <= set(ordered)))
    drawn = islice(points(ordered), (1 if rule is sp.true else 16) * _PROBES if ordered else 1)
    table = np.array([[point[symbol] for symbol in ordered] for point in drawn])
    whole = [any(node.has(symbol) for node in rule.atoms(sp.floor)) for symbol in ordered]
    table = np.where(whole, np.ceil(table) + 1, table)
    if rule is not sp.true:
        table = table[np.broadcast_to(Program([rule], ordered).plain(*table.T)[0], len(table))]
    return Rows(ordered, table[:_PROBES])


def given_rows(symbols: Sequence[sp.Symbol], values: Values, every: bool) -> Iterator[Rows]:
    """The points, in blocks. Unless `every`, of very many only an even spread and the extremes."""
    if not symbols:
        yield Rows([], np.zeros((1, 0)))
    if not symbols or any(symbol not in values for symbol in symbols):
        return
    arrays = np.broadcast_arrays(*(values[symbol] for symbol in symbols))
    size, members = prod(arrays[0].shape), values.get(MEMBER)
    if members is not None:
        fits = np.broadcast_shapes(members.shape, arrays[0].shape) == arrays[0].shape
        members = np.broadcast_to(members, arrays[0].shape) if fits else None

    def rows(chosen: slice | np.ndarray) -> Rows:
        table = np.stack([array.flat[chosen] for array in arrays], axis=1)
        return Rows(symbols, table, None if members is None else members.flat[chosen])

    if every or not size:
        yield from (rows(slice(start, start + _BLOCK)) for start in range(0, size, _BLOCK))
        return
    extremes = [pick(array) for array in arrays for pick in (np.argmin, np.argmax)]
    chosen = np.r_[np.linspace(0, size - 1, min(size, _BLOCK)).round().astype(int), extremes]
    yield rows(chosen[np.unique(rows(chosen).table, axis=0, return_index=True)[1]])
