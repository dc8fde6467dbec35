"""`problem.check()`: a problem's results against the definitions, by a route of its own.

It starts from what the user declared, and repeats on purpose what the rest of the package does:
a mistake in shared code would appear on both sides, and cancel.
"""

from symcrb.verification.audit.course import audit
from symcrb.verification.audit.declared import Declared
from symcrb.verification.audit.linear import Linear

__all__ = ["Declared", "Linear", "audit"]
