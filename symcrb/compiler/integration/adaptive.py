"""Bisect panels until every column of every row has converged."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from symcrb.compiler.integration import rules
from symcrb.compiler.integration.rays import Integrand, Nodes, Pieces, Rays
from symcrb.compiler.integration.scan import Scan, row_maximum

_MOST_PANELS = 4000  # for one row, beyond what its pieces need; past this its error stands
# These bound the memory. Each is divided by the number of arrays that a node needs.
_ROWS_AT_ONCE, _PANELS_AT_ONCE, _PANELS_A_CALL = 2**11, 2**20, 2**15
_PANELS_A_RAY = 8  # about what its scan costs
T = TypeVar("T")


class Totals(NamedTuple):
    """Integrals in units of `exp(log_scale)`. A divergent one is infinite, or NaN."""

    log_scale: np.ndarray  # (rows,)
    value: np.ndarray  # (columns, rows)
    error: np.ndarray  # absolute, rounding included; the caller must judge it
    size: np.ndarray  # the integral of the absolute value, which `rtol` is relative to


class _Panels(NamedTuple):
    ray: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    log_scale: np.ndarray
    value: np.ndarray
    truncation: np.ndarray
    rounding: np.ndarray
    size: np.ndarray
    hidden: np.ndarray  # the weight of its lost nodes


def integrate(integrand: Integrand, pieces: Pieces, columns: int, rtol: float) -> Totals:
    """Integrate, or sum, each row's integrand over that row's pieces."""
    totals = Totals(np.full(pieces.count, -np.inf), *np.zeros((3, columns, pieces.count)))
    with np.errstate(all="ignore"):
        for block, parts in _in_blocks(partial(_integrate, rtol=rtol), integrand, pieces, columns):
            for whole, part in zip(totals, parts, strict=True):
                whole[..., block] = part
    return totals


def locate_peak(integrand: Integrand, pieces: Pieces) -> np.ndarray:
    """A point in the bulk of each row's weight; NaN where there is none."""
    peak = np.full(pieces.count, np.nan)
    with np.errstate(all="ignore"):
        for block, scan in _in_blocks(lambda rays, _: Scan(rays), integrand, pieces, 1):
            rays = scan.rays
            top = row_maximum(scan.log_mass, scan.rows, rays.count)
            best = (scan.log_mass == top[scan.rows]) & np.isfinite(scan.log_mass)
            ray = scan.ray[best]
            peak[block][rays.rows[ray]] = rays.anchor[ray] + rays.offset(ray, scan.t[best])
    return peak


