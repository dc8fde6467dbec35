"""The sampling route of a cell's term, and of targets and constraints."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symcrb.moments.aim import Aim
from symcrb.moments.bound import Bound
from symcrb.moments.named_values import Named
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.moments.sampled import Simulators, sampled_errors
from symcrb.moments.sampling.derived import Aimed, InCell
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

    def derived() -> Iterator[tuple[tuple[int, ...], Simulator]]:
        for places, simulator in simulators():
            at = np.unravel_index(places[0], shape)
            if bound.cell is not None:
                simulator = InCell(simulator, bound.cell.support)
            if bound.is_aimed:
                simulator = Aimed(simulator, target[at] if bound.target else None, normals[at])
            yield places, simulator

    asked = replace(bound, supports=None) if bound.target else bound
    return sampled_errors(derived, shape, request, asked)
