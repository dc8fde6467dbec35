"""The observations and the parameters, read from a declaration."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean
from sympy.stats.joint_rv import JointRandomSymbol
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.errors import ModelError, RegularityError
from symcrb.model.alike import together
from symcrb.model.constants import read_constant
from symcrb.model.declaration import Declaration, declaration_of
from symcrb.model.functions import constants_of, require_known
from symcrb.model.multinomial import Multinomial
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.model.own import with_own
from symcrb.model.sample import Repeated, SampleSum, summed
from symcrb.model.scalar import Scalar
from symcrb.model.selection import read_support


class Model:
    """Its attributes are in the twin symbols of `names`, except where they say `declared`.

    `free` holds the observations with every parameter free, and `observations` those with the null
    parameters at their values in `null`. `nulls` has every parameter's value when it is not
    selected. Gradients are taken in `unknowns`: the true parameters, then the nuisance.
    """

    def __init__(
        self,
        observations: Any,
        params: Any,
        true_support: Any,
        nuisance: Any,
        null: Any = None,
        hidden: Any = (),
    ) -> None:
        declared: list[Declaration] = []
        listed = as_list(observations, sp.MatrixBase)
        known = {observation for observation in listed if isinstance(observation, RandomSymbol)}
        for observation in listed:
            is_joint = isinstance(observation, JointRandomSymbol)
            declared.append(
                Multinomial(observation) if is_joint else declaration_of(observation, known)
            )
            known.update(declared[-1].variables)
        declared = together(declared)
        unseen = list(map(declaration_of, as_list(hidden, sp.MatrixBase)))
        self.declared_params = _symbols(params, "params")
        nuisance = as_list(list(nuisance) if isinstance(nuisance, sp.MatrixBase) else nuisance, str)
        own = [entry for entry in dict.fromkeys(nuisance) if isinstance(entry, sp.Indexed)]
        declared_nuisance = _symbols([each for each in nuisance if each not in own], "nuisance")
        everything = self.declared_params + declared_nuisance
        if not declared or not self.declared_params:
            raise ModelError("a problem needs at least one observation and one parameter")
        if repeated := [symbol for symbol, count in Counter(everything).items() if count > 1]:
            raise ModelError(f"{repeated[0]} is listed twice among the parameters")
        everyone = true_support is None or (isinstance(true_support, str) and true_support == "all")
        true = range(len(self.declared_params)) if everyone else true_support
        self.true = read_support(true, self.declared_params, "true_support")

        self.hidden = {s for each in unseen for m in each.meanings.values() for s in m.free_symbols}
        declared += unseen
        symbols, names = _observed(declared)
        self.declared_symbols = symbols[: len(symbols) - sum(len(each.meanings) for each in unseen)]
        inputs = set(everything).union(*(each.inputs for each in declared))
        nulls = _read_null(null, self.declared_params, everything)
        inputs |= sp.Tuple(*nulls).free_symbols
        inputs -= {s for s in symbols if s not in everything}  # a second stage mentions the first
        self.names = names.including(inputs, set().union(*(each.positive for each in declared)))
        self.params = tuple(self.names.twins[symbol] for symbol in self.declared_params)
        self.nuisance = tuple(self.names.twins[symbol] for symbol in declared_nuisance)
        self.own = tuple(entry.xreplace(self.names.twins) for entry in own)  # one for each member
        self.unknowns = (*(self.params[position] for position in self.true), *self.nuisance)
        self.nulls = {
            p: value.xreplace(self.names.twins) for p, value in zip(self.params, nulls, strict=True)
        }
        self.null = {p: value for p, value in self.nulls.items() if p not in self.unknowns}
        self.names, self._declared = replace(self.names, laws=self), declared

    def __iter__(self) -> Iterator[Observation]:
        return iter(self.observations)

    @cached_property
    def free(self) -> tuple[Observation, ...]:
        """Read on first use, which for a large model may come after its declaration."""
        return self._laws()

    def _laws(self) -> tuple[Observation, ...]:
        free = with_own([each.read(self.names) for each in self._declared], self.own)
        self._check_parameters(free)
        return free

    @cached_property
    def observations(self) -> tuple[Observation, ...]:
        return tuple(observation.with_null(self.null) for observation in self.free)

    def pinned(self, pinned: Pinned) -> "Model":
        """Its laws and its score with these values put in."""
        if not pinned:
            return self
        special = copy(self)
        special.score = tuple(pinned_to(entry, pinned) for entry in self.score)
        special.observations = tuple(law.pinned(pinned) for law in self.observations)
        return special

    @cached_property
    def inputs(self) -> set[sp.Symbol]:
        return set().union(*(observation.inputs for observation in self.observations))

    @cached_property
    def divisors(self) -> set[sp.Expr]:
        return set().union(*(observation.divisors for observation in self.observations))

    @property
    def has_counts(self) -> bool:
        return any(getattr(o.single, "discrete", False) for o in self.observations)

    @cached_property
    def density(self) -> tuple[sp.Expr, Boolean]:
        """The joint density, and the domain on which that formula holds."""
        scalars = [o for o in self.observations if isinstance(o, Scalar)]
        others = (sp.exp(o.log_density) for o in self.observations if o not in scalars)
        domain = sp.And(*((o.symbol >= o.lo) & (o.symbol <= o.hi) for o in scalars))
        return sp.Mul(*(o.density for o in scalars), *others), domain

    @cached_property
    def score(self) -> tuple[sp.Expr, ...]:
        return tuple(sp.Add(*(o.score(p) for o in self.observations)) for p in self.unknowns)

    @property
    def truth(self) -> sp.ImmutableMatrix:
        """The parameter vector, with the null ones at their values."""
        return sp.ImmutableMatrix(self.params).xreplace(self.null)

    def read(self, expr: Any, names: Names) -> Any:
        """A user's expression or condition, in the model's own symbols."""
        return self._with_standard_sums(names.inward(expr), self.observations)

    def _with_standard_sums(self, expr: Any, observations: Sequence[Observation]) -> Any:
        samples = [o for o in observations if isinstance(o, Repeated)]

        def standard(node: SampleSum) -> sp.Expr:
            for sample in samples:
                size = node.args[1].xreplace(self.names.twins)
                if node.args[2].free_symbols == set(sample.symbols) and size == sample.size:
                    return summed(node.body, sample.size, sample.symbols, node.index)
            raise ModelError(f"{node} is a sum over a Sample that is not among the observations")

        expr = expr.replace(lambda node: isinstance(node, SampleSum), standard)
        outside = expr.xreplace({node: sp.Dummy() for node in expr.atoms(SampleSum)}).free_symbols
        for node in expr.atoms(SampleSum):  # a term has the members of its own sample alone
            term = node.body.xreplace({inner: sp.Dummy() for inner in node.body.atoms(SampleSum)})
            outside |= term.free_symbols - {*node.symbols, node.index}
        for index in outside.intersection(sample.index for sample in samples):
            raise ModelError(f"{index} runs over a sample's members: use it in sample.sum(...)")
        for symbol in outside.intersection(s for sample in samples for s in sample.symbols):
            raise ModelError(f"{symbol} has many copies: use it in sample.sum(...) or sample.mean")
        return expr

    def with_constants(self, names: Names, function: Callable[..., Any], role: str) -> Names:
        """Also knowing the constants that only this rule or estimator names."""
        require_known(function, role, {symbol.name for symbol in self.params + self.nuisance})
        taken = {symbol.name for symbol in names.twins}
        return names.including(sp.Symbol(n) for n in constants_of(function, role) if n not in taken)

    def _check_parameters(self, free: Sequence[Observation]) -> None:
        present = set().union(*(observation.inputs for observation in free))
        for symbol in self.params + self.nuisance:
            if symbol not in present:
                raise ModelError(
                    f"no observation's density depends on the parameter {symbol}. "
                    "Remove it, or check that the observations were declared with this symbol"
                )
            if symbol.is_integer:
                raise RegularityError(f"the parameter {symbol} is an integer, so it has no score")
        for symbol, value in self.null.items():
            for law in (observation.single for observation in free):
                null = law.with_null({symbol: value}) if symbol in law.inputs else law
                if (null.log_density if isinstance(null, Scalar) else null.formulas).has(
                    sp.zoo, sp.nan
                ):
                    raise ModelError(
                        f"{symbol} cannot be null: {law.symbols[0]} has no density when it is "
                        f"{value or 'zero'}"
                    )


def _read_null(
    null: Any, params: Sequence[sp.Symbol], unknowns: Sequence[sp.Symbol]
) -> list[sp.Expr]:
    if not isinstance(null, Mapping | None):
        raise ModelError(f"null must be {{parameter: value}}, not {null!r}")
    values = [sp.S.Zero] * len(params)
    for key, given in (null or {}).items():
        value = read_constant(given, f"the null value of {key}")
        if value.has(*unknowns):
            raise ModelError(f"the null value of {key} must be known, but {value} has a parameter")
        for position in read_support(key, params, "null"):
            values[position] = value
    return values


def as_list(items: Any, single: Any) -> list[Any]:
    return [items] if isinstance(items, single) or not isinstance(items, Iterable) else list(items)


def _symbols(symbols: Any, what: str) -> tuple[sp.Symbol, ...]:
    listed = as_list(list(symbols) if isinstance(symbols, sp.MatrixBase) else symbols, str)
    for symbol in listed:
        if not isinstance(symbol, sp.Symbol):
            raise ModelError(f"{what} must hold sympy Symbols, not {symbol!r}")
    return tuple(listed)


def _observed(declared: Sequence[Declaration]) -> tuple[tuple[sp.Symbol, ...], Names]:
    symbols: list[sp.Symbol] = []
    observed: dict[Any, sp.Expr] = {}
    parts: dict[sp.Symbol, sp.Expr] = {}
    for declaration in declared:
        observed |= declaration.variables
        for symbol, meaning in declaration.meanings.items():
            if symbol.name in observed:
                raise ModelError(f"two observations are named {symbol}: give each its own name")
            symbols.append(symbol)
            observed[symbol.name] = meaning
        parts |= declaration.parts
    return tuple(symbols), Names({}, observed, parts)
