"""The law of a prior or of a channel's input, which may have atoms or be a mixture."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.kinks import first_kink, smooth_cases
from symcrb.algebra.logs import log_of
from symcrb.algebra.spans import spans
from symcrb.algebra.terms import polynomial, terms
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.families import read_scalar
from symcrb.model.names import Names
from symcrb.model.observation import Constraint
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.formula.law import Fixed, Law, Mixture
from symcrb.moments.formula.scalar import scalar_law
from symcrb.special import phi

Atoms = tuple[tuple[sp.Expr, sp.Expr], ...]  # places and probabilities
_LONGEST_LISTED = 32


@dataclass(frozen=True)
class SpikeAndSlab(Scalar):
    """Atoms and a slab. The density and the domain are the slab's, given that it is drawn from."""

    atoms: Atoms = ()

    @property
    def inputs(self) -> set[sp.Symbol]:
        return super().inputs | sp.Tuple(*self.atoms).free_symbols

    @property
    def slab(self) -> Scalar:
        return Scalar(**_as_scalar(self))

    @property
    def slab_share(self) -> sp.Expr:
        return 1 - sp.Add(*(mass for _, mass in self.atoms))


def _as_scalar(law: Scalar) -> dict[str, Any]:
    return {field.name: getattr(law, field.name) for field in fields(Scalar)}


def atoms_of(law: Scalar) -> Atoms:
    return law.atoms if isinstance(law, SpikeAndSlab) else law.table


class MixtureTerm(Law):
    """A law as one part of a mixture."""

    def __init__(self, law: Law, weight: sp.Expr) -> None:
        self.law, self.possible = law, weight > 0
        self.log_probability = sp.log(weight) + law.log_probability

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self.law.mean(g)

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return self.law.covariance(g, h)


def components(law: Scalar) -> list[tuple[sp.Expr, Scalar]]:
    """The continuous part as weights times positive terms, which need not have a mass of one."""
    share, law = (law.slab_share, law.slab) if isinstance(law, SpikeAndSlab) else (sp.S.One, law)
    parts = terms(law.density, law.symbol) if law.handmade and not law.discrete else {}
    if len(parts) < 2 or not all(
        term.has(sp.exp) and term.is_positive and _is_weight(share * c) for term, c in parts.items()
    ):
        return [(share, law)]
    return [
        (share * c, replace(law, density=term, log_density=log_of(term)))
        for term, c in parts.items()
    ]


def _is_weight(factor: sp.Expr) -> bool:
    """Positive, or made of probabilities such as p and 1 - p, so that it is meant to be."""
    doubtful = (f for f in sp.Mul.make_args(sp.factor_terms(factor)) if not f.is_nonnegative)
    rest = sp.expand(sp.Mul(*doubtful))
    return rest == 1 or all(term.is_Symbol for term in sp.Add.make_args(1 - rest))


def whole_law(law: Scalar, closed: bool) -> Law:
    if not isinstance(law, SpikeAndSlab):
        return scalar_law(law, sp.true, closed)
    parts = [Fixed({law.symbol: place}, sp.log(mass), mass > 0) for place, mass in law.atoms]
    slab = MixtureTerm(scalar_law(law.slab, sp.true, closed), law.slab_share)
    return Mixture([*parts, slab], sp.S.Zero)


def with_atoms(law: Scalar, what: str) -> Scalar:
    """Each `DiracDelta` becomes an atom, which counts in full even at an end of the domain."""
    if law.density.has(phi):  # written out, a normal shape can be recognised
        density = law.density.replace(phi, lambda z: phi(z).lowered())
        law = replace(law, density=density, log_density=log_of(density))
    x, deltas = law.symbol, list(sp.ordered(law.density.atoms(sp.DiracDelta)))
    if not deltas:
        return _with_weights(_trimmed(law)) if law.handmade and not law.discrete else law
    if law.discrete:
        raise ModelError(f"{what} is discrete, so its probabilities cannot hold a DiracDelta")
    marks = {delta: sp.Dummy(real=True) for delta in deltas}
    marked, masses = law.density.xreplace(marks), dict[sp.Expr, sp.Expr]()
    for delta, mark in marks.items():
        line, weight = polynomial(delta.args[0], x), marked.diff(mark)
        if not line or len(line) != 2 or any(delta.args[1:]) or weight.has(*marks.values()):
            raise ModelError(
                f"{what} holds {delta} other than as an atom, which is a term of the form "
                f"probability * DiracDelta({x} - place)"
            )
        place = -line[0] / line[1]
        masses[place] = masses.get(place, 0) + weight.xreplace({x: place}) / abs(line[1])
    atoms = tuple(masses.items())
    demands = [
        *((mass >= 0, "An atom's probability must not be negative.") for _, mass in atoms),
        *(((law.lo <= at) & (at <= law.hi), "An atom must lie in the domain.") for at in masses),
    ]
    density = sp.piecewise_fold(marked.xreplace(dict.fromkeys(marks.values(), sp.S.Zero)))
    share = 1 - sp.Add(*masses.values())
    if density != 0:
        valid = share >= 0 if share != 0 else sp.false
        demands.append((valid, "The atoms must leave some probability for the rest."))
    for message in (message for condition, message in demands if condition is sp.false):
        raise ModelError(f"{what} is not a distribution. {message}")
    known = tuple(Constraint(*demand) for demand in demands if demand[0] is not sp.true)
    law = replace(law, constraints=law.constraints + known)
    if density == 0:
        return _only_atoms(law, atoms)
    density = sp.factor_terms(density) / sp.factor_terms(share)
    slab = _trimmed(replace(law, density=density, log_density=log_of(density)))
    return _with_weights(SpikeAndSlab(**_as_scalar(slab), atoms=atoms))


