"""The Barankin bound of a declared problem: the selective CRB, plus what the points add."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import starmap
from math import prod

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned
from symcrb.compiler.kernels import bind
from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, ModelError, NoFormulaError, RegularityError
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.exact import Derivation, Exact, undefined
from symcrb.moments.declared.ratios import generic_points
from symcrb.moments.declared.regions import Region
from symcrb.moments.declared.simulation import Function, error_blueprint
from symcrb.moments.declared.sums import CellSum
from symcrb.moments.declared.sweep import Sweep
from symcrb.moments.formula.law import where
from symcrb.moments.formula.tilted import log_ratio, tilted
from symcrb.moments.formula.unsolved import Unsolved, outermost
from symcrb.moments.named_values import table_of
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.moments.quadrature.special_points import Values, at_mask
from symcrb.moments.request import Options, Request, first_that_applies
from symcrb.moments.result import Estimate, Result, added, joined, of_matrices
from symcrb.moments.rise import (
    CellTable,
    chosen,
    is_affordable,
    outside_range,
    require_variance,
    rise,
    warn_if_short,
)
from symcrb.moments.sampled import sampled_errors
from symcrb.moments.sampling.declared.expressions import Expressions, Statistics
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.declared.matrices import compacted
from symcrb.moments.sampling.declared.simulator import DeclaredSimulator
from symcrb.moments.sampling.rise import FARTHEST, MOST_SAMPLED, Mixed, as_they_are

_FINER_RTOL = 1e-11  # of the moments by quadrature, where the points are nearly dependent
_WITHIN_REACH = 1e-4  # a loss that quadrature of the whole formula may still mend


class Barankin:
    """At some values, which it lays out as one row."""

    def __init__(self, total: CellSum, rule: Function, values: Values) -> None:
        self.total, self.rule, self.model, self.given = total, rule, total.model, values
        if self.model.own:
            raise ModelError("with an unknown for each member, there is no Barankin bound")
        self.shape = np.broadcast_shapes(*(array.shape for array in values.values()))
        count = prod(self.shape)
        self.values = {
            s: np.broadcast_to(a, self.shape).ravel() if a.size > 1 else a.reshape(())
            for s, a in values.items()
        }
        self.a, self.b = generic_points(self.model, total.bound.points)
        moves = [{}, *map(dict, total.bound.points)]
        named = {symbol.name: value for symbol, value in self.values.items()}
        table = table_of([move.get(p, p) for move in moves for p in self.a], named)
        table = np.broadcast_to(table, (count, table.shape[-1])).reshape(count, len(moves), -1)
        self.truth, self.points = table[:, 0], table[:, 1:]
        self.moved = np.array([self.model.unknowns.index(p) for p in self.a])
        self._require_in_range()

    def evaluate(self, plain: Result, options: Options) -> Result:
        require_variance(self._log_squares)
        exact = partial(self._exact, plain)
        routes = {"formula": exact, "quadrature": exact, "sampling": partial(self._sampled, plain)}
        return first_that_applies(routes, options)

    def at(self, rows: slice) -> dict[sp.Symbol, np.ndarray]:
        """With an axis for the points."""
        return {s: array[rows, None] if array.ndim else array for s, array in self.values.items()}

    def _require_in_range(self) -> None:
        def check(points: np.ndarray) -> None:
            moved = bind(self.a, dict(zip(self.a, np.moveaxis(points, -1, 0), strict=True)))
            self.total.checks.check_values(self.at(slice(None)) | moved)

        with suppress(ModelError):
            check(self.points)
            return
        for number in range(self.points.shape[1]):
            try:
                check(self.points[:, [number]])
            except ModelError as fault:
                raise outside_range(number, fault) from None

    @cached_property
    def _unselected(self) -> _Tables:
        """Of the whole likelihood ratios."""
        return _Tables(self, [self.total.everything], Options())

    @cached_property
    def _log_squares(self) -> np.ndarray:
        try:
            return self._unselected.log_products(slice(None), self.points, self.points).value[0]
        except AccuracyError:
            raise RegularityError(
                "the likelihood ratio of a test point has no variance, or none that quadrature can "
                "find. Move the points nearer to the true values"
            ) from None

    def _exact(self, plain: Result, request: Request) -> Result:
        if not self.total.partition:
            raise NoFormulaError(
                "the selection rule is a Python function, or needs a numerical fit"
            )
        result, blurred = self._in_floats(plain, request)

        def loose(rtol: float) -> np.ndarray:
            return blurred | (result.error.msse_diagonal > rtol * result.msse_diagonal).any(axis=-1)

        is_closed, rtol = request.method == "formula", request.rtol
        limit = TimeLimit.DERIVATION if is_closed else TimeLimit.DOUBLE_INTEGRAL
        if is_affordable(int(loose(rtol).sum()), self.points.shape[1]):
            with suppress(NoFormulaError, AccuracyError):
                if not is_closed and loose(rtol).any():
                    finer = request._replace(rtol=min(rtol, _FINER_RTOL))
                    result, blurred = limit.require(partial(self._in_floats, plain, finer))
                if loose(rtol).any() and (is_closed or not loose(_WITHIN_REACH).any()):
                    return limit.require(partial(self._settled, result, loose(rtol), request))
        warn_if_short(result, blurred)
        return result

    def _in_floats(self, plain: Result, request: Request) -> tuple[Result, np.ndarray]:
        total, model, count = self.total, self.model, len(self.points)
        regions = [region for region in total.regions if set(region.support) & set(model.true)]
        size, true = len(model.params), np.array(model.true, int)
        value, error, blurred = (
            np.zeros((count, size, size)),
            np.zeros((count, size)),
            np.zeros(count, bool),
        )
        if regions:
            tables = _Tables(self, regions, Options(*request), total.bound.cell is None)
            value[:, true[:, None], true], error[:, true], blurred = rise(
                tables, self.points, self.truth
            )
        value, error = value.reshape(*self.shape, size, size), error.reshape(*self.shape, size)
        whole = Estimate(value, np.sqrt(error[..., None] * error[..., None, :]))
        diagonal = Estimate(np.einsum("...ii->...i", value), error)
        found = of_matrices(request.method, lambda: whole, diagonal)
        return added(plain, found), blurred.reshape(self.shape)

    def _settled(self, rough: Result, loose: np.ndarray, request: Request) -> Result:
        """For nearly dependent points, the whole formula finds the digits that it needs."""
        sweep = Sweep({request.method: self.total.exact}, self.model.divisors, Options(*request))
        fine = sweep.evaluate(at_mask(self.given, loose))
        if loose.all():
            return fine
        rest = rough.mapped(lambda _, field: Estimate(*(part[~loose] for part in field)))
        return joined([(loose, fine), (~loose, rest)])

    def _sampled(self, plain: Result, request: Request) -> Result:
        model = compacted(self.model)
        if model.is_linked:
            raise NoFormulaError("the likelihood ratio of one observation depends on another")
        count = min(self.points.shape[1], MOST_SAMPLED)
        sides = [
            {p: sp.Symbol(f"{s.name} {i}", **s.assumptions0) for p, s in self.a.items()}
            for i in range(count)
        ]
        ratios = (sp.Add(*(log_ratio(law, side) for law in model.observations)) for side in sides)
        true = error_blueprint(self.total, self.rule, self.given, ())
        true = replace(true, score=Statistics([*model.score, *ratios], careful=True))

        laws = [(law.observation, law.is_seen) for law in true.laws]
        moved = replace(
            true, laws=[ObservationSampler(o.xreplace(self.a), seen) for o, seen in laws]
        )
        twice = [(tilted(law, self.a, self.a).law, seen) for law, seen in laws]
        scales = _constant_integrals([law for law, _ in twice])
        twice = [(law.xreplace(scales), seen) for law, seen in twice]
        doubled = replace(true, laws=list(starmap(ObservationSampler, twice)))
        scale_values = Expressions(list(scales))
        floors = np.reshape(plain.msse_diagonal, (len(self.points), -1))

        def simulators() -> Iterator[tuple[tuple[int, ...], Mixed]]:
            for row, (points, truth) in enumerate(zip(self.points, self.truth, strict=True)):
                rows, used = slice(row, row + 1), np.arange(count)
                if len(points) > count:
                    with np.errstate(all="ignore"):
                        used = np.resize(
                            chosen(
                                self._unselected,
                                rows,
                                points[None],
                                truth[None],
                                count,
                                spread=True,
                            ),
                            count,
                        )
                is_far = self._log_squares[row, used] > FARTHEST
                points = np.where(is_far[:, None], truth, points[used])
                values = {
                    s: array[row, ...] if array.ndim else array for s, array in self.values.items()
                }
                for side, point in zip(sides, points, strict=True):
                    values |= dict(zip(side.values(), map(np.asarray, point), strict=True))
                at = [values | {self.a[p]: values[s] for p, s in side.items()} for side in sides]
                for each in at:
                    each |= zip(
                        scales.values(), map(np.asarray, scale_values(each)[0]), strict=True
                    )
                parts = [DeclaredSimulator(true, values)]
                parts += [DeclaredSimulator(law, each) for law in (moved, doubled) for each in at]
                steps = (points - truth) @ np.eye(len(model.unknowns), len(model.true))[self.moved]
                logs = np.where(is_far, 0.0, self._log_squares[row, used])
                readings = [(part, as_they_are) for part in parts]
                yield (row,), Mixed(readings, logs, steps, floors[row], len(model.unknowns))

        return added(plain, sampled_errors(simulators, self.shape, request, self.total.bound))


def _constant_integrals(laws: Sequence[Observation]) -> dict[sp.Expr, sp.Symbol]:
    """A name for each that scales a density, so that it is worked out once and not at each node."""
    found = (
        node
        for law in laws
        if isinstance(single := law.single, Scalar)
        for node in outermost(single.log_density, Unsolved)
        if node.free_symbols.isdisjoint((single.symbol, getattr(law, "index", None)))
    )
    return {node: sp.Symbol(f"scale {i}", real=True) for i, node in enumerate(found)}


class _Tables:
    """The formulas for any two test points, evaluated at many."""

    def __init__(
        self, owner: Barankin, regions: Sequence[Region], options: Options, weighted: bool = True
    ) -> None:
        self.owner, self.regions, self.weighted, self.moved = owner, regions, weighted, owner.moved
        self.options = options
        self.selected = np.array([np.isin(owner.model.true, r.support) for r in regions])

    def singly(self, rows: slice, points: np.ndarray) -> CellTable:
        found = [
            self._evaluate(partial(self._singly, region), rows, points) for region in self.regions
        ]
        value, error = (
            np.stack([each.moments for each in part]) for part in (found, [f.error for f in found])
        )
        logs = np.stack([each.log_probability[:, 0] for each in found])
        return CellTable(
            np.exp(logs) if self.weighted else 1.0 * (logs > -np.inf),
            Estimate(value[:, :, 0, :-1, :-1], error[:, :, 0, :-1, :-1]),
            Estimate(value[..., -1, :-1], error[..., -1, :-1]),
        )

    def log_products(self, rows: slice, a: np.ndarray, b: np.ndarray) -> Estimate:
        found = [
            self._evaluate(partial(self._product, region), rows, a, b) for region in self.regions
        ]
        errors = [each.error for each in found]
        return Estimate(
            *(np.stack([f.moments[..., 0, 1] for f in part]) for part in (found, errors))
        )

    def _singly(self, region: Region, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        """Set in a matrix, a moment that may be zero is judged against the diagonal."""
        cell = region.moments(closed, pinned)
        ratios = self.owner.total.ratios(cell)
        across = sp.ImmutableMatrix(ratios.with_score)
        table = cell.fim.row_join(across).col_join(across.T.row_join(sp.ones(1)))
        return {
            "moments": Wanted(cell.defined(table), symmetric=True, provisos=ratios.provisos),
            "log_probability": Wanted(cell.log_probability, strict=False),
        }

    def _product(self, region: Region, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        cell = region.moments(closed, pinned)
        ratios = self.owner.total.ratios(cell)
        log = where(cell.law.possible, ratios.log_product)
        return {
            "moments": Wanted(
                sp.ImmutableMatrix([[1, log], [log, 1]]), True, provisos=ratios.provisos
            )
        }

    def _evaluate(self, derive: Derivation, rows: slice, *points: np.ndarray) -> Result:
        def route(values: Values, request: Request, pinned: Pinned) -> Result:
            exact = Exact(derive, values, request, pinned)
            if self.options.method == "formula":
                lost = undefined(exact.found.values(), np.ndim(exact.found["moments"].value) - 2)
                logs = exact.found.get("log_probability")
                exact.pass_on(lost if logs is None else lost & (logs.value != -np.inf))
            return Result(request.method, exact.found)

        owner, values = self.owner, self.owner.at(rows)
        for side, at in zip((owner.a, owner.b), points, strict=False):
            values |= dict(zip(side.values(), np.moveaxis(at, -1, 0), strict=True))
        routes = dict.fromkeys(("formula", "quadrature"), route)
        divisors = {
            d.xreplace(side) for d in owner.model.divisors for side in ({}, owner.a, owner.b)
        }
        return Sweep(routes, divisors, self.options).evaluate(values)
