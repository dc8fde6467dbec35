"""Broadcast arguments in blocks, and the arrays that the results go in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symcrb.errors import LimitError

_MOST_RESULTS = 10**9  # 8 GB


class Grid:
    """Broadcast arrays, in flat blocks. An array of one element stays a scalar."""

    def __init__(self, arrays: Sequence[Any], block_size: int) -> None:
        self.arrays = [np.asarray(array, dtype=float) for array in arrays]
        self.shape = np.broadcast_shapes(*(array.shape for array in self.arrays))
        self.size, self.block_size = math.prod(self.shape), block_size

    def blocks(self) -> Iterator[tuple[slice, list[Any]]]:
        if not self.size:
            return
        block = [array.flat[0] for array in self.arrays]
        varying = [i for i, array in enumerate(self.arrays) if array.size > 1]
        if not varying:
            yield slice(0, 1), block
            return
        if self.size > self.block_size:
            # After freeing one large block, glibc keeps freed memory instead of unmapping it.
            # Otherwise every temporary array is paged in afresh, which doubles the time.
            np.empty(2**21)
        flags: Any = ["external_loop", "buffered"]
        operands, start = [self.arrays[i] for i in varying], 0
        for chunks in np.nditer(operands, flags, order="C", buffersize=self.block_size):
            for i, chunk in zip(varying, chunks if len(varying) > 1 else [chunks], strict=True):
                block[i] = chunk
            stop = start + len(block[varying[0]])
            yield slice(start, stop), block
            start = stop


class Table:
    """A row of results for each point. It turns complex only if something put in it is."""

    def __init__(self, shape: tuple[int, ...], count: int, *, by_point: bool = False) -> None:
        if math.prod(shape) * count > _MOST_RESULTS:
            raise LimitError(
                f"{count} results at each point of a grid of shape {shape} are more than "
                f"{_MOST_RESULTS:.0e} numbers: evaluate the grid in parts"
            )
        self.shape = shape
        self.rows = np.empty((math.prod(shape), count), order="C" if by_point else "F")
        self.kinds = ["f"] * count

    def put(self, where: slice, values: Sequence[Any]) -> None:
        for i, value in enumerate(values):
            if value.dtype.kind != "f":
                self.kinds[i] = value.dtype.kind
            if value.dtype.kind == "c":
                self.rows = self.rows.astype(complex, copy=False)
            self.rows[where, i] = value

    def columns(self) -> list[np.ndarray]:
        """Each output in the points' shape, with its own type."""
        typed = (
            column if kind == "c" else column.real if kind == "f" else column != 0
            for column, kind in zip(self.rows.T, self.kinds, strict=True)
        )
        return [column.reshape(self.shape) for column in typed]
