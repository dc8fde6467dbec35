"""Sympy expressions as NumPy functions, with a running error bound and an mpmath fallback."""

from symcrb.compiler.kernels.arrays import array_shapes, boxed, is_boxed, symbols_of, unboxed
from symcrb.compiler.kernels.binding import bind
from symcrb.compiler.kernels.frontend import Kernel
from symcrb.compiler.kernels.program import Program

__all__ = [
    "Kernel",
    "Program",
    "array_shapes",
    "bind",
    "boxed",
    "is_boxed",
    "symbols_of",
    "unboxed",
]
