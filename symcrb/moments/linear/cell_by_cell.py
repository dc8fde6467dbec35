"""The routes that find each cell's moments: which engine, at which points, how finely."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from symcrb.errors import NoFormulaError
from symcrb.model.linear.design import Design
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.cell_moments import Share
from symcrb.moments.linear.closed_forms import independent_thresholds, one_candidate, two_models
from symcrb.moments.linear.correlated_cells import FlatCells, curved_cells
from symcrb.moments.linear.largest import independent_largest
from symcrb.moments.linear.nested_gic import nested_chain
from symcrb.moments.linear.noise_coordinates import Cells
from symcrb.moments.linear.refinement import Entry, Fields, checked, first_willing, joined, refined
from symcrb.moments.linear.totals import total
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.moments.request import Request
from symcrb.problem.errormatrix import KINDS

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem
    from symcrb.moments.linear.results import LinearCell, LinearErrors

# In order. Each declines with its reason.
_ENGINES: dict[str, list[Callable[[LinearProblem, Design], Cells]]] = {
    "formula": [one_candidate, two_models, independent_thresholds],
    "quadrature": [nested_chain, independent_largest, FlatCells, curved_cells],
}
MOST_CELLS = 1024
_ENTRIES = 2**21  # of matrices held at once, unless the user asks for them
_SECONDS_BEFORE_PROGRESS = 2


def _engine(problem: LinearProblem, design: Design, method: str) -> Cells:
    if (method, design) not in problem.engines:
        try:
            engine = first_willing(partial(make, problem, design) for make in _ENGINES[method])
        except NoFormulaError as reason:
            raise NoFormulaError(
                str(reason) or f"there is no {method} for {problem.rule!r}"
            ) from None
        if design is not problem.design:  # a symbolic design's values are not seen again
            return engine
        problem.engines[method, design] = engine
    return problem.engines[method, design]


def _shares(
    problem: LinearProblem, cells: Cells, points: Points, supports: Sequence[Support], level: int
) -> Iterator[Share]:
    for support, moments in zip(supports, cells(points, supports, level), strict=False):
        yield Share(problem, points, support, moments)


def _over_points(
    points: Points, request: Request, entries: Callable[[Points, int], dict[str, Entry]]
) -> Iterator[dict[str, Estimate]]:
    """Formulas take many points at once, and quadrature one, refined as far as that one needs."""
    if request.method == "formula":
        step = max(1, _ENTRIES // (points.design.parts * points.design.size + 1) ** 2)
        for start in range(0, len(points), step):
            found = entries(points.part(start, start + step), 0)
            yield {name: checked(entry, request.rtol) for name, entry in found.items()}
        return
    delay = _SECONDS_BEFORE_PROGRESS if len(points) > 1 else np.inf
    for start in tqdm(range(len(points)), "quadrature", unit="point", leave=False, delay=delay):
        yield refined(partial(entries, points.part(start, start + 1)), request.rtol)


def listed_cell(cell: LinearCell, with_bias: bool, points: Points, request: Request) -> Fields:
    cells = _engine(cell.problem, points.design, request.method)

    def entries(part: Points, level: int) -> dict[str, Entry]:
        (share,) = _shares(cell.problem, cells, part, [cell.support], level)
        return share.cell_entries(with_bias)

    parts = list(_over_points(points, request, entries))
    return {name: joined(part[name] for part in parts) for name in parts[0]}


def listed_errors(errors: LinearErrors, points: Points, request: Request) -> Fields:
    problem, size = errors.problem, points.design.size
    if errors.kind == "oracle":
        raise NoFormulaError("the oracle CRB has a closed form")
    cells = _engine(problem, points.design, request.method)
    supports = errors.supports
    if supports is None and isinstance(cells, FlatCells):
        supports = list(cells.pieces)
    elif supports is None:
        if problem.rule.count() > MOST_CELLS:
            raise NoFormulaError(f"there are more than {MOST_CELLS} cells to sum")
        supports = list(problem.rule.candidates())

    def entries(part: Points, level: int) -> dict[str, Entry]:
        found = total(errors, part, _shares(problem, cells, part, supports, level))
        if errors.diagonal_only:
            return {kind: Entry(*(_diagonal(a)[..., None] for a in found[kind])) for kind in KINDS}
        return found

    @cache
    def whole() -> list[dict[str, Estimate]]:
        with np.errstate(all="ignore"):
            return list(_over_points(points, request, entries))

    def diagonals(part: dict[str, Estimate]) -> dict[str, Estimate]:
        take = (lambda a: a[..., 0]) if errors.diagonal_only else _diagonal
        return {kind: Estimate(*map(take, part[kind])) for kind in KINDS}

    small = len(points) * size**2 <= _ENTRIES
    parts = list(map(diagonals, whole() if small else _over_points(points, request, entries)))
    return {f"{kind}_diagonal": joined(part[kind] for part in parts) for kind in KINDS} | {
        kind: partial(lambda kind: joined(part[kind] for part in whole()), kind) for kind in KINDS
    }


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices).real.copy()
