"""Normal observations whose means move along a line with the one unknown."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.spans import Span, spans
from symcrb.errors import NoFormulaError
from symcrb.inference.line_search import searched
from symcrb.inference.observed import compiled
from symcrb.inference.pivot import EXACT, SEARCHED, Wald
from symcrb.inference.truncated_normal import TruncatedNormal, padded
from symcrb.model.gaussian import Gaussian
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.normals import normal_match
from symcrb.moments.sampling.declared.expressions import Batch, indexed, rows_of

Limits = tuple[float, float]


class NormalShift:
    """Its estimate is normal, and independent of what is left of the data. Or NoFormulaError."""

    def __init__(self, laws: Sequence[Observation], unknown: sp.Symbol) -> None:
        self.laws = [law for law in laws if unknown in law.inputs]
        self.slopes = {law: _slopes(law.single, unknown) for law in self.laws}
        score = sp.Add(*(law.score(unknown) for law in self.laws))
        information = sp.S.Zero
        for law in self.laws:
            own = -law.single.score(unknown).diff(unknown)
            information += law.sum(own) if isinstance(law, Repeated) else own
        self._moments = compiled(score.xreplace({unknown: 0}), information)

    def naive(self, batch: Batch, limits: Limits) -> Wald:
        scores, information = self._moments(batch).T.astype(float)
        if not (information > 0).all() or not np.isfinite(scores).all():
            raise NoFormulaError("at these values the data say nothing of the parameter")
        return Wald(EXACT, scores / information, information**-0.5, limits=limits)

    def within(self, event: Boolean) -> Callable[[Batch, Limits], TruncatedNormal] | None:
        """If it is one scalar, and the event is solved for that."""
        with suppress(NoFormulaError):
            x, *others = (symbol for law in self.laws for symbol in law.symbols)
            if not others and not isinstance(self.laws[0], Repeated):
                found = spans(event, x, Span(-sp.oo, sp.oo), False)
                ends = (end.doit() - x for span in found for end in span[:2])
                return partial(self._truncated, [*ends], [span.possible for span in found])
        return None

    @np.errstate(all="ignore")
    def _truncated(
        self, ends: Sequence[sp.Expr], possible: Sequence[Boolean], batch: Batch, limits: Limits
    ) -> TruncatedNormal:
        naive, (slope,) = self.naive(batch, limits), self.slopes[self.laws[0]]
        moves = compiled(*ends)(batch) / (compiled(slope)(batch) * naive.errors[:, None])
        moves = moves.reshape(len(moves), -1, 2)
        occurs = compiled(*possible)(batch).astype(bool) & ~np.isnan(moves).any(axis=-1)
        moves = np.where(occurs[..., None], np.sort(moves.real, axis=-1), 0)
        return TruncatedNormal(EXACT, naive.estimates, naive.errors, moves, limits)

    def searched(
        self, cell_of: Callable[[Batch], np.ndarray], batch: Batch, limits: Limits
    ) -> TruncatedNormal:
        """`cell_of` gives each data set a row that tells its cell."""
        naive, stretches = self.naive(batch, limits), []
        for row, (estimate, error) in enumerate(zip(naive.estimates, naive.errors, strict=True)):
            one, direction = rows_of(batch, np.array([row])), dict[sp.Symbol, np.ndarray]()
            for law, slopes in self.slopes.items():
                members = indexed(one, getattr(law, "index", None), one[law.symbols[0]].shape[1])
                rates = compiled(*slopes).each(members)
                direction |= {s: error * r for s, r in zip(law.symbols, rates, strict=True)}
            stays = partial(_stays, cell_of, one, direction, cell_of(one))
            stretches.append(searched(stays, -estimate / error, sum(a.size for a in one.values())))
        return TruncatedNormal(SEARCHED, naive.estimates, naive.errors, padded(stretches), limits)


def _stays(
    cell_of: Callable[[Batch], np.ndarray],
    one: Batch,
    direction: Batch,
    cell: np.ndarray,
    t: np.ndarray,
) -> np.ndarray:
    batch = rows_of(one, np.zeros(len(t), int))
    batch |= {symbol: one[symbol] + t[:, None] * rate for symbol, rate in direction.items()}
    return (cell_of(batch) == cell).all(axis=1)


def _slopes(law: Observation, unknown: sp.Symbol) -> list[sp.Expr]:
    """Of the mean of each of its symbols."""
    if isinstance(law, Gaussian):
        means, spread = list(law.mean), law.cov
    elif isinstance(law, Scalar) and law.is_whole and (match := normal_match(law)):
        if match.change != match.x or (law.lo, law.hi) != (-sp.oo, sp.oo):
            raise NoFormulaError(f"{law.symbol} is not normal")
        means, spread = [match.shape.centre], match.shape.unit
    else:
        raise NoFormulaError(f"{law.symbols[0]} is not normal")
    slopes = [mean.diff(unknown) for mean in means]
    if spread.has(unknown) or sp.Tuple(*slopes).has(unknown):
        raise NoFormulaError(f"{unknown} does not just shift the mean of {law.symbols[0]}")
    return slopes
