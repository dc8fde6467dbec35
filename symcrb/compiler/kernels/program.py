"""Several expressions, compiled together and evaluated over broadcast arrays."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import EPS, SMALLEST, Approx
from symcrb.compiler.kernels.arrays import array_shapes, boxed, is_boxed, may_be_complex, symbols_of
from symcrb.compiler.kernels.binding import name_of
from symcrb.compiler.kernels.compiler import compile_engine
from symcrb.compiler.kernels.fallback import LIMITS, climb
from symcrb.compiler.kernels.gather import lending
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.errors import AccuracyError, LimitError
from symcrb.progress import progress
from symcrb.special import ball, stable_tails
from symcrb.special.ball import Ball

_MOST_RESULTS = 10**9  # 8 GB


class Batch:
    """Broadcast arrays, in flat blocks. An array of one element stays a scalar."""

    def __init__(self, arrays: Sequence[Any], block_size: int) -> None:
        self.arrays = [np.asarray(x, complex if np.iscomplexobj(x) else float) for x in arrays]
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
        # NumPy's functions may round differently on a strided array.
        each: Any = [["readonly", "contig"]] * len(operands)
        for chunks in np.nditer(operands, flags, each, order="C", buffersize=self.block_size):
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


Arrays = list[np.ndarray]
_SECONDS_BEFORE_PROGRESS = 2


class Program:
    """Compiled expressions. They take arrays by position, which `bind` has checked.

    An array constant is boxed, or has its own axes last. Values are real, except that an output
    which holds `I` or a complex argument is complex if it needs to be, and a condition is Boolean.
    Any other output is NaN where it would be complex.
    """

    def __init__(self, outputs: Sequence[sp.Basic | float], args: Sequence[sp.Symbol]) -> None:
        self.outputs, self.args = tuple(map(sp.sympify, outputs)), tuple(args)
        self.arrays = array_shapes(self.outputs)
        # Arrays go by name. A matrix's own symbol has no assumptions, and prevails by coming last.
        held = sorted(symbols_of(*self.outputs) if self.arrays else (), key=_plainness)
        labels = {symbol.name: symbol for symbol in held if symbol.name in self.arrays}
        keys = [labels.get(name_of(arg), arg) for arg in self.args]
        whole = stable_tails(sp.Tuple(*self.outputs))
        twins = {s: labels[s.name] for s in held if s.name in labels and s != labels[s.name]}
        self.engine = compile_engine(whole.xreplace(twins).args, keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.outputs, self.args)

    @contextmanager
    def _with_handles(self, values: Sequence[Any]) -> Iterator[list[Any]]:
        with lending() as loan:

            def handled(arg: sp.Symbol, value: Any) -> Any:
                if (shape := self.arrays.get(name_of(arg))) is None:
                    return np.zeros(value.shape) if is_boxed(value) else value
                box = value if is_boxed(value) else boxed(np.asarray(value), len(shape.axes))
                return loan.handles(box)

            yield [handled(*pair) for pair in zip(self.args, values, strict=True)]

    def plain(self, *arrays: ArrayLike) -> Arrays:
        """Float64 with the stable primitives, but with no error bounds."""
        with self._with_handles(arrays) as numbers:
            grid = Batch(numbers, self.engine.tape.block_size)
            values = Table(grid.shape, len(self.outputs))
            for where, block in grid.blocks():
                results = [Approx(value, 1e-12) for value in self.engine.plain(block)]
                values.put(where, [_real_if_noise(result).value for result in results])
        return values.columns()

    def estimate(self, *arrays: ArrayLike) -> tuple[Arrays, Arrays]:
        """The float64 values and bounds on their absolute errors, which are inf or NaN if lost."""
        values, errors = self._evaluate(arrays, Tolerance(), settle=False, with_errors=True)
        return values.columns(), errors.columns()

    def settle(
        self,
        *arrays: ArrayLike,
        rtol: float = 1e-10,
        atol: float = 0.0,
        diagonals: Mapping[int, tuple[int, int]] | None = None,
    ) -> tuple[Arrays, Arrays]:
        """Values and error bounds within the tolerance, using mpmath where float64 falls short.

        An output that `diagonals` maps to two others is judged against the root of their product.
        """
        tolerance = Tolerance(rtol, atol, diagonals or {})
        values, errors = self._evaluate(arrays, tolerance, settle=True, with_errors=True)
        return values.columns(), errors.columns()

    def stacked(self, *arrays: ArrayLike) -> np.ndarray:
        """The values of `settle` alone, in one array that has the outputs on its last axis."""
        table, _ = self._evaluate(arrays, Tolerance(), settle=True, with_errors=False)
        rows = table.rows != 0 if set(table.kinds) == {"b"} else table.rows
        return rows.reshape(*table.shape, len(self.outputs))

    def precise(self, digits: int, point: Sequence[Any]) -> list[Any]:
        """mpmath values at one point of floats or sympy numbers, right to that many digits."""
        bits = math.ceil(digits * math.log2(10)) + 8

        def enough(results: list[Ball]) -> bool:
            return all(not r.error or r.error <= mpmath.ldexp(abs(r.value), -bits) for r in results)

        with self._with_handles(point) as numbers:
            point = [x.item() if isinstance(x, np.ndarray | np.generic) else x for x in numbers]
            return [result.value for result in self._settled(point, bits, enough)]

    def _settled(
        self, point: Sequence[Any], bits: int, enough: Callable[[list[Ball]], bool]
    ) -> list[Ball]:
        def attempt(spare_bits: int) -> list[Ball] | None:
            results = self.engine.precise([ball.of_number(x) for x in point], spare_bits)
            return results if enough(results) else None

        results = climb(attempt, bits)
        if results is None:
            given = zip(self.args, point, strict=True)
            where = ", ".join(f"{s} = {x}" for s, x in given if name_of(s) not in self.arrays)
            raise AccuracyError(
                f"the value{where and ' at '}{where} could not be settled within {LIMITS}: the "
                "formula cancels beyond that, or holds an integral or a sum that converges too "
                "slowly or not at all. Rearrange the formula, or leave this point out"
            )
        with mpmath.workprec(bits):
            return [_typed(*pair) for pair in zip(results, self.outputs, strict=True)]

    def _evaluate(
        self, arrays: Sequence[Any], tolerance: Tolerance, *, settle: bool, with_errors: bool
    ) -> tuple[Table, Table]:
        with self._with_handles(arrays) as numbers:
            return self._tables(numbers, tolerance, settle, with_errors)

    def _tables(
        self, arrays: Sequence[Any], tolerance: Tolerance, settle: bool, with_errors: bool
    ) -> tuple[Table, Table]:
        grid, count = Batch(arrays, self.engine.tape.block_size), len(self.outputs)
        values = Table(grid.shape, count, by_point=not with_errors)
        errors = Table(grid.shape, count * with_errors)

        def put(where: slice, results: list[Approx]) -> None:
            values.put(where, [result.value for result in results])
            if with_errors:
                errors.put(where, [result.reported_error() for result in results])

        shared: dict[Any, Any] = {}
        with np.errstate(all="ignore"), _progress(grid.size, shown=settle) as reach:
            for where, block in grid.blocks():
                args = [approx.given(value) for value in block]
                results, failing = self.engine.guarded(args, tolerance, shared)
                put(where, [_real_if_noise(result) for result in results])
                if settle and failing is not None:
                    for place, point in _points(where, block, failing):
                        settled = self._settled(point, 53, tolerance.met_by)
                        put(place, [_as_double(result) for result in settled])
                        reach(place.stop)
                reach(where.stop)
        return values, errors


def _plainness(symbol: sp.Symbol) -> int:
    return -len(symbol.assumptions0)


def _points(where: slice, block: list[Any], mask: Any) -> Iterator[tuple[slice, list[float]]]:
    for offset in np.flatnonzero(np.broadcast_to(mask, where.stop - where.start)):
        point = [(value[offset] if value.ndim else value).item() for value in block]
        yield slice(where.start + offset, where.start + offset + 1), point


@contextmanager
def _progress(points: int, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """A function to call with the number of points done. Its bar appears once the job is long."""
    due = time.monotonic() + _SECONDS_BEFORE_PROGRESS
    bars: list[Any] = []

    def reach(done: int) -> None:
        if shown and not bars and done < points and time.monotonic() > due:
            bars.append(progress(total=points, initial=done, unit="point", leave=False, miniters=1))
        for bar in bars:
            bar.update(done - bar.n)

    try:
        yield reach
    finally:
        for bar in bars:
            bar.close()


def _typed(result: Ball, output: sp.Basic) -> Ball:
    real = ball.as_real(result)
    return result if mpmath.isnan(real.value) and may_be_complex(output) else real


def _as_double(result: Ball) -> Approx:
    if isinstance(result.value, bool):
        return Approx(np.bool_(result.value))
    kind = np.complex128 if isinstance(result.value, mpmath.mpc) else np.float64
    if not result.value and not result.error:
        return Approx(kind(0))
    value = kind(0 if result.may_be_zero() and result.error < SMALLEST else result.value)
    return Approx(value, EPS, np.float64(result.error if np.isfinite(value) else 0) + SMALLEST)


def _real_if_noise(result: Approx) -> Approx:
    """Drop imaginary parts if all are within their errors. Lost points go on to mpmath."""
    if not result.is_complex or (np.abs(result.value.imag) > result.error()).any():
        return result
    return Approx(result.value.real, 0.0, result.error())
