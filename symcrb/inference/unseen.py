"""From what is seen of a censored or quantised variable, back to a value of the variable."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
import sympy as sp

from symcrb.algebra.spans import Span, spans
from symcrb.errors import NoFormulaError
from symcrb.model.censored import Censored
from symcrb.moments.declared.censoring import Censoring
from symcrb.moments.sampling.declared.expressions import Batch, Expressions

_SEEN = sp.Symbol("the value seen", real=True)
_ROUNDING = 1e-12


@np.errstate(all="ignore")
def preimages(law: Censored, possible: sp.Basic, batch: Batch) -> np.ndarray:
    """For each of the batch's data, a value that is seen as it, or NaN if there is none.

    Any will do, since the likelihood, the regions and the estimates see no more than that.
    """
    seen, (candidates, shows) = batch[law.symbol], _programs(law, possible)
    found = np.full(seen.shape, np.nan)
    for candidate in candidates.each({**batch, _SEEN: seen}):
        candidate = np.broadcast_to(
            np.where(candidate.imag == 0, candidate.real, np.nan), seen.shape
        )
        candidate = np.round(candidate) if law.discrete else candidate
        value, allowed = shows.each({**batch, law.symbol: candidate})
        fits = (np.abs(value - seen) <= _ROUNDING * np.abs(seen)) & (allowed != 0)
        found = np.where(np.isnan(found) & fits, candidate, found)
    return found


@lru_cache(maxsize=64)
def _programs(law: Censored, possible: sp.Basic) -> tuple[Expressions, Expressions]:
    """The atoms come first: a value on the edge of one would be read as seen whole."""
    censoring, y, candidates = Censoring(law.latent, law.seen), law.symbol, []
    for atom in censoring.atoms.values():
        found = spans(atom if atom.has(y) else sp.true, y, law.domain, law.discrete)
        candidates += [_within(span, law.discrete) for span in found]
    for _, value in censoring.branches:
        with suppress(NotImplementedError):
            candidates += sp.solve(value - _SEEN, y, check=False)
            continue
        raise NoFormulaError(f"{y} cannot be found from {value}, which is what is seen of it")
    return Expressions(candidates), Expressions([law.seen, possible])


def _within(span: Span, discrete: bool) -> sp.Expr:
    lo, hi = span.lo.doit(), span.hi.doit()
    if lo == -sp.oo:
        return sp.S.Zero if hi == sp.oo else hi - abs(hi) - 1
    if discrete:
        return lo
    return lo + abs(lo) + 1 if hi == sp.oo else (lo + hi) / 2
