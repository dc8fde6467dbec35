"""How far a draw is from a region in sympy, in units that the observations' own do not affect."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.moments.sampling.declared.expressions import Batch, Statistics

_MOST_BRANCHES = 16
_FURTHEST = 1e6  # for a side that is not a number


def margins_of(region: Boolean, pilot: Batch) -> list[Margins]:
    """One for each branch of the region. Following each by itself keeps any from being lost."""
    region = region.to_nnf(simplify=False)
    opened = region.replace(lambda node: node.is_Relational, _opened)
    branches = _branches(opened) or _branches(region) or [region]
    return [Margins(branch, pilot) for branch in branches]


def _opened(relation: Any) -> Boolean:
    """A bound from below on a size or a maximum, or from above on a minimum, as a union."""
    if isinstance(relation, sp.Eq | sp.Ne):
        return relation
    larger, smaller = relation.gts, relation.lts
    above = sp.Gt if isinstance(relation, sp.Gt | sp.Lt) else sp.Ge
    if isinstance(smaller, sp.Min):
        return sp.Or(*(_opened(above(larger, e, evaluate=False)) for e in smaller.args))
    if isinstance(larger, sp.Max):
        options = larger.args
    elif isinstance(larger, sp.Abs) and larger.args[0].is_real:
        options = larger.args[0], -larger.args[0]
    else:
        return relation
    return sp.Or(*(_opened(above(e, smaller, evaluate=False)) for e in options))


def _branches(region: Boolean) -> list[Boolean]:
    """None of them, if there are too many."""
    if not isinstance(region, sp.And | sp.Or):
        return [region]
    parts, is_union = list(map(_branches, region.args)), isinstance(region, sp.Or)
    if not all(parts) or (sum if is_union else prod)(map(len, parts)) > _MOST_BRANCHES:
        return []
    if is_union:
        return [branch for part in parts for branch in part]
    return [sp.And(*choice) for choice in product(*parts)]


class _Gauge(NamedTuple):
    """A rising function for both sides of a relation, so that a far one swamps no near one."""

    centre: float | None  # None for sides that are positive, and are compared by their logarithms
    unit: float

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> _Gauge:
        if (first > 0).all() and (second > 0).all():
            return cls(None, _scatter(np.log(first) - np.log(second)))
        wider = max(first, second, key=np.ptp)
        return cls(float(np.nanmedian(wider)), _scatter(wider))

    def difference(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.centre is None:
            logs = np.log(np.maximum([first, second], np.finfo(float).tiny))
            return (logs[0] - logs[1]) / self.unit
        sides = np.arcsinh((np.array([first, second]) - self.centre) / self.unit)
        return sides[0] - sides[1]


def _scatter(values: np.ndarray) -> float:
    """Robustly, and 1 if they do not vary."""
    values = values[np.isfinite(values)]
    spreads = np.ptp(np.quantile(values, [[0.2, 0], [0.8, 1]]), axis=0) if len(values) else [0]
    return float(next((spread for spread in spreads if spread), 1.0))


class Margins:
    @np.errstate(all="ignore")
    def __init__(self, branch: Boolean, pilot: Batch) -> None:
        self.conditions = list(sp.And.make_args(branch))
        self.relations = list(dict.fromkeys(_relations(self.conditions)))
        self.sides = Statistics([side for relation in self.relations for side in relation.args])
        self.gauges = [_Gauge.of(*pair) for pair in self._sides(pilot)]

    def _sides(self, batch: Batch) -> np.ndarray:
        sides = self.sides(batch).real.T
        return sides.reshape(len(self.relations), 2, sides.shape[1])

    @np.errstate(all="ignore")
    def __call__(self, batch: Batch) -> np.ndarray:
        """(n, conditions): zero where one holds, or where only the rule can tell."""
        sides, misses = self._sides(batch), {}
        for relation, gauge, pair in zip(self.relations, self.gauges, sides, strict=True):
            excess = gauge.difference(*pair)
            if isinstance(relation, sp.Eq):
                excess = np.abs(excess)
            misses[relation] = -excess if isinstance(relation, sp.Gt | sp.Ge) else excess

        def miss(node: Boolean) -> Any:
            if isinstance(node, sp.And | sp.Or):
                combine = np.add if isinstance(node, sp.And) else np.minimum
                return combine.reduce([miss(part) for part in node.args])
            if node not in misses:
                return np.zeros(sides.shape[2])
            return np.maximum(np.fmin(misses[node], _FURTHEST), 0)

        return np.stack([miss(condition) for condition in self.conditions], axis=1)


def _relations(nodes: Sequence[Any]) -> list[Any]:
    found = []
    for node in nodes:
        if isinstance(node, sp.And | sp.Or):
            found += _relations(node.args)
        elif node.is_Relational and not isinstance(node, sp.Ne):
            found.append(node)
    return found
