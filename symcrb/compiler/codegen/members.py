"""Arrays' entries, and the sums that run over them. Sums with one range share a loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any

import sympy as sp

from symcrb.compiler.codegen.library.arrays import Array, sum_over
from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import ZERO, Number, is_zero
from symcrb.compiler.codegen.library.uncertainty import is_exact
from symcrb.compiler.codegen.request import Inexpressible
from symcrb.compiler.kernels.binding import is_complex
from symcrb.compiler.kernels.integrand import replaced
from symcrb.compiler.kernels.rewrite import rewrite
from symcrb.special import InverseTrace, ops
from symcrb.special.ops import NAN, Real

Parts = tuple[sp.Symbol, ...]  # for a real part, and for an imaginary one if there may be one
Found = dict[sp.Symbol, Number]
_BINDING = (sp.Sum, sp.Integral, sp.Product)


@dataclass
class _Loop:
    limit: sp.Tuple
    terms: dict[sp.Expr, Parts] = field(default_factory=dict)


class ArrayEntries:
    """Puts symbols in their place, so that the rest of the `lowering` sees only real scalars."""

    def __init__(self, lowering: Any, arrays: Mapping[str, Array]) -> None:
        self.lowering, self.arrays = lowering, arrays
        self.pending: dict[sp.Symbol, Callable[[], Found]] = {}
        self._depths: dict[sp.Basic, int] = {}  # how many loops must run, in turn, to find each

    def separated(self, expr: sp.Basic) -> sp.Basic:
        loops: dict[tuple[sp.Tuple, int], _Loop] = {}
        forms: dict[tuple[sp.Basic, frozenset[sp.Symbol]], sp.Basic] = {}

        def visit(node: sp.Basic, bound: frozenset[sp.Symbol]) -> sp.Basic:
            if (node, bound) not in forms:
                forms[node, bound] = form(node, bound)
            return forms[node, bound]

        def form(node: sp.Basic, bound: frozenset[sp.Symbol]) -> sp.Basic:
            if isinstance(node, sp.Indexed):
                if bound and node.free_symbols & bound:
                    return node
                return visit(node, frozenset()) if bound else _joined(self._entry(node))
            if node.is_Symbol and node not in bound and is_complex(node):
                return _joined(self._entry(node))
            if isinstance(node, sp.Product) and node.has(sp.Indexed):
                if (factors := rewrite(node)) is None:
                    raise Inexpressible(node, "generated code has no long product: sum the logs")
                return visit(factors, bound)
            if _runs_over_members(node) and not node.free_symbols & bound:
                return visit(node, frozenset()) if bound else _joined(summed(node))
            own = node.variables if isinstance(node, _BINDING) else ()
            found = replaced(node, {arg: visit(arg, bound.union(own)) for arg in node.args})
            if own and not bound and found.has(sp.Indexed):
                raise Inexpressible(node, "an array may be read only in a finite sum, or outside")
            return found

        def summed(total: sp.Sum) -> Parts:
            *inner, (index, first, last) = total.limits
            term = sp.Sum(total.function, *inner) if inner else total.function
            term = visit(term, frozenset([index]))  # what does not vary is found before the loop
            limit = sp.Tuple(index, visit(first, frozenset()), visit(last, frozenset()))
            depth = 1 + max(self._depths.get(s, 0) for s in sp.Tuple(term, limit).atoms())
            loop = loops.setdefault((limit, depth), _Loop(limit))
            if term not in loop.terms:
                loop.terms[term] = self._parts("total", total, lambda: self._looped(loop))
                self._depths.update(dict.fromkeys(loop.terms[term], depth))
            return loop.terms[term]

        return visit(expr, frozenset())

    def _parts(self, name: str, node: sp.Expr, find: Callable[[], Found]) -> Parts:
        name = f"{name}{len(self.pending)}"
        parts: Parts
        if may_be_complex(node):
            parts = (sp.Dummy(f"{name}_re", real=True), sp.Dummy(f"{name}_im", real=True))
        else:
            signs = {} if isinstance(node, sp.Sum) else node.assumptions0
            parts = (sp.Dummy(name, **signs | {"real": True}),)
        self.pending.update(dict.fromkeys(parts, find))
        return parts

    def _entry(self, node: sp.Indexed | sp.Symbol) -> Parts:
        def find() -> Found:
            indices = self.lowering.prepared(sp.Tuple(*getattr(node, "indices", ())))
            name = node.base.name if isinstance(node, sp.Indexed) else node.name
            value = self.arrays[name].entry(list(map(self.lowering.real, indices)))
            return {part: Number(x) for part, x in zip(parts, value, strict=False)}

        parts = self._parts("entry", node, find)
        return parts

    def _looped(self, loop: _Loop) -> Found:
        outer, (index, *ends) = self.lowering, loop.limit
        terms = sp.Tuple(*loop.terms)
        held = (s for s in terms.free_symbols - {index} if s.is_Symbol)
        symbols = sorted((s for s in held if s.name not in self.arrays), key=sp.default_sort_key)
        known = {symbol: outer.real(symbol) for symbol in symbols}
        owners: list[sp.Symbol] = []

        def at(place: Real) -> list[Real]:
            inner = outer.for_member(known | {index: named(place, index.name)})
            found = []
            for term, parts in zip(inner.prepared(terms), loop.terms.values(), strict=True):
                value = inner.number(term) if len(parts) == 2 else [inner.real(term)]
                pairs = [pair for pair in zip(parts, value, strict=True) if not is_zero(pair[1])]
                owners.extend(part for part, _ in pairs)
                found += [x for _, x in pairs]
            return found

        first, last = map(outer.real, outer.prepared(sp.Tuple(*ends)))
        sums = _over_whole_range(first, last, at)
        zeros = {part: Number(ZERO) for parts in loop.terms.values() for part in parts}
        return zeros | dict(zip(owners, map(Number, sums), strict=True))


def _over_whole_range(first: Real, last: Real, at: Callable[[Real], list[Real]]) -> Sequence[Real]:
    tests = [test for x in (first, last) for test in (ops.is_whole(x), is_exact(x), abs(x) < 1e8)]
    usable = reduce(and_, tests) & (last >= first - 1)
    first, last = ops.select(usable, (first, last), (ZERO, -1.0))
    sums = sum_over(first, last, at)
    return [ops.select(usable, total, NAN) for total in sums]


def _runs_over_members(node: sp.Basic) -> bool:
    """Other sums have an adaptive algorithm, which can neither read arrays nor nest."""
    if not isinstance(node, sp.Sum) or sp.Tuple(*node.limits).has(sp.oo, -sp.oo):
        return False
    if any(entry.has(*node.variables) for entry in node.function.atoms(sp.Indexed)):
        return True
    inner = node.function.atoms(sp.Sum, sp.Integral)
    nests = len(node.limits) > 1 or any(
        isinstance(total, sp.Integral) or rewrite(total) is None for total in inner
    )
    return nests and rewrite(node) is None


def may_be_complex(expr: sp.Basic) -> bool:
    if isinstance(expr, InverseTrace | sp.re | sp.im | sp.Abs | sp.arg):
        return False
    if isinstance(expr, sp.Indexed):
        return is_complex(expr.base.label)
    if expr.is_Symbol:
        return is_complex(expr)
    return expr is sp.I or any(map(may_be_complex, expr.args))


def _joined(parts: Parts) -> sp.Expr:
    return parts[0] + sp.I * parts[1] if len(parts) == 2 else parts[0]
