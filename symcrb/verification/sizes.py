"""Decide a claim about arrays of any length, by writing it out for a few small lengths.

Each entry becomes a symbol, so the search for a counterexample draws the arrays too.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from itertools import product
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.compiler.kernels.arrays import holds_arrays, index_symbols, symbols_of
from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, ModelError
from symcrb.verification import candidates
from symcrb.verification.decision import decide_chain
from symcrb.verification.domain import Domain, read_domain
from symcrb.verification.exact_form import entry_symbol
from symcrb.verification.size_limits import build, require_modest_size, substituted
from symcrb.verification.step import ClaimStep
from symcrb.verification.verdict import Verdict, describe_point

_SIZES = (3, 5, 2, 1, 8, 12)  # the last is for a claim that the others leave undecided
_USUAL, _FEWEST_AGREEING = 5, 2
_PERIOD = 13  # of a longer array's entries, which keeps the symbols few
_MOST_TERMS, _LONGEST_SUM = 20_000, 40
Limits = Mapping[sp.Symbol, tuple[Any, Any]]
Sizes = dict[sp.Symbol, sp.Integer]


def counts_in(steps: Sequence[ClaimStep]) -> list[sp.Symbol]:
    """The symbols that count the terms of a sum. They are whole, however they were declared."""
    limits = (limit for total in _entries(steps).atoms(sp.Sum) for limit in total.limits)
    ends = {end.as_coeff_Add() for limit in limits for end in limit[1:]}
    free = set().union(*(step.symbols for step in steps))
    return sorted({rest for offset, rest in ends if offset.is_Integer and rest in free}, key=str)


def with_short_sums(steps: Sequence[ClaimStep], limits: Limits, assumed: Boolean) -> Limits:
    """Long sums would use up the search, and show nothing new unless the claim has cases."""
    if _entries(steps).has(sp.Piecewise, sp.Min, sp.Max, sp.Abs, sp.Heaviside):
        return limits
    shortened = dict(limits)
    for count in set(counts_in(steps)) - assumed.free_symbols:
        low, high = limits.get(count, (-sp.oo, sp.oo))
        if high is sp.oo and low.is_number:
            shortened[count] = sp.Max(low, -_LONGEST_SUM), sp.Max(low, 0) + _LONGEST_SUM
    return shortened


def _entries(steps: Sequence[ClaimStep]) -> sp.Tuple:
    return sp.Tuple(*(entry for step in steps for entry in step.entries))


@dataclass(frozen=True)
class ArrayClaim:
    steps: Sequence[ClaimStep]
    limits: Limits  # an array's are those of each entry
    condition: Boolean

    def decide(self, seed: int) -> Verdict:
        """The whole search runs at the first size that it can decide, and a part at the others."""
        agreed: list[tuple[Sizes, Verdict]] = []
        verdict = Verdict("undecided", "no small size meets the ranges and assumptions")
        for tried, sizes in enumerate(self._sizes()):
            if tried >= _USUAL and len(agreed) >= _FEWEST_AGREEING:
                break
            writer = _Writer(self._literal_entries())
            written = TimeLimit.CLAIM.require(partial(self._written, sizes, writer), LimitError)
            if written is None:
                continue
            verdict = decide_chain(*written, seed, briefly=bool(agreed))
            verdict = replace(verdict, reading=tuple(self.steps))
            if verdict.status == "refuted":
                verdict = _at_sizes(verdict, sizes, writer.notes)
                if tried >= _USUAL - 1 or not sizes or not _is_degenerate(verdict):
                    return verdict
            if verdict and not (sizes or writer.notes):
                return verdict
            if verdict:
                agreed.append((sizes, replace(verdict, notes=(*verdict.notes, *writer.notes))))
        return _joined(agreed) if agreed else verdict

    def _size_symbols(self) -> list[sp.Symbol]:
        entries = _entries(self.steps)
        totals = filter(holds_arrays, entries.atoms(sp.Sum))
        ends = (end for total in totals for limit in total.limits for end in limit[1:])
        return sorted((symbols_of(*ends) | index_symbols(entries)) & symbols_of(entries), key=str)

    def _labels(self) -> set[sp.Symbol]:
        return {base.label for base in _entries(self.steps).atoms(sp.IndexedBase)}

    def _literal_entries(self) -> dict[sp.Symbol, tuple[str, int]]:
        """Those such as t[2], which are symbols already, with their arrays and first indices."""
        names = "|".join(re.escape(label.name) for label in self._labels())
        symbols = symbols_of(_entries(self.steps), self.condition)
        found = {s: re.fullmatch(rf"({names})_(\d+)(?:_\d+)*", s.name) for s in symbols}
        return {symbol: (match[1], int(match[2])) for symbol, match in found.items() if match}

    def _sizes(self) -> Iterator[Sizes]:
        symbols, seen = self._size_symbols(), []
        limits = {s: ends for s, ends in self.limits.items() if s in symbols}
        whole = sp.And(*(sp.Eq(symbol, sp.floor(symbol)) for symbol in symbols))
        domain = read_domain(symbols, limits, whole)
        least = max((index for _, index in self._literal_entries().values()), default=0)

        def size(symbol: sp.Symbol, wanted: int) -> sp.Integer:
            span = domain.spans.get(form := domain.rule[symbol])
            if span is None:
                return form
            start = max(least, span.low - 1)
            return sp.Integer(round(candidates.fitted(span, Fraction(start + wanted))))

        for turn in range(len(_SIZES)):
            others = (_SIZES[(turn + i) % _USUAL] for i in range(1, len(symbols)))
            sizes = {s: size(s, n) for s, n in zip(symbols, (_SIZES[turn], *others), strict=False)}
            if sizes not in seen:
                seen.append(sizes)
                yield sizes

    def _written(self, sizes: Sizes, writer: "_Writer") -> tuple[list[ClaimStep], Domain] | None:
        """None if the condition rules these sizes out."""

        def written(expr: Any) -> Any:
            return writer.write(substituted(expr, sizes))

        steps = [replace(s, left=written(s.left), right=written(s.right)) for s in self.steps]
        require_modest_size(_entries(steps))
        used = set().union(*(step.symbols for step in steps))
        if bare := sorted(label.name for label in used & self._labels()):
            raise ModelError(f"{bare[0]} is an array, so it needs an index, as in {bare[0]}[k]")
        labels = {label.name: label for label in self._labels()}
        entries = {s: labels[name] for s, name in writer.entries.items() if name in labels}
        limits = {s: self.limits[label] for s, label in entries.items() if label in self.limits}
        for symbol, ends in self.limits.items():
            if symbol not in sizes and symbol not in labels.values():
                limits[symbol] = written(ends[0]), written(ends[1])
        parts = sp.And.make_args(substituted(self.condition, sizes))
        longest = max(writer.longest, 1)
        condition = sp.And(
            *(writer.write(c) for part in parts for c in _for_all(part, entries, longest))
        )
        if condition is sp.false:
            return None
        limits = {s: ends for s, ends in limits.items() if s in used | condition.free_symbols}
        return steps, read_domain(used, limits, condition)


def _for_all(
    condition: Boolean, entries: Mapping[sp.Symbol, sp.Symbol], length: int
) -> Iterator[Boolean]:
    """One on an array, or on its entry at a free index, is on all its entries."""
    if not holds_arrays(condition) and (arrays := symbols_of(condition) & set(entries.values())):
        label = min(arrays, key=str)
        return (condition.xreplace({label: s}) for s, own in entries.items() if own == label)
    free = sorted(index_symbols(condition) & symbols_of(condition), key=str)
    places = product(map(sp.Integer, range(min(length, _PERIOD))), repeat=len(free))
    return (substituted(condition, dict(zip(free, place, strict=True))) for place in places)


class _Writer:
    """Writes out sums, with a symbol for each entry of an array."""

    def __init__(self, literal: Mapping[sp.Symbol, tuple[str, int]]) -> None:
        self.literal = literal
        self.entries = {symbol: array for symbol, (array, _) in literal.items()}
        self.longest = self.terms = 0
        self.write = cache(self._write)

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"the arrays that were tried repeat every {_PERIOD} entries",) * (
            self.longest > _PERIOD
        )

    def _write(self, node: Any) -> Any:
        if isinstance(node, sp.MatrixBase):
            return node.applyfunc(self.write)
        if isinstance(node, sp.Indexed):
            return self._entry(node.base[tuple(map(self.write, node.indices))])
        if isinstance(node, sp.Sum) and all(end.is_Integer for end in node.limits[-1][1:]):
            return self._sum(node)
        args = tuple(map(self.write, node.args))
        return node if args == node.args else build(node.func, *args)

    def _entry(self, entry: sp.Indexed) -> sp.Symbol:
        if not all(index.is_Integer for index in entry.indices):
            raise ModelError(f"cannot check {entry}: an index must be whole, and have a finite sum")
        if (symbol := entry_symbol(entry)) not in self.literal:
            self.longest = max(self.longest, *(int(index) + 1 for index in entry.indices))
            symbol = entry_symbol(entry.base[tuple(sp.Min(i, i % _PERIOD) for i in entry.indices)])
        self.entries[symbol] = entry.base.name
        return symbol

    def _sum(self, total: sp.Sum) -> sp.Expr:
        *inner, (index, first, last) = total.limits
        term = total.func(total.function, *inner) if inner else total.function
        start, stop = sorted((int(first), int(last) + 1))
        self.terms += stop - start
        if self.terms > _MOST_TERMS:
            raise LimitError(
                f"a claim with arrays may have {_MOST_TERMS:,} terms: use a symbol for their number"
            )
        terms = (self.write(substituted(term, {index: sp.Integer(k)})) for k in range(start, stop))
        return (-1 if last < first else 1) * sp.Add(*terms)


def _is_degenerate(refuted: Verdict) -> bool:
    """With fewer members than unknowns a bound is infinite, and a formula for it divides by 0."""
    values = () if refuted.values is None else np.ravel(np.array(refuted.values, dtype=object))
    return not all(map(mpmath.isfinite, values))


def _at_sizes(refuted: Verdict, sizes: Sizes, notes: tuple[str, ...]) -> Verdict:
    def diagnose() -> str | None:
        found = refuted.diagnosis
        return found and f"at {describe_point(sizes)}, {found}" if sizes else found

    point = {**sizes, **(refuted.counterexample or {})}
    return replace(refuted, counterexample=point, diagnose=diagnose, notes=(*refuted.notes, *notes))


def _joined(agreed: Sequence[tuple[Sizes, Verdict]]) -> Verdict:
    """A proof for some sizes is only evidence for the rest."""
    (sizes, first), points = agreed[0], sum(verdict.points for _, verdict in agreed)
    where = "; ".join(describe_point(sizes) for sizes, _ in agreed)
    reason = f"it holds for all the arrays that were tried{', with ' + where if sizes else ''}"
    return replace(first, status="agrees", reason=reason, points=points)
