"""Find each cell's moments in turn: by which engine, at which points, and how finely."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.bound import Bound
from symcrb.moments.estimates import CellQuery
from symcrb.moments.linear.cell_moments import CellMoments
from symcrb.moments.linear.closed_forms import independent_thresholds, one_candidate, two_models
from symcrb.moments.linear.correlated_cells import curved_cells, ranking_cells, threshold_cells
from symcrb.moments.linear.largest import independent_largest
from symcrb.moments.linear.nested_gic import nested_chain
from symcrb.moments.linear.noise_coordinates import CellEngine
from symcrb.moments.linear.refinement import Entry, checked, joined, refined
from symcrb.moments.linear.totals import total
from symcrb.moments.request import Request, first_willing
from symcrb.moments.result import KINDS, Estimate, Fields
from symcrb.progress import progress

# In order. Each declines with its reason.
_ENGINES: dict[str, list[Callable[[LinearModel, Design], CellEngine]]] = {
    "formula": [one_candidate, two_models, independent_thresholds],
    "quadrature": [nested_chain, independent_largest, threshold_cells, ranking_cells, curved_cells],
}
MOST_CELLS = 1024
_ENTRIES = 2**21  # of matrices held at once, unless the user asks for them
_SECONDS_BEFORE_PROGRESS = 2


def engine_for(model: LinearModel, design: Design, method: str) -> CellEngine:
    return first_willing(partial(make, model, design) for make in _ENGINES[method])


def _moments(
    engine: CellEngine, points: Points, supports: Sequence[Support], level: int
) -> Iterator[CellMoments]:
    for support, moments in zip(supports, engine.cells(points, supports, level), strict=False):
        yield CellMoments(points, support, moments)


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
    for start in progress(range(len(points)), "quadrature", unit="point", leave=False, delay=delay):
        yield refined(partial(entries, points.part(start, start + 1)), request.rtol)


def listed_cell(query: CellQuery, engine: CellEngine, points: Points, request: Request) -> Fields:
    def entries(part: Points, level: int) -> dict[str, Entry]:
        (cell,) = _moments(engine, part, [query.support], level)
        return cell.cell_entries(query.estimator is not None)

    parts = list(_over_points(points, request, entries))
    return {name: joined(part[name] for part in parts) for name in parts[0]}


def rough_logs(support: Support, engine: CellEngine, points: Points) -> np.ndarray:
    """Of the cell's probabilities, at the coarsest level."""
    with np.errstate(all="ignore"):
        cells = (engine.cells(points.part(i, i + 1), [support], 0) for i in range(len(points)))
        logs = np.concatenate([next(cell).log_probability for cell in cells])
    if np.isnan(logs).any():
        raise NoFormulaError("a cell is too far off for quadrature")
    return logs


def listed_errors(bound: Bound, engine: CellEngine, points: Points, request: Request) -> Fields:
    rule, size = points.model.rule, points.design.size
    supports = engine.supports if bound.supports is None else bound.supports
    if supports is None:
        if rule.count() > MOST_CELLS:
            raise NoFormulaError(f"there are more than {MOST_CELLS} cells to sum")
        supports = list(rule.candidates())

    def entries(part: Points, level: int) -> dict[str, Entry]:
        found = total(bound, part, _moments(engine, part, supports, level))
        if bound.diagonal_only:
            return {kind: Entry(*(_diagonal(a)[..., None] for a in found[kind])) for kind in KINDS}
        return found

    @cache
    def whole() -> list[dict[str, Estimate]]:
        with np.errstate(all="ignore"):
            return list(_over_points(points, request, entries))

    def diagonals(part: dict[str, Estimate]) -> dict[str, Estimate]:
        take = (lambda a: a[..., 0]) if bound.diagonal_only else _diagonal
        return {kind: Estimate(*map(take, part[kind])) for kind in KINDS}

    small = len(points) * size**2 <= _ENTRIES
    parts = list(map(diagonals, whole() if small else _over_points(points, request, entries)))
    return {f"{kind}_diagonal": joined(part[kind] for part in parts) for kind in KINDS} | {
        kind: partial(lambda kind: joined(part[kind] for part in whole()), kind) for kind in KINDS
    }


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices).real.copy()
