"""Condition an estimate on the sufficient statistic."""

from collections.abc import Sequence
from functools import partial
from itertools import islice, product

import sympy as sp

from symcrb.algebra.terms import terms, tidy
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model.observation import Observation
from symcrb.model.sample import SampleSum
from symcrb.moments.formula.quadratic import degree
from symcrb.topics.classical.conditional_normal import ConditionalNormal
from symcrb.topics.classical.polya_urn import PolyaUrns

_SIMPLE = tuple(map(sp.Rational, ("1", "1/2", "2", "1/5", "-1", "10", "1/50")))
_MOST_TRIED = 5000


def rao_blackwell(
    estimate: sp.Expr,
    statistics: sp.Tuple,
    observations: Sequence[Observation],
    unknowns: Sequence[sp.Symbol],
) -> sp.Expr:
    data = {symbol for observation in observations for symbol in observation.symbols}
    known = {t: sp.Dummy(real=True) for t in statistics if isinstance(t, SampleSum) or t in data}
    rest = estimate.xreplace(known)
    if not rest.has(*data):
        return estimate
    rest = _in_one_member(rest)
    # By sufficiency the conditional law is the same at all parameter values, so any one serves.
    point = _simple_point(observations, unknowns)
    fixed = [observation.xreplace(point) for observation in observations]

    def by(route: type[ConditionalNormal | PolyaUrns]) -> sp.Expr:
        return route(fixed, statistics).mean(rest)

    reasons = []
    for route in (ConditionalNormal, PolyaUrns):
        try:
            found = TimeLimit.RAO_BLACKWELL.attempt(partial(by, route))
        except NoFormulaError as reason:
            reasons.append(str(reason))
            continue
        if found is None:
            raise NoFormulaError(TimeLimit.RAO_BLACKWELL.overrun())
        return tidy(found.xreplace({dummy: part for part, dummy in known.items()}))
    raise NoFormulaError(", and ".join(reasons))


def _in_one_member(estimate: sp.Expr) -> sp.Expr:
    """The members of a sample are exchangeable, so a sum has n times one term's expectation."""
    sums = estimate.atoms(SampleSum)
    if not sums:
        return estimate
    hidden = {node: sp.Dummy(real=True) for node in sums}
    linear = estimate.xreplace(hidden)
    if degree(linear, set(hidden.values())) > 1 or any(s.body.has(SampleSum) for s in sums):
        raise NoFormulaError("the estimate is not linear in its sums that are not sufficient")
    members = {dummy: node.args[1] * node.body for node, dummy in hidden.items()}
    return sp.Add(*(c * atom.xreplace(members) for atom, c in terms(linear, *members).items()))


def _simple_point(
    observations: Sequence[Observation], unknowns: Sequence[sp.Symbol]
) -> dict[sp.Symbol, sp.Expr]:
    """Parameter values at which no law is out of range or degenerate."""
    choices = [
        [v for v in _SIMPLE if not (p.is_nonpositive if v > 0 else p.is_nonnegative)]
        for p in unknowns
    ]
    for values in islice(product(*choices), _MOST_TRIED):
        point = dict(zip(unknowns, values, strict=True))
        if all(_is_proper(o.single, point) for o in observations):
            return point
    raise NoFormulaError("no simple parameter values lie in the model's range")


def _is_proper(law: Observation, point: dict[sp.Symbol, sp.Expr]) -> bool:
    if any(condition.xreplace(point) == sp.false for condition, _ in law.constraints):
        return False
    if hasattr(law, "cov"):
        return law.cov.xreplace(point).is_positive_definite is not False
    return not law.log_density.xreplace(point).has(sp.zoo, sp.nan, sp.I)
