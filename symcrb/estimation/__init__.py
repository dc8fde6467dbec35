"""Estimation theory around the bound: classical, Bayesian, and under a mismatched gain."""

from symcrb.estimation.bayes import Bayes
from symcrb.estimation.classical import Classical
from symcrb.estimation.mismatch import Mismatch

__all__ = ["Bayes", "Classical", "Mismatch"]
