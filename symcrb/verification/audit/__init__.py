"""`problem.check()`: a problem's results against the definitions, by a route of its own.

It starts from what the user declared, and repeats on purpose what the rest of the package does:
a mistake in shared code would appear on both sides, and cancel.
"""

from symcrb.verification.audit.course import audit

__all__ = ["audit"]
