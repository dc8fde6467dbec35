"""Sympy expressions as NumPy functions, with a running error bound and an mpmath fallback."""

from symcrb.compiler.kernels.binding import bind
from symcrb.compiler.kernels.frontend import Kernel, kernel
from symcrb.compiler.kernels.program import Program

__all__ = ["Kernel", "Program", "bind", "kernel"]
