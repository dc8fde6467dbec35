"""The observations and the parameters, read from a declaration."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.errors import ModelError, RegularityError
from symcrb.model.declaration import Declaration, declaration_of
from symcrb.model.functions import constants_of, require_known
from symcrb.model.gaussian import real_parts
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum, summed
from symcrb.model.scalar import Scalar
from symcrb.model.selection import read_support


class Model:
    """Its attributes are in the twin symbols of `names`, except where they say `declared`.

    `free` holds the observations with every parameter free, and `observations` those with the null
    parameters at zero. Gradients are taken in `unknowns`: the true parameters, then the nuisance.
    """

    def __init__(self, observations: Any, params: Any, true_support: Any, nuisance: Any) -> None:
        declared = list(map(declaration_of, _listed(observations, sp.MatrixBase)))
        self.declared_params = _symbols(params, "params")
        declared_nuisance = _symbols(nuisance, "nuisance")
        everything = self.declared_params + declared_nuisance
        if not declared or not self.declared_params:
            raise ModelError("a problem needs at least one observation and one parameter")
        if repeated := [symbol for symbol, count in Counter(everything).items() if count > 1]:
            raise ModelError(f"{repeated[0]} is listed twice among the parameters")
        everyone = true_support is None or (isinstance(true_support, str) and true_support == "all")
        true = range(len(self.declared_params)) if everyone else true_support
        self.true = read_support(true, self.declared_params, "true_support")

        self.declared_symbols, names = _observed(declared)
        inputs = set(everything).union(*(each.inputs for each in declared))
        self.names = names.including(inputs, set().union(*(each.positive for each in declared)))
        self.params = tuple(self.names.twins[symbol] for symbol in self.declared_params)
        self.nuisance = tuple(self.names.twins[symbol] for symbol in declared_nuisance)
        self.unknowns = (*(self.params[position] for position in self.true), *self.nuisance)
        self.null = {symbol: sp.S.Zero for symbol in self.params if symbol not in self.unknowns}
        self.names, self._declared = replace(self.names, laws=self), declared

    def __iter__(self) -> Iterator[Observation]:
        return iter(self.observations)

    @cached_property
    def free(self) -> tuple[Observation, ...]:
        """Read on first use, which for a large model may come after its declaration."""
        free = tuple(each.read(self.names) for each in self._declared)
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
        """The parameter vector, with its null entries zero."""
        return sp.ImmutableMatrix(self.params).xreplace(self.null)

    def read(self, expr: Any, names: Names) -> Any:
        """A user's expression or condition, in the model's own symbols."""
        expr = names.inward(expr)
        samples = [o for o in self.observations if isinstance(o, Repeated)]

        def standard(node: SampleSum) -> sp.Expr:
            for sample in samples:
                if node.args[2].free_symbols == set(sample.symbols) and node.args[1] == sample.size:
                    return summed(node.body, sample.size, sample.symbols, node.index)
            raise ModelError(f"{node} is a sum over a Sample that is not among the observations")

        expr = expr.replace(lambda node: isinstance(node, SampleSum), standard)
        outside = expr.xreplace({node: sp.Dummy() for node in expr.atoms(SampleSum)}).free_symbols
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
        for symbol in self.null:
            for law in (observation.single for observation in free):
                null = law.with_null([symbol]) if symbol in law.inputs else law
                if (null.log_density if isinstance(null, Scalar) else null.formulas).has(
                    sp.zoo, sp.nan
                ):
                    raise ModelError(
                        f"{symbol} cannot be null: {law.symbols[0]} has no density when it is zero"
                    )


def _listed(items: Any, single: Any) -> list[Any]:
    return [items] if isinstance(items, single) or not isinstance(items, Iterable) else list(items)


def _symbols(symbols: Any, what: str) -> tuple[sp.Symbol, ...]:
    listed = _listed(list(symbols) if isinstance(symbols, sp.MatrixBase) else symbols, str)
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
            if meaning != symbol:
                parts |= dict(zip(real_parts(symbol), (sp.re(symbol), sp.im(symbol)), strict=True))
    return tuple(symbols), Names({}, observed, parts)
