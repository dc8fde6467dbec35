"""Independent priors on some of a model's unknowns."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.kinks import switches
from symcrb.algebra.logs import derivative, log_of
from symcrb.errors import ModelError, RegularityError
from symcrb.model.names import Names
from symcrb.model.observation import Constraint, Observation
from symcrb.model.scalar import Scalar
from symcrb.moments.bound import Pairs
from symcrb.moments.declared.prior_laws import SpikeAndSlab, atoms_of, checks_of, read_variable
from symcrb.moments.declared.validation.regularity import cusps, jumps, vanishes_fast
from symcrb.moments.named_values import table_of
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.declared.varied import Sampler

_NEAR = sp.Rational(1, 10**30)
SIGNS = {"positive": sp.Gt, "nonnegative": sp.Ge, "negative": sp.Lt, "nonpositive": sp.Le}
_NEEDS = "the Bayesian bound needs a smooth prior that vanishes at the ends of its range, but"


class Priors:
    """Unknowns that share a prior share its reading, since a linear model may have thousands."""

    def __init__(
        self,
        pairs: Pairs,
        names: Names,
        unknowns: Collection[sp.Symbol],
        observations: Sequence[Observation] = (),
    ) -> None:
        self.symbols, self.names = [symbol for symbol, _ in pairs], names
        self.groups: list[tuple[Scalar, list[int]]] = []  # each law, and the places that have it
        places: dict[Any, list[int]] = {}
        for place, (symbol, variable) in enumerate(pairs):
            is_plain = not observations and not any(getattr(symbol, f"is_{s}") for s in SIGNS)
            places.setdefault((variable, is_plain or symbol), []).append(place)
        for (variable, _), members in places.items():
            law, self.names = read_prior(variable, self.symbols[members[0]], self.names, unknowns)
            self.groups.append((within_range(law, observations, unknowns), members))
        self.checks = checks_of([law for law, _ in self.groups])

    @cached_property
    def laws(self) -> list[Scalar]:
        found = {
            place: law.xreplace({law.symbol: self.symbols[place]})
            for law, members in self.groups
            for place in members
        }
        return [found[place] for place in range(len(self.symbols))]

    @property
    def inputs(self) -> set[sp.Symbol]:
        return set().union(*(law.inputs for law, _ in self.groups))

    @cached_property
    def smoothness(self) -> list[Constraint]:
        """What Van Trees' inequality demands of the constants. It refuses what none can mend."""
        needs = [need for law, _ in self.groups for need in _smoothness(law)]
        for condition, fault in needs:
            if condition == sp.false:
                raise RegularityError(fault)
        return [need for need in needs if need.condition != sp.true]

    def check_values(self, values: Values, smooth: bool) -> None:
        if missing := sorted(symbol.name for symbol in self.inputs - values.keys()):
            raise ModelError(f"no value is given for {', '.join(missing)}")
        self.checks.check_values(values)
        named = {symbol.name: value for symbol, value in values.items()}
        for condition, fault in self.smoothness if smooth else ():
            if not table_of([sp.Piecewise((1, condition), (0, True))], named).all():
                raise RegularityError(f"at these values, {fault}")

    def samplers(self, point: Values) -> list[tuple[Sampler, list[int]]]:
        """For each group, at one value of each constant."""
        return [
            (_sampler(law, compiled, point), members)
            for (law, members), compiled in zip(self.groups, self._compiled, strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        """For drawing, in another process."""
        return {"symbols": self.symbols, "groups": self.groups}

    @cached_property
    def _compiled(self) -> list[ObservationSampler]:
        return [ObservationSampler(getattr(law, "slab", law)) for law, _ in self.groups]


def drawn(
    samplers: Sequence[tuple[Sampler, list[int]]], generator: np.random.Generator, count: int
) -> np.ndarray:
    """A row for each draw, and a column for each unknown."""
    table = np.empty((count, sum(len(members) for _, members in samplers)))
    for sampler, members in samplers:
        table[:, members] = sampler(generator, (count, len(members)))[..., 0]
    return table


def prior_score(law: Scalar) -> sp.Expr:
    return derivative(law.log_density_where_it_occurs, law.symbol)


def _sampler(law: Scalar, compiled: ObservationSampler, point: Values) -> Sampler:
    if not isinstance(law, SpikeAndSlab):
        return compiled.sampler(point)
    named = {symbol.name: value for symbol, value in point.items()}
    places, masses = (table_of(column, named) for column in zip(*law.atoms, strict=True))
    return partial(_with_atoms, compiled.sampler(point), places, np.cumsum(masses))


def _with_atoms(
    slab: Sampler,
    places: np.ndarray,
    below: np.ndarray,
    generator: np.random.Generator,
    shape: tuple[int, int],
) -> np.ndarray:
    which = np.searchsorted(below, generator.random((*shape, 1)))
    return np.where(which < len(places), np.append(places, 0)[which], slab(generator, shape))


def _smoothness(law: Scalar) -> Iterator[Constraint]:
    x = law.symbol
    if law.discrete or atoms_of(law):
        yield Constraint(sp.false, f"{_NEEDS} that of {x} puts probability on single values")
        return
    for gap in sp.ordered(switches(law.density, x)):
        for flaw, places in ("jumps", jumps(law, gap, [x])), ("has a cusp", cusps(law, gap)):
            for place in places:
                fault = f"{_NEEDS} the density of {x} {flaw} at {place}"
                yield Constraint((place <= law.lo) | (place >= law.hi), fault)
    for end, inward in ((law.lo, 1), (law.hi, -1)):
        if not end.is_infinite:
            fault = (
                f"{_NEEDS} the density of {x} does not vanish at {end}, or no faster than the "
                "distance to it, so its information is infinite. Beta(3, 3) or a raised cosine "
                "can stand in for a uniform prior"
            )
            yield Constraint(vanishes_fast(law, end, inward), fault)


def read_prior(
    variable: RandomSymbol, symbol: sp.Symbol, names: Names, unknowns: Collection[sp.Symbol]
) -> tuple[Scalar, Names]:
    """Its law, as that of `symbol`, and the names with its constants added."""
    law, wider = read_variable(variable, f"the prior of {symbol}", names, sp.Dummy(real=True))
    if not law.inputs.isdisjoint(unknowns):
        raise ModelError(f"the prior of {symbol} uses an unknown: the priors must be independent")
    # A raised cosine, written as a square, keeps its digits near the ends.
    squares = {1 + c: 2 * sp.cos(c.args[0] / 2) ** 2 for c in law.density.atoms(sp.cos)}
    if squares and not (density := sp.factor_terms(law.density).xreplace(squares)).has(
        *law.density.atoms(sp.cos)
    ):
        law = replace(law, density=density, log_density=log_of(density))
    return law.xreplace({law.symbol: symbol}), wider


def within_range(
    prior: Scalar, observations: Sequence[Observation], unknowns: Collection[sp.Symbol]
) -> Scalar:
    """With what the observations demand of the parameter, at the prior's extremes."""
    x, others = prior.symbol, set(unknowns) - {prior.symbol}
    places = [value for value, mass in atoms_of(prior) if mass != 0]
    places += [
        sp.sign(end) / _NEAR if end.is_infinite else end + (0 if prior.discrete else inward)
        for end, inward in ((prior.lo, _NEAR), (prior.hi, -_NEAR))
        if not prior.table
    ]
    demands = [c for o in observations for c, _ in o.constraints if c.has(x)]
    found = [c.xreplace({x: at}) for c in demands if not c.has(*others) for at in places]
    for sign, holds in SIGNS.items():
        found += [holds(at, 0) for at in places if getattr(x, f"is_{sign}")]
    message = f"The prior of {x} must lie within the range that the model allows it."
    if sp.false in found:
        raise ModelError(
            f"the prior of {x} has mass where the model does not allow {x} to be. For a positive "
            "parameter, a narrow LogNormal can stand in for a normal prior"
        )
    for value, _ in atoms_of(prior):
        if any(o.log_density.xreplace({x: value}).has(sp.zoo, sp.nan) for o in observations):
            raise ModelError(f"the prior has mass at {x} = {value}, where a density degenerates")
    needed = tuple(Constraint(c, message) for c in found if c is not sp.true)
    return replace(prior, constraints=prior.constraints + needed)
