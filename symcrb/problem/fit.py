"""A problem applied to observed data, as users hold it."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import cache, cached_property, partial
from numbers import Real
from textwrap import shorten
from typing import Any, TypeAlias

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symcrb.compiler.kernels.binding import as_numbers
from symcrb.errors import AccuracyError, ModelError, NoFormulaError, RegularityError
from symcrb.estimators import CML, MSL, EstimatorLike, read_estimator
from symcrb.inference.declared import DeclaredAnalysis
from symcrb.inference.linear import LinearAnalysis
from symcrb.inference.pivot import Analysis, Pivot, Targets
from symcrb.model.linear.model import LinearModel
from symcrb.model.names import Given
from symcrb.model.selection import Support, read_support
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.source import Source
from symcrb.problem.complex_parameters import ComplexSource
from symcrb.problem.fit_table import table

Target: TypeAlias = sp.Symbol | sp.re | sp.im | int | str
Numbers: TypeAlias = float | np.ndarray


class Fit:
    """What the rule selects from one data set or a batch, and what can be inferred given that.

    In a batch, a result is NaN for the data sets that do not select its parameter. Without a
    parameter, `interval` and `p_value` give all M on the last axis. Print it for a table.
    """

    def __init__(self, source: Source, values: Given) -> None:
        self.source, model, size = source, source.model, len(source.params)
        self._analysis: Analysis
        self._owners = np.arange(size)  # for each real coordinate, the position of its parameter
        if isinstance(model, LinearModel):
            self._analysis = LinearAnalysis(model, values)
            self._owners = self._owners.repeat(model.design.parts)
        elif isinstance(source, ComplexSource):
            named = dict(values.items()) if hasattr(values, "columns") else values
            self._analysis = DeclaredAnalysis(source.real, source.values(named))
            self._owners = source.owners
        else:
            assert isinstance(source, DeclaredSource)
            self._analysis = DeclaredAnalysis(source, values)
        self._firsts = np.searchsorted(self._owners, np.arange(size + 1))
        self.shape, self._values = self._analysis.shape, deepcopy(values)
        self._pivots, self._ends = cache(self._find_pivots), cache(self._find_ends)
        self._null_p_values = cache(self._find_p_values)

    @cached_property
    def mask(self) -> np.ndarray:
        """(..., M): whether each parameter is selected."""
        mask = self._analysis.mask[:, self._firsts[:-1]].reshape(*self.shape, -1)
        mask.flags.writeable = False
        return mask

    @cached_property
    def support(self) -> Support:
        """The positions selected, for one data set."""
        if self.shape:
            raise ModelError(
                f"the data are a batch of shape {self.shape}, with a support for each: use .mask"
            )
        return tuple(np.flatnonzero(self.mask).tolist())

    def estimate(self, estimator: EstimatorLike) -> np.ndarray:
        """(..., M). A parameter that is not selected has its null value."""
        found = self._real_estimates(estimator)
        estimates = found[:, self._firsts[:-1]]
        if len(split := np.flatnonzero(np.diff(self._firsts) == 2)):
            estimates = estimates.astype(complex)
            estimates.imag[:, split] = found[:, self._firsts[split] + 1]
        return estimates.reshape(*self.shape, -1)

    def interval(self, param: Target | None = None, level: float = 0.95) -> tuple[Numbers, Numbers]:
        """The equal-tailed interval `(low, high)`, valid given the selection."""
        coordinate = self._coordinate(param)
        low, high = self._read(self._ends(self._scope(coordinate), _tail(level), True), coordinate)
        return low, high

    def p_value(self, param: Target | None = None, null: ArrayLike | None = None) -> Numbers:
        """Twice the smaller tail, given the selection. `null` is by default the problem's, or 0."""
        coordinate = self._coordinate(param)
        if null is None:
            return self._read(self._null_p_values(self._scope(coordinate)), coordinate)[0]
        shape = self.mask.shape if coordinate is None else self.shape
        nulls = as_numbers("null", null)
        if not np.isfinite(nulls).all():
            raise ModelError(f"the null value must be a finite number, not {null!r}")
        try:
            nulls = np.broadcast_to(nulls, shape).reshape(len(self._analysis.mask), -1)
        except ValueError:
            raise ModelError(f"null has shape {nulls.shape}, but the fit needs {shape}") from None
        return self._read(self._find_p_values(coordinate, nulls), coordinate)[0]

    def method(self, param: Target | None = None) -> str:
        """How the interval and the p-value are found: exactly, by a search, or approximately."""
        return self._method(self._coordinate(param))

    def _method(self, coordinate: int | None) -> str:
        pivots = self._pivots(self._scope(coordinate), True)[1]
        return "; ".join(dict.fromkeys(pivot.method for _, pivot in pivots))

    def table(self, level: float = 0.95, estimator: EstimatorLike | None = None) -> str:
        """What `print` shows. An estimator adds a column."""
        if self.shape:
            counts = self.mask.sum(axis=-1)
            return (
                f"<Fit of a batch of shape {self.shape}: {np.count_nonzero(counts)} data sets "
                f"select a parameter, and the most that one selects is {counts.max()}>"
            )
        tail, chosen = _tail(level), np.flatnonzero(self._analysis.mask[0]).tolist()

        def ends(selective: bool, m: int) -> list[float]:
            return self._read(self._ends(self._scope(m), tail, selective), m)

        columns: dict[str, Callable[[int], Any]] = {"MSL": self._column(MSL())}
        if estimator is not None and (read := read_estimator(estimator)) != MSL():
            columns["CML" if read == CML() else "estimate"] = self._column(read)
        columns |= {
            f"naive {100 * level:g}%": partial(ends, False),
            f"selective {100 * level:g}%": partial(ends, True),
            "p-value": lambda m: self._read(self._null_p_values(self._scope(m)), m)[0],
        }
        names = {m: self._name(m) for m in chosen}
        heading = f"Selected {len(self.support)} of {len(self.source.params)} parameters."
        return table(heading, names, columns, self._method)

    def _column(self, estimator: EstimatorLike) -> Callable[[int], float]:
        """The estimates are sought once, though they may be refused for each row."""
        try:
            return self._real_estimates(estimator)[0].item
        except (AccuracyError, NoFormulaError, RegularityError) as refusal:
            return partial(_refuse, refusal)

    def __reduce__(self) -> tuple:
        return Fit, (self.source, self._values)

    def __repr__(self) -> str:
        return self.table()

    def _real_estimates(self, estimator: EstimatorLike) -> np.ndarray:
        read: Any = read_estimator(estimator)
        if isinstance(self.source, ComplexSource):
            read = self.source.estimator(read)
        return self._analysis.estimate(read)

    @cached_property
    def _labels(self) -> list[str]:
        """The names of a data frame's columns, if they are text and tell them apart."""
        labels = getattr(self.source.model, "column_labels", None)
        names = [] if labels is None else [name for name in labels if isinstance(name, str)]
        return names if len(set(names)) == len(self.source.params) else []

    def _label(self, position: int) -> str:
        return self._labels[position] if self._labels else self.source.params[position].name

    def _name(self, coordinate: int) -> str:
        name = self._label(position := int(self._owners[coordinate]))
        first, after = self._firsts[position : position + 2]
        return name if after - first == 1 else f"{('re', 'im')[coordinate - first]}({name})"

    def _coordinate(self, param: Target | None) -> int | None:
        """A parameter that some data set selects, or a part of one that is complex."""
        if param is None:
            if len(self._owners) > len(self.source.params):
                raise ModelError("with complex parameters, name one part: sp.re(p) or sp.im(p)")
            return None
        part = [sp.re, sp.im].index(param.func) if isinstance(param, sp.re | sp.im) else None
        position = self._position(param if part is None else param.args[0])  # type: ignore[union-attr]
        first, after = self._firsts[position : position + 2].tolist()
        if not self._analysis.mask[:, first].any():
            others = "no data set of the batch selects it"
            if not self.shape:
                others = f"the support is {shorten(', '.join(map(self._label, self.support)), 200)}"
            raise ModelError(
                f"{self._label(position)} was not selected, so it has no interval or p-value: "
                + (others if self.shape or self.support else "nothing was selected")
            )
        if after - first == 2 and part is None:
            name = self.source.params[position]
            raise ModelError(f"{name} is complex: ask for sp.re({name}) or sp.im({name})")
        return first + (part or 0)

    def _position(self, param: Any) -> int:
        params: Any = self.source.params
        if isinstance(param, str) and param in self._labels:
            return self._labels.index(param)
        if str(param) in map(str, self.source.nuisance):
            raise ModelError(f"{param} is a nuisance parameter: list it in params for an interval")
        if isinstance(param, str):
            named = params.position(param) if hasattr(params, "position") else None
            param = next((p for p in params if p.name == param), param) if named is None else named
        return read_support([param], params, "the request")[0]

    def _scope(self, coordinate: int | None) -> int | None:
        """None stands for every parameter, which are found together if that is cheap."""
        return None if not self.shape and self._analysis.is_entrywise else coordinate

    def _find_pivots(
        self, scope: int | None, selective: bool
    ) -> tuple[Targets, list[tuple[np.ndarray, Pivot]]]:
        mask = self._analysis.mask
        rows, columns = np.nonzero(mask if scope is None else mask[:, [scope]])
        targets = Targets(rows, columns + (scope or 0))
        return targets, list(self._analysis.pivots(targets, selective)) if len(rows) else []

    def _gathered(
        self, scope: int | None, selective: bool, count: int, of: Callable[[Pivot, Any], np.ndarray]
    ) -> np.ndarray:
        """(count, data sets, coordinates in the scope)."""
        (rows, coordinates), pivots = self._pivots(scope, selective)
        size, width = self._analysis.mask.shape
        found = np.full((count, size, width if scope is None else 1), np.nan)
        for places, pivot in pivots:
            found[:, rows[places], coordinates[places] - (scope or 0)] = of(pivot, places)
        return found

    def _find_ends(self, scope: int | None, tail: float, selective: bool) -> np.ndarray:
        return self._gathered(scope, selective, 2, lambda pivot, _: pivot.ends(tail))

    def _find_p_values(self, scope: int | None, given: np.ndarray | None = None) -> np.ndarray:
        rows, coordinates = targets = self._pivots(scope, True)[0]
        nulls = (
            self._analysis.nulls(targets)
            if given is None
            else given[rows, coordinates - (scope or 0)]
        )
        return self._gathered(scope, True, 1, lambda pivot, places: pivot.p_values(nulls[places]))

    def _read(self, found: np.ndarray, coordinate: int | None) -> list[Any]:
        if coordinate is None:
            return list(found.reshape(len(found), *self.mask.shape).copy())
        found = found[..., coordinate if found.shape[-1] > 1 else 0]
        if self.shape:
            return list(found.reshape(len(found), *self.shape).copy())
        if np.isnan(found).any():
            raise AccuracyError(
                "the data lie exactly on the edge of the selection, as in a tie, so one tail of "
                f"{self._name(coordinate)} is empty. The model gives that no chance: give the data "
                "with more digits"
            )
        return found[:, 0].tolist()


def _refuse(refusal: Exception, coordinate: int) -> float:
    raise refusal


def _tail(level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ModelError(f"the level must be a number between 0 and 1, such as 0.95, not {level!r}")
    return (1 - float(level)) / 2
