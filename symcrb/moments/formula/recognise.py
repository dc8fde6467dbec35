"""Find a change of variable that turns a density into a standard shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import first_kink
from symcrb.algebra.logs import derivative, expand_logs, is_log_abs, log_of
from symcrb.algebra.probe import same, usual_sign, vanishes
from symcrb.algebra.terms import depends, fit, polynomial, terms, tidy
from symcrb.errors import NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes

U = {False: sp.Dummy("u", real=True), True: sp.Dummy("u", positive=True)}


@dataclass(frozen=True)
class Match:
    """`change`, a monotone function of x, has this shape on the interval that maps to `ends`."""

    x: sp.Symbol
    shape: shapes.Shape
    change: sp.Expr
    domain: tuple[sp.Expr, sp.Expr]
    ends: tuple[sp.Expr, sp.Expr]  # the images of the domain's two ends
    increasing: bool = True
    proviso: Boolean = sp.true  # under which it runs that way

    @property
    def u(self) -> sp.Dummy:
        return U[isinstance(self.shape, shapes.Gamma | shapes.Beta)]

    def image(self, lo: sp.Expr, hi: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        known = dict(zip(self.domain, self.ends, strict=True))
        a, b = (known.get(end, self.change.xreplace({self.x: end})) for end in (lo, hi))
        return (a, b) if self.increasing else (b, a)

    def in_u(self, g: sp.Expr) -> sp.Expr:
        if self.change == self.x:
            return g.xreplace({self.x: self.u})
        g = expand_logs(g.xreplace({self.x: self._inverse}))
        return g.replace(lambda node: node.is_Pow and node.base.is_Add, _over_one_denominator)

    @cached_property
    def _inverse(self) -> sp.Expr:
        line = polynomial(self.change, self.x)
        if line is not None and len(line) == 2:
            return tidy(-line[0] / line[1]) + self.u / line[1]
        t = sp.Dummy(real=True)
        place = _inside(*self.domain, t)
        forward = self.change.xreplace({self.x: t}).replace(sp.Abs, lambda v: v * _sign(v, place))
        for root in sp.solve(forward - self.u, t, simplify=False, check=False, rational=False):
            if same(root.xreplace({self.u: forward}).xreplace(place), place[t]):
                return sp.powdenest(sp.expand_power_base(root))
        raise NoFormulaError(f"{self.change} could not be inverted")


def _over_one_denominator(power: sp.Expr) -> sp.Expr:
    return sp.factor_terms(sp.together(power.base)) ** power.exp


@lru_cache(maxsize=256)
def recognise(log_density: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> Match | None:
    """For a continuous law, whose log density is smooth from lo to hi."""
    return next(_Continuous(log_density, x, lo, hi).matches(), None)


def whole_match(scalar: Scalar) -> Match | None:
    """If a function of the variable has a standard shape, untruncated."""
    if first_kink(scalar.log_density, scalar.symbol) is not None:
        return None
    if scalar.discrete:
        match = recognise_count(scalar)
    else:
        match = recognise(scalar.log_density, scalar.symbol, scalar.lo, scalar.hi)
    return match if match and match.image(*match.domain) == match.shape.support else None


@lru_cache(maxsize=256)
def recognise_count(scalar: Scalar) -> Match | None:
    """For a smooth law. In all three shapes, (u + 1) f(u + 1) / f(u) is linear in u."""
    log_density, x, lo, hi = scalar.log_density, scalar.symbol, scalar.lo, scalar.hi
    if lo.is_infinite or log_density.has(sp.Sum):
        return None
    if (lo, hi) == (0, sp.oo) and (rate := _poisson_rate(log_density, x)) is not None:
        return Match(x, shapes.Poisson(rate), x, (lo, hi), (lo, hi))

    def ratio(at: sp.Expr, origin: sp.Expr) -> sp.Expr:
        return (at + 1 - origin) * _next_over_this(scalar, at)

    def as_written(value: sp.Expr) -> sp.Expr:
        """Cancelling multiplies differences out, which then lose their digits."""
        bases = (power.base for power in scalar.density.atoms(sp.Pow) if power.exp.has(x))
        return next((base for base in sp.ordered(bases) if same(base, value)), value)

    for origin in dict.fromkeys([lo, sp.S.Zero]):
        n, first = hi - origin, lo - origin
        slope = sp.factor(
            ratio(lo + 1, origin) - ratio(lo, origin) if n != 1 else -ratio(lo, origin)
        )
        start = sp.factor(ratio(lo, origin) - slope * first)
        further = [k for k in (2, 3, 7) if not (hi - lo - k).is_nonpositive]
        if not all(same(ratio(lo + k, origin), start + slope * (first + k)) for k in further):
            continue
        shape: shapes.Shape
        if slope == 0:
            shape = shapes.Poisson(as_written(start))
        elif hi.is_finite and same(start, -slope * n):
            shape = shapes.Binomial(n, as_written(sp.cancel(slope / (slope - 1))))
        elif hi.is_infinite and (r := sp.cancel(start / slope)).is_positive:
            shape = shapes.NegativeBinomial(r, as_written(slope))
        else:
            continue
        return Match(x, shape, x - origin, (lo, hi), (first, n))
    return None


def _next_over_this(scalar: Scalar, at: sp.Expr) -> sp.Expr:
    """f(at + 1) / f(at). The logs give it in moduli, and only the density can give their signs."""
    after, here = ({scalar.symbol: value} for value in (at + 1, at))
    rise = scalar.log_density.xreplace(after) - scalar.log_density.xreplace(here)
    ratio = sp.expand_func(sp.exp(sp.expand_mul(rise)))
    if not ratio.has(sp.Abs):
        return ratio
    plain = ratio.replace(sp.Abs, sp.Id)
    exact = sp.powsimp(scalar.density.xreplace(after) / scalar.density.xreplace(here))
    return next((side for side in (plain, -plain) if same(side, sp.expand_func(exact))), ratio)


def _poisson_rate(log_density: sp.Expr, x: sp.Symbol) -> sp.Expr | None:
    """As it was written. Factoring a long rate takes seconds, and spoils it."""
    parts = terms(log_density + sp.log(sp.factorial(x)), x)
    if parts.keys() != {sp.S.One, x}:
        return None
    rate = -parts[sp.S.One]
    return rate if same(parts[x], log_of(rate)) or same(sp.exp(parts[x]), rate) else None


class _Continuous:
    """Works in t, the distance from a finite end, so that sympy knows the signs that matter."""

    def __init__(self, log_density: sp.Expr, x: sp.Symbol, lo: sp.Expr, hi: sp.Expr) -> None:
        self.x, self.domain = x, (lo, hi)
        self.t = t = (
            sp.Dummy(real=True) if lo.is_infinite and hi.is_infinite else sp.Dummy(positive=True)
        )
        if lo.is_infinite and hi.is_finite:
            self.x_of_t, self.t_of_x, self.t_ends = hi - t, hi - x, (sp.oo, sp.S.Zero)
        else:
            start = lo if lo.is_finite else 0
            self.x_of_t, self.t_of_x, self.t_ends = start + t, x - start, (lo - start, hi - start)
        self.log_density = expand_logs(log_density.xreplace({x: self.x_of_t}))
        self.place = _inside(sp.S.Zero if t.is_positive else -sp.oo, hi - lo, t)

    def matches(self) -> Iterator[Match]:
        t = self.t
        squares = [p.base for p in self.log_density.atoms(sp.Pow) if p.exp == 2 and depends(p, t)]
        atoms = sorted(terms(self.log_density, t).keys() - {1}, key=sp.default_sort_key)
        trials = [
            *((self._normal, base) for base in [*sp.ordered(squares), t]),
            *((self._gamma, atom) for atom in atoms),
            *((self._beta, atom.args[0]) for atom in atoms if isinstance(atom, sp.log)),
        ]
        for trial, candidate in trials:
            if (match := trial(candidate)) is not None:
                yield match

    def _fit(self, v: sp.Expr, *basis: sp.Expr) -> list[sp.Expr] | None:
        """The log density of v, on a basis of functions of t."""
        slope = derivative(v, self.t)
        return fit(self.log_density - log_of(slope), basis, self.t) if slope != 0 else None

    def _normal(self, base: sp.Expr) -> Match | None:
        parts = terms(base, self.t)
        constant = parts.pop(sp.S.One, sp.S.Zero)
        scale = parts[min(parts, key=sp.default_sort_key)]
        v = sp.Add(*(atom * c / scale for atom, c in parts.items()))
        found = self._fit(v, v**2, v)
        unbounded = any(end.is_infinite for end in self.t_ends) or v != self.t
        if found is None or found[0].is_nonnegative or not (found[0].is_negative or unbounded):
            return None
        square, linear, _ = found
        centre = -constant / scale
        centre = centre if same(linear, -2 * square * centre) else tidy(-linear / (2 * square))
        unit = sp.sqrt(sp.factor_terms(-1 / (2 * square)))
        if v == self.t:  # in x itself, as the user would write it
            v, centre = self.x_of_t, self.x_of_t.xreplace({self.t: centre})
        return self._match(shapes.Normal(centre, unit), v)

    def _gamma(self, v: sp.Expr) -> Match | None:
        found = self._fit(v, v) or self._fit(v, v, log_of(v))
        if found is None or vanishes(found[0]) or (ends := self._ends(v)) is None:
            return None
        rate, finite = -found[0], [end for end in ends if end.is_finite]
        if len(finite) == 2 and not (rate.is_positive or rate.is_negative):
            return None  # only an unbounded range forces the sign
        if len(found) == 3:
            return self._match(shapes.Gamma(found[1] + 1), rate * v) if v.is_positive else None
        if not finite:
            return None
        rises = _sign(derivative(rate * v, self.t), self.place) * _sign(
            self.t_ends[1] - self.t_ends[0], {}
        )
        start = finite[0] if len(finite) == 1 else ends[rises < 0]
        return self._match(shapes.Gamma(sp.S.One), rate * (v - start))

    def _beta(self, base: sp.Expr) -> Match | None:
        base = base.args[0] if isinstance(base, sp.Abs) else base
        ends = self._ends(base) or (sp.nan, sp.nan)
        for near, far in (ends, ends[::-1]):
            if near.is_finite and near != 0 and (far == 0 or far.is_infinite):
                u = base / near if far == 0 else near / base
                found = self._fit(u, log_of(u), log_of(1 - u)) or self._reversed_fit(u)
                if found is not None:
                    return self._match(shapes.Beta(tidy(found[0] + 1), tidy(found[1] + 1)), u)
        return None

    def _reversed_fit(self, u: sp.Expr) -> list[sp.Expr] | None:
        found = self._fit(u, log_of(1 - u), log_of(u))
        return found and [found[1], found[0]]

    def _ends(self, v: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        """v at the domain's ends; an infinite one is zoo, whatever its sign."""
        found = []
        for end in self.t_ends:
            value = v.xreplace({self.t: end})
            if value.has(sp.nan):
                try:
                    value = sp.limit(v, self.t, end, "+" if end in (0, -sp.oo) else "-")
                except (RecursionError, NotImplementedError):
                    return None
            infinite = value.has(sp.oo, -sp.oo, sp.zoo)
            if value.has(sp.Limit, sp.AccumBounds) or (infinite and value.atoms(sp.exp, sp.atan)):
                return None
            found.append(sp.zoo if infinite else value)
        return found[0], found[1]

    def _match(self, shape: shapes.Shape, u: sp.Expr) -> Match | None:
        change = u.xreplace({self.t: self.t_of_x})
        if change == self.x:
            return Match(self.x, shape, change, self.domain, self.domain)
        slope = tidy(derivative(u, self.t) * self.x_of_t.diff(self.t))
        ends, direction = self._ends(u), _sign(slope, self.place)
        if ends is None or direction == 0:
            return None
        first, last = (
            sp.oo * direction * side if end is sp.zoo else end
            for side, end in zip((-1, 1), ends, strict=True)
        )
        if not isinstance(shape, shapes.Normal) and -sp.oo in (first, last):
            return None
        change = change.replace(is_log_abs, lambda node: self._plain_log(node.args[0].args[0]))
        proviso = _has_sign(slope, direction, self.place)
        return Match(self.x, shape, change, self.domain, (first, last), direction > 0, proviso)

    def _plain_log(self, v: sp.Expr) -> sp.Expr:
        sign = _sign(v.xreplace({self.x: self.x_of_t}), self.place)
        return sp.log(sign * v if sign else sp.Abs(v))


