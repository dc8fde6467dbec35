"""Laws and regions with arrays in them, put in the plain symbols that the checks work with."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.index_sums import entry_symbols
from symcrb.algebra.terms import terms
from symcrb.compiler.kernels import Program, symbols_of
from symcrb.errors import LimitError
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.rows import MEMBER
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.formula.sums import is_varied, sums_of
from symcrb.moments.quadrature.special_points import Values

_BLOCK = 1 << 16  # members times points
_MOST_MEMBERS = 10**8


class Needed(NamedTuple):
    symbols: set[sp.Symbol]
    linear: bool  # in the index, so that the first and last members speak for the rest


def has_entries(observation: Observation) -> bool:
    varies = isinstance(observation, Repeated) and observation.varies
    return varies or any(isinstance(symbol, sp.Indexed) for symbol in observation.single.inputs)


class Entries:
    """An observation, or a sample's generic member, with a symbol for each entry of an array."""

    def __init__(self, observation: Observation) -> None:
        law, self.index, self.size = observation.single, None, sp.S.One
        if isinstance(observation, Repeated):
            self.index, self.size = observation.index, observation.size
        whole = sp.Tuple(law.formulas, *(condition for condition, _ in law.constraints))
        self.entries = entry_symbols(whole, law.symbols)
        law = law.xreplace(self.entries)
        doubtful = tuple(c for c in law.constraints if not _always_holds(c.condition))
        self.law = replace(law, constraints=doubtful)  # type: ignore[type-var]

    def blocks(self, values: Values, needed: Needed) -> Iterator[Values]:
        """With the entries' values too, and a last axis that runs over some of the members."""
        sized = self.index is not None and self.size.free_symbols <= values.keys()
        known = {*values, self.index} if sized else set(values)
        wanted = (pair for pair in self.entries.items() if pair[1] in needed.symbols)
        entries = {node: symbol for node, symbol in wanted if symbols_of(node) <= known}
        used = symbols_of(*entries)
        if not sized or self.index not in used | needed.symbols:
            yield {**values, **_evaluated(entries, values)}
            return
        symbols = (used | needed.symbols | self.size.free_symbols) & values.keys()
        given = {symbol: values[symbol][..., None] for symbol in symbols}
        last = _evaluated({self.size - 1: MEMBER}, given)[MEMBER]
        count, points = int(last.max(initial=0)) + 1, np.broadcast(0, *given.values()).size
        if count * points > _BLOCK and needed.linear and self.index not in used:
            places: Iterable[np.ndarray] = [np.array([0.0, count])]
        elif count > _MOST_MEMBERS:
            raise LimitError(f"each of {count:.3g} members needs checking, and the limit is 1e8")
        else:
            step = max(_BLOCK // max(points, 1), 1)
            places = (
                np.arange(i, min(i + step, count), dtype=float) for i in range(0, count, step)
            )
        for place in places:
            block = {**given, **dict.fromkeys([self.index, MEMBER], np.minimum(place, last))}
            yield {**block, **_evaluated(entries, block)}


def _always_holds(condition: Boolean) -> bool:
    """As that a logistic function is at most 1, which would cost as much to check as the FIM."""
    if not isinstance(condition, sp.Ge | sp.Le | sp.Gt | sp.Lt):
        return False
    margin = sp.together(condition.gts - condition.lts)
    return bool(
        margin.is_nonnegative if isinstance(condition, sp.Ge | sp.Le) else margin.is_positive
    )


def _evaluated(named: Mapping[sp.Expr, sp.Symbol], values: Values) -> dict[sp.Symbol, np.ndarray]:
    if not named:
        return {}
    program = _program(tuple(named))
    found = program.plain(*(values[symbol] for symbol in program.args))
    return dict(zip(named.values(), map(np.asarray, found), strict=True))


@lru_cache(maxsize=256)
def _program(outputs: tuple[sp.Expr, ...]) -> Program:
    return Program(outputs, sorted(symbols_of(*outputs), key=str))


def with_plain_sum(
    regions: Mapping[str, Boolean], observations: Sequence[Observation]
) -> tuple[Mapping[str, Boolean], Sequence[Observation]] | None:
    """One indexed sum as a variable of its own. None if the values that it takes are not known."""
    whole = sp.Tuple(*regions.values())
    used = [o for o in observations if whole.free_symbols.intersection(o.symbols)]
    varied = [
        (o, sums_of(o, whole)) for o in used if isinstance(o, Repeated) and is_varied(o, whole)
    ]
    laws = [o for o in used if o not in dict(varied)]
    for sample, (total, *others) in varied:
        if others or (ends := _range_of(total, sample.copy)) is None:
            return None
        symbol = sp.Symbol(str(total), real=True)
        whole = whole.xreplace({total: symbol})
        laws.append(Scalar(symbol, sp.S.One, sp.S.Zero, *ends))
    domains = (
        sp.Tuple(o.single.lo, o.single.hi, o.single.occurs)
        for o in laws
        if isinstance(o.single, Scalar)
    )
    if sp.Tuple(whole, *domains).has(sp.Indexed):
        return None
    return dict(zip(regions, whole, strict=True)), laws


def _range_of(total: SampleSum, law: Observation) -> tuple[sp.Expr, sp.Expr, bool] | None:
    """Its ends, and whether it is a count: for a linear form, a sum of squares or a total."""
    if isinstance(law, Scalar) and (law.occurs is not sp.true or law.hi.is_finite):
        return None
    if isinstance(law, Scalar) and law.lo.is_finite:
        return (law.lo, sp.oo, law.discrete) if (total.body, law.lo) == (law.symbol, 0) else None
    if getattr(law, "discrete", False):
        return None
    if degree(total.body, set(law.symbols)) == 1:
        return -sp.oo, sp.oo, False
    squares = terms(total.body, *law.symbols).keys() <= {x**2 for x in law.symbols}
    return (sp.S.Zero, sp.oo, False) if squares and total.body.is_nonnegative else None
