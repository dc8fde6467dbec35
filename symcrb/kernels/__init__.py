"""Sympy expressions as NumPy functions, with a running error bound and an mpmath fallback."""

from symcrb.kernels.binding import bind
from symcrb.kernels.frontend import Kernel, kernel
from symcrb.kernels.program import Program

__all__ = ["Kernel", "Program", "bind", "kernel"]
