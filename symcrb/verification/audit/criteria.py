"""An information criterion from its definition: each candidate is fitted to each draw."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import sympy as sp

from symcrb.verification.audit.arrays import evaluator
from symcrb.verification.audit.subject import Unauditable, Values

_STEPS, _HALVINGS, _SETTLED = 40, 20, 1e-4  # the last is a gain in the log likelihood
_TRIED, _OTHER_STARTS, _MOST_DIFFERING = 128, (-0.6, 0.9), 1


class NewtonFit:
    """The greatest value of a sum of terms, by Newton's method, in the logs of positive symbols.

    A term is a log density, the condition for it to be one, and the name of its index if any.
    """

    def __init__(
        self, terms: Sequence[tuple[sp.Expr, sp.Basic, str]], free: Sequence[sp.Symbol]
    ) -> None:
        self.free, self.terms = free, terms
        self.signs = np.array([bool(s.is_nonnegative) - bool(s.is_nonpositive) for s in free])

    @cached_property
    def _derivatives(self) -> list[list[sp.Expr]]:
        symbols, rows = [sp.Symbol(s.name, real=True) for s in self.free], []

        def slope(expr: sp.Expr, i: int) -> sp.Expr:
            return expr.diff(symbols[i]) * (symbols[i] if self.signs[i] else 1)

        for term, _, _ in self.terms:
            first = [slope(term, i) for i in range(len(symbols))]
            rows.append(first + [slope(f, i) for f in first for i in range(len(symbols))])
        return rows

    def greatest(
        self, values: Values, observed: Values, sizes: Sequence[int], shift: float = 0.0
    ) -> np.ndarray:
        """From the true values; or from others, moved by about `shift` of their size."""
        count, size = len(next(iter(observed.values()))), len(self.free)
        true = np.array([values[symbol.name] for symbol in self.free], float)
        logs = np.log(np.where(true == 0, 0.1, np.abs(true)))
        start = np.where(self.signs, logs + shift, true + shift * np.where(true == 0, 0.3, true))

        def at(rows: np.ndarray, place: np.ndarray, exprs: Sequence[list[sp.Expr]]) -> np.ndarray:
            numbers = np.where(self.signs, self.signs * np.exp(place), place)
            known = values | {name: x[rows] for name, x in observed.items()}
            known |= {
                s.name: column[:, None] for s, column in zip(self.free, numbers.T, strict=True)
            }
            total = np.zeros((len(rows), len(exprs[0])))
            for own, (_, _, index), n in zip(exprs, self.terms, sizes, strict=True):
                value = evaluator(known | {index: np.arange(n, dtype=float)[None]})
                for j, expr in enumerate(own):
                    total[:, j] += np.broadcast_to(np.real(value(expr)), (len(rows), n)).sum(axis=1)
            return total

        def height(rows: np.ndarray, place: np.ndarray) -> np.ndarray:
            total, valid = at(rows, place, [list(term[:2]) for term in self.terms]).T
            return np.where((valid < sum(sizes)) | np.isnan(total), -np.inf, total)

        rows, places = np.arange(count), np.tile(start, (count, 1))
        best = height(rows, places)
        rows = rows[np.isfinite(best)]
        for _ in range(_STEPS if size else 0):
            if not rows.size:
                break
            slopes = np.nan_to_num(at(rows, places[rows], self._derivatives), posinf=0, neginf=0)
            step = _uphill(slopes[:, :size], slopes[:, size:].reshape(-1, size, size))
            going = (step * slopes[:, :size]).sum(axis=1) > _SETTLED
            waiting, step, before = rows[going], step[going], best.copy()
            for _ in range(_HALVINGS):
                if not waiting.size:
                    break
                rises = (found := height(waiting, places[waiting] + step)) > best[waiting]
                best[waiting[rises]] = found[rises]
                places[waiting[rises]] += step[rises]
                waiting, step = waiting[~rises], step[~rises] / 2
            rows = np.flatnonzero(best > before + _SETTLED)
        return best


def _uphill(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    units = np.sqrt(np.abs(np.einsum("nii->ni", hessian))) + 1e-150
    roots, axes = np.linalg.eigh(hessian / units[:, :, None] / units[:, None, :])
    along = np.einsum("nij,ni->nj", axes, gradient / units) / (np.abs(roots) + 1e-10)
    return np.einsum("nij,nj->ni", axes, along) / units


def winners(
    fits: Sequence[tuple[NewtonFit, Mapping[str, float], float]],
    values: Values,
    observed: Values,
    sizes: Sequence[int],
    is_wary: bool,
) -> np.ndarray:
    """For each draw, the best of these fits, each with its null values and its penalty.

    If it `is_wary`, some draws are fitted from other starts too.
    """

    def chosen(data: Values, shifts: Sequence[float]) -> np.ndarray:
        heights = (
            np.max([fit.greatest(values | dict(nulls), data, sizes, s) for s in shifts], axis=0)
            for fit, nulls, _ in fits
        )
        return np.argmin([p - 2 * h for h, (*_, p) in zip(heights, fits, strict=True)], axis=0)

    found = chosen(observed, [0.0])
    if is_wary:
        again = chosen({name: x[:_TRIED] for name, x in observed.items()}, [0.0, *_OTHER_STARTS])
        if np.sum(again != found[:_TRIED]) > _MOST_DIFFERING:
            raise Unauditable("the likelihood has several maxima, and the audit fits only locally")
    return found
