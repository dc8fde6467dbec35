"""What test points add to a linear model's selective CRB.

The model is an exponential family, so each `f_a f_b / f` is the same model at another point, and
the engines give every moment that is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import EPS, folded, pairs, real_form
from symcrb.model.linear.design import require_full_size
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.bound import Bound
from symcrb.moments.linear.aimed import in_twins, named_values, score_weights, unknowns_of
from symcrb.moments.linear.cell_by_cell import MOST_CELLS, engine_for
from symcrb.moments.linear.cell_moments import CellMoments, squares
from symcrb.moments.linear.closed_forms import no_selection
from symcrb.moments.linear.noise_coordinates import CellEngine
from symcrb.moments.linear.refinement import Entry, checked, joined, refined, symmetric_entry
from symcrb.moments.linear.simulation import error_simulators
from symcrb.moments.named_values import table_of
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Fields, Result
from symcrb.moments.rise import CellTable, chosen, outside_range, require_variance, rise
from symcrb.moments.sampled import sampled_errors
from symcrb.moments.sampling.rise import FARTHEST, MOST_SAMPLED, Mixed

_NUMBERS = 1 << 21  # in the moments that an engine finds at once


class Moves:
    """At n points that share a design. `table` is (n, K, moved): the unknowns at each test point.

    The unknown noise level goes by sigma itself.
    """

    def __init__(self, points: Points, moved: np.ndarray, table: np.ndarray) -> None:
        self.points, self.moved, self.table, model = points, moved, table, points.model
        true = np.flatnonzero(np.repeat(model.is_true, model.design.parts))
        self.moves_noise = bool(len(moved) and moved[-1] == len(true))
        self.places = true[moved[: len(moved) - self.moves_noise]]  # among theta's real parts
        self.truth = pairs(points.theta)[:, self.places]
        if self.moves_noise:
            self.truth = np.column_stack([self.truth, points.sigma])

    @classmethod
    def of(cls, bound: Bound, points: Points) -> Moves:
        model, moves = points.model, list(map(dict, in_twins(points.model, bound).points))
        named, unknowns = set().union(*moves), unknowns_of(model)
        moved = [j for j, unknown in enumerate(unknowns) if unknown in named]
        sigma = model.sigma.xreplace(model.names.twins)
        columns = [
            sigma if j == len(unknowns) - 1 and model.nuisance else unknowns[j] for j in moved
        ]
        table = table_of(
            [c.xreplace(move) for move in moves for c in columns], named_values(points)
        )
        table = np.broadcast_to(table, (len(points), table.shape[-1]))
        found = cls(points, np.array(moved), table.reshape(len(points), len(moves), -1))
        noise = found.parts(slice(None), found.table)[1]
        if (lost := ~np.isfinite(found.table).all(axis=-1) | (noise <= 0)).any():
            raise outside_range(np.argwhere(lost)[0, 1], "they must be finite, and sigma positive")
        require_variance(found.tilted(slice(None), found.table, found.table)[1].value)
        return found

    def parts(self, rows: slice, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps in theta, and sigma over its true value."""
        steps = (at - self.truth[rows, None])[..., : len(self.places)]
        return steps, at[..., -1] / self.truth[rows, -1:] if self.moves_noise else np.ones(
            at.shape[:2]
        )

    def shifts(self, rows: slice, steps: np.ndarray) -> np.ndarray:
        """Of the mean, in units of the noise, in an orthonormal basis of the span."""
        design = self.points.design
        owners, which = np.unique(self.places // design.parts, return_inverse=True)
        columns = real_form(design.reduced[:, owners])[
            :, design.parts * which + self.places % design.parts
        ]
        return steps @ columns.T / self.points.noise[rows, None, None]

    def tilted(self, rows: slice, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, Estimate]:
        """The point whose density is `f_a f_b / f` scaled to one, and the log of that scale."""
        (one, first), (other, second) = self.parts(rows, a), self.parts(rows, b)
        u, v, design = first**-2.0, second**-2.0, self.points.design
        weight = u + v - 1
        steps = (u[..., None] * one + v[..., None] * other) / weight[..., None]
        x, y = self.shifts(rows, one), self.shifts(rows, other)
        with np.errstate(all="ignore"):
            terms = np.array([
                u * v * (x * y).sum(axis=-1) / weight,
                -u * (v - 1) * (x * x).sum(axis=-1) / weight / 2,
                -v * (u - 1) * (y * y).sum(axis=-1) / weight / 2,
                design.parts * design.rows / 2 * np.log1p((u - 1) * (v - 1) / weight),
            ])  # fmt: skip
            at = self.truth[rows, None] + np.pad(
                steps, ((0, 0), (0, 0), (0, int(self.moves_noise)))
            )
            if self.moves_noise:
                at[..., -1] /= np.sqrt(weight)
        size = np.abs(terms).sum(axis=0) + np.sqrt(squares(x) * squares(y))
        return at, Estimate(np.where(weight > 0, terms.sum(axis=0), np.nan), 16 * EPS * size)

    def at(self, rows: slice, table: np.ndarray) -> Points:
        """The model at these test points, in one row."""
        base, count = self.points, table.shape[1]
        theta, sigma = (
            np.repeat(base.theta[rows], count, axis=0),
            np.repeat(base.sigma[rows], count),
        )
        flat = table.reshape(len(theta), -1)
        pairs(theta)[:, self.places] = flat[:, : len(self.places)]
        constants = {name: np.repeat(array[rows], count) for name, array in base.constants.items()}
        sigma = flat[:, -1] if self.moves_noise else sigma
        return replace(
            base,
            shape=sigma.shape,
            declared=base.design,
            given_theta=theta,
            sigma=sigma,
            constants=constants,
        )

    def scores(self, rows: slice, at: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The true point's statistics of the noise, from those of each test point."""
        steps, stretch = self.parts(rows, at)
        shifts, design = self.shifts(rows, steps), self.points.design
        along = stretch[..., None] * noise[..., : shifts.shape[-1]]
        if not self.points.model.nuisance:
            return shifts + along
        count = design.parts * design.rows
        energy = (shifts * (shifts + 2 * along)).sum(axis=-1) + stretch**2 * noise[..., -1]
        return np.concatenate([shifts + along, (energy + (stretch**2 - 1) * count)[..., None]], -1)


class _Tables:
    def __init__(
        self,
        moves: Moves,
        engine: CellEngine,
        supports: Sequence[Support],
        request: Request,
        weighted: bool,
    ) -> None:
        self.moves, self.engine, self.supports, self.request = moves, engine, supports, request
        model, self.moved, self.weighted = moves.points.model, moves.moved, weighted
        self.selected = np.repeat([np.isin(model.true, s) for s in supports], model.design.parts, 1)
        self.selects = model.rule.count() > 1

    def singly(self, rows: slice, points: np.ndarray) -> CellTable:
        moves = self.moves
        weights = score_weights(moves.points)[rows]
        base = self._moments(moves.at(rows, moves.truth[rows, None]), (len(weights),), weights)
        mean = self._moments(moves.at(rows, points), points.shape[:2])["mean"]
        moved, shaken = (
            moves.scores(rows, points, m) for m in (mean.value, mean.value + mean.error)
        )
        own, slip = (part[:, :, None] for part in base["mean"])
        error = np.abs(shaken - moved) + slip + 8 * EPS * np.abs(moved)
        logs = base["log"].value
        return CellTable(
            np.exp(logs) if self.weighted else 1.0 * (logs > -np.inf),
            base["fim"],
            Estimate((moved - own) @ weights.mT, error @ np.abs(weights.mT)),
        )

    def log_products(self, rows: slice, a: np.ndarray, b: np.ndarray) -> Estimate:
        both, (value, error) = self.moves.tilted(rows, a, b)
        if not self.selects:
            return Estimate(value[None], error[None])
        truth = np.broadcast_to(self.moves.truth[rows, None], a.shape)
        every = np.concatenate([both, truth, a, b], axis=1)
        _, first, where = np.unique(every, axis=1, return_index=True, return_inverse=True)
        found = self._moments(self.moves.at(rows, every[:, first]), (len(a), len(first)))["log"]
        logs, slips = (np.stack(np.split(part[..., where.ravel()], 4, axis=-1)) for part in found)
        return Estimate(value + logs[0] + logs[1] - logs[2] - logs[3], error + slips.sum(axis=0))

    def _moments(
        self, points: Points, shape: tuple[int, ...], weights: np.ndarray | None = None
    ) -> dict[str, Estimate]:
        """With the cells first, and then this shape. The scores' weights add the FIM."""

        def entries(start: int, stop: int, level: int) -> dict[str, Entry]:
            part, found = points.part(start, stop), list[dict[str, Entry]]()
            for support, moments in zip(
                self.supports, self.engine.cells(part, self.supports, level), strict=False
            ):
                cell, log, spread = (
                    CellMoments(part, support, moments),
                    moments.log_probability,
                    np.sqrt(squares(moments.root)),
                )
                size, doubt = (
                    spread + np.abs(moments.mean),
                    cell.doubt[:, None] * self.selects + 8 * EPS,
                )
                found.append({
                    "log": Entry(log, np.maximum(1, -log), cell.probability_doubt),
                    "mean": Entry(moments.mean, size, doubt * size),
                })  # fmt: skip
                if weights is not None:
                    root = weights[start:stop] @ moments.root
                    found[-1]["fim"] = symmetric_entry(
                        root @ root.mT, squares(root), doubt * squares(root)
                    )
            return {
                name: Entry(*(np.stack(a, 1) for a in zip(*(f[name] for f in found), strict=True)))
                for name in found[0]
            }

        rtol, count = self.request.rtol, len(points)
        if self.request.method == "formula":
            step = max(1, _NUMBERS // (len(self.supports) * (2 * points.design.size) ** 2))
            blocks = (entries(start, start + step, 0) for start in range(0, count, step))
            parts = [
                {name: checked(entry, rtol) for name, entry in block.items()} for block in blocks
            ]
        else:
            parts = [
                refined(partial(entries, start, start + 1), rtol / 10) for start in range(count)
            ]
        whole = {name: joined(part[name] for part in parts) for name in parts[0]}
        return {
            name: Estimate(
                *(np.moveaxis(a, 1, 0).reshape(a.shape[1], *shape, *a.shape[2:]) for a in found)
            )
            for name, found in whole.items()
        }


def exact_rise(bound: Bound, points: Points, request: Request) -> Fields:
    moves, design = Moves.of(bound, points), points.design
    blocks, error = [], np.zeros((len(points), design.size))
    blurred = np.zeros(len(points), bool)
    for positions, part, cell in _independent(moves, bound.support):
        model = part.points.model
        engine = engine_for(model, part.points.design, request.method)
        supports = [cell] if cell is not None else engine.supports
        if supports is None and model.rule.count() > MOST_CELLS:
            raise NoFormulaError(f"there are more than {MOST_CELLS} cells to sum")
        listed = model.rule.candidates() if supports is None else supports
        if counted := [support for support in listed if model.is_true[list(support)].any()]:
            tables = _Tables(part, engine, counted, request, cell is None)
            value, doubt, hidden = rise(tables, part.table, part.truth)
            blurred |= hidden
            blocks.append((positions, folded(value, design.parts)))
            error[:, positions] = doubt.reshape(len(points), -1, design.parts).sum(axis=-1)
    diagonal = np.zeros_like(error)
    for positions, block in blocks:
        diagonal[:, positions] = np.einsum("nii->ni", block).real

    def whole() -> Estimate:
        matrix = np.zeros((len(points), design.size, design.size), design.matrix.dtype)
        for positions, block in blocks:
            matrix[:, positions[:, None], positions] = block
        return Estimate(matrix, np.sqrt(error[..., None] * error[:, None]))

    fields = {f"{kind}_diagonal": Estimate(diagonal, error) for kind in KINDS}
    return fields | dict.fromkeys(KINDS, whole) | {"blurred": Estimate(blurred, blurred)}


def _independent(
    moves: Moves, cell: Support | None
) -> Iterator[tuple[np.ndarray, Moves, Support | None]]:
    """With orthogonal columns and a threshold, each set of entries that move together is a problem
    of its own. Each comes with its true parameters' positions."""
    points, model, design = moves.points, moves.points.model, moves.points.design
    is_apart = model.rule.count() == 1 and len(next(model.rule.candidates())) == design.size
    with suppress(NoFormulaError):
        is_apart = is_apart or bool(model.rule.threshold(design.orthogonal))
    if not (is_apart and design.orthogonal) or model.nuisance:
        require_full_size(len(model.true), "the FIM", "Use fewer true parameters")
        yield np.array(model.true), moves, cell
        return
    moving, owners = (moves.table != moves.truth[:, None]).any(axis=0), moves.places // design.parts
    links = sparse.csr_array(moving.T @ moving | (owners[:, None] == owners))
    count, groups = sparse.csgraph.connected_components(links, directed=False)
    for inside in (groups == group for group in range(count)):
        positions, which = np.unique(owners[inside], return_inverse=True)
        columns = np.diag(design.norms[positions]).astype(design.matrix.dtype)
        small = LinearModel(
            columns, model.sigma, model.rule if model.rule.count() > 1 else None, "all", ()
        )
        part = replace(
            points,
            model=small,
            declared=small.design,
            given_theta=points.theta[:, positions].copy(),
        )
        moved = design.parts * which + moves.places[inside] % design.parts
        if (table := moves.table[:, moving[:, inside].any(axis=1)][..., inside]).size:
            own = None if cell is None else tuple(np.flatnonzero(np.isin(positions, cell)).tolist())
            yield positions, Moves(part, moved, table), own


def sampled_rise(bound: Bound, plain: Result, points: Points, request: Request) -> Result:
    model = points.model
    floors = np.reshape(plain.msse_diagonal, (len(points), -1))
    simulated = replace(bound, supports=None)

    def simulators() -> Iterator[tuple[tuple[int, ...], Mixed]]:
        for place in range(len(points)):
            moves, row = Moves.of(bound, points.part(place, place + 1)), slice(1)
            at = moves.table
            if at.shape[1] > MOST_SAMPLED:
                exactly = request._replace(method="formula")
                whole = _Tables(moves, no_selection(model), [model.true], exactly, True)
                whole.selects = False
                with np.errstate(all="ignore"):
                    at = at[:, chosen(whole, row, at, moves.truth, MOST_SAMPLED, spread=True)[0]]
            is_far = moves.tilted(row, at, at)[1].value > FARTHEST
            at = np.where(is_far[..., None], moves.truth[:, None], at)
            doubled, (logs, _) = moves.tilted(row, at, at)
            laws = np.concatenate([moves.truth[:, None], at, doubled], axis=1)
            made = (
                simulator for _, simulator in error_simulators(simulated, moves.at(row, laws))()
            )
            parts = [
                (each, _reading(moves, law, at[0])) for each, law in zip(made, laws[0], strict=True)
            ]
            steps = _true_steps(moves, at[0])
            yield (place,), Mixed(parts, logs[0], steps, floors[place], len(unknowns_of(model)))

    return sampled_errors(simulators, points.shape, request, bound)


def _true_steps(moves: Moves, at: np.ndarray) -> np.ndarray:
    model, steps = moves.points.model, moves.parts(slice(1), at[None])[0][0]
    whole = np.zeros((len(at), model.design.parts * len(model.true)))
    whole[:, moves.moved[: steps.shape[1]]] = steps
    return whole


def _reading(moves: Moves, law: np.ndarray, at: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The true scores are affine in those of any other point, and the log ratios in them."""
    points, row, design = moves.points, slice(1), moves.points.design
    noise, count = points.noise[0], design.parts * design.rows
    columns = real_form(design.reduced[:, list(points.model.true)]) / noise
    own, steps = _true_steps(moves, law[None])[0], _true_steps(moves, at)
    stretch, weights = (
        moves.parts(row, law[None, None])[1][0, 0],
        moves.parts(row, at[None])[1][0] ** -2.0,
    )
    shift, lengths = columns @ own, squares(steps @ columns.T)
    rate = points.noise_rate[0] if points.model.nuisance else None
    own_rate = moves.at(row, law[None, None]).noise_rate[0] if points.model.nuisance else None

    def read(scores: np.ndarray) -> np.ndarray:
        along = stretch**2 * scores[:, : len(own)]
        true = along + shift @ columns
        logs = weights * (true @ steps.T - lengths / 2)
        if rate is None:
            return np.hstack([true, logs])
        energy = stretch**2 * (scores[:, -1] / own_rate + count) + 2 * along @ own + shift @ shift
        logs += (count * np.log(weights) - (weights - 1) * energy[:, None]) / 2
        return np.column_stack([true, rate * (energy - count), logs])

    return read
