"""The linear Gaussian model, its named rules, and the routes that use its structure."""

from symcrb.linear.problem import linear_problem
from symcrb.linear.rules import AIC, GIC, MDL, Largest, Threshold

__all__ = ["AIC", "GIC", "MDL", "Largest", "Threshold", "linear_problem"]
