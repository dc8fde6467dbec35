"""Confidence intervals after selection, and worst cases over a parameter's range."""

from symcrb.intervals.interval import ConfidenceInterval
from symcrb.intervals.risk import worst_risk

__all__ = ["ConfidenceInterval", "worst_risk"]
