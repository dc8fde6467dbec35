"""Special functions: their derivative rules, exact values and stable float64 forms."""

from symcrb.special.explicit import explicit
from symcrb.special.inverse import InverseForm, inverse_form
from symcrb.special.logsumexp import LogSumExp
from symcrb.special.normal import NormalGap, NormalWindow, Phi, phi
from symcrb.special.primitive import Primitive
from symcrb.special.window import Window

__all__ = [
    "InverseForm",
    "LogSumExp",
    "NormalGap",
    "NormalWindow",
    "Phi",
    "Primitive",
    "Window",
    "explicit",
    "inverse_form",
    "phi",
]
