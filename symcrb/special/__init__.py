"""Special functions: their derivative rules, exact values and stable float64 forms."""

from symcrb.special.beta import BetaWindow
from symcrb.special.counts import BinomialWindow, NegativeBinomialWindow, PoissonWindow
from symcrb.special.gamma import GammaWindow
from symcrb.special.inverse import InverseForm, InverseTrace, inverse_form
from symcrb.special.logsumexp import LogSumExp
from symcrb.special.marcum.functions import BallWindow, MarcumQ
from symcrb.special.normal import NormalGap, NormalWindow, Phi, phi
from symcrb.special.primitive import Primitive, explicit
from symcrb.special.typed import stable_tails
from symcrb.special.window import Window

__all__ = [
    "BallWindow",
    "BetaWindow",
    "BinomialWindow",
    "GammaWindow",
    "InverseForm",
    "InverseTrace",
    "LogSumExp",
    "MarcumQ",
    "NegativeBinomialWindow",
    "NormalGap",
    "NormalWindow",
    "Phi",
    "PoissonWindow",
    "Primitive",
    "Window",
    "explicit",
    "inverse_form",
    "phi",
    "stable_tails",
]
