"""What the source that `sympy.lambdify` prints for our functions calls.

lambdify imports these by their bare names, among those of NumPy, SciPy and mpmath. So they have a
prefix, and are told which class or algorithm is meant as text: mpmath has a `phi` of its own.
"""

from collections.abc import Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any

import mpmath
import numpy as np

from symcrb.special.trace import prune
from symcrb.special.vectorize import vectorize

_found = cache(resolve_name)


def printed(printer: Any, function: Any, meant: Any, *args: Any) -> str:
    """A call of one of the functions below. `meant` is a class or an algorithm."""
    name = printer._module_format(f"{__name__}.{function.__name__}")
    listed = (repr(arg) if isinstance(arg, str) else _nested(printer, arg) for arg in args)
    return f"{name}('{meant.__module__}:{meant.__name__}', {', '.join(listed)})"


def _nested(printer: Any, arg: Any) -> str:
    """A matrix is a list of rows, so that its entries need not have one shape."""
    if isinstance(arg, list) or hasattr(arg, "tolist"):
        items = arg if isinstance(arg, list) else arg.tolist()
        return f"[{', '.join(_nested(printer, item) for item in items)}]"
    return printer._print(arg)


@cache
def _runner(algorithm: str, output: str, count: int) -> Any:
    block, found = _found(algorithm).traced([None] * count)
    return vectorize(prune(block, [found[output].value]))


def symcrb_algorithm(algorithm: str, output: str, *args: Any) -> Any:
    """One output of a stable algorithm, with no guard."""
    arrays = [np.asarray(arg, float) for arg in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    columns = (np.broadcast_to(a, shape).ravel() if a.ndim else a[()] for a in arrays)
    with np.errstate(all="ignore"):
        (value,) = _runner(algorithm, output, len(args))(*columns)
    return np.array(np.broadcast_to(value, np.prod(shape, dtype=int))).reshape(shape)[()]


def symcrb_precise(kind: str, *args: Any) -> Any:
    """At mpmath's working precision."""
    return +_found(kind).precise(*(_each(mpmath.mpmathify, arg) for arg in args))


def symcrb_stacked(kind: str, *matrices: Sequence[Sequence[Any]]) -> Any:
    """A function of matrices, each as an array with the axes of the points first."""
    entries = iter(np.broadcast_arrays(*(x for rows in matrices for row in rows for x in row)))
    arrays = (np.array(_each(lambda _: next(entries), rows)) for rows in matrices)
    return _found(kind).in_numpy(*(np.moveaxis(array, (0, 1), (-2, -1)) for array in arrays))[()]


def _each(change: Any, nest: Any) -> Any:
    return [_each(change, item) for item in nest] if isinstance(nest, list) else change(nest)