def _with_weights(law: Scalar) -> Scalar:
    signs = [weight >= 0 for weight, _ in components(law)]
    message = "The weights of a mixture must not be negative."
    demands = tuple(Constraint(sign, message) for sign in signs if sign is not sp.true)
    return replace(law, constraints=law.constraints + demands)


def _only_atoms(law: Scalar, atoms: Atoms) -> Scalar:
    cases = [(mass, sp.Eq(law.symbol, place)) for place, mass in atoms]
    density, places = sp.Piecewise(*cases, (0, True)), [place for place, _ in atoms]
    ends = {"lo": sp.Min(*places), "hi": sp.Max(*places)}
    return replace(
        law, density=density, log_density=log_of(density), discrete=True, table=atoms, **ends
    )


def _trimmed(law: Scalar) -> Scalar:
    """On the least interval that holds its mass, if cases or steps make it zero elsewhere."""
    x = law.symbol
    if first_kink(law.density, x) is None:
        return law
    with suppress(NoFormulaError):
        pieces = [
            (density, span)
            for case, (density,) in smooth_cases(sp.Tuple(law.density), x)
            if density != 0 and not case.has(sp.Eq)
            for span in spans(case, x, law.domain, False)
        ]
        densities, stretches = zip(*pieces, strict=True) if pieces else ((), ())
        if len(pieces) == 1:
            ((lo, hi, possible),), (density,) = stretches, densities
            needed = (Constraint(possible, "A density must be positive somewhere."),)
            law = replace(law, constraints=law.constraints + needed * (possible is not sp.true))
            return replace(law, density=density, log_density=log_of(density), lo=lo, hi=hi)
        if pieces:
            lows, highs, _ = zip(*stretches, strict=True)
            return replace(law, lo=sp.Min(*lows), hi=sp.Max(*highs))
    return law


def read_variable(
    variable: RandomSymbol, what: str, names: Names, symbol: sp.Symbol
) -> tuple[Scalar, Names]:
    """Its law, as that of `symbol`, and the names with its constants added."""
    if not isinstance(variable, RandomSymbol):
        raise ModelError(f"{what} must be a sympy.stats random variable, not {variable!r}")
    law = with_atoms(read_scalar(variable), what)
    demands = [c.canonical for c, _ in law.constraints if c.is_Relational]
    positive = {d.lhs for d in demands if isinstance(d, sp.Gt) and d.rhs == 0}
    names = names.including(law.inputs, positive)
    return _listed(law.xreplace({**names.twins, law.symbol: symbol})), names


def _listed(law: Scalar) -> Scalar:
    """A few integers as a table, whose sums are written out."""
    count = law.hi - law.lo + 1
    if law.table or not (law.discrete and count.is_Integer and count <= _LONGEST_LISTED):
        return law
    values = (law.lo + k for k in range(count))
    return replace(law, table=tuple((v, law.density.xreplace({law.symbol: v})) for v in values))


def checks_of(laws: Sequence[Scalar]) -> Checks:
    """The checks that observations get, for laws with no unknown parameter."""
    return Checks(list(map(_slab_only, laws)), {}).check_declaration()


def _slab_only(law: Scalar) -> Scalar:
    """Its name tells the reader of a message which density it is that must integrate to one."""
    if not isinstance(law, SpikeAndSlab):
        return law
    name = f"{law.symbol.name} (less its atoms, over the probability that they leave)"
    return law.slab.xreplace({law.symbol: sp.Symbol(name, real=True)})


def mean_over(variable: RandomSymbol, g: sp.Expr) -> sp.Expr:
    law, symbol = read_scalar(variable), sp.Dummy(variable.name, real=True)
    mine = law.xreplace({law.symbol: symbol})
    return scalar_law(mine, sp.true, True).mean(g.xreplace({variable: symbol}))


def signed_symbol(law: Scalar) -> sp.Dummy:
    """A stand-in for the variable that knows its sign, which closed forms need."""
    sign = "real" if not law.lo.is_nonnegative else "nonnegative" if law.discrete else "positive"
    return sp.Dummy(law.symbol.name, **{sign: True})
