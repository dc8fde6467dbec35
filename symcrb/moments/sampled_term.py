"""The sampling route of a cell's term, and of targets and constraints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symcrb.moments.aim import Aim
from symcrb.moments.bound import Bound
from symcrb.moments.named_values import Named
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.moments.sampled import Simulators, sampled_errors
from symcrb.moments.sampling.derived import Aimed
from symcrb.moments.sampling.engine import Job, Outcome
from symcrb.moments.sampling.one_cell import in_one_cell
from symcrb.moments.sampling.simulator import Simulator


def sampled_term(
    simulators: Simulators,
    shape: tuple[int, ...],
    request: Request,
    bound: Bound,
    aim: Aim,
    values: Named,
) -> Result:
    """As `sampled_errors`, but in the bound's one cell, for its target and under its constraints.

    The values broadcast to `shape`.
    """
    target, normals = (
        np.broadcast_to(aim.at(matrix, values), (*shape, *matrix.shape))
        for matrix in (aim.gradient, aim.normals)
    )

    def aimed(place: int, simulator: Simulator) -> Simulator:
        if not bound.is_aimed:
            return simulator
        at = np.unravel_index(place, shape)
        return Aimed(simulator, target[at] if bound.target else None, normals[at])

    def every_cell() -> Iterator[tuple[tuple[int, ...], Simulator]]:
        return ((places, aimed(places[0], simulator)) for places, simulator in simulators())

    def one_cell(job: Job, *how: Any) -> list[Outcome]:
        assert bound.support is not None
        return in_one_cell(bound.support, partial(aimed, job.places[0]), job, *how)

    asked = replace(bound, supports=None) if bound.target else bound
    if bound.cell is None:
        return sampled_errors(every_cell, shape, request, asked)
    return sampled_errors(simulators, shape, request, asked, one_cell)
