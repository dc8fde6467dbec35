"""Read a `sympy.stats` random variable: its log density, domain and constraints."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from typing import Any

import sympy as sp
from sympy.stats.crv import SingleContinuousPSpace
from sympy.stats.drv import SingleDiscretePSpace
from sympy.stats.frv import SingleFinitePSpace
from sympy.stats.frv_types import (
    DiscreteUniformDistribution,
    FiniteDistributionHandmade,
    IdealSolitonDistribution,
    RobustSolitonDistribution,
)
from sympy.stats.rv import ConditionalDomain, Distribution, RandomSymbol

from symcrb.algebra.logs import is_log_abs, log_of
from symcrb.algebra.spans import Span, spans
from symcrb.errors import LimitError, ModelError, NoFormulaError
from symcrb.model.names import exact
from symcrb.model.observation import Constraint
from symcrb.model.scalar import Scalar

_MOST_LISTED = 256
_EDGES = (sp.S.Zero, sp.S.Half, sp.S.One)  # every number at which sympy bounds a parameter
_LATTICES = {sp.Naturals: (1, sp.oo), sp.Naturals0: (0, sp.oo), sp.Integers: (-sp.oo, sp.oo)}


def plain_symbol(variable: RandomSymbol) -> sp.Symbol:
    """The symbol that stands for a random variable in results."""
    return sp.Symbol(variable.name, real=True)


def arguments(variable: RandomSymbol) -> tuple[sp.Basic, ...]:
    """Those of its family, or its own density and domain."""
    space = variable.pspace
    # To give a finite family's domain, sympy would work out every one of its probabilities.
    domain = None if isinstance(space, SingleFinitePSpace) else getattr(space, "domain", None)
    if isinstance(domain, ConditionalDomain):
        raise ModelError(
            f"{variable} is conditioned by stats.given. Declare the variable itself, and take the "
            "condition as a cell: problem.where(condition)"
        )
    if not isinstance(space, SingleContinuousPSpace | SingleDiscretePSpace | SingleFinitePSpace):
        raise ModelError(
            f"{variable} is not a scalar random variable with a density of its own. Its parameters "
            "must be symbols or numbers, and a normal vector is declared with GaussianVector"
        )
    return space.distribution.args


@lru_cache(maxsize=256)
def read_scalar(variable: RandomSymbol) -> Scalar:
    given, space, x = arguments(variable), variable.pspace, plain_symbol(variable)
    declared = space.distribution
    if any(variable.name == symbol.name for arg in given for symbol in arg.free_symbols):
        raise ModelError(f"{variable} names both an observation and one of its own parameters")
    if isinstance(space, SingleFinitePSpace):
        return _finite(exact(declared), x)
    discrete = isinstance(space, SingleDiscretePSpace)
    if isinstance(declared.args[0], sp.Lambda):
        density, domain = exact(declared.args[0](x)), exact(declared.args[1])
        return _on_set(x, density, domain, discrete, handmade=True)
    return _built_in(declared, x, discrete)


def _built_in(declared: Distribution, x: sp.Symbol, discrete: bool) -> Scalar:
    """Read the family with generic arguments, so that numbers cannot hide its structure."""
    stand_ins = [sp.Dummy(real=True) if isinstance(a, sp.Expr) else a for a in declared.args]
    constraints = _constraints(declared, stand_ins)
    demands = {condition.canonical for condition, _ in constraints}
    signed = [
        sp.Dummy(positive=True) if symbol.is_Dummy and (symbol > 0) in demands else symbol
        for symbol in stand_ins
    ]
    generic = declared.func(*signed)
    density = generic.pdf(x)
    domain = _real_domain(density, x) if generic.set == sp.Interval(0, sp.oo) else generic.set
    rule = dict(zip(stand_ins, signed, strict=True))
    known = tuple(Constraint(condition.xreplace(rule), "") for condition, _ in constraints)
    scalar = replace(
        _on_set(x, density, domain, discrete, constraints=known), constraints=constraints
    )
    actual = exact(sp.Tuple(*declared.args))
    return scalar.xreplace(dict(zip(stand_ins + signed, [*actual, *actual], strict=True)))


def _constraints(family: Distribution, args: Sequence[sp.Basic]) -> tuple[Constraint, ...]:
    """The bounds on the symbols among `args`, found by asking the family's own `check`.

    It passes whatever it cannot decide, so it refuses `edge - gap` only if all such values fail.
    """
    gap, found = sp.Dummy("gap", positive=True), []
    symbols = [arg for arg in args if arg.is_Dummy]

    def refusal(symbol: sp.Symbol, value: sp.Expr) -> str | None:
        try:
            family.check(*(value if arg == symbol else arg for arg in args))
        except ValueError as error:
            return str(error)
        return None

    def bound(symbol: sp.Symbol, sign: int, edges: Sequence[sp.Expr]) -> list[Constraint]:
        """At the first of the edges that is one: from below if `sign` is 1, or else from above."""
        for edge in edges:
            if message := refusal(symbol, edge - sign * gap):
                if message != refusal(symbol, edge - 2 * sign * gap):  # it quotes the trial value
                    message = "The family requires it."
                low, high = (edge, symbol)[::sign]
                order = low < high if refusal(symbol, edge) else low <= high
                return [Constraint(order.reversed if low.is_number else order, message)]
        return []

    for symbol in symbols:
        own = bound(symbol, 1, _EDGES[::-1]) + bound(symbol, -1, _EDGES)
        if not own and (message := refusal(symbol, sp.S.Zero)):
            own = [Constraint(symbol**2 > 0, message)]
        found += own
    for symbol, other in permutations(symbols, 2):
        found += bound(symbol, 1, [other])
    return tuple(found)


def _finite_constraints(declared: Distribution) -> list[Constraint]:
    if isinstance(declared, FiniteDistributionHandmade):
        message = "Probability at a point must be between 0 and 1."
        return [Constraint(c, message) for p in declared.dict.values() for c in (p >= 0, p <= 1)]
    if isinstance(declared, DiscreteUniformDistribution):
        return []
    stand_ins = [sp.Dummy(real=True) if arg.free_symbols else arg for arg in declared.args]
    actual = dict(zip(stand_ins, declared.args, strict=True))
    return [Constraint(c.xreplace(actual), text) for c, text in _constraints(declared, stand_ins)]


def _real_domain(density: sp.Expr, x: sp.Symbol) -> sp.Interval:
    """sympy gives the half line to some families whose powers are real elsewhere, or on less."""
    lo, hi = sp.S.Zero, sp.oo
    for power in density.atoms(sp.Pow):
        if power.exp.is_number or not power.base.has(x):
            continue
        if power.base.xreplace({x: sp.Dummy(positive=True)}).is_positive:
            continue
        with suppress(NoFormulaError):
            for span in spans(power.base > 0, x, Span(-sp.oo, sp.oo), discrete=False)[-1:]:
                lo, hi = (span.lo, hi) if span.hi.is_infinite else (lo, span.hi)
    return sp.Interval(lo, hi)


def _on_set(x: sp.Symbol, density: sp.Expr, domain: sp.Set, discrete: bool, **rest: Any) -> Scalar:
    if isinstance(domain, sp.FiniteSet) and discrete:
        return listed_law(x, {value: density.xreplace({x: value}) for value in domain}, **rest)
    if isinstance(domain, sp.Union) and not discrete:
        density = sp.Piecewise((density, domain.as_relational(x)), (0, True))
        domain = sp.Interval(domain.inf, domain.sup)
    if isinstance(domain, sp.Interval) and not discrete:
        lo, hi = domain.start, domain.end
    elif isinstance(domain, sp.Range) and domain.step == 1 and discrete:
        lo, hi = domain.start, domain.stop - 1
    elif domain in _LATTICES and discrete:
        lo, hi = map(sp.sympify, _LATTICES[domain])
    else:
        allowed = (
            "Naturals, Naturals0, Integers, a Range or a FiniteSet" if discrete else "intervals"
        )
        raise ModelError(f"the domain of {x} is {domain}, but it must be {allowed}")
    return _between(x, density, lo, hi, discrete, **rest)


def _between(
    x: sp.Symbol, density: sp.Expr, lo: sp.Expr, hi: sp.Expr, discrete: bool, **rest: Any
) -> Scalar:
    certain = {sp.Contains(x, sp.Integers): sp.true} if discrete else {}
    for bound in (x >= lo, x <= hi):
        if bound.is_Relational:
            certain |= {bound: sp.true, bound.reversed: sp.true}
    density = sp.piecewise_fold(density.xreplace(certain))
    return _signed(Scalar(x, density, log_of(density), lo, hi, discrete, **rest))


def _signed(scalar: Scalar) -> Scalar:
    """Drop the absolute values in logs whose sign the domain or a constraint settles."""
    x, inside = scalar.symbol, sp.Dummy(positive=True)
    places = [{x: end} for end in (scalar.lo + inside, scalar.hi - inside) if end.is_finite]
    margins = [c.gts - c.lts for c, _ in scalar.constraints if hasattr(c, "gts")]

    def plain(node: sp.Expr) -> sp.Expr:
        for side in (node.args[0].args[0], -node.args[0].args[0]):
            if side in margins or any(side.xreplace(place).is_positive for place in places):
                return sp.log(side)
        return node

    return replace(scalar, log_density=scalar.log_density.replace(is_log_abs, plain))


def _finite(declared: Distribution, x: sp.Symbol) -> Scalar:
    constraints = tuple(c for c in _finite_constraints(declared) if c.condition is not sp.true)
    counts_successes = (getattr(declared, "succ", 1), getattr(declared, "fail", 0)) == (1, 0)
    solitons = (IdealSolitonDistribution, RobustSolitonDistribution)  # their pmf takes no symbol
    if isinstance(declared, solitons) and declared.high.is_Integer:
        masses = {k: declared.pmf(k) for k in map(sp.Integer, range(1, declared.high + 1))}
        return listed_law(x, masses, constraints=constraints, handmade=True)
    if hasattr(declared, "low") and counts_successes and not isinstance(declared, solitons):
        lo, hi = sp.sympify(declared.low), sp.sympify(declared.high)
        if not hi.is_integer:
            whole = Constraint(sp.Eq(hi, sp.floor(hi)), "The largest value must be an integer.")
            constraints += (whole,)
        return _between(x, declared.pmf(x), lo, hi, True, constraints=constraints)
    if not isinstance(declared.dict, dict | sp.Dict):
        raise ModelError(f"the values of {x} cannot be listed: give its size as a number")
    return listed_law(x, dict(declared.dict), constraints=constraints, handmade=True)


def listed_law(x: sp.Symbol, masses: dict[Any, Any], **rest: Any) -> Scalar:
    if len(masses) > _MOST_LISTED:
        raise LimitError(f"{x} lists more than {_MOST_LISTED} values: declare it with DiscreteRV")
    table = tuple((sp.sympify(value), sp.sympify(mass)) for value, mass in masses.items())
    if not all(isinstance(value, sp.Expr) for value, _ in table):
        raise ModelError(f"the values of {x} must be numbers")
    if set(masses) == {0, 1} and 0 not in masses.values():
        # A Bernoulli law, in the form that shows it to be an exponential family.
        log_density = x * log_of(masses[sp.S.One]) + (1 - x) * log_of(masses[sp.S.Zero])
    else:
        branches = ((log_of(mass), sp.Eq(x, value)) for value, mass in table)
        log_density = sp.Piecewise(*branches, (-sp.oo, True))
    values = [value for value, _ in table]
    known = rest.pop("constraints", ())
    signs = (Constraint(mass >= 0, "A probability must not be negative.") for _, mass in table)
    constraints = (*known, *(sign for sign in signs if sign.condition is not sp.true))
    density = sp.Piecewise(*((mass, sp.Eq(x, value)) for value, mass in table), (0, True))
    ends = sp.Min(*values), sp.Max(*values)
    return _signed(Scalar(x, density, log_density, *ends, True, table, constraints, **rest))
