"""Gamma, Poisson, binomial and negative binomial observations, given their totals."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp
from sympy import stats
from sympy.functions.combinatorial.numbers import stirling

from symcrb.algebra.kinks import smooth_cases
from symcrb.algebra.logs import derivative
from symcrb.algebra.probe import same, vanishes
from symcrb.algebra.spans import Span, spans
from symcrb.algebra.terms import terms
from symcrb.errors import NoFormulaError
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.prior_laws import mean_over
from symcrb.moments.formula import shapes
from symcrb.moments.formula.recognise import Match, whole_match
from symcrb.topics.sufficiency import one_member, total_of

_LONGEST_WRITTEN = 12  # terms of a sum


class _Member(NamedTuple):
    """One copy of an observation. `u`, a function of it, has a standard shape."""

    match: Match
    u: sp.Dummy
    weight: sp.Expr  # the shape's parameter that adds up over independent copies
    common: sp.Tuple  # what else the shapes must share for that: see `_urn`


class PolyaUrns:
    """Each statistic must be the total of its own observations, which fall as in Polya's urn."""

    def __init__(self, observations: Sequence[Observation], statistics: sp.Tuple) -> None:
        self.groups = []
        for statistic in statistics:
            mine = [o for o in observations if statistic.has(*o.symbols)]
            if any(
                other.has(*o.symbols) for o in mine for other in statistics if other != statistic
            ):
                raise NoFormulaError("an observation enters more than one sufficient statistic")
            self.groups.append(_Urn(mine, statistic))
        self.ignored = [s for o in observations for s in o.symbols if not statistics.has(s)]

    def mean(self, g: sp.Expr) -> sp.Expr:
        if g.has(*self.ignored):
            raise NoFormulaError("the estimate uses an observation that tells nothing")
        for group in self.groups:
            g = group.mean(g)
        return g.xreplace({group.t: group.total for group in self.groups})


