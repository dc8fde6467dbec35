"""Numbered symbols, made only when asked for."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.selection import Support, read_support


class Numbered(Sequence[sp.Symbol]):
    """`stem_0`, `stem_1` and so on, which compares equal to the tuple of them."""

    def __init__(self, stem: str, size: int, is_complex: bool) -> None:
        self.stem, self.size = stem, size
        self._assumptions = {"complex": True} if is_complex else {"real": True}

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.size)[index]
        if isinstance(chosen, range):
            return tuple(self[position] for position in chosen)
        return sp.Symbol(f"{self.stem}_{chosen}", **self._assumptions)

    def position(self, name: str) -> int | None:
        number = name.removeprefix(f"{self.stem}_")
        named = number.isdecimal() and name == f"{self.stem}_{int(number)}"
        return int(number) if named and int(number) < self.size else None

    def __contains__(self, symbol: object) -> bool:
        return isinstance(symbol, sp.Symbol) and self.position(symbol.name) is not None

    def index(self, symbol: Any, start: int = 0, stop: int | None = None) -> int:
        if (position := self.position(getattr(symbol, "name", ""))) is None:
            raise ValueError(f"{symbol} is not among {self}")
        return position

    def support(self, members: Any, what: str = "a support") -> Support:
        """Positions or symbols. A long run of plain positions is checked as one array."""
        if not isinstance(members, sp.Symbol | Integral | str) and not np.iterable(members):
            raise ModelError(f"{what} must list parameters or positions, not be {members!r}")
        if isinstance(members, range | np.ndarray):
            array = np.sort(np.atleast_1d(members))
            plain = array.ndim == 1 and array.size and array.dtype.kind in "iu"
            if plain and array[0] >= 0 and array[-1] < self.size and np.diff(array).all():
                return tuple(array.tolist())
        return read_support(members, self, what)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == self.size and self[:] == tuple(other)

    def __hash__(self) -> int:
        return hash(self[:])

    def __repr__(self) -> str:
        return repr(self[:]) if self.size <= 8 else f"({self[0]}, ..., {self[-1]})"
