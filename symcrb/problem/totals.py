"""The cells' probabilities must add up to 1, wherever the probability lies."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned
from symcrb.errors import AccuracyError, ModelError, NoFormulaError
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.problem.derived import Exact

if TYPE_CHECKING:
    from symcrb.problem.problem import Problem

_SLACK = 1e-8  # for users' own densities, whose constants may be rounded


def total_probability(problem: Problem, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
    cells = [problem.given(support).moments(closed, pinned) for support in problem.regions]
    provisos = set().union(*(cell.law.provisos for cell in cells))
    return {"total": Wanted(sp.Add(*(cell.probability for cell in cells)), provisos=provisos)}


def require_total_of_one(problem: Problem, exact: Exact) -> None:
    """A result that lacks some cells derives them only if the regions could be at fault."""
    plain = problem.checks.is_plain_partition
    if "total" not in exact.found and plain:
        return
    try:
        found = (
            exact.found
            if "total" in exact.found
            else exact.more(partial(total_probability, problem))
        )
    except NoFormulaError:
        return
    total, error = found["total"]
    if not (wrong := np.abs(total - 1) > 10 * (error + exact.request.rtol) + _SLACK).any():
        return
    point = {s: np.broadcast_to(array, wrong.shape)[wrong][0] for s, array in exact.values.items()}
    named = ", ".join(f"{symbol} = {value:.12g}" for symbol, value in point.items())
    fault = f"the cells' probabilities add up to {total[wrong][0]:.10g} when {named}"
    if not plain:
        cause = "overlap" if total[wrong][0] > 1 else "leave a gap"
        raise ModelError(f"{fault}, so the regions {cause}. Use `otherwise` for what is left")
    exact.pass_on(wrong)
    raise AccuracyError(f"{fault}. Either a density does not integrate to 1, or mass was missed")
