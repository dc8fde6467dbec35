"""The law of one variable given a condition on it: in closed form where that exists."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import first_kink, smooth_cases
from symcrb.algebra.logs import derivative, exp_of, log_of
from symcrb.algebra.probe import vanishes
from symcrb.algebra.spans import Span, spans
from symcrb.algebra.terms import depends, tidy
from symcrb.deadline import TimeLimit, kept
from symcrb.errors import NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.law import Fixed, Law, Mixture
from symcrb.moments.formula.rational import RationalLaw
from symcrb.moments.formula.recognise import Match, recognise, recognise_count
from symcrb.moments.formula.unsolved import UnsolvedLaw
from symcrb.moments.formula.windows import GapLaw, WindowLaw

_MOST_LISTED, _MOST_PIECES = 8, 16


def scalar_law(scalar: Scalar, condition: Boolean, closed: bool, extra: sp.Expr = sp.S.Zero) -> Law:
    """`extra` is added to the log density. With `closed` false, all is left to quadrature."""
    is_whole = condition is sp.true and extra == 0
    if len(scalar.table) == 2 and is_whole:
        return _TwoValues(scalar)
    if table := scalar.table or _few_counts(scalar, condition):
        options = []
        for value, mass in table:
            at = {scalar.symbol: value}
            # With nothing to divide by, a value whose mass falls to zero needs no case of its own.
            possible = sp.true if is_whole and mass != 0 else condition.xreplace(at) & (mass > 0)
            options.append(Fixed(at, sp.log(mass) + extra.xreplace(at), possible))
        return _Listed(options, sp.S.Zero) if is_whole else Mixture(options)
    law = None
    if closed and extra == 0:
        with suppress(NoFormulaError):
            law = TimeLimit.CLOSED_FORM.attempt(lambda: _ClosedLaw(scalar, condition))
    return law or UnsolvedLaw(scalar, condition, extra)


def _few_counts(scalar: Scalar, condition: Boolean) -> list[tuple[sp.Expr, sp.Expr]]:
    """A law in plain numbers on a few integers, listed, so that a singular FIM is exact."""
    if not scalar.discrete or scalar.inputs or condition.free_symbols - {scalar.symbol}:
        return []
    try:
        region = spans(condition, scalar.symbol, scalar.domain, discrete=True)
    except NoFormulaError:
        return []
    count = sp.Add(*(span.hi - span.lo for span in region))
    if not (count.is_Integer and count <= _MOST_LISTED):
        return []
    values = (sp.Integer(k) for span in region for k in range(span.lo, span.hi))
    return [(k, scalar.density.xreplace({scalar.symbol: k})) for k in values]


class _Listed(Mixture):
    """All the values of a listed law."""

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        """Scores have mean zero, so they need a term for each value, and not for each pair."""
        if not all(vanishes(self.mean(each)) for each in (g, h)):
            return super().covariance(g, h)
        values = ((w, p.mean(g), p.mean(h)) for w, p in zip(self.weights, self.parts, strict=True))
        return sp.Add(*(sp.Mul(*map(_as_product, factors)) for factors in values))


class _TwoValues(Law):
    """Without cases, so that the information is infinite, not zero, where one value is certain."""

    def __init__(self, scalar: Scalar) -> None:
        self.x, (self.values, self.masses) = scalar.symbol, zip(*scalar.table, strict=True)

    def mean(self, g: sp.Expr) -> sp.Expr:
        if not depends(g, self.x):
            return g
        return tidy(sp.Add(*map(sp.Mul, self.masses, self._at_values(g))))

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        steps = (second - first for first, second in map(self._at_values, (g, h)))
        return sp.Mul(*map(_as_product, (*self.masses, *steps)))

    def _at_values(self, g: sp.Expr) -> list[sp.Expr]:
        return [g.xreplace({self.x: value}) for value in self.values]


@lru_cache(maxsize=64)
def _as_product(expr: sp.Expr) -> sp.Expr:
    return sp.factor_terms(sp.together(expr))


class _ClosedLaw(Law):
    """A mixture of intervals, on each of which the density and the statistics are smooth."""

    def __init__(self, scalar: Scalar, condition: Boolean) -> None:
        self.scalar, self.x, self.condition = scalar, scalar.symbol, condition
        self._parts, self._matches = cache(self._find_parts), set[Match]()
        self.mean, self.covariance = kept(self.mean), kept(self.covariance)  # type: ignore[method-assign]
        if condition is not sp.true:
            whole = Mixture(self._parts(sp.true, True))
            self.log_probability, self.possible = whole.log_probability, whole.possible

    @property
    def provisos(self) -> set[Boolean]:
        return {match.proviso for match in self._matches} - {sp.true}

    @cached_property
    def unsolved(self) -> Law:
        """For the moments that turn out to have no closed form."""
        return UnsolvedLaw(self.scalar, self.condition, mass=sp.exp(self.log_probability))

    def mean(self, g: sp.Expr) -> sp.Expr:
        if not depends(g, self.x):
            return g

        def average(law: Mixture, forms: Sequence[sp.Tuple]) -> sp.Expr:
            return law.average([part.mean(*f) for part, f in zip(law.parts, forms, strict=True)])

        found = self._closed(average, sp.Tuple(g))
        return self.unsolved.mean(g) if found is None else found

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        if not (depends(g, self.x) and depends(h, self.x)):
            return sp.S.Zero
        found = self._closed(Mixture.combine, sp.Tuple(g, h))
        return self.unsolved.covariance(g, h) if found is None else found

    def _closed(self, moment: Callable[..., sp.Expr], statistics: sp.Tuple) -> sp.Expr | None:
        def attempt(join_tails: bool) -> sp.Expr:
            parts: list[Law] = []
            forms: list[sp.Tuple] = []
            for where, smooth in smooth_cases(statistics, self.x):
                found = self._parts(where, join_tails)
                parts, forms = parts + found, forms + [smooth] * len(found)
                if len(parts) > _MOST_PIECES:
                    raise NoFormulaError("so many cases would cost more than an integral")
            return moment(Mixture(parts, self.log_probability), forms)

        for join_tails in (True, False):
            with suppress(NoFormulaError):
                return TimeLimit.CLOSED_FORM.attempt(partial(attempt, join_tails))
        return None

    def _find_parts(self, where: Boolean, join_tails: bool) -> list[Law]:
        scalar, x, parts = self.scalar, self.x, []
        one_piece = first_kink(scalar.log_density, x) is None
        for case, (log_density,) in smooth_cases(sp.Tuple(scalar.log_density), x):
            if -sp.oo in sp.Add.make_args(log_density):
                continue
            for branch in spans(case, x, scalar.domain, scalar.discrete):
                if region := spans(self.condition & where, x, branch, scalar.discrete):
                    parts += self._on_branch(log_density, branch, region, one_piece, join_tails)
        return parts

    def _on_branch(
        self, log_density: sp.Expr, branch: Span, region: list[Span], whole: bool, join_tails: bool
    ) -> list[Law]:
        x, discrete = self.x, self.scalar.discrete
        if not discrete:
            match = recognise(log_density, x, branch.lo, branch.hi)
        elif not whole or (match := recognise_count(self.scalar)) is None:
            raise NoFormulaError(f"the law of {x} is of no shape with known moments")
        if match is None:
            density = self.scalar.density if whole else exp_of(log_density)
            return [RationalLaw(density, x, span) for span in region]
        self._matches.add(match)
        if whole:  # the density is known to integrate to one
            log_scale = -match.shape.cumulant(0, *match.image(*match.domain))
        else:
            log_scale = _log_scale(log_density, match)
        if join_tails and isinstance(match.shape, shapes.Normal) and len(region) > 1:
            first, *middle, last = region
            tails = match.image(first.lo, last.hi) == match.shape.support
            if tails and first.possible is last.possible is sp.true:
                gap = GapLaw(match, first.hi, last.lo, log_scale)
                return [gap, *(WindowLaw(match, span, log_scale) for span in middle)]
        return [WindowLaw(match, span, log_scale) for span in region]


def _log_scale(log_density: sp.Expr, match: Match) -> sp.Expr:
    """The ratio of the two densities is constant, so any one point gives it."""
    slope = log_of(derivative(match.change, match.x))
    ratio = match.in_u(log_density - slope) - match.shape.log_density(match.u)
    # A normal variable has a unit, in which a plain number may lie anywhere.
    at = match.shape.centre if isinstance(match.shape, shapes.Normal) else sp.S.Half
    return tidy(sp.expand_log(ratio.xreplace({match.u: at})))
