"""Curves on one pair of axes, and a legend that covers none of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path

_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osDvP"
_MOST_MARKERS = 30
_MOST_ROWS = 8  # of a legend
_CLEARANCE = 0.025  # around a legend, as a share of the axes' height
_MOST_HEADROOM = 0.7


class Series(NamedTuple):
    label: str
    is_risk: bool
    value: np.ndarray
    error: np.ndarray | None  # standard errors, if it was sampled


class Scale(NamedTuple):
    """What the vertical axis shows."""

    quantity: str
    log: bool = True
    db: bool = False
    root: bool = False

    @property
    def label(self) -> str:
        return "root " * self.root + self.quantity.upper() + " (dB)" * self.db

    @np.errstate(divide="ignore", invalid="ignore")
    def heights(self, squares: np.ndarray) -> np.ndarray:
        """NaN for what cannot be drawn. In decibels, a mean square and its root are the same."""
        found = 10 * np.log10(squares) if self.db else np.sqrt(squares) if self.root else squares
        return np.where(np.isfinite(found), found, np.nan)


def draw(ax: Axes, x: np.ndarray, series: Sequence[Series], scale: Scale) -> None:
    """Bounds as lines, and risks as markers."""
    if scale.log and not scale.db and any((scale.heights(s.value) > 0).any() for s in series):
        ax.set_yscale("log", nonpositive="mask")
    earlier = [line for line in ax.lines if line in ax.get_legend_handles_labels()[0]]
    risks = sum(line.get_linestyle() == "None" for line in earlier)
    bounds = len(earlier) - risks
    for label, is_risk, value, error in series:
        style: dict[str, Any] = {"linestyle": _DASHES[bounds % len(_DASHES)]}
        if is_risk:
            style = {"linestyle": "none", "marker": _MARKERS[risks % len(_MARKERS)], "zorder": 3}
            style |= {"fillstyle": "none", "markevery": ceil(len(x) / _MOST_MARKERS)}
        risks, bounds = risks + is_risk, bounds + (not is_risk)
        value = np.broadcast_to(value, x.shape)
        heights, infinite = scale.heights(value), np.isposinf(value)
        (line,) = ax.plot(x, heights, label=label + " (▲ infinite)" * bool(infinite.any()), **style)
        if error is not None:
            with np.errstate(invalid="ignore"):
                bars = np.abs(scale.heights(np.array([value - error, value + error])) - heights)
            bars[0] = np.where(np.isnan(bars[0]), bars[1], bars[0])  # it may reach below zero
            ax.errorbar(x, heights, bars, fmt="none", color=line.get_color())
        if infinite.any():
            edge: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(x[infinite], np.ones(infinite.sum()), "^", color=line.get_color(), **edge)
    ax.set_ylabel(scale.label)
    ax.grid(alpha=0.3)


def add_legend(ax: Axes) -> None:
    """Where no corner is free, the axis grows upwards to make room."""
    rows = len(ax.get_legend_handles_labels()[1])
    legend = ax.legend(fontsize="small", ncols=ceil(rows / _MOST_ROWS))
    ax.figure.figure.draw_without_rendering()  # the whole figure, if it has subfigures
    box = legend.get_window_extent().padded(_CLEARANCE * ax.bbox.height)
    if any(path.intersects_bbox(box, filled=False) for path in _drawn(ax)):
        share = min(box.height / ax.bbox.height + _CLEARANCE, _MOST_HEADROOM)
        corner = ax.transAxes.transform((0.5, 1 / (1 - share)))
        ax.update_datalim([ax.transData.inverted().transform(corner)], updatex=False)
        ax.autoscale_view()


def _drawn(ax: Axes) -> Iterator[Path]:
    """The curves and their error bars, in pixels."""
    paths = [line.get_path() for line in ax.lines if line.get_transform() == ax.transData]
    paths += [path for bars in ax.collections for path in bars.get_paths()]
    return map(ax.transData.transform_path, paths)
