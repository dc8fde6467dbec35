"""Estimation theory around the bound: classical, Bayesian, and under a mismatched gain."""

from symcrb.topics.estimation.bayes import Bayes
from symcrb.topics.estimation.classical import Classical
from symcrb.topics.estimation.mismatch import Mismatch

__all__ = ["Bayes", "Classical", "Mismatch"]
