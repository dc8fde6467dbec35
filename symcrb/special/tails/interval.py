"""The base of the windows that cut an interval out of a gamma, beta or count law."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import sympy as sp
from mpmath import mp, mpf
from sympy.logic.boolalg import Boolean

from symcrb.special.ball import Ball, rounded
from symcrb.special.ops import Algorithm
from symcrb.special.primitive import Recipe
from symcrb.special.tails.laws import Law, cumulant, next_cumulant
from symcrb.special.tails.precise import PreciseTail, log_probability, sharpened
from symcrb.special.window import Window

OUTPUTS = ("log_mass", "shift", "variance")  # the names of orders 0 to 2 in the algorithms


class IntervalWindow(Window):
    """A window with arguments (order, *params, lo, hi), for a law that starts at 0.

    It is bounded by two cuts. A cut at k parts the values below k from the rest, so for counts
    the second cut is at hi + 1.
    """

    algorithm: ClassVar[Algorithm]
    step: ClassVar[int]  # from hi to the second cut

    @staticmethod
    def law(*params: Any) -> Law:
        raise NotImplementedError

    @staticmethod
    def last(*params: Any) -> Any:
        """The largest value in the support."""
        return math.inf

    @staticmethod
    def is_symmetric(*params: mpf) -> bool:
        return False

    @staticmethod
    def admits(*args: Any) -> bool:
        """Whether (*params, lo, hi), as mpf, are in the domain."""
        raise NotImplementedError

    @staticmethod
    def precise_cut(cut: mpf, *params: Any) -> tuple[PreciseTail, mpf]:
        """A tail and the flux, at a cut inside the support."""
        raise NotImplementedError

    def mass(self, cut: sp.Expr, below: bool) -> sp.Expr:
        """The probability on one side of a cut inside the support, in sympy's functions."""
        raise NotImplementedError

    def flux(self, cut: sp.Expr) -> sp.Expr:
        """The law's flux at a cut inside the support."""
        raise NotImplementedError

    @classmethod
    def elementary(cls, order: int, *args: Any) -> sp.Expr | None:
        """Its value, where (*params, lo, hi) make that an elementary function."""
        return None

    @classmethod
    def eval(cls, order: sp.Integer, *args: sp.Expr) -> sp.Expr | None:
        *params, lo, hi = args
        if sp.nan in args:
            return sp.nan
        first, second, end = lo, hi + cls.step, cls.last(*params) + cls.step
        if at_most(second, first) or at_most(second, 0) or at_most(end, first):
            return -sp.oo if order == 0 else sp.nan
        if at_most(first, 0) and at_most(end, second):
            return cls.uncut(int(order), *params)
        return cls.elementary(int(order), *args)

    @classmethod
    def uncut(cls, order: int, *params: sp.Expr) -> sp.Expr:
        """Its value when the window is the whole support."""
        names = [sp.Dummy() for _ in params]  # so that factoring leaves the arguments alone
        formula = sp.factor(cumulant(cls.law(*names), [], order)) if order else sp.S.Zero
        return formula.xreplace(dict(zip(names, params, strict=True)))

    @property
    def params(self) -> tuple[sp.Expr, ...]:
        return self.args[1:-2]

    def cuts(self) -> dict[int, sp.Expr]:
        """The cuts that may be inside the support, by the sign of the flux into the window."""
        first, second = _comparable(self.args[-2]), _comparable(self.args[-1]) + self.step
        cuts = {} if at_most(first, 0) else {1: first}
        return cuts if at_most(self._end(), second) else {**cuts, -1: second}

    def clipped(self, cut: sp.Expr, inside: sp.Expr, before: Any, after: Any) -> sp.Expr:
        """`inside`, with the other two for a cut that may have strayed outside the support."""
        strays = [(before, cut <= 0)]
        if self._end() != sp.oo:
            strays.append((after, cut >= self._end()))
        elif _may_be_infinite(cut):
            strays.append((after, sp.Eq(1 / cut, 0)))
        return sp.Piecewise(*strays, (inside, True))

    def _end(self) -> sp.Expr:
        return self.last(*self.params) + self.step

    def recipe(self) -> Recipe | None:
        if self.order >= len(OUTPUTS):
            return None
        return Recipe(type(self).algorithm, self.args[1:], OUTPUTS[self.order])

    def explicit(self) -> sp.Expr:
        if self.order == 0:
            return sp.log(self._probability())
        scale = sp.exp(-self.of_order(0))
        return self._from_lower(
            [
                (self._place(cut), sign * self.clipped(cut, self.flux(cut), 0, 0) * scale)
                for sign, cut in self.cuts().items()
            ]
        )

    def _place(self, cut: sp.Expr) -> sp.Expr:
        """A cut at infinity has no flux, and any finite place keeps their product at 0."""
        if not _may_be_infinite(cut):
            return cut
        return sp.Piecewise((0, sp.Eq(1 / cut, 0)), (cut, True))

    def lowered(self) -> sp.Expr:
        cuts = self.cuts()
        if len(cuts) == 2:
            return self.explicit()
        # With one end, its flux is the shift of the mean, which does not underflow.
        return self._from_lower([(self._place(cut), self.of_order(1)) for cut in cuts.values()])

    def _from_lower(self, ends: list[tuple[sp.Expr, sp.Expr]]) -> sp.Expr:
        lower = [self.of_order(k) for k in range(1, self.order)]
        return next_cumulant(self.law(*self.params), ends, lower)

    def _probability(self) -> sp.Expr:
        def side(cut: sp.Expr, below: bool) -> sp.Expr:
            return self.clipped(cut, self.mass(cut, below), int(not below), int(below))

        cuts = self.cuts()
        if len(cuts) == 1:
            ((sign, cut),) = cuts.items()
            return side(cut, below=sign < 0)
        between = side(cuts[-1], below=True) - side(cuts[1], below=True)
        return sp.Piecewise((0, cuts[-1] <= cuts[1]), (between, True))

    @classmethod
    def precise(cls, order: mpf, *args: mpf) -> mpf:
        *params, lo, hi = map(mp.convert, args)  # Python's integers would divide in float64
        if (
            not (all(map(mp.isfinite, params)) and cls.admits(*args))
            or mp.isnan(lo)
            or mp.isnan(hi)
        ):
            return mp.nan
        order, last = int(order), mp.convert(cls.last(*params))
        law = cls.law(*params)
        if cls.step and not law[1]:  # no variance: all the mass is at the mean
            if lo <= law.mean <= hi:
                return mp.zero
            return mp.nan if order else mp.ninf
        lo, hi = max(lo, mp.zero), min(hi, last)
        second = mp.fadd(hi, cls.step, exact=True)
        if second <= lo:
            return mp.nan if order else mp.ninf
        cuts = {sign: cut for sign, cut, used in ((1, lo, lo > 0), (-1, second, hi < last)) if used}
        if (not cuts and order < 2) or (lo == hi and order >= 2):
            return mp.zero
        if order % 2 and cls.is_symmetric(*params) and mp.fadd(lo, hi, exact=True) == last:
            return mp.zero
        sizes = [*params, lo, hi, hi - lo, *(1 - value for value in args)]
        return sharpened(lambda: cls._with_error(order, params, cuts), order, sizes)

    @classmethod
    def _with_error(cls, order: int, params: list[mpf], cuts: dict[int, mpf]) -> Ball:
        whole, part, ends = 1, Ball(mp.zero), []
        for sign, cut in cuts.items():
            tail, flux = cls.precise_cut(cut, *params)
            all_of_it, rest = tail.side(below=sign > 0)
            whole, part = whole - all_of_it, part - rest
            ends.append((Ball(cut), rounded(sign * flux, bits=3)))
        if order == 0:
            return log_probability(whole, part)
        ends = [(cut, flux / (part + whole)) for cut, flux in ends]
        return cumulant(cls.law(*map(Ball, params)), ends, order)


