"""Confidence intervals after selection, and worst cases over a parameter's range."""

from symcrb.topics.intervals.interval import ConfidenceInterval
from symcrb.topics.intervals.risk import worst_risk

__all__ = ["ConfidenceInterval", "worst_risk"]
