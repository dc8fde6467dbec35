"""Targets, constraints, test points and priors as users write them, read into real symbols."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import sympy as sp
from sympy import stats
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.parts import is_nothing, parts
from symcrb.errors import LimitError, ModelError
from symcrb.model import ComplexNormal
from symcrb.model.gaussian import real_parts
from symcrb.model.linear.model import LinearModel
from symcrb.model.model import as_list
from symcrb.model.names import as_sympy, exact
from symcrb.model.sample import SampleSum
from symcrb.moments.bound import Pairs
from symcrb.moments.source import Source

Target: TypeAlias = sp.Expr | sp.MatrixBase | Sequence[sp.Expr]
Constraints: TypeAlias = sp.Eq | Iterable[sp.Eq]
TestPoints: TypeAlias = Iterable[Mapping[Any, Any]]
MOST_POINTS = 10_000


class Arguments:
    """A complex parameter becomes its two parts."""

    def __init__(self, source: Source) -> None:
        self.source, self.is_linear = source, isinstance(source.model, LinearModel)

    @property
    def unknown_count(self) -> int:
        """Of real ones."""
        if isinstance(model := self.source.model, LinearModel):
            return model.design.parts * len(model.true) + len(model.nuisance)
        return len(model.unknowns) + len(model.own)

    def target(self, target: Any) -> tuple[sp.Expr, ...]:
        if target is None:
            return ()
        found = []
        for entry in as_list(list(target) if isinstance(target, sp.MatrixBase) else target, str):
            real, imaginary = self._parts(entry, "a target")
            if imaginary != 0:
                raise ModelError(f"the target {entry} is complex: list its re and its im")
            found.append(real)
        if not found:
            raise ModelError("the target is empty: give an expression in the parameters")
        return tuple(found)

    def constraints(self, constraints: Any) -> tuple[sp.Expr, ...]:
        found = []
        for each in as_list(constraints if constraints is not None else (), str):
            if not isinstance(each, sp.Eq):
                raise ModelError(
                    f"a constraint must be an equation in the parameters, as sp.Eq(a + b, 1), not "
                    f"{each!r}. An inequality does not change the bound inside its range"
                )
            gap = each.lhs - each.rhs
            for entry in gap if gap.is_Matrix else [gap]:
                found += [part for part in self._parts(entry, "a constraint") if part != 0]
        return tuple(found)

    def points(self, points: Any) -> tuple[Pairs, ...]:
        listed = as_list(points, Mapping | str)
        if len(listed) > MOST_POINTS:
            raise LimitError(f"there are {len(listed):,} test points; the limit is {MOST_POINTS:,}")
        found = (
            tuple(sorted(self._point(point), key=lambda pair: pair[0].name)) for point in listed
        )
        return tuple(dict.fromkeys(filter(None, found)))

    def priors(self, priors: Any) -> Pairs:
        if not isinstance(priors, Mapping) or not priors:
            raise ModelError(f"the priors must be {{parameter: random variable}}, not {priors!r}")
        found: list[tuple[sp.Symbol, Any]] = []
        for unknown, prior in self._by_unknown(priors, "a prior"):
            if _is_complex(unknown) != isinstance(prior, ComplexNormal):
                raise ModelError(
                    f"the prior of {unknown} must be a sc.ComplexNormal if it is complex, and "
                    "otherwise a sympy.stats variable"
                )
            if isinstance(prior, ComplexNormal):
                means, spread = self._parts(prior.mean, "a prior"), sp.sqrt(prior.variance / 2)
                halves = (stats.Normal(prior.name, mean, spread) for mean in means)
                found += zip(real_parts(unknown), halves, strict=True)
            elif isinstance(prior, RandomSymbol):
                found.append((unknown, prior))
            else:
                raise ModelError(
                    f"the prior of {unknown} must be a sympy.stats random variable, not {prior!r}"
                )
        return tuple(found)

    def _point(self, point: Any) -> Iterator[tuple[sp.Symbol, sp.Expr]]:
        """Without the unknowns that it leaves where they are."""
        if not isinstance(point, Mapping):
            raise ModelError(
                f"a test point must be {{parameter: value}}, as {{theta: theta + 1}}, not {point!r}"
            )
        for unknown, value in self._by_unknown(point, "a test point"):
            real, imaginary = self._parts(value, f"the test point's {unknown}")
            if _is_complex(unknown):
                moves = list(zip(real_parts(unknown), (real, imaginary), strict=True))
            elif imaginary != 0:
                raise ModelError(f"{unknown} is real, but a test point makes it {value}")
            else:
                moves = [(unknown, real)]
            yield from ((part, to) for part, to in moves if part != to)

    def _by_unknown(self, given: Mapping[Any, Any], what: str) -> Iterable[tuple[sp.Symbol, Any]]:
        found: dict[sp.Symbol, Any] = {}
        for key, value in given.items():
            is_whole = getattr(key, "name", key) in self.source.vector_names
            for member, entry in self._entries(value) if is_whole else [(key, value)]:
                if (unknown := self._unknown(member, what)) in found:
                    raise ModelError(f"{what} is given twice for {unknown}: give it once")
                found[unknown] = entry
        return found.items()

    def _entries(self, value: Any) -> list[tuple[int, Any]]:
        """Of a linear problem's whole vector. One prior serves for each true parameter."""
        if isinstance(value, RandomSymbol | ComplexNormal):
            return [(position, value) for position in self.source.true]
        entries = list(value) if np.iterable(value) else [value]
        if len(entries) != (size := len(self.source.params)):
            raise ModelError(f"theta has {size} entries, but {len(entries)} are given")
        params, true = self.source.params, self._true
        return [(m, e) for m, e in enumerate(entries) if m in true or e not in (0, params[m])]

    @cached_property
    def _true(self) -> set[int]:
        return set(self.source.true)

    def _unknown(self, key: Any, what: str) -> sp.Symbol:
        params, name = self.source.params, str(getattr(key, "name", key))
        is_position = isinstance(key, Integral) and 0 <= int(key) < len(params)
        if (position := int(key) if is_position else self._position(name)) is None:
            nuisance = {symbol.name for symbol in self.source.nuisance}
            for symbol in self.source.names.twins:
                if symbol.name == name and nuisance & {name, real_parts(symbol)[0].name}:
                    return symbol
            raise ModelError(
                f"{what} is given for {key}, which is not among the parameters or the nuisance ones"
            )
        if position not in self._true:
            raise ModelError(
                f"{what} is given for {params[position]}, which is outside true_support and so is "
                "known to be null. Add it to true_support"
            )
        return params[position]

    def _position(self, name: str) -> int | None:
        if isinstance(model := self.source.model, LinearModel):
            return model.params.position(name)
        return next((m for m, p in enumerate(self.source.params) if p.name == name), None)

    def _parts(self, given: Any, what: str) -> tuple[sp.Expr, sp.Expr]:
        expr = as_sympy(given, what)
        if not isinstance(expr, sp.Expr) or expr.is_Matrix or expr.has(sp.oo, -sp.oo, sp.zoo):
            raise ModelError(f"{what} must be one finite number or expression, not {given!r}")
        symbols = {symbol for symbol in expr.free_symbols if isinstance(symbol, sp.Symbol)}
        if expr.has(RandomSymbol, SampleSum, ComplexNormal) or any(map(self._is_observed, symbols)):
            raise ModelError(f"{what} must be a function of the parameters, not of data: {given}")
        if self.is_linear:  # whose symbols go by their names
            if vectors := [s for s in symbols if s.name in self.source.vector_names]:
                raise ModelError(
                    f"{vectors[0]} is the whole vector: use problem.params[0] and so on"
                )
            places = {s: self._position(s.name) for s in symbols}
            rule = {s: self.source.params[m] for s, m in places.items() if m is not None}
            expr, symbols = expr.xreplace(rule), {rule.get(s, s) for s in symbols}
        arrays = {array.name for array in expr.atoms(sp.IndexedBase)}
        scalars = [symbol for symbol in symbols if symbol.name not in arrays]
        split = {s: re + sp.I * im for s in scalars if _is_complex(s) for re, im in [real_parts(s)]}
        if not (split or expr.has(sp.I)):
            return exact(expr), sp.S.Zero
        plain = {s: sp.Dummy(real=True) for s in scalars if s not in split and not s.is_real}
        real, imaginary = parts(exact(expr).xreplace(split | plain))
        back = {dummy: symbol for symbol, dummy in plain.items()}
        return real.xreplace(back), sp.S.Zero if is_nothing(imaginary) else imaginary.xreplace(back)

    def _is_observed(self, symbol: sp.Symbol) -> bool:
        if self.is_linear:
            return symbol in self.source.observations
        return symbol.name in self.source.names.observed


def _is_complex(symbol: sp.Symbol) -> bool:
    return bool(symbol.is_complex and not symbol.is_real)