# An end of the support, near which the density is distance**(power - 1) * rest(cut).
End = tuple[int, sp.Expr, Callable[[sp.Expr], sp.Expr]]


class ContinuousWindow(IntervalWindow):
    """An interval of a Pearson law."""

    step = 0

    @staticmethod
    def flux_over_density(cut: sp.Expr, *params: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def log_density(self, cut: sp.Expr) -> sp.Expr:
        raise NotImplementedError

    def ends(self) -> list[End]:
        raise NotImplementedError

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        """The chain rule gives 0 * oo at a cut that is clipped to an end, or has reached it."""
        terms = []
        for position, arg in enumerate(self.args):
            if not arg.has_free(symbol):
                continue
            if position <= len(self.params):
                terms.append(self.fdiff(position + 1) * arg.diff(symbol))
            elif (sign := 1 if position == len(self.args) - 2 else -1) in self.cuts():
                forms = [(self._moved(sign, symbol, *case), case[1]) for case in _cases(arg)]
                terms.append(sp.Piecewise(*forms))
        return sp.Add(*terms)

    def _moved(self, sign: int, symbol: sp.Symbol, cut: sp.Expr, case: Boolean) -> sp.Expr:
        """The derivative through one cut, which has this smooth form in this case."""
        if cut.has(sp.zoo, sp.oo, -sp.oo, sp.nan) or not cut.has_free(symbol):
            return sp.S.Zero
        share = -sign * sp.exp(-self.of_order(0))
        share *= self.edge_effect(cut - self.law(*self.params).mean)
        at_ends = []
        for place, power, rest in self.ends():
            distance = sp.factor(place - cut) if place else cut
            if not distance.is_positive:
                inflow = (
                    (-1 if place else 1) * rest(cut) * _power_slope(distance, power, symbol, case)
                )
                at_ends.append((share * inflow, sp.Eq(distance, 0)))
        inside = self.derivative(len(self.args) - (2 if sign > 0 else 1)) * cut.diff(symbol)
        return sp.Piecewise(*at_ends, (inside, True))

    def derivative(self, position: int) -> sp.Expr | None:
        if position <= len(self.params):
            return None
        sign, cuts = 1 if position == len(self.args) - 2 else -1, self.cuts()
        if sign not in cuts:
            return sp.S.Zero
        cut = cuts[sign]
        if len(cuts) == 1:  # the shift of the mean is the flux, with no underflow on the way
            inflow = self.of_order(1) / self.flux_over_density(cut, *self.params)
        else:
            inflow = sign * self.clipped(
                cut, sp.exp(self.log_density(cut) - self.of_order(0)), 0, 0
            )
        return -inflow * self.edge_effect(self._place(cut) - self.law(*self.params).mean)


def _comparable(cut: sp.Expr) -> sp.Expr:
    """One case of a cut may be minus the log of zero, whose sign sympy does not keep."""
    if not (cut.has(sp.Piecewise) and (cases := sp.piecewise_fold(cut)).has(sp.zoo)):
        return cut
    return sp.Piecewise(*((sp.oo if at.has(sp.zoo) else at, where) for at, where in cases.args))


def _may_be_infinite(cut: sp.Expr) -> bool:
    """As the reciprocal of a threshold is, once that is clipped to 0."""
    divisors = (power.base for power in cut.atoms(sp.Pow) if power.exp.is_negative)
    return cut.has(sp.oo, sp.zoo) or any(
        base.has(sp.Max, sp.Min, sp.Piecewise) for base in divisors
    )


def at_most(small: sp.Expr, large: sp.Expr) -> bool:
    """Whether sympy knows that small <= large."""
    if large == sp.oo or small == -sp.oo:
        return True
    return bool(sp.sympify(large - small).is_extended_nonnegative)


def _cases(cut: sp.Expr) -> list[tuple[sp.Expr, Boolean]]:
    """The smooth forms of a cut that is clipped to the support, each with its condition."""
    if not cut.has(sp.Max, sp.Min, sp.Piecewise):
        return [(cut, sp.true)]
    smooth = cut.replace(lambda node: isinstance(node, sp.Max | sp.Min), _by_cases)
    folded = sp.piecewise_fold(smooth)
    return (
        list(map(tuple, folded.args)) if isinstance(folded, sp.Piecewise) else [(folded, sp.true)]
    )


def _by_cases(extreme: sp.Expr) -> sp.Expr:
    first, rest = extreme.args[0], extreme.func(*extreme.args[1:])
    wins = first >= rest if isinstance(extreme, sp.Max) else first <= rest
    return sp.Piecewise((first, wins), (rest, True))


def _sign_under(value: sp.Expr, condition: Boolean) -> int | None:
    """1 or -1, if the condition is an inequality that says so of the value, with 0 allowed."""
    if not isinstance(condition, sp.Ge | sp.Le | sp.Gt | sp.Lt):
        return None
    ratio = sp.cancel(value / (condition.gts - condition.lts))
    return 1 if ratio.is_positive else -1 if ratio.is_negative else None


def at_least_zero(value: sp.Expr) -> sp.Expr:
    """`Max(value, 0)`, but with no second kink where it is clipped already."""
    plain = value.has(sp.Piecewise) and not value.has(sp.Max, sp.Min)  # more is slow to fold
    forms = _cases(value) if plain else [(value, sp.true)]
    known = all(form.is_nonnegative or _sign_under(form, case) == 1 for form, case in forms)
    return value if known else sp.Max(value, 0)


def _power_slope(distance: sp.Expr, power: sp.Expr, symbol: sp.Symbol, case: Boolean) -> sp.Expr:
    """The derivative of `distance**power / power` near a distance of 0, with no 0 * oo in it.

    The distance is often a power itself, which may undo this one.
    """
    scale, moving = sp.factor_terms(distance).as_independent(symbol, as_Add=False)
    sizes: dict[sp.Symbol, sp.Expr] = {}
    raised = sp.Abs(scale) ** power
    for base, exponent in (factor.as_base_exp() for factor in sp.Mul.make_args(moving)):
        is_flipped = scale.is_negative and exponent.is_odd and not base.is_positive
        size = sp.Dummy(positive=True)
        sizes[size] = (_sign_under(base, case) or (-1 if is_flipped else 1)) * base
        raised *= size ** sp.cancel(exponent * power)
    terms = (sp.powsimp(raised.diff(size)) * base.diff(symbol) for size, base in sizes.items())
    return sp.Add(*terms).xreplace(sizes) / power
