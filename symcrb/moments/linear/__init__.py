"""The linear Gaussian model, its named rules, and the routes that use its structure."""

from symcrb.moments.linear.problem import linear_problem
from symcrb.moments.linear.rules import AIC, GIC, MDL, Largest, Threshold
from symcrb.moments.linear.sparse_rules import OMP, Lasso

__all__ = ["AIC", "GIC", "MDL", "OMP", "Largest", "Lasso", "Threshold", "linear_problem"]
