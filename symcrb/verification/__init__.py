"""Check a claimed formula, or a problem's own formulas, and say where it goes wrong."""

from symcrb.verification.claims import assert_verified, verify
from symcrb.verification.verdict import Verdict

__all__ = ["Verdict", "assert_verified", "verify"]
