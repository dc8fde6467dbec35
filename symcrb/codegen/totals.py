"""Integrals and sums. Those with one range and one weight are computed together."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from symcrb.codegen.library.calls import helper
from symcrb.codegen.library.number import ZERO, Number, is_nan
from symcrb.codegen.library.quadrature import integrate
from symcrb.codegen.library.series import summed
from symcrb.codegen.logs import has_real_log, wide_factors
from symcrb.codegen.refusal import Inexpressible
from symcrb.kernels.integrand import anchored, replaced
from symcrb.kernels.landmarks import cuts
from symcrb.kernels.logspace import split_log_weight
from symcrb.kernels.rewrite import rewrite
from symcrb.special import ops
from symcrb.special.ops import Real
from symcrb.special.trace import Value

_ROUGH = (sp.Mod, sp.floor, sp.ceiling, sp.frac, sp.sin, sp.cos, sp.tan, sp.I)
_T = sp.Dummy("t", positive=True)
_AS_INTEGRALS: dict[type, Callable[..., sp.Expr]] = {
    sp.besselk: lambda nu, x: sp.Integral(
        sp.exp(-x * sp.cosh(_T)) * sp.cosh(nu * _T), (_T, 0, sp.oo)
    ),
    sp.expint: lambda nu, x: sp.Integral(sp.exp(-x * (1 + _T)) / (1 + _T) ** nu, (_T, 0, sp.oo)),
}
TOTALS = (sp.Integral, sp.Sum, *_AS_INTEGRALS)


@dataclass
class Group:
    """Each total is `exp(scale)` times the symbol that `parts` gives for its function."""

    discrete: bool
    limit: sp.Tuple
    log_weight: sp.Expr
    scale: sp.Symbol
    parts: dict[sp.Expr, sp.Symbol] = field(default_factory=dict)

    def traced(self, outer: Any) -> dict[sp.Symbol, Number]:
        """The values of its symbols. `outer` is the `Lowering` of the expression around it."""
        x, lo, hi = self.limit
        free = set().union(*(function.free_symbols for function in self.parts)) - {x}
        symbols = sorted(free, key=sp.default_sort_key)
        marks = {mark for function in self.parts for mark in cuts(function, x)}
        nest = {
            "ends": {"lo": outer.real(lo), "hi": outer.real(hi)},
            "cut": [outer.real(mark) for mark in sorted(marks, key=sp.default_sort_key)],
            "known": {symbol.name: outer.real(symbol) for symbol in symbols},
        }
        constant, varying = sp.S.Zero, self.log_weight
        if self._logs_hold():  # then what does not vary need not be computed at each node
            constant, varying = varying.as_independent(x, as_Add=True)

        def at_node(nest: Mapping[str, Any]) -> dict[str, Any]:
            known = {symbol: nest["known"][symbol.name] for symbol in symbols}
            return self._terms(varying, outer, known, nest["anchor"], nest["offset"])

        def whole(nest: Mapping[str, Any]) -> dict[str, Any]:
            example = {"anchor": Value(), "offset": Value(), "known": nest["known"]}
            doc = "Its values at anchor + offset, each as exp(log_weight) * term."
            call = helper("summand" if self.discrete else "integrand", doc, at_node, example)

            def f(anchor: Real, offset: Real) -> tuple[Real, list[Real]]:
                found = call({**example, "anchor": anchor, "offset": offset})
                return found["log_weight"], found["term"]

            count = sum(1 + function.has(sp.I) for function in self.parts)
            given = (f, count, nest["ends"]["lo"], nest["ends"]["hi"], nest["cut"])
            scale, *sums = (
                summed(*given, smooth=self._is_smooth()) if self.discrete else integrate(*given)
            )
            return {"log_scale": scale, "scaled": sums}

        name = "sums" if self.discrete else "integrals"
        doc = f"Adaptive {name} from lo to hi, each as exp(log_scale) * scaled."
        found = helper(name, doc, whole, nest)(nest)
        sums = iter(found["scaled"])
        return {self.scale: Number(found["log_scale"] + outer.real(constant))} | {
            symbol: Number(next(sums), next(sums) if function.has(sp.I) else ZERO)
            for function, symbol in self.parts.items()
        }

    def _logs_hold(self) -> bool:
        return all(has_real_log(factor) for part in self.parts for factor in wide_factors(part))

    def _is_smooth(self) -> bool:
        def alternates(power: sp.Pow) -> bool:
            return bool(power.base.is_negative) and power.exp.has(self.limit[0])

        return not any(f.has(*_ROUGH) or any(map(alternates, f.atoms(sp.Pow))) for f in self.parts)

    def _terms(
        self, weight: sp.Expr, outer: Any, known: dict[Any, Real], anchor: Real, offset: Real
    ) -> dict[str, Any]:
        x, a, d = self.limit[0], sp.Dummy("anchor", real=True), sp.Dummy("offset", real=True)
        inner = outer.inside(known | {a: anchor, d: offset, x: anchor + offset})

        def value(expr: sp.Expr) -> Number:
            return inner.number(expr if self.discrete else anchored(expr, x, a, d))

        def terms(form: Callable[[sp.Expr], sp.Expr]) -> list[Real]:
            return [part for f in self.parts for part in value(form(f))[: 1 + f.has(sp.I)]]

        log_weight, rests = value(weight).re, terms(lambda f: split_log_weight(f)[1])
        if not self._logs_hold():
            direct = (ZERO, terms(lambda f: f))
            log_weight, rests = ops.select(is_nan(log_weight), direct, (log_weight, rests))
        return {"log_weight": log_weight, "term": rests}


def separated(expr: sp.Basic) -> tuple[sp.Basic, dict[sp.Symbol, Group]]:
    """`expr` with symbols for its totals, and the group of each symbol.

    The scale of a group cancels from a ratio of its totals, which may each underflow.
    """
    groups: dict[Any, Group] = {}
    forms: dict[sp.Basic, sp.Basic] = {}
    seen: set[sp.Basic] = set()

    def visit(node: sp.Basic) -> None:
        if node in seen:
            return
        seen.add(node)
        if type(node) in _AS_INTEGRALS:
            forms[node] = stand_in(_AS_INTEGRALS[type(node)](*node.args))
        elif isinstance(node, sp.Sum | sp.Product) and (written := rewrite(node)) is not None:
            visit(written)
            forms[node] = replaced(written, forms)
        elif isinstance(node, sp.Integral | sp.Sum):
            forms[node] = stand_in(node)
        elif isinstance(node, sp.Derivative | sp.Subs | sp.Product):  # these bind variables
            forms[node] = node
        else:
            for arg in node.args:
                visit(arg)

    def stand_in(total: sp.Expr) -> sp.Expr:
        function, (limit, *others) = total.function, total.limits
        if others or len(limit) != 3 or function.has(sp.DiracDelta):
            raise Inexpressible(total, "it must have one variable, two limits and no DiracDelta")
        key = (isinstance(total, sp.Sum), limit, split_log_weight(function)[0])
        group = groups.setdefault(key, Group(*key, sp.Dummy(f"scale{len(groups)}", real=True)))
        part = group.parts.setdefault(function, sp.Dummy(f"{group.scale.name}_{len(group.parts)}"))
        return part * sp.exp(group.scale)

    visit(expr)
    owners = {s: group for group in groups.values() for s in (group.scale, *group.parts.values())}
    return (replaced(expr, forms) if forms else expr), owners
