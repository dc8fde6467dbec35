"""An information criterion as regions, where its maxima have closed forms, and else on draws."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.logs import expand_logs
from symcrb.algebra.singular import Pinned
from symcrb.algebra.terms import cleaned, terms, tidy
from symcrb.deadline import TimeLimit
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.constants import value_of
from symcrb.model.criterion import InformationCriterion
from symcrb.model.matrix_gaussian import compact
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.model.sample import SampleSum
from symcrb.model.selection import Support
from symcrb.moments.estimates import (
    known_part,
    regression_of,
    require_aperiodic,
    require_whole,
    selected_laws,
)
from symcrb.moments.formula.likelihood import maximum_likelihood
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, Statistics, numbers_in
from symcrb.moments.sampling.declared.rules import Selector
from symcrb.moments.sampling.maxima.criterion import FittedCriterion
from symcrb.moments.sampling.maxima.likelihood import Likelihood

_MOST_COMPARED = 8  # candidates. No exact route serves more


def closed_regions(criterion: InformationCriterion, names: Names) -> dict[Support, Boolean]:
    """In the model's own symbols, or NoFormulaError."""
    if len(criterion.supports) > _MOST_COMPARED:
        raise NoFormulaError(f"the criterion has more than {_MOST_COMPARED} candidates")
    try:
        penalties = list(map(names.inward, criterion.penalties(criterion.count)))
    except TypeError:
        raise NoFormulaError("the function for tau needs N as a number") from None
    return TimeLimit.CLOSED_FORM.require(partial(_regions, criterion, penalties))


def _regions(
    criterion: InformationCriterion, penalties: Sequence[sp.Expr]
) -> dict[Support, Boolean]:
    model, supports = criterion.model, criterion.supports
    # The largest is the likeliest to have no closed form.
    heights = {s: _maximised(model, s) for s in sorted(supports, key=len, reverse=True)}

    @cache
    def displaces(later: int, first: int) -> Boolean:
        """Each pair is compared one way round, so that the two cells are complements."""
        gain = 2 * (heights[supports[later]] - heights[supports[first]])
        return _tidied(gain, model) > penalties[later] - penalties[first]

    return {
        support: sp.And(
            *(displaces(k, j) for j in range(k)),
            *(~displaces(j, k) for j in range(k + 1, len(supports))),
        )
        for k, support in enumerate(supports)
    }


def _unknowns(model: Model, laws: Sequence[Observation], support: Support) -> list[sp.Symbol]:
    """A candidate's, less any that drop out of it, as a frequency does with its amplitude."""
    present = set().union(*(law.inputs for law in laws))
    return [p for p in (*(model.params[m] for m in support), *model.nuisance) if p in present]


def _maximised(model: Model, support: Support) -> sp.Expr:
    laws = selected_laws(model, support)
    require_whole(laws)
    height = sp.Add(*(law.log_density for law in laws))
    if not (unknowns := _unknowns(model, laws, support)):
        return height
    require_aperiodic(laws, unknowns)
    if any(node.has(*unknowns) for node in height.atoms(SampleSum)):
        raise NoFormulaError("the likelihood has no sufficient sums")
    return height.xreplace(maximum_likelihood(laws, unknowns, everywhere=True))


def _tidied(gain: sp.Expr, model: Model) -> sp.Expr:
    """With like terms of the data collected, and `0 log 0` taken as 0."""
    sums = {node: sp.Dummy(real=True) for node in sp.ordered(gain.atoms(SampleSum))}
    data = [*sums.values(), *(symbol for law in model.free for symbol in law.symbols)]
    gain = gain.xreplace(sums)
    gain = expand_logs(gain) if model.has_counts else gain
    logs = {node: sp.Dummy(real=True) for node in gain.atoms(sp.log) if node.has(*data)}
    parts = terms(gain.xreplace(logs), *logs.values())

    def collected(part: sp.Expr) -> sp.Expr:
        part = part if degree(part, set(data)) < np.inf else sp.cancel(part)
        if model.has_counts and sp.denom(sp.together(part)).has(*data):
            raise NoFormulaError("the maximised likelihood is 0/0 at some counts")
        return tidy(sp.Add(*(a * cleaned(c) for a, c in terms(part, *data).items())))

    total = collected(parts.pop(sp.S.One, sp.S.Zero))
    for node, stand_in in logs.items():
        if (weight := collected(parts.pop(stand_in, sp.S.Zero))) == 0:
            continue
        term, inner = weight * node, node.args[0].replace(sp.Abs, sp.Id)
        if model.has_counts:
            if sp.cancel(weight / inner).has(*data):
                raise NoFormulaError("the maximised likelihood is only a limit at some counts")
            term = sp.Piecewise((0, sp.Eq(inner, 0)), (term, True))
        total += term
    if parts or total.has(sp.zoo, sp.nan):
        raise NoFormulaError("the maximised likelihood is not a sum of logarithms")
    return total.xreplace({stand_in: node for node, stand_in in sums.items()})


def selector_of(criterion: InformationCriterion, pinned: Pinned, shares_fits: bool) -> Selector:
    model = criterion.model
    known, count = known_part(pinned, model), Expressions([criterion.count])

    def penalties(values: Batch) -> np.ndarray:
        constants = {symbol.name: value for symbol, value in numbers_in(values).items()}
        found = [value_of(p, constants) for p in criterion.penalties(round(count(values)[0, 0]))]
        if not np.isfinite(found).all():
            raise ModelError("the penalty tau must be finite")
        return np.array(found)

    @cache
    def candidates() -> list[Likelihood | Expressions]:
        return [_candidate(model, support, known) for support in criterion.supports]

    masks = np.array([np.isin(np.arange(len(model.params)), s) for s in criterion.supports])
    return FittedCriterion(masks, penalties, regression_of(model, known), candidates, shares_fits)


def _candidate(model: Model, support: Support, known: Pinned) -> Likelihood | Expressions:
    laws = [compact(law).pinned(known) for law in selected_laws(model, support)]
    if not (unknowns := _unknowns(model, laws, support)):
        return Statistics([sp.Add(*(law.log_likelihood for law in laws))])
    selected = set(unknowns) - set(model.nuisance)
    likelihood = Likelihood.of(laws, unknowns, len(selected), {})
    if not (signless := _signless(selected)) or not likelihood.linear[: len(selected)].all():
        return likelihood
    laws = [law.xreplace(signless) for law in laws]  # as least squares takes them
    return Likelihood.of(laws, [signless.get(p, p) for p in unknowns], len(selected), {})


def _signless(symbols: set[sp.Symbol]) -> Mapping[sp.Symbol, sp.Symbol]:
    signed = (symbol for symbol in symbols if symbol.is_nonnegative or symbol.is_nonpositive)
    return {symbol: sp.Symbol(symbol.name, real=True) for symbol in signed}
