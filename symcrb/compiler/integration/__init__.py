"""Adaptive quadrature and summation of many one-dimensional integrands at once.

An integrand is `exp(log_weight) * values`, so that it may lie far below the smallest double.
Each piece is walked outward from its ends on a logarithmic scale, which finds mass at any
distance and tames singular ends and heavy tails. Cut pieces at every kink, jump and known peak.
"""

from symcrb.compiler.integration.adaptive import Totals, integrate, locate_peak
from symcrb.compiler.integration.rays import Integrand, Nodes, Pieces

__all__ = ["Integrand", "Nodes", "Pieces", "Totals", "integrate", "locate_peak"]
