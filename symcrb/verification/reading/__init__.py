"""Read plain text or LaTeX as data: tokens, one grammar, and then sympy objects."""

from symcrb.verification.reading.reader import Chain
from symcrb.verification.reading.scope import Scope

__all__ = ["Chain", "Scope"]
