"""Problems, cells and bounds as users hold them, and the choice of method."""

from symcrb.problem.problem import Problem

__all__ = ["Problem"]
