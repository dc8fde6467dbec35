"""Matrices of formulas at given values, right to a tolerance or refused."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned
from symcrb.compiler.kernels import is_boxed, symbols_of
from symcrb.compiler.kernels.operations import Implicit
from symcrb.deadline import HURRIED, TimeLimit
from symcrb.errors import AccuracyError, ModelError, NoFormulaError, SymcrbError
from symcrb.moments.formula.unsolved import depth, folded
from symcrb.moments.quadrature.quadrature import Diagonals, Formulas
from symcrb.moments.quadrature.special_points import Values, as_typed
from symcrb.moments.result import Estimate
from symcrb.progress import progress

_FORMULA_RTOL = 1e-10
_LARGEST_FACTORIAL = 1e5  # sympy works each one out exactly, and cannot be interrupted
_BLOCK = 256  # points between two updates of the progress bar


class Wanted(NamedTuple):
    """`strict` is false for a quantity that may fairly be zero, so has no relative accuracy."""

    formula: sp.Expr | sp.ImmutableMatrix
    symmetric: bool = False
    strict: bool = True
    vector: bool = False  # a column, to come back with one axis
    provisos: Collection[Boolean] = ()  # what its derivation assumed


@lru_cache(maxsize=128)
def _compiled(outputs: tuple[sp.Expr, ...]) -> Formulas:
    return Formulas(outputs, sorted(symbols_of(*outputs), key=str))


def numbers(
    wanted: Mapping[str, Wanted],
    values: Values,
    rtol: float,
    rederive: Callable[[Pinned], Mapping[str, Wanted]] | None = None,
) -> dict[str, Estimate]:
    """`rederive` gives the formulas in plain numbers, for a point that quadrature cannot settle."""
    outputs, places, diagonals = _layout(wanted)
    formulas = _compiled(outputs)
    if missing := [symbol.name for symbol in formulas.args if symbol not in values]:
        raise ModelError(f"no value is given for {', '.join(missing)}")
    arrays = [values[symbol] for symbol in formulas.args]

    def afresh(point: np.ndarray) -> np.ndarray | None:
        if rederive is None or not formulas.args or point.dtype == object:
            return None
        at = {symbol: value.reshape(()) for symbol, value in zip(formulas.args, point, strict=True)}
        try:
            items = rederive(as_typed(formulas.args, point[:, 0])).items()
            again = numbers({k: v._replace(formula=folded(v.formula)) for k, v in items}, at, rtol)
        except SymcrbError:
            return None
        table = np.empty((2, len(outputs), 1))
        for name, place in places.items():
            table[:, place, 0] = again[name]
        return None if np.isnan(table).any() else table

    if formulas.leaves:
        strict = {i for name, item in wanted.items() if item.strict for i in places[name].flat}
        found, errors = _Quadrature(formulas, strict, diagonals, rtol, afresh)(arrays)
    else:
        found, errors = formulas.evaluate(arrays, {}, rtol, diagonals)
    shape = np.broadcast_shapes(*(array.shape for array in values.values()))
    return {
        name: Estimate(*(_gathered(part, place, shape) for part in (found, errors)))
        for name, place in places.items()
    }


def _layout(
    wanted: Mapping[str, Wanted],
) -> tuple[tuple[sp.Expr, ...], dict[str, np.ndarray], Diagonals]:
    """The distinct entries, where each matrix finds its own, and what to judge them against."""
    outputs: dict[tuple[sp.Expr, frozenset[sp.Expr] | None], int] = {}
    places: dict[str, np.ndarray] = {}
    diagonals: dict[int, tuple[int, int]] = {}
    for name, item in wanted.items():
        matrix = item.formula if item.formula.is_Matrix else sp.ImmutableMatrix([item.formula])
        place = np.zeros(matrix.shape, dtype=int)
        for i, j in np.ndindex(matrix.shape):
            scale = frozenset((matrix[i, i], matrix[j, j])) if item.symmetric and i != j else None
            place[i, j] = outputs.setdefault((matrix[i, j], scale), len(outputs))
        for i, j in np.ndindex(matrix.shape if item.symmetric else (0, 0)):
            if i != j:
                diagonals[int(place[i, j])] = int(place[i, i]), int(place[j, j])
        places[name] = (
            place[:, 0] if item.vector else place if item.formula.is_Matrix else place[0, 0]
        )
    return tuple(entry for entry, _ in outputs), places, diagonals


def _gathered(
    columns: Sequence[np.ndarray], place: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    table = np.empty(shape + place.shape)
    for at in np.ndindex(place.shape):
        table[(..., *at)] = columns[int(place[at])]
    return table[()]


@dataclass
class _Quadrature:
    """Float64 first. Points that fall short get mpmath at the nodes, or their own derivation."""

    formulas: Formulas
    strict: set[int]
    diagonals: Diagonals
    rtol: float
    afresh: Callable[[np.ndarray], np.ndarray | None]

    def __post_init__(self) -> None:
        # With an inner variable's law at each node, mpmath costs more than a derivation.
        self.derive_first = any(group.has_inner_law for group in self.formulas.groups)
        # An implicit estimate has no mpmath form, and sampling can take over where it falls short.
        leaves = sp.Tuple(*self.formulas.leaves)
        self.failure = NoFormulaError if leaves.has(Implicit) else AccuracyError
        self.derive_first |= leaves.has(Implicit)
        if leaves.has(Implicit) and depth(leaves) > 1:
            raise NoFormulaError("a maximum at each node of a double integral is too slow")

    def __call__(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        zero, *arrays = np.broadcast_arrays(0.0, *arrays)
        # With an array among the values, the table is one of objects.
        points = np.array([array.ravel() for array in arrays]).reshape(len(arrays), zero.size)
        table = np.empty((2, len(self.formulas.program.outputs), zero.size))
        with progress(
            total=zero.size, desc="quadrature", unit="point", leave=False, delay=2
        ) as bar:
            on_trial = HURRIED.get() and depth(sp.Tuple(*self.formulas.leaves)) > 1
            starts = [0] * on_trial + list(range(int(on_trial), zero.size, _BLOCK))
            for start, stop in pairwise([*starts, zero.size] if zero.size else []):
                block = slice(start, stop)
                attempt = self._on_trial if on_trial and not start else self._attempt
                table[..., block], short = attempt(points[:, block], careful=False)
                bar.update((~short).sum())
                for index in start + np.flatnonzero(short):
                    table[..., [index]] = self._carefully(points[:, [index]])
                    bar.update()
        return table.reshape(*table.shape[:2], *zero.shape)

    def _on_trial(self, point: np.ndarray, careful: bool) -> tuple[np.ndarray, np.ndarray]:
        return TimeLimit.DOUBLE_INTEGRAL.require(lambda: self._attempt(point, careful))

    def _carefully(self, point: np.ndarray) -> np.ndarray:
        given = [
            (s, v[0]) for s, v in zip(self.formulas.args, point, strict=True) if not is_boxed(v)
        ]
        gammas = sp.Tuple(*sp.Tuple(*self.formulas.leaves).atoms(sp.gamma, sp.loggamma))
        vast = [f"{s} = {v:g}" for s, v in given if v > _LARGEST_FACTORIAL and gammas.has(s)]
        if vast and self.derive_first:
            raise self.failure(
                f"at {vast[0]}, rounding keeps quadrature from a relative error of {self.rtol:g}. "
                "Raise rtol"
            )
        if self.derive_first and (table := self.afresh(point)) is not None:
            return table
        found = TimeLimit.QUADRATURE_POINT.attempt(lambda: self._attempt(point, careful=True))
        if found and not found[1].any():
            return found[0]
        if found and not (self.derive_first or vast) and (table := self.afresh(point)) is not None:
            self.derive_first = True  # the next point is likely to need it too
            return table
        named = ", ".join(f"{s} = {v:g}" for s, v in given)
        raise self.failure(
            f"quadrature cannot reach a relative error of {self.rtol:g}{named and ' at '}{named}. "
            "Either a score or an estimate is undefined on part of the region, or a tail falls too "
            "slowly, or the information is nearly singular. Check the declaration, or raise rtol"
        )

    def _attempt(self, points: np.ndarray, careful: bool) -> tuple[np.ndarray, np.ndarray]:
        tolerance = max(self.rtol * (1e-6 if careful else 1e-3), 1e-15)
        rows = [row if is_boxed(row) else row.astype(float) for row in points]
        with np.errstate(all="ignore"):
            moments = self.formulas.moments(rows, tolerance, careful)
            lost = reduce(or_, (~np.isfinite(moment.error) for moment in moments.values()))
            doubtful = reduce(
                or_, (~(moment.relative_error <= self.rtol) for moment in moments.values())
            )
            usable = {
                leaf: m._replace(error=np.where(lost, 0.0, m.error)) for leaf, m in moments.items()
            }
            rounding = min(self.rtol / 2, _FORMULA_RTOL)
            values, errors = self.formulas.evaluate(rows, usable, rounding, self.diagonals)
            short = lost | np.zeros(points.shape[1], dtype=bool)
            for i, error in enumerate(errors):
                a, b = (np.sqrt(np.abs(values[k])) for k in self.diagonals.get(i, (i, i)))
                short |= (error > self.rtol * a * b + 1e-300) & (doubtful | (i in self.strict))
        return np.array([values, errors]).reshape(2, len(values), -1), short
