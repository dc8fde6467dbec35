"""Integrals and sums. Those with one range and one weight are computed together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any

import sympy as sp

from symcrb.compiler.codegen.covariances import Covariance, covariances
from symcrb.compiler.codegen.library.calls import helper
from symcrb.compiler.codegen.library.number import ZERO, Number, is_nan, total
from symcrb.compiler.codegen.library.quadrature import integrate, summed
from symcrb.compiler.codegen.library.running_sums import Summand
from symcrb.compiler.codegen.library.uncertainty import (
    UNDERFLOW,
    error_of,
    exact,
    is_exact,
    with_error,
)
from symcrb.compiler.codegen.logs import has_real_log, wide_factors
from symcrb.compiler.codegen.request import Inexpressible
from symcrb.compiler.kernels.breakpoints import breakpoints, cuts
from symcrb.compiler.kernels.integrand import anchored, replaced
from symcrb.compiler.kernels.logspace import split_log_weight
from symcrb.compiler.kernels.rewrite import rewrite
from symcrb.special import LogSumExp, Phi, ops, phi
from symcrb.special.ops import INF, NAN, Real
from symcrb.special.trace import Value

_ROUGH = (sp.Mod, sp.floor, sp.ceiling, sp.frac, sp.sin, sp.cos, sp.tan, sp.I)
_UNDERFLOWS = 1e6 * UNDERFLOW  # of all the nodes together
_T = sp.Dummy("t", positive=True)
_AS_INTEGRALS: dict[type, Callable[..., sp.Expr]] = {
    sp.besselk: lambda nu, x: sp.Integral(
        sp.exp(-x * sp.cosh(_T)) * sp.cosh(nu * _T), (_T, 0, sp.oo)
    ),
    sp.expint: lambda nu, x: sp.Integral(sp.exp(-x * (1 + _T)) / (1 + _T) ** nu, (_T, 0, sp.oo)),
}
TOTALS = (sp.Integral, sp.Sum, *_AS_INTEGRALS)


@dataclass
class SharedTotals:
    """Each total is `exp(scale)` times the symbol that `parts` gives for its function."""

    discrete: bool
    limit: sp.Tuple
    log_weight: sp.Expr
    scale: sp.Symbol
    parts: dict[sp.Expr, sp.Symbol] = field(default_factory=dict)
    centres: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)  # that its functions subtract

    def traced(self, outer: Any) -> dict[sp.Symbol, Number]:
        """The values of its symbols. `outer` is the `Lowering` of the expression around it."""
        x, lo, hi = self.limit
        free = set().union(*(function.free_symbols for function in self.parts)) - {x}
        symbols = sorted(free, key=sp.default_sort_key)
        for centre, mean in self.centres.items():  # any number would do, so it has no error
            outer.define(centre, exact(outer.real(mean)))
        marks = {mark for function in self.parts for mark in cuts(function, x)}
        nest = {
            "ends": {"lo": outer.real(lo), "hi": outer.real(hi)},
            "cut": [outer.real(mark) for mark in sorted(marks, key=sp.default_sort_key)],
            "known": {symbol.name: outer.real(symbol) for symbol in symbols},
        }
        constant, varying = sp.S.Zero, self.log_weight
        if self._logs_hold():  # then what does not vary need not be computed at each node
            constant, varying = varying.as_independent(x, as_Add=True)

        def at_node(nest: Mapping[str, Any]) -> Summand:
            known = {symbol: nest["known"][symbol.name] for symbol in symbols}
            return self._term(varying, outer, known, nest["anchor"], nest["offset"])

        def whole(nest: Mapping[str, Any]) -> dict[str, Any]:
            example = {"anchor": Value(), "offset": Value(), "known": nest["known"]}
            doc = "Its values at anchor + offset, each as exp(log_weight) * value."
            call = helper("summand" if self.discrete else "integrand", doc, at_node, example)

            def f(anchor: Real, offset: Real, error: Real) -> Summand:
                return call(
                    {**example, "anchor": exact(anchor), "offset": with_error(offset, error)}
                )

            count = sum(1 + function.has(sp.I) for function in self.parts)
            given = (f, count, nest["ends"]["lo"], nest["ends"]["hi"], nest["cut"])
            scale, sums, errors = (
                summed(*given, smooth=self._is_smooth()) if self.discrete else integrate(*given)
            )
            errors = [error + _UNDERFLOWS for error in errors]
            return {"log_scale": exact(scale), "scaled": list(map(with_error, sums, errors))}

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

    def _term(
        self, weight: sp.Expr, outer: Any, known: dict[Any, Real], anchor: Real, offset: Real
    ) -> Summand:
        x, a, d = self.limit[0], sp.Dummy("anchor", real=True), sp.Dummy("offset", real=True)
        place = known | {a: anchor, d: offset, x: anchor + offset}
        inner = outer.inside(place)

        def value(expr: sp.Expr, lowering: Any = inner) -> Number:
            return lowering.number(expr if self.discrete else anchored(expr, x, a, d))

        def terms(form: Callable[[sp.Expr], sp.Expr], lowering: Any) -> list[Real]:
            return [
                part for f in self.parts for part in value(form(f), lowering)[: 1 + f.has(sp.I)]
            ]

        in_logs = value(weight).re, terms(lambda f: split_log_weight(f)[1], inner)
        log_weight, rests = ops.branch(
            not self._logs_hold() and is_nan(in_logs[0]),
            lambda: (ZERO, terms(lambda f: f, outer.inside(place))),
            lambda: in_logs,
        )
        errors, doubt = list(map(error_of, rests)), error_of(log_weight)
        doubt = ops.select(log_weight > -INF, doubt, ops.select(doubt < 1e-3, 0.0, NAN))
        if not self.discrete and not breakpoints(sp.Tuple(*self.parts), x).is_mixture:
            # Within rounding of a cut, a pole there has no bound. All of that sliver is in doubt.
            blurred = (abs(offset) < 1e-14 * abs(anchor)) & (log_weight > -INF)
            doubt = ops.select(blurred & ~(doubt < INF), 1.0, doubt)
            pairs = zip(errors, rests, strict=True)
            errors = [ops.select(blurred & ~(e < INF), abs(rest), e) for e, rest in pairs]
        # A weight with no error bound passes for an overflow only towards 0 or infinity.
        doubt = ops.select((abs(offset) < abs(anchor)) & ~(doubt < INF), 1e300, doubt)
        signs = _peak_indicators(list(self.parts), x)
        shapes, edges, phases = ([value(sign).re for sign in kind] for kind in signs)
        shapes = [ops.select((s <= -INF) & is_exact(s), NAN, s) for s in shapes]  # a part is absent
        swing = total(abs(value(extreme).re - log_weight) for extreme in _at_extremes(weight, x))
        return Summand(log_weight, doubt, rests, errors, shapes, edges, phases, swing)


def separated(expr: sp.Basic) -> tuple[sp.Basic, dict[sp.Symbol, SharedTotals]]:
    """`expr` with symbols for its totals, and the group of each symbol.

    The scale of a group cancels from a ratio of its totals, which may each underflow.
    """
    groups: dict[Any, SharedTotals] = {}
    forms: dict[sp.Basic, sp.Basic] = {}
    centres: dict[sp.Expr, sp.Symbol] = {}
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
            if node.is_Add and (found := covariances(node)):
                used = {term for covariance in found for term in covariance.terms}
                others = (replaced(term, forms) for term in node.args if term not in used)
                forms[node] = sp.Add(*others, *map(centred, found))

    def centred(covariance: Covariance) -> sp.Expr:
        """A first pass finds the means, and a second one integrates about them."""
        means = [replaced(moment / covariance.mass, forms) for moment in covariance.moments]
        for mean in means:
            centres.setdefault(mean, sp.Dummy(f"centre{len(centres)}", real=True))
        own = {centres[mean]: mean for mean in means}
        value = covariance.about([centres[m] for m in means], partial(stand_in, centres=own))
        return replaced(covariance.factor, forms) * value

    def stand_in(total: sp.Expr, centres: Mapping[sp.Symbol, sp.Expr] = {}) -> sp.Expr:
        function, (limit, *others) = total.function, total.limits
        if others or len(limit) != 3 or function.has(sp.DiracDelta):
            raise Inexpressible(total, "it must have one variable, two limits and no DiracDelta")
        key = (isinstance(total, sp.Sum), limit, split_log_weight(function)[0])
        scale = sp.Dummy(f"scale{len(groups)}", real=True)
        group = groups.setdefault((key, bool(centres)), SharedTotals(*key, scale))
        group.centres.update(centres)
        part = group.parts.setdefault(function, sp.Dummy(f"{group.scale.name}_{len(group.parts)}"))
        return part * sp.exp(group.scale)

    visit(expr)
    owners = {s: group for group in groups.values() for s in (group.scale, *group.parts.values())}
    return (replaced(expr, forms) if forms else expr), owners


_STEPS = (Phi, phi, sp.erf, sp.erfc, sp.tanh, sp.cosh, sp.atan)


def _peak_indicators(functions: Sequence[sp.Expr], x: sp.Symbol) -> list[list[sp.Expr]]:
    """What can show a narrow peak that no cut marks.

    These are logs whose maxima are peaks or steep steps, functions whose zeros are jumps, and
    the phases of waves.
    """
    whole = sp.Tuple(*functions)
    shapes = {split_log_weight(term)[0] for node in whole.atoms(sp.Add) for term in node.args}
    shapes |= {term for node in whole.atoms(LogSumExp) for term in node.args}
    shapes |= {
        -(node.args[0] ** 2) for node in whole.atoms(*_STEPS) if _has_no_cuts(node.args[0], x)
    }
    edges = {node.args[0] for node in whole.atoms(sp.sign, sp.Heaviside)}
    for node in whole.atoms(sp.Rel, sp.Max, sp.Min):
        sides = [arg for arg in node.args if not arg.is_infinite]
        edges |= {a - b for a, b in combinations(sides, 2)}
    shapes = {shape for shape in shapes if _has_no_cuts(shape, x)}
    edges = {e for e in edges if breakpoints(sp.Tuple(sp.sign(e, evaluate=False)), x).searched}
    phases = {wave.args[0] for wave in _waves(whole, x)}
    return [sorted(kind, key=sp.default_sort_key) for kind in (shapes, edges, phases)]


def _at_extremes(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """The expression with each sine or cosine in turn at its crest, and at its trough."""
    sizes = (sp.UnevaluatedExpr(1), sp.UnevaluatedExpr(-1))
    return [replaced(expr, {wave: size}) for wave in _waves(expr, x) for size in sizes]


def _waves(expr: sp.Basic, x: sp.Symbol) -> list[sp.Expr]:
    return sorted((w for w in expr.atoms(sp.sin, sp.cos) if w.has_free(x)), key=sp.default_sort_key)


def _has_no_cuts(part: sp.Expr, x: sp.Symbol) -> bool:
    """Cuts are put at the zeros and the vertices of polynomials up to degree 2."""
    return _degree(part, x) > 2


def _degree(part: sp.Expr, x: sp.Symbol) -> float:
    if not part.has_free(x):
        return 0
    if part == x:
        return 1
    degrees = [_degree(arg, x) for arg in part.args if isinstance(arg, sp.Expr)]
    if part.is_Add or isinstance(part, sp.Abs):
        return max(degrees)
    if part.is_Mul:
        return sum(degrees)
    return 2 * degrees[0] if part.is_Pow and part.exp == 2 else float("inf")
