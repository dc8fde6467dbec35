"""What people read: derivations, tables and plots."""

from symcrb.report.derivation import derivation
from symcrb.report.figure import plot
from symcrb.report.formats import FORMATS
from symcrb.report.fragment import latex

__all__ = ["FORMATS", "derivation", "latex", "plot"]
