"""The step that reads entries, traces and determinants off matrices, which it finds once each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import mpmath
import numpy as np
import sympy as sp

from symcrb.compiler.kernels.approx import EPS, Approx
from symcrb.compiler.kernels.arrays import array_shapes
from symcrb.compiler.kernels.gather import checked_place, current_loan, is_within
from symcrb.compiler.kernels.operations import Joint, Operation
from symcrb.compiler.matrices import floats, integers
from symcrb.compiler.matrices.evaluation import MatrixEvaluation, TraceTerm
from symcrb.compiler.matrices.expressions import Matrix, inputs_of
from symcrb.compiler.matrices.listed import Sealed, digest_of
from symcrb.compiler.matrices.long_entries import Undefined
from symcrb.compiler.matrices.node import TraceTable, evaluations
from symcrb.special import ball
from symcrb.special.ball import Ball

# A determinant comes in two parts, since its size alone is often beyond the range of doubles.
Kind = Literal["entry", "trace", "phase", "log size"]
_STEADY = 1e-3  # the most that a determinant may change, for that change to measure its error


class Reading(NamedTuple):
    kind: Kind
    matrix: Matrix
    place: tuple[int, int] | None = None  # of an entry. With None, it is at the step's indices


class Readings(Sealed):
    readings: tuple[Reading, ...]

    def __new__(cls, readings: Iterable[Reading]) -> Any:
        step = sp.Atom.__new__(cls)
        step.readings = tuple(readings)
        matrices = TraceTable((TraceTerm(1, reading.matrix),) for reading in step.readings)
        step.digest = digest_of(
            matrices.digest, [(kind, place) for kind, _, place in step.readings]
        )
        return step

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.readings,)

    @cached_property
    def matrices(self) -> list[Matrix]:
        return list(dict.fromkeys(reading.matrix for reading in self.readings))

    @cached_property
    def symbols(self) -> list[sp.Symbol]:
        return sorted(frozenset().union(*map(inputs_of, self.matrices)), key=lambda s: s.name)

    @cached_property
    def operation(self) -> Operation:
        return _Read(self)


class ReadingValue(Joint):
    """`ReadingValue(readings, position, unit, i, j, *symbols)`. The unit is I if it is complex."""

    is_commutative = True

    @property
    def hidden(self) -> Sequence[sp.Basic]:  # type: ignore[override]
        return self.args[0].matrices


class _Read(Operation):
    def __init__(self, step: Readings) -> None:
        self.step, self.arrays = step, array_shapes(step.matrices)
        self.names = [symbol.name for symbol in step.symbols]

    def width(self) -> int:
        return (1 + floats.MOVED_RUNS) * len(self.step.readings)

    def _named(self, values: Iterable[Any]) -> dict[str, Any]:
        pairs = zip(self.names, values, strict=True)
        return {n: current_loan().boxed(np.float64(x)) if n in self.arrays else x for n, x in pairs}

    def guarded(self, *args: Approx) -> list[Approx]:
        """Neighbouring points that differ only in their indices share their matrices."""
        (_, i, j, *inputs), shape = args, max(arg.value.shape for arg in args)
        is_new = np.zeros(shape or 1, bool)
        is_new[0] = True
        for arg in (arg for arg in inputs if arg.value.ndim):
            is_new[1:] |= arg.value[1:] != arg.value[:-1]
        firsts, which = np.flatnonzero(is_new), np.cumsum(is_new) - 1
        inputs = [arg.at(firsts) for arg in inputs]
        errors = {n: x.error() for n, x in zip(self.names, inputs, strict=True) if not x.exact}
        indices = [
            np.where(x.error() == 0, x.value, np.nan) + np.zeros(which.shape) for x in (i, j)
        ]

        blocks, start = [], 0
        values = self._named(arg.value for arg in inputs)
        for evaluation in evaluations(self.step.matrices, values, errors):
            count = max((x.shape[1] for x in evaluation.arithmetic.values.values()), default=1)  # type: ignore[attr-defined]
            mine = (which >= start) & (which < start + count)
            at = which[mine] - start, indices[0][mine], indices[1][mine]
            blocks.append([_in_floats(reading, evaluation, *at) for reading in self.step.readings])
            start += count
        found = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
        return [
            Approx(runs[0].reshape(shape)[()], 0.0, floats.error_of(runs).reshape(shape)[()])
            for runs in found
        ]

    def precise(self, args: Sequence[Ball], decisive: bool) -> list[Ball] | Ball:
        _, i, j, *inputs = args
        kept, key = current_loan().kept, (mpmath.mp.prec, tuple(inputs))
        if kept.setdefault(self, {}).get("inputs") != key[1]:
            kept[self] = {"inputs": key[1]}  # each entry of a matrix may ask in turn
        if key not in kept[self]:
            kept[self][key] = self._two_runs(inputs)
        return [
            _in_integers(reading, kept[self][key], (i, j), decisive)
            for reading in self.step.readings
        ]

    def _two_runs(self, inputs: Sequence[Ball]) -> list[MatrixEvaluation]:
        """Their random roundings differ, and the second has its inputs moved by their errors."""
        bits, runs = mpmath.mp.prec + integers.GUARD_BITS, []
        for step in range(2):
            with mpmath.workprec(2 * bits):
                moved = (x + step * (1 + 1 / (k + 2)) * e for k, (x, e) in enumerate(inputs))
                values = self._named(map(sp.sympify, moved))
            runs.append(MatrixEvaluation(integers.IntegerArithmetic(values, bits + 7 * step)))
        return runs


def _in_floats(
    reading: Reading, evaluation: MatrixEvaluation, points: np.ndarray, i: Any, j: Any
) -> np.ndarray:
    """By run and point. `points` says whose matrix each is read from."""
    kind, matrix, place = reading
    if kind == "entry":
        i, j = (i, j) if place is None else (np.full(points.shape, index) for index in place)
        data = evaluation.dense(matrix).data
        inside = is_within(i, data.shape[-2]) & is_within(j, data.shape[-1])
        at = (np.where(inside, index, 0).astype(np.intp) for index in (i, j))
        runs = np.where(inside, data[:, points % data.shape[1], *at], np.nan)
    else:
        whole = _of_whole(kind, matrix, evaluation)
        runs = whole[:, points % whole.shape[1]]
    return np.broadcast_to(runs, (1 + floats.MOVED_RUNS, len(points)))


def _of_whole(kind: Kind, matrix: Matrix, evaluation: MatrixEvaluation) -> np.ndarray:
    arithmetic: Any = evaluation.arithmetic
    if kind == "trace":
        diagonal = np.ascontiguousarray(evaluation.diagonal(matrix).data[..., 0])
        return arithmetic.shaken(diagonal.sum(axis=-1), 2 * EPS * np.abs(diagonal[:1]).sum(axis=-1))
    data = evaluation.dense(matrix).data
    phase, log = np.linalg.slogdet(arithmetic.rounded(data, np.abs(data[:1])).data)
    steady = (np.abs(log - log[:1]) + np.abs(phase - phase[:1]) < _STEADY).all(axis=0)
    size = data.shape[-1]
    if kind == "log size":
        runs = arithmetic.shaken(log, 2 * EPS * (np.abs(log[:1]) + size))
    else:
        runs = arithmetic.shaken(phase, np.sqrt(size) * EPS * (data.dtype.kind == "c") * steady)
    return np.where(steady, runs, np.nan)


def _in_integers(
    reading: Reading, runs: Sequence[MatrixEvaluation], indices: Sequence[Ball], decisive: bool
) -> Ball:
    kind, matrix, place = reading
    at = indices if place is None else [Ball(mpmath.mpf(index)) for index in place]
    found = checked_place(at, tuple(map(int, matrix.shape)), "a matrix") if kind == "entry" else []
    if found is None:
        return ball.LOST
    try:
        with mpmath.workprec(2 * (mpmath.mp.prec + integers.GUARD_BITS)):
            a, b = (_read(kind, matrix, found, run) for run in runs)
    except integers.Singular:
        return ball.UNDEFINED if decisive else ball.LOST
    except Undefined:
        return ball.UNDEFINED
    if kind in ("entry", "trace"):
        return ball.rounded(+a, integers.MARGIN * abs(a - b))
    if (share := integers.MARGIN * abs(a - b)) >= _STEADY * abs(a):
        return Ball(mpmath.mpf(0 if kind == "phase" else "-inf")) if decisive else ball.LOST
    if kind == "log size":
        return ball.rounded(mpmath.log(abs(a)), 2 * share / abs(a), bits=4)
    return (
        ball.rounded(a / abs(a), 2 * share / abs(a), bits=4)
        if a.imag
        else Ball(mpmath.sign(a.real))
    )


def _read(kind: Kind, matrix: Matrix, place: Sequence[int], run: MatrixEvaluation) -> Any:
    """An entry, the trace, or else the determinant."""
    value = run.diagonal(matrix) if kind == "trace" else run.dense(matrix)

    def number(*parts: int) -> Any:
        real, *imaginary = (mpmath.ldexp(part, value.exponent) for part in parts)
        return mpmath.mpc(real, *imaginary) if imaginary else real

    if kind == "trace":
        return number(*(part.sum() for part in value.parts))
    if kind == "entry":
        return number(*(part[*place] for part in value.parts))
    return _determinant(np.frompyfunc(number, len(value.parts), 1)(*value.parts))


def _determinant(table: np.ndarray) -> Any:
    product = mpmath.mpf(1)
    for k in range(len(table)):
        best = k + int(np.argmax(np.abs(table[k:, k])))
        table[[k, best]] = table[[best, k]]
        product *= table[k, k] if best == k else -table[k, k]
        if not product:
            break
        table[k + 1 :, k:] -= np.outer(table[k + 1 :, k] / table[k, k], table[k, k:])
    return product
