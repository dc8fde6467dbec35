"""Array constants: which ones an expression holds, their shapes, and how their values travel.

An array is keyed by a Symbol of its name. Its value is boxed: an object array of the batch shape,
in which each element has the array's own axes. So it broadcasts and is masked as a number is.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.special import InverseForm

_ARRAYS = (sp.Indexed, sp.MatrixSymbol)
_WALKED = (sp.Indexed, sp.MatrixBase, InverseForm)  # their symbols are those of their arguments
_MOST_KEPT = 2**16
Ranges = Mapping[sp.Symbol, tuple[sp.Expr, sp.Expr]]  # the first and last value of each index


@dataclass(frozen=True)
class Axis:
    """`length` is a whole number, or a symbol plus one; or None, if any from `least` will do."""

    length: sp.Expr | None = None
    least: int = 0


@dataclass(frozen=True)
class ArrayShape:
    axes: tuple[Axis, ...]
    is_matrix: bool = False  # a MatrixSymbol, which may be complex, and a column given flat


Shapes = Mapping[str, ArrayShape]  # by the arrays' names


def symbols_of(*exprs: sp.Basic) -> set[sp.Symbol]:
    """As `free_symbols`, but with one Symbol for each array, and none for its entries."""
    return set().union(*(_symbols(_hashable(expr)) for expr in exprs))


def _hashable(expr: sp.Basic) -> sp.Basic:
    return expr.as_immutable() if isinstance(expr, sp.MatrixBase) else expr


@lru_cache(maxsize=_MOST_KEPT)  # hundreds of entries may share one large part
def _symbols(expr: sp.Basic) -> frozenset[sp.Symbol]:
    if isinstance(expr, sp.MatrixSymbol):
        return frozenset({sp.Symbol(expr.name), *symbols_of(*expr.shape)})
    if isinstance(expr, sp.Lambda):
        return _symbols(expr.expr).difference(expr.variables)
    if isinstance(expr, sp.Sum | sp.Product | sp.Integral):
        symbols = _symbols(expr.function)
        for variable, *ends in expr.limits:
            symbols = (symbols - {variable}).union(*map(_symbols, ends or [variable]))
        return symbols
    if type(expr).free_symbols is sp.Basic.free_symbols or isinstance(expr, _WALKED):
        return frozenset().union(*map(_symbols, expr.args))
    free = (x for x in expr.free_symbols if not isinstance(x, sp.Indexed))
    return frozenset().union(*(_symbols(x) if isinstance(x, _ARRAYS) else {x} for x in free))


@lru_cache(maxsize=_MOST_KEPT)
def holds(expr: sp.Basic, kinds: tuple[type, ...]) -> bool:
    """As `has`, but a shared part is looked at once."""
    return isinstance(expr, kinds) or any(holds(part, kinds) for part in _parts(expr))


def _parts(expr: sp.Basic) -> tuple[sp.Basic, ...]:
    """Its arguments, and what it keeps from sympy's own walks."""
    return (*expr.args, *getattr(expr, "hidden", ()))


def holds_arrays(expr: sp.Basic) -> bool:
    return holds(expr, _ARRAYS)


def index_symbols(expr: sp.Basic) -> set[sp.Symbol]:
    return symbols_of(*(index for entry in expr.atoms(sp.Indexed) for index in entry.indices))


def is_complex(symbol: sp.Symbol) -> bool:
    """Whether it is declared as complex, and not as real."""
    return bool(symbol.is_complex and not symbol.is_real)


@lru_cache(maxsize=_MOST_KEPT)
def may_be_complex(expr: sp.Basic) -> bool:
    """Whether it holds `I`, or anything whose value may be given as complex."""
    if expr is sp.I or isinstance(expr, sp.MatrixSymbol):
        return True
    return is_complex(expr) if expr.is_Symbol else any(map(may_be_complex, expr.args))


