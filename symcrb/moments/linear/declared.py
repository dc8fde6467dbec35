"""A linear problem as its user would have declared it, for the topics that need a whole model."""

from itertools import islice
from typing import Any

import sympy as sp

from symcrb.errors import LimitError, ModelError
from symcrb.model import GaussianVector
from symcrb.moments.linear import algebra
from symcrb.moments.linear.general import MOST_CELLS, MOST_COLUMNS
from symcrb.moments.linear.problem import LinearProblem
from symcrb.problem import Problem

_MOST_ROWS = 256


def as_declared(problem: Any, topic: str, selecting: bool = False) -> Problem:
    """In the problem's own `params` and `observations`. Its rule is kept only if `selecting`."""
    if not isinstance(problem, Problem):
        raise ModelError(f"{topic} needs a Problem, not {problem!r}")
    if not isinstance(problem, LinearProblem):
        return problem
    design, outward = problem.design, problem.names.outward
    if design.parts == 2:
        raise ModelError(
            f"{topic} needs real parameters. Declare a complex linear model with Problem and "
            "ComplexGaussianVector, in the real and imaginary parts of theta"
        )
    if design.size > MOST_COLUMNS or design.rows > _MOST_ROWS:
        raise LimitError(
            f"{topic} works with formulas, so it takes a design of at most {_MOST_ROWS} rows and "
            f"{MOST_COLUMNS} columns"
        )
    mean = outward(algebra.entries(design)) * sp.Matrix(problem.params[:])
    x, regions = GaussianVector("x", mean, problem.sigma**2 * sp.eye(design.rows)), None
    if selecting and problem.rule.count() > 1:
        supports = tuple(islice(problem.rule.candidates(), MOST_CELLS + 1))
        if len(supports) > MOST_CELLS:
            raise LimitError(f"{topic} takes a rule with at most {MOST_CELLS} candidate supports")
        general = problem.general(supports, True)
        regions = {s: general.outward(general.problem.given(s).condition) for s in supports}
    return Problem(
        [x], problem.params[:], regions, true_support=problem.true, nuisance=problem.nuisance
    )
