"""The statistic in which a likelihood ratio is monotone, read from the score."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.fractions import lowest_terms
from symcrb.algebra.logs import expand_logs
from symcrb.algebra.probe import same
from symcrb.algebra.terms import terms
from symcrb.errors import NoFormulaError
from symcrb.inference.observed import compiled
from symcrb.model.censored import Censored
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.sampling.declared.expressions import Batch

_LADDER = 10 ** np.arange(-20.02, 20, 0.05)


class Ordering(NamedTuple):
    """The score rises with `rate * statistic`. In an exponential family it is linear in that."""

    statistic: sp.Expr
    rate: sp.Expr  # in the unknown and the constants
    is_linear: bool
    has_atoms: bool
    is_integer: bool = False
    weighs_counts: bool = False  # it is a sum of counts, with any weights

    @np.errstate(all="ignore")
    def signs(
        self,
        batch: Batch,
        unknown: sp.Symbol,
        near: np.ndarray,
        on_axis: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Of the rate, for each data set. It must keep its sign over the unknown's whole range."""
        if self.rate.is_positive or self.rate.is_negative:
            return np.full(len(near), 1.0 if self.rate.is_positive else -1.0)
        rate = compiled(self.rate)
        signs = np.sign(rate({**batch, unknown: near})[:, 0].real)
        one = {symbol: a[:1] if a.ndim else a for symbol, a in batch.items()}
        tried = np.r_[on_axis(np.r_[-_LADDER, _LADDER]), near[0]][None]
        (rates,) = rate.each(one | {unknown: tried})
        if not (np.abs(signs) == 1).all() or (signs[0] * rates.real < 0).any():
            raise _not_monotone(unknown)
        return signs


def ordering_of(laws: Sequence[Observation], unknown: sp.Symbol) -> Ordering:
    """Or NoFormulaError."""
    telling = [law for law in laws if unknown in law.inputs]
    try:
        return _exponential(telling, unknown)
    except NoFormulaError:
        if len(telling) > 1 or not isinstance(law := telling[0], Scalar) or law.table:
            raise
    latent, x = getattr(law, "latent", law), law.symbol
    seen = law.seen if isinstance(law, Censored) else x
    if not (sign := _slope_sign(latent.score(unknown), latent) * _slope_sign(seen, latent)):
        raise _not_monotone(unknown)
    return Ordering(
        seen, sp.Integer(sign), False, law.discrete or seen != x, law.discrete and seen == x
    )


def _not_monotone(unknown: sp.Symbol) -> NoFormulaError:
    return NoFormulaError(f"the likelihood ratio of {unknown} is not known to be monotone")


def _exponential(laws: Sequence[Observation], unknown: sp.Symbol) -> Ordering:
    observed = {symbol for law in laws for symbol in law.symbols}
    scores, rates = {}, []
    for law in laws:
        score = _in_indicators(expand_logs(law.single.score(unknown)), law)
        if score.has(SampleSum) or score.has_xfree(observed - {*law.symbols}):
            raise _not_monotone(unknown)
        scores[law] = terms(score, *law.symbols)
        index = [law.index] if isinstance(law, Repeated) and law.index is not None else []
        slopes = (_reduced(scores[law][atom]) for atom in sp.ordered(scores[law]) if atom != 1)
        rates += [slope.as_independent(*index, sp.Indexed, as_Add=False)[0] for slope in slopes]
    if not rates or any(atom.has(unknown) for parts in scores.values() for atom in parts):
        raise _not_monotone(unknown)
    rate = min(rates, key=lambda each: len(each.free_symbols))  # since a constant may be 0
    total, whole_weights, counts = sp.S.Zero, True, True
    for law, parts in scores.items():
        body = sp.S.Zero
        for atom in sp.ordered(atom for atom in parts if atom != 1):
            weight = sp.S.One if same(parts[atom], rate) else _reduced(parts[atom] / rate)
            if weight.has(unknown) and (weight := sp.simplify(weight)).has(unknown):
                raise _not_monotone(unknown)
            body += weight * atom
            is_count = atom.is_Symbol and _takes_integers(law.single)
            whole_weights &= bool(weight.is_integer)
            counts &= is_count or _is_indicator(atom)
        if law.is_whole and not getattr(law.single, "discrete", False):
            # With its constant, as in (x - c)^2, it keeps its digits far from the origin.
            rest = sp.expand(_reduced(parts.get(sp.S.One, 0) / rate))
            body += rest.as_independent(unknown, as_Add=True)[0]
        total += law.sum(body) if isinstance(law, Repeated) else body
    # The sum of a continuous variable and a count has no atom, but counting none is harmless.
    has_atoms = all(getattr(law.single, "discrete", False) or not law.is_whole for law in laws)
    return Ordering(total, rate, True, has_atoms, counts and whole_weights, counts)


def _reduced(expr: sp.Expr) -> sp.Expr:
    """sympy's own `factor` would take exp(1e9 t) as a power of that degree."""
    return lowest_terms(expr) or expr


def _in_indicators(score: sp.Expr, law: Observation) -> sp.Expr:
    """A score of two values is a line in the indicator of the first."""

    def rewritten(*cases: sp.Tuple) -> sp.Expr:
        (first, condition), (second, rest) = cases[0], cases[-1]
        if len(cases) != 2 or rest is not sp.true or sp.Tuple(first, second).has(*law.symbols):
            return sp.Piecewise(*cases)
        return second + (first - second) * sp.Piecewise((1, condition), (0, True))

    return score.replace(sp.Piecewise, rewritten)


def _is_indicator(atom: sp.Expr) -> bool:
    return isinstance(atom, sp.Piecewise) and all(case.expr.is_Integer for case in atom.args)


def _takes_integers(law: Observation) -> bool:
    return isinstance(law, Scalar) and law.discrete and all(v.is_integer for v, _ in law.table)


def _slope_sign(expr: sp.Expr, law: Scalar) -> int:
    """1 or -1 if it is shown to rise or to fall over the domain, and else 0."""
    x, gap = law.symbol, sp.Dummy(positive=True)
    if isinstance(expr, sp.Piecewise) or expr.has(sp.Piecewise, sp.floor, sp.ceiling):
        return 0  # its derivative would not show its jumps
    slope = expr.diff(x)
    steps = slope.atoms(sp.DiracDelta, sp.Heaviside)
    slope = _reduced(slope.xreplace({step: sp.Dummy(nonnegative=True) for step in steps}))
    slope = slope.xreplace({x: law.lo + gap}) if law.lo.is_finite else slope
    return 1 if slope.is_nonnegative else -1 if slope.is_nonpositive else 0