def array_shapes(
    exprs: Iterable[sp.Basic], counts: Mapping[sp.Symbol, sp.Expr | int] = {}
) -> dict[str, ArrayShape]:
    """The arrays in the expressions. A free index in `counts` runs from 0 to its count less one."""
    uses: dict[str, set[tuple[Axis, ...]]] = {}
    matrices: set[str] = set()
    start = tuple((index, (sp.S.Zero, sp.S(count) - 1)) for index, count in counts.items())
    stack, seen = [(_hashable(expr), start) for expr in exprs], set()
    while stack:
        expr, ranges = stack.pop()
        if not holds_arrays(expr) or (expr, ranges) in seen:
            continue
        seen.add((expr, ranges))
        if isinstance(expr, sp.MatrixSymbol):
            matrices.add(expr.name)
            uses.setdefault(expr.name, set()).add(tuple(map(_of_length, expr.shape)))
        elif isinstance(expr, sp.Indexed):
            axes = [_reached(index, dict(ranges)) for index in expr.indices]
            stated = map(_of_length, expr.base.shape or ())
            uses.setdefault(expr.base.name, set()).add(tuple(stated) or tuple(axes))
        ranges += tuple(_ranges_in(expr).items())
        stack += [(part, ranges) for part in _parts(expr)]
    return {name: ArrayShape(_merged(name, uses[name]), name in matrices) for name in sorted(uses)}


def _ranges_in(expr: sp.Basic) -> Ranges:
    if isinstance(expr, sp.Sum | sp.Product):
        return {limit[0]: tuple(limit[1:]) for limit in expr.limits if len(limit) == 3}
    if isinstance(expr, sp.FunctionMatrix):
        pairs = zip(expr.lamda.variables, expr.shape, strict=True)
        return {index: (sp.S.Zero, size - 1) for index, size in pairs}
    return {}


def _of_length(length: sp.Expr) -> Axis:
    offset, rest = length.as_coeff_Add()
    readable = offset.is_Integer and offset >= 0 and (rest.is_Symbol or rest == 0)
    return Axis(length if readable else None)


def _reached(index: sp.Expr, ranges: Ranges) -> Axis:
    """What one use of an array says of an axis. Other uses are checked as they are evaluated."""
    if index.is_Integer:
        return Axis(least=int(index) + 1)
    offset, running = index.as_coeff_Add()
    if running not in ranges:
        return Axis()
    last = ranges[running][1]
    if last.free_symbols & set(ranges):
        return Axis()
    return _of_length(last + offset + 1)


def _merged(name: str, uses: set[tuple[Axis, ...]]) -> tuple[Axis, ...]:
    if len(counts := sorted({len(use) for use in uses})) > 1:
        raise ModelError(
            f"the array {name} is used with {counts[0]} and with {counts[-1]} indices: "
            "give it the same number everywhere"
        )
    axes = []
    for along in zip(*uses, strict=True):
        least = max(axis.least for axis in along)
        lengths = {axis.length for axis in along if axis.length is not None}
        length = None
        if len({length.as_coeff_Add()[1] for length in lengths}) == 1:
            length = max(lengths, key=lambda length: length.as_coeff_Add()[0])
        if length is not None and length.is_Integer:
            length = sp.Max(length, least)
        axes.append(Axis(length, least))
    return tuple(axes)


def is_boxed(value: object) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.dtype == object
        and all(isinstance(element, np.ndarray) for element in value.flat[:1])
    )


def boxed(array: np.ndarray, axes: int) -> np.ndarray:
    """A read-only copy, whose last `axes` axes are inside its elements."""
    kind = complex if array.dtype.kind == "c" else float
    array = np.array(array, kind, order="F" if array.ndim == axes else "C")  # sums read columns
    array.flags.writeable = False
    box = np.empty(array.shape[: array.ndim - axes], dtype=object)
    for index in np.ndindex(box.shape):
        box[index] = array[index]
    return box


def unboxed(value: np.ndarray) -> np.ndarray:
    """With the batch axes first, and then its own. Numbers stay as they are."""
    if not is_boxed(value):
        return value
    if value.size == 1:
        return value.flat[0].reshape(value.shape + value.flat[0].shape)
    stacked = np.array(list(value.flat))
    return stacked.reshape(value.shape + stacked.shape[1:])
