"""Where a line meets a cell of OMP or stepwise selection, in any order of its columns."""

from functools import cache

import numpy as np

from symcrb.model.linear.rules import lines
from symcrb.model.linear.rules.pursuit import DEPENDENT, Pursuit, pursue


def on_line(
    rule: Pursuit, projections: np.ndarray, coordinates: np.ndarray, residual: float
) -> np.ndarray:
    """The arrays have two rows: the point's, and the direction's."""
    size, features = len(rule.norms), rule.features(projections, coordinates)
    columns, lengths = rule.columns[:, size:], np.linalg.norm(coordinates, axis=1)
    selected = np.isin(np.arange(size), rule.order[: pursue(rule, features[0], residual)])
    rule = rule.within(selected)

    @cache
    def merits(taken: frozenset[int]) -> tuple[np.ndarray, np.ndarray]:
        """The root of each column's, as a value and a rate; and the square of the residual."""
        basis = np.linalg.qr(columns[sorted(taken)].T)[0]
        left, rest = (part - part @ basis.conj() @ basis.T for part in (coordinates, columns))
        outside = np.square(np.abs(rest)).sum(axis=1)
        weights = np.maximum(outside, DEPENDENT) ** -0.5 if rule.by_drop else rule.norms
        values, rates = left @ rest.conj().T * (outside > DEPENDENT)
        roots = np.array([values, lines.denoised(rates, lengths[1] * np.sqrt(outside))]) * weights
        left[1] *= lines.denoised(np.linalg.norm(left[1]), lengths[1]) != 0
        return roots, _square(*left).sum(axis=1) + np.array([0, 0, residual])

    def least(square: np.ndarray) -> np.ndarray:
        return (rule.least_share * square + [0, 0, rule.least_drop])[:, None]

    @cache
    def leads_to(taken: frozenset[int], column: int | None) -> np.ndarray:
        """Where this column is the next, or where none is."""
        roots, square = merits(taken)
        floor = np.sqrt(max(rule.least_drop, 0)), 0
        if column is None and rule.least_share:
            return lines.without(lines.below(least(square), _square(*roots)))
        if column is None:
            return lines.without(lines.smaller(floor, tuple(roots)))
        own = tuple(roots[:, [column]])
        weak = (
            lines.below(_square(*own), least(square))
            if rule.least_share
            else lines.smaller(own, floor)
        )
        return lines.without(weak, lines.smaller(own, tuple(roots)))

    def probe(t: float) -> tuple[np.ndarray, np.ndarray]:
        count = pursue(rule, features[0] + t * features[1], residual)
        taken = count if count >= 0 else int(selected[rule.order].argmin()) + 1
        order = rule.order[:taken].tolist()
        steps = enumerate([*order, None] if 0 <= count < rule.most else order)
        ends = np.array([lines.nearest(leads_to(frozenset(order[:k]), m), t) for k, m in steps])
        stretch = np.array([ends[:, 0].max(), ends[:, 1].min()])
        return stretch, stretch[None] if count == selected.sum() else lines.NOWHERE

    reach = lengths[0] + np.sqrt(max(rule.least_drop, 0) + residual)
    return lines.covered(probe, reach / lengths[1] or 1.0) if rule.most else lines.WHOLE


def _square(values: np.ndarray, rates: np.ndarray) -> np.ndarray:
    return np.array([rates * rates.conj(), values * rates.conj(), values * values.conj()]).real
