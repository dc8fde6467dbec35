"""Entries of array constants.

Every step of a kernel works on one number for each point. So for an array that number is a
handle, which says where to find it among the arrays that the running call has lent.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.operations import Operation
from symcrb.errors import ModelError
from symcrb.special import ball
from symcrb.special.ball import Ball

_ROWS = 2**27  # more than the points of a call


@dataclass
class Loan:
    stacks: list[np.ndarray] = field(default_factory=list)  # each with one batch axis, first
    kept: dict[Any, Any] = field(default_factory=dict)  # results that several points may need

    def handles(self, box: np.ndarray) -> np.ndarray:
        """For a boxed array. Broadcasting may have repeated its elements, which are stored once."""
        distinct = list({id(array): array for array in box.flat}.values())
        row = {id(array): place for place, array in enumerate(distinct)}
        self.stacks.append(distinct[0][None] if len(distinct) == 1 else np.array(distinct))
        first = float(_ROWS * (len(self.stacks) - 1))
        return first + np.reshape([row[id(array)] for array in box.flat], box.shape)

    def find(self, handle: Any) -> tuple[np.ndarray, Any]:
        """The stack, and each point's row in it."""
        slot, rows = np.divmod(np.asarray(handle).astype(np.intp), _ROWS)
        return self.stacks[slot.flat[0]], rows

    def boxed(self, handle: Any) -> np.ndarray:
        stack, rows = self.find(handle)
        box = np.empty(np.shape(rows), dtype=object)
        for place, row in np.ndenumerate(rows):
            box[place] = stack[row]
        return box


_loan: ContextVar[Loan] = ContextVar("loan")


@contextmanager
def lending() -> Iterator[Loan]:
    """A call inside another can read the outer one's arrays too."""
    token = _loan.set(Loan(list(current_loan().stacks)))
    try:
        yield _loan.get()
    finally:
        _loan.reset(token)


def current_loan() -> Loan:
    return _loan.get(None) or Loan()


@dataclass
class Gather(Operation):
    """Its arguments are a handle and the indices.

    An index out of range is only lost in float64, where both branches of a choice are evaluated.
    """

    name: str
    counting: bool  # the first index is that of a sum, so it steps by one until it starts again

    def plain(self, *values: Any) -> Any:
        handle, first, *others = values
        stack, rows = current_loan().find(handle)
        indices = list(zip(values[1:], stack.shape[1:], strict=True))
        is_run = self.counting and first.ndim and first[-1] - first[0] == first.size - 1
        if is_run and not any(x.ndim for x in (handle, *others)):
            ends = [(first[0], stack.shape[1]), (first[-1], stack.shape[1]), *indices[1:]]
            if all(is_within(*end) for end in ends):
                run = stack[int(rows)][int(first[0]) : int(first[-1]) + 1]
                return np.ascontiguousarray(run.T[tuple(map(int, reversed(others)))])
        within = [is_within(*pair) for pair in indices]
        if all(inside.all() for inside in within):
            return stack[rows, *(index.astype(np.intp) for index, _ in indices)]
        inside = np.all(np.broadcast_arrays(*within), axis=0)
        safe = (np.where(inside, index, 0).astype(np.intp) for index, _ in indices)
        return np.where(inside, stack[rows, *safe], np.nan)[()]

    def guarded(self, *args: Approx) -> Approx:
        result = approx.given(self.plain(*(arg.value.real for arg in args)))
        for arg in args:
            if not arg.exact:
                result = result.lost_where(arg.error() != 0)
        return result

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        handle, *indices = args
        stack, row = current_loan().find(float(handle.value))
        place = checked_place(indices, stack.shape[1:], self.name)
        return ball.LOST if place is None else Ball(mpmath.mpmathify(stack[row, *place].item()))


def is_within(index: Any, size: int) -> Any:
    return (index >= 0) & (index < size) & (index == np.rint(index))


def checked_place(indices: Sequence[Ball], shape: tuple[int, ...], name: str) -> list[int] | None:
    """The indices as integers, or None if this precision cannot tell them."""
    if any(i.error and (i - mpmath.nint(i.value.real)).may_be_zero() for i in indices):
        return None
    place = [float(index.value.real) for index in indices]
    if not all(map(is_within, place, shape)):
        raise ModelError(
            f"{name} has shape {shape}, and so no entry [{', '.join(f'{x:.15g}' for x in place)}]: "
            "indices are whole numbers, and count from 0"
        )
    return list(map(int, place))
