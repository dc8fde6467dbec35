"""Problems, cells and bounds as users hold them."""

from symcrb.problem.cell import Cell
from symcrb.problem.error_matrix import ErrorMatrix
from symcrb.problem.problem import Problem, as_declared, linear_problem

__all__ = ["Cell", "ErrorMatrix", "Problem", "as_declared", "linear_problem"]
