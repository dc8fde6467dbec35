"""The score of what is seen: the mean of a variable's own score, given that."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import sympy as sp
from scipy.special import ndtr
from sympy.stats.rv import RandomSymbol

from symcrb.model.sample import SampleSum
from symcrb.verification.audit.laws import Sampler, ScalarLaw
from symcrb.verification.audit.subject import Unauditable, Values

Scores = Callable[[np.ndarray], np.ndarray]
_PANELS = 200
_LEVELS = ndtr(np.linspace(-7, 7, 43))  # at which a hidden variable's cell is first looked up
_HALVINGS = 24


class _Branch(NamedTuple):
    """A stretch on which what is seen is one-to-one, tabulated by rising values."""

    shown: np.ndarray
    places: np.ndarray


class PartlySeen:
    """A function of one variable. Its `gates` are conditions on other observations alone."""

    dimensions = 1

    def __init__(self, seen: sp.Expr, latent: ScalarLaw) -> None:
        self.seen, self.latent, self.names = seen, latent, latent.names
        self.declared, self.exprs = [*latent.declared, seen], latent.exprs
        tests = (test for test in sp.ordered(seen.atoms(sp.Rel)) if not self._varies(test))
        self.gates = [test for test in tests if test.has(RandomSymbol, SampleSum)]
        rest = seen.xreplace(dict.fromkeys(self.gates, sp.Dummy()))
        if rest.has(SampleSum) or len(rest.atoms(RandomSymbol)) > 1:
            raise Unauditable(
                f"in {seen}, the audit lets other observations decide only whether a stage is seen"
            )

    def _varies(self, node: sp.Basic) -> bool:
        return any(s.name == self.latent.name for s in node.free_symbols)

    def marks(self, seen: sp.Expr) -> list[sp.Basic]:
        """One of these changes wherever a piece ends."""
        marks = [*seen.atoms(sp.Rel, sp.floor, sp.ceiling, sp.sign, sp.Heaviside)]
        sides = [pair for m in seen.atoms(sp.Min, sp.Max) for pair in combinations(m.args, 2)]
        sides += [(modulus.args[0], 0) for modulus in seen.atoms(sp.Abs)]
        return [sp.true, *marks, *(sp.Gt(*pair, evaluate=False) for pair in sides)]

    def scorer(self, values: Values, seen: sp.Expr, is_rough: bool = False) -> Scores:
        law, marks = self.latent, self.marks(seen)
        places, weights, _ = law.rule(
            values,
            lambda x: (law.density(values, x), law.columns(marks, values, x)),
            *((8, 1e-4) if is_rough else (_PANELS, 0)),
        )
        shown = law.columns([seen], values, places)[:, 0]
        levels, level = np.unique(shown, return_inverse=True)
        weighted = weights[:, None] * np.nan_to_num(law.columns(law.score, values, places))
        sums = np.stack([np.bincount(level, column) for column in weighted.T], axis=-1)
        means = sums / np.bincount(level, weights)[:, None]
        is_atom, branches = np.full(len(levels), law.domain.discrete), []
        flags = law.columns(marks, values, places)
        ends = np.flatnonzero((flags[1:] != flags[:-1]).any(axis=1)) + 1
        for piece in () if law.domain.discrete else np.split(np.arange(len(places)), ends):
            x = places[piece]  # within rounding of its ends, a node may belong to the next piece
            inner = piece[np.minimum(x - x[0], x[-1] - x) > 1e-12 * np.abs(x)]
            rising, first = np.unique(shown[inner], return_index=True)
            if len(rising) > 1:
                branches.append(_Branch(rising, places[inner][first]))
            else:
                is_atom[level[inner]] = True

        def scores(x: np.ndarray) -> np.ndarray:
            at = law.columns([seen], values, x)[..., 0]
            nearest = np.minimum(np.searchsorted(levels, at), len(levels) - 1)
            on_atom = is_atom[nearest] & (levels[nearest] == at)
            own = law.columns(law.score, values, x)
            if len(branches) > 1:
                folded = self._folded(values, branches, at)
                own = np.where(np.isnan(folded), own, folded)
            return np.where(on_atom[..., None], means[nearest], own)

        return scores

    def _folded(self, values: Values, branches: Sequence[_Branch], at: np.ndarray) -> np.ndarray:
        """Over the points that look the same, each weighted by its density there."""
        law, total, mass = self.latent, np.zeros(()), np.zeros(())
        for shown, places in branches:
            stretch = (places[-1] - places[0]) / (shown[-1] - shown[0])
            line = places[0] + stretch * (shown - shown[0])
            if np.abs(line - places).max() > 1e-9 * np.abs(places).max():
                raise Unauditable(f"the audit needs each of the pieces of {self.seen} to be linear")
            twin = np.interp(at, shown, places)
            weight = law.density(values, twin) * abs(stretch) * (at >= shown[0]) * (at <= shown[-1])
            total = total + weight[..., None] * np.nan_to_num(law.columns(law.score, values, twin))
            mass = mass + weight
        return total / mass[..., None]

    def sampler(self, values: Values, is_rough: bool) -> Sampler:
        """It takes the truth of each gate after the uniform number, in the last axis."""
        quantile, scorers = self.latent.quantiles(values, is_rough), dict[int, Scores]()

        def sample(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            x = quantile(uniform[..., 0])
            codes = (uniform[..., 1:] @ 2.0 ** np.arange(len(self.gates))).astype(int)
            scores = np.zeros((*x.shape, len(self.latent.score)))
            for code in np.unique(codes).tolist():
                if code not in scorers:
                    truths = {g: sp.S(bool(code >> i & 1)) for i, g in enumerate(self.gates)}
                    scorers[code] = self.scorer(values, self.seen.xreplace(truths), is_rough)
                scores[codes == code] = scorers[code](x[codes == code])
            return {self.latent.name: x}, scores.sum(axis=1)

        return sample


def told_by_the_cell(
    law: ScalarLaw, values: Values
) -> Callable[[np.ndarray, Callable[[np.ndarray, np.ndarray], np.ndarray]], np.ndarray]:
    """The mean of a hidden variable's score, over its values that leave each draw in its cell.

    It takes the variable's draws, and a function that gives some draws' cells at other values.
    """
    quantile = law.quantiles(values, is_rough=False)
    levels = ndtr(np.linspace(-7, 7, 20_001))
    middles = quantile((levels[1:] + levels[:-1]) / 2)
    steps = np.nan_to_num(law.columns(law.score, values, middles)) * np.diff(levels)[:, None]
    below = np.vstack([0 * steps[0], np.cumsum(steps, axis=0)])

    def told(
        drawn: np.ndarray, cells: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        rows = np.arange(len(drawn))
        own = np.interp(drawn, middles, (levels[1:] + levels[:-1]) / 2)
        grid = np.sort(np.column_stack([np.tile(_LEVELS, (len(rows), 1)), own]), axis=1)
        cell = cells(rows, drawn)
        inside = np.column_stack([cells(rows, quantile(u)) == cell for u in grid.T])
        starts, stops = grid[:, :-1].copy(), grid[:, 1:].copy()
        at = np.nonzero(inside[:, :-1] != inside[:, 1:])
        low, high, leaves = starts[at], stops[at], inside[at]
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_before = (cells(at[0], quantile(middle)) == cell[at[0]]) == leaves
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        starts[at], stops[at] = np.where(leaves, starts[at], low), np.where(leaves, low, stops[at])
        stops = np.where(inside[:, :-1] | inside[:, 1:], stops, starts)
        sums = [np.interp(stops, levels, g) - np.interp(starts, levels, g) for g in below.T]
        means = np.sum(sums, axis=-1).T / (stops - starts).sum(axis=1, keepdims=True)
        return np.where(np.isfinite(means), means, law.columns(law.score, values, drawn))

    return told