def _in_blocks(
    work: Callable[[Rays, int], T | None], integrand: Integrand, pieces: Pieces, columns: int
) -> Iterator[tuple[slice, T]]:
    """`work` on each run of rows. Where it gives None for lack of room, the runs get shorter."""
    arrays = columns + 3
    start, step = 0, max(16, _ROWS_AT_ONCE // arrays)
    while start < pieces.count:

        def shifted(rows: np.ndarray, *at: np.ndarray, start: int = start) -> Nodes:
            return integrand(rows + start, *at)

        rays = Rays(pieces.of_rows(start, start + step), shifted)
        if rays.rows.size:
            fits = _has_room(rays, _PANELS_A_RAY * rays.rows.size, arrays)
            if (result := work(rays, arrays) if fits else None) is None:
                step = max(1, rays.count // 4)
                continue
            yield slice(start, start + step), result
        start += step


def _has_room(rays: Rays, panels: int, arrays: int) -> bool:
    """One row always has, as it has a limit of its own."""
    return rays.count == 1 or panels * arrays <= _PANELS_AT_ONCE


def _integrate(rays: Rays, arrays: int, rtol: float) -> Totals | None:
    def apply_rule(*fields: np.ndarray) -> list[_Panels]:
        calls = 1 + fields[0].size * arrays // _PANELS_A_CALL
        parts = zip(*(np.array_split(field, calls) for field in fields), strict=True)
        return [_apply_rule(rays, *part) for part in parts]

    scan = Scan(rays)
    if np.isfinite(peaks := scan.narrow_peaks()).any():
        scan = Scan(rays := Rays(rays.pieces.cut(peaks), rays.integrand))
    panels = _joined(*apply_rule(*scan.panels()))
    most = _MOST_PANELS + 2 * np.bincount(rays.rows[panels.ray], minlength=rays.count)
    while True:
        rows = rays.rows[panels.ray]
        log_scale = row_maximum(panels.log_scale, rows, rays.count)
        share = np.nan_to_num(np.exp(panels.log_scale - log_scale[rows]))
        size = _row_sums(panels.size * share, rows, rays.count)
        crowd = np.bincount(rows, minlength=rays.count)[rows]
        too_rough = panels.truncation * share > rtol * size[:, rows] / crowd
        split = (too_rough & (panels.truncation > 8 * panels.rounding)).any(axis=0)
        split &= (crowd < most[rows]) & (panels.stop - panels.start > 1e-14 * np.abs(panels.stop))
        if not split.any():
            break
        if not _has_room(rays, split.size + np.count_nonzero(split), arrays):
            return None
        halves = apply_rule(*_halves(*(field[split] for field in panels[:3])))
        panels = _joined(_Panels(*(field[..., ~split] for field in panels)), *halves)

    value = _row_sums(panels.value * share, rows, rays.count)
    error = _row_sums((panels.truncation + panels.rounding) * share, rows, rays.count)
    (hidden,) = _row_sums(panels.hidden[None] * share, rows, rays.count)
    hidden += scan.hidden()
    error += np.where(hidden > 100 * rtol, np.inf, hidden * size)
    edge, log_share = scan.slivers()
    rows = scan.rows[edge]
    slivers = np.abs(scan.nodes.values[:, edge]) * np.exp(log_share - log_scale[rows])
    error += _row_sums(slivers, rows, rays.count)
    edge, remainder, doubt = scan.remainders()
    rows = scan.rows[edge]
    share = np.exp(scan.log_mass[edge] - log_scale[rows])
    value += _row_sums(
        np.where(np.isinf(remainder), remainder, remainder * share), rows, rays.count
    )
    error += _row_sums(doubt * share, rows, rays.count)
    return Totals(log_scale, value, np.where(np.isnan(error), np.inf, error), size)


def _joined(*parts: _Panels) -> _Panels:
    return _Panels(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def _halves(ray: np.ndarray, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, ...]:
    middle = np.where(np.isinf(start), stop - 3, (start + stop) / 2)
    return np.r_[ray, ray], np.r_[start, middle], np.r_[middle, stop]


def _apply_rule(rays: Rays, ray: np.ndarray, start: np.ndarray, stop: np.ndarray) -> _Panels:
    if rays.discrete:
        while (
            short := (stop - start > rules.SIZE) & (stop - start < rules.SHORTEST_SAMPLED)
        ).any():
            halves = _halves(ray[short], start[short], stop[short])
            ray, start, stop = (
                np.r_[a[~short], b] for a, b in zip((ray, start, stop), halves, strict=True)
            )
        lengths, which = np.unique(stop - start, return_inverse=True)
        table = [rules.sum_rule(length) for length in (*lengths, 1.0)]
        rule = rules.PanelRule(*(np.array(field)[which] for field in zip(*table, strict=True)))
    else:
        rule = rules.integral_rule()
    linear = np.isinf(start)  # such a panel starts at the anchor, and is spaced by offset, not by t
    length = np.where(linear, 1.0, stop - start)
    t = start[:, None] + length[:, None] * rule.nodes
    if linear.any():
        log_nodes = np.log(np.maximum(rule.nodes, 1e-18))
        t[linear] = stop[linear, None] + log_nodes
    nodes = rays.evaluate(np.repeat(ray, rules.SIZE), t.ravel())
    log_weight, values, log_error, errors = (f.reshape(*f.shape[:-1], *t.shape) for f in nodes)
    if linear.any():
        log_weight[linear] -= log_nodes
    log_scale = log_weight.max(axis=-1)
    weight = np.nan_to_num(np.exp(log_weight - log_scale[:, None]))
    terms = weight * values
    # Beside its own error, each node's place and weight are rounded.
    drift = np.expm1(np.minimum(log_error, 1.0)) + 1e-15 + 3e-16 * np.abs(log_weight)
    noise = weight * errors + np.abs(terms) * np.where(weight > 0, drift, 0.0)
    # A node whose very weight is lost is taken to weigh what its neighbours do.
    beside = np.maximum(np.c_[weight[:, 1:], weight[:, -1]], np.c_[weight[:, 0], weight[:, :-1]])
    hidden = np.isinf(log_error) * np.where(np.isinf(log_weight), beside, weight)
    return _Panels(
        ray,
        start,
        stop,
        log_scale + np.log(length),
        np.einsum("...n,...n", terms, rule.weights),
        np.abs(np.einsum("...n,...kn->...k", terms, rule.null_rules)).max(axis=-1),
        np.einsum("...n,...n", noise, np.abs(rule.weights)),
        np.einsum("...n,...n", np.abs(terms), np.abs(rule.weights)),
        np.einsum("...n,...n", hidden, np.abs(rule.weights)),
    )


def _row_sums(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    return np.array([np.bincount(rows, column, count) for column in values], dtype=float)
