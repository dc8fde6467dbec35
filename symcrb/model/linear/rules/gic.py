"""Information criteria over listed candidates."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.constants import read_constant, value_of
from symcrb.model.criterion import InformationCriterion
from symcrb.model.linear.column_space import ColumnSpace
from symcrb.model.linear.design import Design
from symcrb.model.linear.rules import lines
from symcrb.model.linear.rules.rule import (
    Criterion,
    Data,
    Observed,
    Region,
    Rss,
    Rule,
)
from symcrb.model.linear.symbols import Numbered
from symcrb.model.model import Model
from symcrb.model.selection import Support, SupportLike, read_support

if TYPE_CHECKING:
    from symcrb.model.linear.rules.subset_tree import SubsetTree

_MOST_EXPONENT = 200
Penalty: TypeAlias = float | sp.Expr | Callable[[int, int], float | sp.Expr]


class GIC(Rule):
    """`GIC(supports, tau)` selects the least `-2 log(maximised likelihood) + tau * size`.

    `tau` is a number, an expression or a function `f(N, size)`. A linear problem's criterion is
    `RSS / sigma^2 + tau * size`, or `N log RSS + tau * size` if sigma is a nuisance parameter.
    """

    def __init__(self, supports: Iterable[SupportLike], tau: Penalty) -> None:
        if not isinstance(supports, Iterable) or not (listed := list(supports)):
            raise ModelError(f"GIC needs a list of candidate supports, not {supports!r}")
        self._declared = [tuple(s) if isinstance(s, Iterator) else s for s in listed]
        is_function = isinstance(tau, sp.Lambda) or (callable(tau) and not isinstance(tau, sp.Expr))
        self.tau: Any = (
            tau if is_function else sp.Lambda(sp.symbols("n k", cls=sp.Dummy), _tau(tau))
        )

    def bound_to(self, model: Model) -> InformationCriterion:
        """For a problem that is declared by its densities."""
        params = model.declared_params
        supports = [read_support(s, params, "a candidate support") for s in self._declared]
        self._check(supports)
        return InformationCriterion(model, supports, self._penalty)

    def _check(self, supports: Sequence[Support]) -> None:
        if len(set(supports)) < len(supports):
            raise ModelError("GIC lists a candidate support twice")
        try:
            inspect.signature(self.tau).bind(1, 1)
        except (TypeError, ValueError):
            raise ModelError("a function for tau must take (N, size)") from None

    def _penalty(self, count: int | sp.Expr, size: int) -> sp.Expr:
        return size * _tau(self.tau(count, size)) if size else sp.S.Zero

    def _fit(self, params: Numbered, rows: int, sigma: sp.Expr | None) -> None:
        self.supports = [params.support(s, "a candidate support") for s in self._declared]
        self._check(self.supports)
        self._by_size = {size: self._penalty(rows, size) for size in set(map(len, self.supports))}
        self.expressions = tuple(self._by_size[len(s)] for s in self.supports)
        self.rows, self.uses_sigma, self.uses_residual = rows, sigma is not None, sigma is None
        self._criterion = Criterion(self.supports, self.expressions, self.uses_residual)

    def label(self, data: Data) -> np.ndarray:
        return _prepared(self, data.design)[1][self._winners(data)]

    def _winners(self, data: Data) -> np.ndarray:
        from symcrb.model.linear.rules.subset_tree import winners

        tree, points = _prepared(self, data.design)[0], np.ascontiguousarray(data.coordinates)
        return winners(tree, points, data.residual_if(self.uses_residual), *self._weights(data))

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        from symcrb.model.linear.rules.subset_tree import residual_squares

        (factors, costs), line = self._weights(data), data.line_coordinates(direction)
        squares = residual_squares(_prepared(self, data.design)[0], line)
        squares[:2] *= lines.denoised(np.sqrt(squares[0]), np.linalg.norm(line[1])) != 0
        squares[2] += data.residual_if(self.uses_residual)
        squares *= factors
        squares[2] += costs - costs.min()
        return lines.without(lines.below(squares, squares[:, self._winners(data)]))

    def region(self, data: Data, selected: np.ndarray) -> Region:
        from symcrb.model.linear.rules.subset_tree import Winner

        tree, matrix = _prepared(self, data.design)[0], data.design.matrix
        own = self.supports.index(tuple(np.flatnonzero(selected).tolist()))
        room = np.zeros((tree.depths.max() + 1, len(matrix)), matrix.dtype)
        units = tree.units @ data.design.basis.T
        basis = ColumnSpace(matrix[:, selected]).basis
        return Winner(tree._replace(units=units), *self._weights(data), own, basis, room)

    def _weights(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's criterion is in the same order as `factor * RSS + cost`."""
        penalties, factors = self._penalties(data.constants), np.ones(len(self.supports))
        if self.uses_residual:
            factors = np.exp(np.minimum((penalties - penalties.min()) / self.rows, _MOST_EXPONENT))
        return factors, penalties * (0.0 if self.uses_residual else data.sigma**2)

    def _penalties(self, constants: Mapping[str, float]) -> np.ndarray:
        by_size = {size: float(value_of(cost, constants)) for size, cost in self._by_size.items()}
        return np.array([by_size[len(support)] for support in self.supports])

    def by_definition(self, seen: Observed) -> np.ndarray:
        masks = np.array([np.isin(range(self.size), support) for support in self.supports])
        criteria = []
        for mask in masks:
            rss, size = seen.rss(np.tile(mask, (len(seen.x), 1))), int(mask.sum())
            misfit = self.rows * np.log(rss) if seen.sigma is None else rss / seen.sigma**2
            criteria.append(misfit + (size and size * seen.number(self.tau(self.rows, size))))
        least = np.min(criteria, axis=0)  # equal spans must tie, whatever the rounding
        return masks[np.argmax(criteria <= least + 1e-10 * (1 + np.abs(least)), axis=0)]

    @property
    def comparisons(self) -> int:
        return len(self.supports)

    def criterion(self) -> Criterion:
        return self._criterion

    def always_selected(self) -> Support:
        return tuple(set.intersection(*map(set, self.supports)))

    def allows(self, support: Support) -> bool:
        return support in self.supports

    def count(self) -> int:
        return len(self.supports)

    def candidates(self) -> Iterator[Support]:
        return iter(self.supports)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Rss) -> sp.Basic:
        k, tests = self.supports.index(support), []
        for j, other in enumerate(self.supports):
            # Each pair is compared the same way round in both cells, so that they are complements.
            first, second = sorted((j, k))
            rise = self.expressions[second] - self.expressions[first]
            before, after = rss(self.supports[first]), rss(self.supports[second])
            if self.uses_residual:
                wins = sp.expand(before - after) > (sp.exp(rise / self.rows) - 1) * after
            else:
                wins = sp.expand(before - after) > rise
            if other != support:
                tests.append(wins if k == second else ~wins)
        return sp.And(*tests)

    def __repr__(self) -> str:
        return f"{type(self).__name__} over {len(self._declared)} candidates"


class AIC(GIC):
    """`AIC(supports)`: GIC with `tau = 2`."""

    def __init__(self, supports: Iterable[SupportLike]) -> None:
        super().__init__(supports, 2)


class MDL(GIC):
    """`MDL(supports)`, also called BIC: GIC with `tau = log N`."""

    def __init__(self, supports: Iterable[SupportLike]) -> None:
        rows, size = sp.symbols("n k", cls=sp.Dummy)
        super().__init__(supports, sp.Lambda((rows, size), sp.log(rows)))


@lru_cache(2)
def _prepared(rule: GIC, design: Design) -> tuple[SubsetTree, np.ndarray]:
    """With each candidate's mask."""
    from symcrb.model.linear.rules.subset_tree import SubsetTree

    rule.criterion().require_residual(design)
    masks = np.zeros((len(rule.supports), rule.size), bool)
    for mask, support in zip(masks, rule.supports, strict=True):
        mask[list(support)] = True
    return SubsetTree.of(design.reduced, rule.supports), masks


def _tau(value: object) -> sp.Expr:
    return read_constant(value, "the penalty tau")
