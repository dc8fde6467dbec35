"""Plots of bounds and risks over a sweep."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from math import ceil, prod
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symcrb.compiler.kernels.binding import name_of
from symcrb.errors import ModelError, SymcrbError
from symcrb.model.names import Given
from symcrb.moments.bound import Bound
from symcrb.moments.result import Result, listing
from symcrb.notation.spelling import latex_name, literal
from symcrb.problem import ErrorMatrix
from symcrb.report.curves import Scale, Series, add_legend, draw
from symcrb.report.sweep import Grid, arrays_of, own_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 12


def plot(
    curves: Mapping[str, ErrorMatrix] | Iterable[ErrorMatrix] | ErrorMatrix,
    values: Given,
    *,
    over: sp.Symbol | str,
    x: ArrayLike | None = None,
    xlabel: str | None = None,
    quantity: Literal["mse", "msse"] = "mse",
    parameters: Iterable[int] | None = None,
    log: bool = True,
    db: bool = False,
    root: bool = False,
    ax: Axes | None = None,
    **evaluate_options: Any,
) -> Axes:
    """Draw bounds as lines and risks as markers, against the sweep that `values` has for `over`.

    `curves` maps labels to bounds or risks, or lists them. `x` replaces the values on the axis.
    `quantity` is "mse" or "msse": its trace is drawn, or else the sum of its diagonal entries at
    the positions in `parameters`. `root` draws its square root, and `db` draws it in decibels.
    Other options go to `evaluate`.
    """
    _matplotlib("figure")
    if not isinstance(curves, Iterable):
        curves = [curves]
    labelled: list[tuple[Any, Any]] = (
        list(curves.items())
        if isinstance(curves, Mapping)
        else [(getattr(curve, "title", None), curve) for curve in curves]
    )
    for _, curve in labelled:
        if not isinstance(curve, ErrorMatrix):
            raise ModelError(
                f"plot draws bounds and risks, such as problem.bound(), not {curve!r}. For one "
                "cell's term, use cell.bound()"
            )
    if not labelled:
        raise ModelError("there is nothing to plot: give at least one bound or risk")
    if quantity not in ("mse", "msse"):
        raise ModelError(f'quantity must be "mse" or "msse", not {quantity!r}')
    named = {name_of(key): value for key, value in values.items()}
    if name_of(over) not in named:
        raise ModelError(f"over={over!r} is not among the values, which are {', '.join(named)}")
    arrays = (arrays_of(curve.source, curve.bound) for _, curve in labelled)
    for shape in filter(None, (each.get(name_of(over)) for each in arrays)):
        if x is None or np.ndim(named[name_of(over)]) <= len(shape.axes):
            raise ModelError(
                f"{name_of(over)} is an array, which is one value and not a sweep. To sweep it, "
                "stack its values along a first axis, and pass x= too"
            )
    if x is None and np.iscomplexobj(named[name_of(over)]):
        raise ModelError(f"{name_of(over)} is complex: pass real numbers for the axis as x=")
    axis = np.asarray(named[name_of(over)] if x is None else x, float)
    if axis.ndim != 1:
        raise ModelError(
            f"the axis must be one row of numbers, not of shape {axis.shape}: sweep {over} along "
            "one axis, and if it is a vector, pass x= too"
        )
    positions = None if parameters is None else list(parameters)
    series = []
    for label, curve in labelled:
        own = own_values(curve, (other for _, other in labelled), values)
        result = curve.evaluate(own, **evaluate_options)
        series.append(_series(str(label), curve.bound, result, quantity, positions))
        if series[-1].value.shape not in ((), axis.shape):
            raise ModelError(
                f"{label} has shape {series[-1].value.shape}, but the axis has {len(axis)} points: "
                "a plot takes one sweep, so fix the other values"
            )
    ax = _matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax
    draw(ax, axis, series, Scale(quantity, log, db, root))
    default = _axis_name(name_of(over)) if x is None else ""
    ax.set(xlabel=default if xlabel is None else xlabel)
    add_legend(ax)
    return ax


class Panels:
    """A figure of a grid: its first sweep on the axis, and a panel for each value of the others."""

    def __init__(self, grid: Grid, path: Path) -> None:
        self.grid, self.path = grid, path
        scalars = [name for name, points in grid.sweeps.items() if points.ndim == 1]
        scalars = [name for name in scalars if np.isrealobj(grid.sweeps[name])]
        if not scalars:
            raise ModelError(
                'a plot needs a sweep of real numbers, as in --set "NAME=linspace(0,3,61)"'
            )
        self.over = scalars[0]
        count = prod(len(points) for name, points in grid.sweeps.items() if name != self.over)
        if count > _MOST_PANELS:
            raise ModelError(
                f"a plot against {self.over} would need {count} panels, one for each value of the "
                f"other sweeps; the limit is {_MOST_PANELS}"
            )
        across = min(count, 2 if count <= 4 else 3)
        self.layout = (ceil(count / across), across)
        size = (1.5 + 5 * across, 1.4 + 3.6 * self.layout[0])
        self.figure = _matplotlib("figure").Figure(size, layout="constrained")
        if path.suffix[1:].lower() not in self.figure.canvas.get_supported_filetypes():
            raise ModelError(f"cannot tell the plot's format from {path}: use .png, .pdf or .svg")

    def save(self, results: Mapping[Bound, Result], scale: Scale) -> None:
        grid, x = self.grid, self.grid.sweeps[self.over]
        rows = np.arange(grid.size).reshape(grid.shape)
        panels = np.moveaxis(rows, list(grid.sweeps).index(self.over), -1).reshape(-1, len(x))
        whole = [
            _series(bound.heading, bound, result, scale.quantity)
            for bound, result in results.items()
        ]
        for number, panel in enumerate(panels, 1):
            ax = self.figure.add_subplot(*self.layout, number)
            parts = (
                s._replace(
                    value=grid.flat(s.value)[panel],
                    error=None if s.error is None else grid.flat(s.error)[panel],
                )
                for s in whole
            )
            draw(ax, x, list(parts), scale)
            at = grid.fixed | {n: v[0] for n, v in grid.swept(panel[:1]).items() if n != self.over}
            title = ", ".join(
                f"{_axis_name(n)} = {grid.summary(n) or _brief(value)}" for n, value in at.items()
            )
            ax.set(xlabel=_axis_name(self.over), title=title)
            if len(x) > 2 and x.min() > 0 and np.allclose(np.diff(np.log(x), 2), 0):
                ax.set_xscale("log")
        handles = {
            label: handle
            for ax in self.figure.axes
            for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
        }
        self.figure.legend(
            handles.values(),
            handles,
            loc="outside lower center",
            fontsize="small",
            ncols=1 + self.layout[1],
        )
        self.figure.savefig(self.path, dpi=150)


def _matplotlib(module: str) -> Any:
    try:
        return import_module(f"matplotlib.{module}")
    except ImportError:
        raise SymcrbError('plots need matplotlib: pip install ".[plot]"') from None


def _series(
    label: str, bound: Bound, result: Result, quantity: str, positions: Sequence[int] | None = None
) -> Series:
    def total(source: Any) -> np.ndarray:
        if positions is None:
            return np.asarray(getattr(source, f"{quantity}_trace"))
        diagonal = getattr(source, f"{quantity}_diagonal")
        size = diagonal.shape[-1]
        valid = all(isinstance(m, Integral) and 0 <= m < size for m in positions)
        if not (valid and 0 < len(set(positions)) == len(positions)):
            raise ModelError(f"parameters must list positions from 0 to {size - 1}, each once")
        return diagonal[..., positions].sum(axis=-1)

    sampled = result.method == "sampling"
    lost = f"not identified: {listing(result.unidentified)}" * bool(result.unidentified)
    remarks = [lost, "not converged" * (sampled and not np.all(result.converged))]
    if remark := "; ".join(filter(None, remarks)):
        label = f"{label} ({remark})"
    return Series(label, bound.is_risk, total(result), total(result.error) if sampled else None)


def _axis_name(name: str) -> str:
    typeset = latex_name(name)
    return name.replace("$", r"\$") if typeset == literal(name) else f"${typeset}$"


def _brief(value: np.ndarray) -> str:
    return np.array2string(
        value, precision=4, threshold=6, separator=", ", formatter={"all": "{:g}".format}
    )
