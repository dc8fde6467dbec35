"""Special functions: their derivative rules, exact values and stable float64 forms."""

from symcrb.special.primitive import Primitive
from symcrb.special.window import Window

__all__ = ["Primitive", "Window"]
