"""How sparse a signal or a correlation matrix is, estimated from data."""

from symcrb.topics.sparsity.correlations import correlation_sparsity
from symcrb.topics.sparsity.signals import signal_sparsity

__all__ = ["correlation_sparsity", "signal_sparsity"]
