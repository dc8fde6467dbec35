"""A linear problem applied to its data. The target is a coefficient in the selected model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import sympy as sp
from scipy import optimize

from symcrb.compiler.kernels.binding import name_of
from symcrb.errors import ModelError, NoFormulaError, RegularityError
from symcrb.estimators import CML, MSL
from symcrb.inference import reading
from symcrb.inference.line_search import searched
from symcrb.inference.linear_cml import LinearCml
from symcrb.inference.pivot import (
    APPROXIMATE,
    EXACT,
    SAMPLED,
    SEARCHED,
    Pivot,
    Pivots,
    Targets,
    Wald,
    alike,
)
from symcrb.inference.truncated_normal import TruncatedNormal, padded
from symcrb.model.constants import value_of
from symcrb.model.linear.column_space import ColumnSpace, lengths, pairs
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import THETA, Points, bind_points
from symcrb.model.linear.rules.rule import Data, Hurdles
from symcrb.moments.estimates import Estimator

_MOST_PADDED = 4096  # lines in one pivot


class LinearAnalysis:
    def __init__(self, model: LinearModel, values: Any) -> None:
        self.model, self.parts = model, model.design.parts
        self.values = reading.by_name(values, _Unknowns(model))
        _require_aligned(model, self.values.get("x"))
        given, x = self.values.get("x"), reading.take(self.values, "x", self.parts == 2, 1)
        x = reading.with_length(x, model.design.rows, "x", "the rows of A")
        self._whole = [given] if x.ndim == 1 else []
        points = self._points(None)
        if model.sigma.is_number and np.any(self.values.get("sigma", points.sigma) != points.sigma):
            raise ModelError(f"sigma is declared as {model.sigma}, so it takes no other value")
        self.shape = reading.batch_shape([("x", x.shape[:-1]), ("a constant", points.shape)])
        self.x = reading.flat(x.astype(complex if self.parts == 2 else float), self.shape, 1)
        self.groups = list(self._groups(points))
        self.selected = np.zeros((len(self.x), model.design.size), bool)
        for group in self.groups:
            self.selected[group.rows] = group.selected
        self.mask = np.repeat(self.selected, self.parts, axis=1)

    def _points(self, estimator: Estimator | None) -> Points:
        """An unknown sigma is given a value, which nothing reads."""
        names = self.model.names_with(estimator.symbols if estimator else set()).twins
        known = reading.constants(self.values, (s.name for s in names), self._whole)
        return bind_points(self.model, known | dict.fromkeys(self.model.nuisance, 1.0), names)

    def _groups(self, points: Points) -> Iterator[_Group]:
        places = reading.flat(np.arange(len(points)).reshape(points.shape), self.shape)
        for rows in alike(places[:, None]):
            point = points.part(places[rows[0]], places[rows[0]] + 1)
            yield _Group(point, rows, self.x[rows])

    @property
    def is_entrywise(self) -> bool:
        return all(group.hurdles is not None for group in self.groups)

    def estimate(self, estimator: Estimator) -> np.ndarray:
        estimator.check_linear(self.model)
        groups = self.groups
        if estimator.symbols:
            points = self._points(estimator)
            widened = reading.batch_shape([("x", self.shape), ("a constant", points.shape)])
            reading.require_same_batch(self.shape, widened)
            groups = list(self._groups(points))
        estimates = np.zeros(self.mask.shape)
        for group in groups:
            estimates[group.rows] = group.estimate(estimator)
        return estimates

    def nulls(self, targets: Targets) -> np.ndarray:
        return np.zeros(len(targets.rows))

    def pivots(self, targets: Targets, selective: bool) -> Pivots:
        owners, local = np.zeros((2, len(self.x)), int)
        for k, group in enumerate(self.groups):
            owners[group.rows], local[group.rows] = k, np.arange(len(group.rows))
        for places in alike(owners[targets.rows, None]):
            rows, coordinates = targets.rows[places], targets.coordinates[places]
            own = Targets(local[rows], coordinates)
            for served, pivot in self.groups[owners[rows[0]]].pivots(own, selective):
                yield places[served], pivot


class _Group:
    """The data sets that share their constants."""

    def __init__(self, point: Points, rows: np.ndarray, x: np.ndarray) -> None:
        self.point, self.rows, self.model, self.rule = point, rows, point.model, point.model.rule
        self.design: Design = point.design
        self.data = self._read(x)
        self.selected = self.rule.label(self.data)
        self._cml = cache(self._find_cml)

    def _read(self, x: np.ndarray) -> Data:
        design, residual = self.design, None
        projections = np.ascontiguousarray((x.conj() @ design.matrix).conj())
        if self.rule.uses_residual:
            residual = np.square(np.abs(x - x @ design.basis.conj() @ design.basis.T)).sum(axis=1)
        sigma, constants = float(self.point.sigma[0]), self.point.constants_at(0)
        return Data(design, projections, residual, sigma, constants, x)

    def _span(self, row: int) -> ColumnSpace:
        mask = self.selected[row]
        if not np.array_equal(mask, self._last[0]):
            self._last = mask, ColumnSpace(self.design.columns(np.flatnonzero(mask)))
        return self._last[1]

    _last: tuple[Any, Any] = None, None  # a mask, and the span of its columns

    @cached_property
    def least_squares(self) -> np.ndarray:
        """From x itself, since the normal equations would square the condition number."""
        if self.design.orthogonal:
            return np.where(self.selected, self.data.projections / self.design.norms**2, 0)
        estimates = np.zeros_like(self.data.projections)
        for rows in alike(np.packbits(self.selected, axis=1)):
            if (mask := self.selected[rows[0]]).any():
                solver = self._span(rows[0]).pseudo_inverse
                estimates[np.ix_(rows, mask)] = self.data.x[rows] @ solver.T
        return estimates

    def estimate(self, estimator: Estimator) -> np.ndarray:
        if estimator.is_least_squares:
            return pairs(self.least_squares)
        if isinstance(estimator, MSL):
            estimate = partial(self._within, estimator)
        else:
            try:
                return pairs(estimator.on_linear(self.point, None)(self.data, self.selected))
            except NoFormulaError:
                if not isinstance(estimator, CML):
                    raise
                estimate = partial(self._conditional, estimator)
        estimates = np.zeros_like(self.data.projections)
        for row in np.flatnonzero(self.selected.any(axis=1)).tolist():
            estimates[row, self.selected[row]] = estimate(row)
        return pairs(estimates)

    def _within(self, estimator: MSL, row: int) -> np.ndarray:
        """Least squares in a box. It is solved in units of the data and of each column."""
        columns, x = np.flatnonzero(self.selected[row]), self.data.x[row]
        ranges = {name_of(key): ends for key, ends in (estimator.within or {}).items()}
        own = (ranges.get(self.model.params[m].name, (-sp.oo, sp.oo)) for m in columns.tolist())
        box = np.array([[self._end(end) for end in ends] for ends in own]).T
        if not (box[0] < box[1]).all():
            raise ModelError("a range in within is empty at these values")
        matrix, size = self.design.columns(columns), np.linalg.norm(x) or 1.0
        units = size / lengths(matrix)
        found = optimize.lsq_linear(matrix * units / size, x / size, box / units, "bvls", 1e-14)
        return np.clip(found.x * units, *box)

    def _end(self, end: Any) -> float:
        return float(end if end.is_number else value_of(end, self.data.constants))

    def _conditional(self, estimator: CML, row: int) -> np.ndarray:
        return self._cml(row).estimates(estimator.steps).view(self.data.x.dtype)

    def _find_cml(self, row: int) -> LinearCml:
        support = tuple(np.flatnonzero(self.selected[row]).tolist())
        return LinearCml(self.point, support, self.data.x[row])

    @cached_property
    def hurdles(self) -> Hurdles | None:
        with suppress(NoFormulaError):
            if self.design.orthogonal and not self.model.nuisance:
                return self.rule.hurdles(self.data)
        return None

    def pivots(self, targets: Targets, selective: bool) -> Pivots:
        everyone, naive = np.arange(len(targets.rows)), self._naive(targets)
        if not selective or self.rule.count() == 1:
            yield everyone, naive
        elif self.model.nuisance:
            yield everyone, self._approximate(targets)
        elif self.hurdles is not None:
            stretches = self._past(self.hurdles, targets)
            yield everyone, TruncatedNormal(EXACT, naive.estimates, naive.errors, stretches)
        else:
            order = np.concatenate(alike(np.packbits(self.selected[targets.rows], axis=1)))
            for places in np.array_split(order, 1 + len(order) // _MOST_PADDED):
                yield places, self._along_lines(targets, places, naive)

    def _naive(self, targets: Targets) -> Wald:
        (rows, coordinates), design = targets, self.design
        columns = coordinates // design.parts
        if design.orthogonal:
            errors = 1 / design.norms[columns]
        else:
            errors = np.zeros(len(rows))
            for places in alike(np.packbits(self.selected[rows], axis=1)):
                contrasts = self._contrasts(rows[places[0]], columns[places])
                errors[places] = np.linalg.norm(contrasts, axis=1)
        estimates = pairs(self.least_squares)[rows, coordinates]
        if not self.model.nuisance:
            return Wald(EXACT, estimates, self.point.noise[0] * errors)
        ranks = self.selected.sum(axis=1)
        for same in () if design.orthogonal else alike(np.packbits(self.selected, axis=1)):
            ranks[same] = self._span(same[0]).rank if ranks[same[0]] else 0
        if not (freedom := design.parts * (design.rows - ranks[rows])).all():
            raise RegularityError("the selected columns fit x exactly, so sigma has no estimate")
        residuals = self.data.x - (design.matrix @ self.least_squares.T).T
        spreads = np.linalg.norm(residuals, axis=1)[rows] / np.sqrt(freedom)
        return Wald(EXACT, estimates, spreads * errors, freedom)

    def _contrasts(self, row: int, columns: np.ndarray) -> np.ndarray:
        """The rows that give these coefficients of the selected model, from x."""
        span, places = self._span(row), np.cumsum(self.selected[row])[columns] - 1
        if (confused := np.abs(span.null.diagonal()[places]) > 0).any():
            raise RegularityError(
                f"column {columns[confused][0]} depends on the other selected columns, so the data "
                "do not determine its coefficient"
            )
        return span.pseudo_inverse[places]

    def _past(self, hurdles: Hurdles, targets: Targets) -> np.ndarray:
        """The stretches in which a projection stays over its hurdle, if it alone moves."""
        (rows, coordinates), parts = targets, self.design.parts
        columns, projections = coordinates // parts, pairs(self.data.projections)
        levels = np.broadcast_to(hurdles.levels, self.selected.shape)[rows, columns]
        if parts == 2:  # the other part has cleared some of it
            other = projections[rows, coordinates ^ 1]
            levels = np.sqrt(np.maximum((levels - other) * (levels + other), 0))
        infinity = np.full(len(rows), np.inf)
        table = np.array(
            [[-infinity, -infinity if hurdles.signed else -levels], [levels, infinity]]
        )
        table = (table - projections[rows, coordinates]) / self.design.norms[columns]
        table[0] = 0 if hurdles.signed else table[0]
        return np.moveaxis(table, -1, 0) / self.point.noise[0]

    def _along_lines(self, targets: Targets, places: np.ndarray, naive: Wald) -> Pivot:
        """Each estimate moves alone: the part of x at right angles to its contrast stays still."""
        method, stretches, data = EXACT, [], self.data
        for place in places:
            row = targets.rows[place]
            column, part = divmod(targets.coordinates[place], self.design.parts)
            direction = self._contrasts(row, np.array([column]))[0].conj() * (1j if part else 1)
            direction *= self.point.noise[0] / np.linalg.norm(direction)
            one = data._replace(projections=data.projections[[row]], x=data.x[[row]])
            try:
                stretches.append(self.rule.on_line(one, direction))
            except NoFormulaError:
                method, zero = SEARCHED, -naive.estimates[place] / naive.errors[place]
                stays = partial(self._stays, row, direction)
                stretches.append(searched(stays, zero, self.design.rows + self.design.size))
        errors = naive.errors[places]
        return TruncatedNormal(method, naive.estimates[places], errors, padded(stretches))

    def _stays(self, row: int, direction: np.ndarray, t: np.ndarray) -> np.ndarray:
        moved = self._read(self.data.x[row] + t[:, None] * direction)
        return (self.rule.label(moved) == self.selected[row]).all(axis=1)

    def _approximate(self, targets: Targets) -> Wald:
        found = np.zeros((2, len(targets.rows)))
        for places in alike(targets.rows[:, None]):
            try:
                cml = self._cml(row := int(targets.rows[places[0]]))
            except NoFormulaError as refusal:
                raise NoFormulaError(
                    "an exact interval needs a known sigma: give it a value, such as its estimate "
                    f"from all the columns. There is no approximate one, as {refusal}"
                ) from None
            positions = np.cumsum(self.selected[row].repeat(self.design.parts)) - 1
            both = np.array([cml.estimates(None), cml.standard_errors()])
            found[:, places] = both[:, positions[targets.coordinates[places]]]
        return Wald(SAMPLED if cml.is_sampled else APPROXIMATE, found[0], found[1])


class _Unknowns:
    def __init__(self, model: LinearModel) -> None:
        self.model = model

    def __contains__(self, name: object) -> bool:
        return name == THETA.name or name in self.model


def _require_aligned(model: LinearModel, x: Any) -> None:
    """pandas would match rows by their labels, where arrays go by position."""
    labels, own = model.row_labels, getattr(x, "index", None)
    if labels is None or not hasattr(own, "equals") or labels.equals(own):
        return
    if len(labels) == len(own) and set(labels) == set(own):  # type: ignore[arg-type]
        raise ModelError("x has the row labels of A in another order: use x.loc[A.index]")