class _Urn:
    def __init__(self, observations: Sequence[Observation], statistic: sp.Expr) -> None:
        self.members = [_member(o.single) for o in observations]
        pairs = list(zip(observations, self.members, strict=True))
        self.weight = sp.Add(*(getattr(o, "size", 1) * m.weight for o, m in pairs))
        self.total = sp.Add(*(total_of(o, m.match.change) for o, m in pairs))
        first = self.members[0]
        self.step, self.discrete = first.common[0], first.match.shape.discrete
        self.t = (
            sp.Dummy(integer=True, nonnegative=True) if self.discrete else sp.Dummy(positive=True)
        )
        alike = all(
            type(m.match.shape) is type(first.match.shape)
            and all(map(same, m.common, first.common))
            for m in self.members
        )
        if not (alike and _is_affine(self.total, statistic, [m.match.x for m in self.members])):
            raise NoFormulaError(f"{statistic} is not a total of observations of one kind")

    def mean(self, g: sp.Expr) -> sp.Expr:
        for member in self.members:
            match = member.match
            g = g.xreplace({match.x: match.in_u(match.x).xreplace({match.u: member.u})})
        parts = terms(g, *(member.u for member in self.members)).items()
        return sp.Add(*(c * self._atom_mean(atom) for atom, c in parts))

    def _atom_mean(self, atom: sp.Expr) -> sp.Expr:
        used = [member for member in self.members if atom.has(member.u)]
        if atom.is_polynomial(*(member.u for member in self.members)):
            return self._power_mean([(m, int(sp.degree(atom, m.u))) for m in used])
        if len(used) > 1:
            raise NoFormulaError("a term is neither a polynomial nor a function of one observation")
        (member,) = used
        if (others := self.weight - member.weight) == 0:
            return atom.xreplace({member.u: self.t})
        if self.discrete:
            return self._sum(atom, member)
        share = stats.Beta("share", member.weight, others)
        return mean_over(share, atom.xreplace({member.u: self.t * share}))

    def _power_mean(self, powers: Sequence[tuple[_Member, int]], drawn: int = 0) -> sp.Expr:
        """From the factorial moments for counts, and the ordinary ones for gamma variables."""
        if not powers:
            scale = sp.ff(self.t, drawn) if self.discrete else self.t**drawn
            return scale / self._rising(self.weight, drawn)
        (member, power), *rest = powers
        orders = (
            {k: stirling(power, k) for k in range(1, power + 1)} if self.discrete else {power: 1}
        )
        return sp.Add(
            *(
                count * self._rising(member.weight, k) * self._power_mean(rest, drawn + k)
                for k, count in orders.items()
            )
        )

    def _rising(self, start: sp.Expr, count: sp.Expr) -> sp.Expr:
        """`start (start + step) ...`, with `count` factors."""
        if self.step == 0:
            return start**count
        if sp.sympify(count).is_Integer:
            return sp.Mul(*(start + self.step * k for k in range(count)))
        return sp.factorial(count) * sp.binomial(start + (count - 1 if self.step > 0 else 0), count)

    def _mass(self, member: _Member, u: sp.Expr) -> sp.Expr:
        mine, rest = member.weight, self.weight - member.weight
        ways = self._rising(mine, u) * self._rising(rest, self.t - u)
        return sp.binomial(self.t, u) * ways / self._rising(self.weight, self.t)

    def _sum(self, g: sp.Expr, member: _Member) -> sp.Expr:
        u, total, top = member.u, sp.S.Zero, member.match.shape.support[1]
        for case, (form,) in smooth_cases(sp.Tuple(g), u):
            for lo, hi, possible in (
                spans(case, u, Span(sp.S.Zero, top + 1), True) if form != 0 else ()
            ):
                if (hi - lo).is_Integer and hi - lo <= _LONGEST_WRITTEN:
                    part = sp.Add(*(self._term(form, member, lo + k) for k in range(hi - lo)))
                else:
                    last = sp.Min(hi - 1, self.t)
                    k = sp.Symbol("k_" + member.match.x.name, integer=True)
                    series = sp.Sum(form.xreplace({u: k}) * self._mass(member, k), (k, lo, last))
                    part = sp.Piecewise((series, lo <= last), (0, True))
                total += sp.Piecewise((part, possible), (0, True))
        return total

    def _term(self, form: sp.Expr, member: _Member, at: sp.Expr) -> sp.Expr:
        mass = self._mass(member, at)
        mass = sp.combsimp(mass) if self.step == 0 else mass
        return sp.Piecewise((form.xreplace({member.u: at}) * mass, at <= self.t), (0, True))


def _member(law: Observation) -> _Member:
    match = whole_match(law) if isinstance(law, Scalar) else None
    if match is None or (urn := _urn(match.shape)) is None:
        raise NoFormulaError(f"the law of a total of {law.symbols[0]} is not known")
    u = sp.Dummy(real=True) if match.shape.discrete else sp.Dummy(positive=True)
    return _Member(match, u, urn[0], sp.Tuple(*urn[1:]))


def _urn(shape: shapes.Shape) -> tuple[sp.Expr, int, sp.Expr] | None:
    """The additive parameter, what a draw adds to it, and the parameter that is not additive."""
    match shape:
        case shapes.Gamma(centre):
            return centre, 1, sp.S.One
        case shapes.Poisson(centre):
            return centre, 0, sp.S.One
        case shapes.Binomial(n, p):
            return n, -1, p
        case shapes.NegativeBinomial(r, q):
            return r, 1, q
    return None


def _is_affine(total: sp.Expr, statistic: sp.Expr, data: Sequence[sp.Symbol]) -> bool:
    """Whether the two differ only by a constant factor and a constant term."""
    mine, theirs = one_member(total), one_member(statistic)
    ratios = [sp.cancel(derivative(mine, x) / derivative(theirs, x)) for x in data]
    steady = all(vanishes(derivative(ratios[0], x)) for x in data)
    return steady and all(same(ratio, ratios[0]) for ratio in ratios)
