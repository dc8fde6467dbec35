"""The sampling route of linear problems."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from symcrb.errors import NoFormulaError
from symcrb.linear.values import Points
from symcrb.problem.methods import Request
from symcrb.problem.result import Result

if TYPE_CHECKING:
    from symcrb.linear.results import LinearCell, LinearErrors


def sample_cell(
    cell: LinearCell, points: Points, request: Request, estimator: Any, expect: Any
) -> Result:
    """Every field has `points.shape` as its leading axes."""
    raise NoFormulaError("linear problems are not sampled")


def sample_errors(errors: LinearErrors, points: Points, request: Request) -> Result:
    """A bound or a risk: see `errors.kind`. Every field has `points.shape` as its leading axes."""
    raise NoFormulaError("linear problems are not sampled")