def _inside(lo: sp.Expr, hi: sp.Expr, t: sp.Symbol) -> dict[sp.Symbol, sp.Expr]:
    """Puts t anywhere in the interval, by way of a positive symbol."""
    step = sp.Dummy(positive=True)
    if lo.is_finite and hi.is_finite:
        return {t: lo + (hi - lo) * step / (1 + step)}
    return {t: lo + step if lo.is_finite else hi - step if hi.is_finite else sp.log(step)}


def _sign(expr: sp.Expr, place: dict[sp.Symbol, sp.Expr]) -> int:
    """1 or -1 if it has that sign at every probe, otherwise 0."""
    if expr.is_extended_positive or expr.is_extended_negative:
        return 1 if expr.is_extended_positive else -1
    return usual_sign(expr.xreplace(place))


def _has_sign(slope: sp.Expr, sign: int, place: dict[sp.Symbol, sp.Expr]) -> Boolean:
    """A test of `_sign`'s guess, at one point of the interval."""
    if slope.is_extended_positive or slope.is_extended_negative:
        return sp.true
    ((t, inside),) = place.items()
    middle = inside.xreplace(dict.fromkeys(inside.atoms(sp.Dummy) - slope.free_symbols, sp.S.One))
    factors = sp.Mul.make_args(sp.factor_terms(sign * slope.xreplace({t: middle})))
    return sp.Mul(*(f for f in factors if not (f.is_positive or isinstance(f, sp.exp)))) > 0
