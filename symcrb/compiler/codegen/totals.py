"""Integrals and sums. Those with one range and one weight are computed together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.codegen.covariances import Covariance, covariances
from symcrb.compiler.codegen.forms import Step, has_real_log, lowered, wide_factors
from symcrb.compiler.codegen.library.calls import helper
from symcrb.compiler.codegen.library.linalg import in_rows, inverse_traces
from symcrb.compiler.codegen.library.number import ZERO, Number, plus
from symcrb.compiler.codegen.library.quadrature import integrate, summed
from symcrb.compiler.codegen.library.running_sums import Summand, added_up
from symcrb.compiler.codegen.members import may_be_complex, runs_over_members
from symcrb.compiler.codegen.request import Inexpressible, distinct_parts
from symcrb.compiler.codegen.steps import printed, require_small
from symcrb.compiler.kernels.arrays import holds_arrays, symbols_of
from symcrb.compiler.kernels.breakpoints import breakpoints, cuts
from symcrb.compiler.kernels.integrand import anchored, replaced
from symcrb.compiler.kernels.logspace import split_log_weight
from symcrb.compiler.kernels.rewrite import rewrite
from symcrb.compiler.kernels.tape import Tape
from symcrb.special import InverseTrace, LogSumExp, Phi, ops, phi, trace
from symcrb.special.approx import SMALLEST, Approx
from symcrb.special.ops import INF, NAN, Real
from symcrb.special.trace import Value

_ROUGH = (sp.Mod, sp.floor, sp.ceiling, sp.frac, sp.sin, sp.cos, sp.tan)
_UNDERFLOWS = 2e6 * SMALLEST  # of all the nodes together
_T = sp.Dummy("t", positive=True)
_AS_INTEGRALS: dict[type, Callable[..., sp.Expr]] = {
    sp.besselk: lambda nu, x: sp.Integral(
        sp.exp(-x * sp.cosh(_T)) * sp.cosh(nu * _T), (_T, 0, sp.oo)
    ),
    sp.expint: lambda nu, x: sp.Integral(sp.exp(-x * (1 + _T)) / (1 + _T) ** nu, (_T, 0, sp.oo)),
}
_TOTALS = (sp.Integral, sp.Sum, *_AS_INTEGRALS)


@dataclass
class _SharedTotals:
    """Each total is `exp(scale)` times the symbols that `parts` gives for its function."""

    discrete: bool
    limit: sp.Tuple
    log_weight: sp.Expr
    scale: sp.Symbol
    parts: dict[sp.Expr, list[sp.Symbol]] = field(default_factory=dict)  # real, and imaginary
    centres: dict[sp.Symbol, sp.Expr] = field(default_factory=dict)  # that its functions subtract

    def results(self) -> dict[sp.Symbol, sp.Expr]:
        """What its symbols stand for: the results of one step."""
        x, lo, hi = self.limit
        symbols = sorted(symbols_of(*self.parts) - {x}, key=sp.default_sort_key)
        marks = sorted({mark for f in self.parts for mark in cuts(f, x)}, key=sp.default_sort_key)
        constant, varying = sp.S.Zero, self.log_weight
        if self._logs_hold():  # then what does not vary need not be computed at each node
            constant, varying = varying.as_independent(x, as_Add=True)
        step = Step(partial(self._found, symbols, varying))
        centres = {centre: _CHOSEN.result(0, [mean]) for centre, mean in self.centres.items()}
        operands = [replaced(part, dict(centres)) for part in (constant, lo, hi, *symbols, *marks)]
        own = [self.scale, *(symbol for part in self.parts.values() for symbol in part)]
        return {symbol: step.result(i, operands) for i, symbol in enumerate(own)}

    def _found(self, symbols: list[sp.Symbol], weight: sp.Expr, *operands: Number) -> list[Number]:
        constant, lo, hi, *rest = operands
        if not all(operand.is_real for operand in (constant, lo, hi)):
            raise Inexpressible(self.limit, "the limits and the weight of an integral must be real")
        nest = {
            "ends": {"lo": lo.re, "hi": hi.re},
            "cut": [mark.re for mark in rest[len(symbols) :]],
            "known": {symbol.name: x for symbol, x in zip(symbols, rest, strict=False)},
        }

        def at_node(nest: Mapping[str, Any]) -> Summand:
            known = {symbol: nest["known"][symbol.name] for symbol in symbols}
            return self._term(weight, known, nest["anchor"], nest["offset"])

        def whole(nest: Mapping[str, Any]) -> dict[str, Any]:
            offset = Approx(Value(), 0.0, Value())
            example = {"anchor": Value(), "offset": offset, "known": nest["known"]}
            doc = "Its values at anchor + offset, each as exp(log_weight) * value."
            call = helper("summand" if self.discrete else "integrand", doc, at_node, example)

            def f(anchor: Real, offset: Real, error: Real) -> Summand:
                return call({**example, "anchor": anchor, "offset": Approx(offset, 0.0, error)})

            count = sum(map(len, self.parts.values()))
            given = (f, count, nest["ends"]["lo"], nest["ends"]["hi"], nest["cut"])
            scale, sums, errors = (
                summed(*given, smooth=self._is_smooth()) if self.discrete else integrate(*given)
            )
            pairs = zip(sums, errors, strict=True)
            return {
                "log_scale": scale,
                "scaled": [Approx(x, 0.0, e + _UNDERFLOWS) for x, e in pairs],
            }

        name = "sums" if self.discrete else "integrals"
        doc = f"Adaptive {name} from lo to hi, each as exp(log_scale) * scaled."
        found = helper(name, doc, whole, nest)(nest)
        return list(map(Number, [plus(Approx(found["log_scale"]), constant.re), *found["scaled"]]))

    def _logs_hold(self) -> bool:
        return all(has_real_log(factor) for part in self.parts for factor in wide_factors(part))

    def _is_smooth(self) -> bool:
        def alternates(power: sp.Pow) -> bool:
            return bool(power.base.is_negative) and power.exp.has(self.limit[0])

        return not any(
            f.has(*_ROUGH) or may_be_complex(f) or any(map(alternates, f.atoms(sp.Pow)))
            for f in self.parts
        )

    def _term(
        self, weight: sp.Expr, known: dict[Any, Number], anchor: Real, step: Approx
    ) -> Summand:
        x, a, d = self.limit[0], sp.Dummy("anchor", real=True), sp.Dummy("offset", real=True)
        place = {a: Approx(anchor), d: step, x: plus(Approx(anchor), step)}
        known, offset = known | {s: Number(value) for s, value in place.items()}, step.value

        def values(*groups: Sequence[sp.Expr]) -> list[list[Number]]:
            exprs = [e if self.discrete else anchored(e, x, a, d) for e in trace.leaves(groups)]
            found = iter(printed(lowered(exprs, list(known), _not_nested), list(known.values())))
            return [[next(found) for _ in group] for group in groups]

        def in_parts(numbers: Sequence[Number]) -> list[Approx]:
            pairs = zip(numbers, self.parts.values(), strict=True)
            return [part for number, symbols in pairs for part in number[: len(symbols)]]

        rests = [split_log_weight(function)[1] for function in self.parts]
        (in_logs, *extremes), numbers, *signs = values(
            [weight, *_at_extremes(weight, x)], rests, *_peak_indicators(list(self.parts), x)
        )
        log, terms = ops.branch(
            not self._logs_hold() and np.isnan(in_logs.re.value),
            lambda: (ZERO, in_parts(*values(list(self.parts)))),
            lambda: (in_logs.re, in_parts(numbers)),
        )
        log_weight, doubt = log.leaves()
        rests, errors = [term.value for term in terms], [term.error() for term in terms]
        doubt = ops.select(log_weight > -INF, doubt, ops.select(doubt < INF, 0.0, NAN))
        if not self.discrete and not breakpoints(sp.Tuple(*self.parts), x).is_mixture:
            # Within rounding of a cut, a pole there has no bound. All of that sliver is in doubt.
            blurred = (abs(offset) < 1e-14 * abs(anchor)) & (log_weight > -INF)
            doubt = ops.select(blurred & ~(doubt < INF), 1.0, doubt)
            pairs = zip(errors, rests, strict=True)
            errors = [ops.select(blurred & ~(e < INF), abs(rest), e) for e, rest in pairs]
        # A weight with no error bound passes for an overflow only towards 0 or infinity.
        doubt = ops.select((abs(offset) < abs(anchor)) & ~(doubt < INF), 1e300, doubt)
        edges, phases = ([sign.re.value for sign in kind] for kind in signs[1:])
        for edge in edges:  # past an overflow, its side is unknown
            errors = [ops.select(np.isinf(edge), INF, error) for error in errors]
        shapes = [  # a part whose log is truly -inf is absent
            ops.select((shape.value <= -INF) & (shape.error() < INF), NAN, shape.value)
            for shape, _ in signs[0]
        ]
        swing = added_up(abs(extreme.re.value - log_weight) for extreme in extremes)
        return Summand(log_weight, doubt, rests, errors, shapes, edges, phases, swing)


# Any number would do for a centre, so it has no error.
_CHOSEN = Step(lambda mean: [Number(Approx(mean.re.value))])


def _not_nested(expr: sp.Basic) -> None:
    if isinstance(expr, _TOTALS) and rewrite(expr) is None:
        raise Inexpressible(expr, "generated code does not nest integrals or long sums")


def tape_of(outputs: sp.Tuple, args: Sequence[sp.Symbol]) -> Tape:
    """Totals that only appear as the outputs are rewritten are each found alone."""

    def alone(expr: sp.Basic) -> sp.Basic | None:
        is_total = isinstance(expr, _TOTALS) and not runs_over_members(expr)
        return _separated(expr) if is_total else None

    return lowered(_separated(_with_traces_shared(outputs)).args, args, alone)


def _indices(expr: sp.Basic) -> set[sp.Symbol]:
    """Steps can be shared only by parts that are inside the same sums."""
    return {k for part in distinct_parts(expr) if runs_over_members(part) for k in part.variables}


def _with_traces_shared(expr: sp.Basic) -> sp.Basic:
    indices, forms = _indices(expr), dict[sp.Basic, sp.Basic]()
    traces = (part for part in distinct_parts(expr) if isinstance(part, InverseTrace))
    groups = sp.sift(traces, lambda part: (part.args[0], frozenset(symbols_of(part) & indices)))
    for (R, _), group in groups.items():
        require_small(R.rows)
        factors = list(dict.fromkeys(factor for part in group for factor in part.args[1:]))
        words = [list(map(factors.index, part.args[1:])) for part in group]
        step = Step(partial(_traces, R.rows, words))
        operands = [entry for matrix in (R, *factors) for entry in matrix.flat()]
        forms |= {part: step.result(i, operands) for i, part in enumerate(group)}
    return replaced(expr, forms) if forms else expr


def _traces(size: int, words: list[list[int]], *entries: Number) -> list[Number]:
    R, *factors = in_rows(in_rows(entries, size), size)
    return list(map(Number, inverse_traces(R, factors, words)))


def _separated(expr: sp.Basic) -> sp.Basic:
    """With the results of steps for its totals.

    The scale of a group cancels from a ratio of its totals, which may each underflow.
    """
    indices = _indices(expr)
    entries: dict[sp.Expr, sp.Symbol] = {}  # of arrays, and sums over them, in the integrands
    groups: dict[Any, _SharedTotals] = {}
    forms: dict[sp.Basic, sp.Basic] = {}
    centres: dict[sp.Expr, sp.Symbol] = {}
    seen: set[sp.Basic] = set()

    def visit(node: sp.Basic) -> None:
        if node in seen:
            return
        seen.add(node)
        if type(node) in _AS_INTEGRALS:
            forms[node] = stand_in(_AS_INTEGRALS[type(node)](*node.args))
        elif runs_over_members(node):
            for arg in node.args:
                visit(arg)
        elif isinstance(node, sp.Sum | sp.Product) and (written := rewrite(node)) is not None:
            visit(written)
            forms[node] = replaced(written, forms)
        elif isinstance(node, sp.Integral | sp.Sum):
            forms[node] = stand_in(node)
        elif isinstance(node, sp.Product) and holds_arrays(node):
            raise Inexpressible(node, "generated code has no long product: sum the logs")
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
        scope, function = frozenset(symbols_of(total) & indices), hollowed(function, limit[0])
        if holds_arrays(function):
            raise Inexpressible(total, "an array may be read only in a finite sum, or outside")
        key = (isinstance(total, sp.Sum), limit, split_log_weight(function)[0])
        scale = sp.Dummy(f"scale{len(groups)}", real=True)
        group = groups.setdefault((key, bool(centres), scope), _SharedTotals(*key, scale))
        group.centres.update(centres)
        name, count = f"{group.scale.name}_{len(group.parts)}", 1 + may_be_complex(function)
        parts = group.parts.setdefault(function, [sp.Dummy(name) for _ in range(count)])
        return sum(sp.I**k * part for k, part in enumerate(parts)) * sp.exp(group.scale)

    def hollowed(node: sp.Basic, x: sp.Symbol) -> sp.Basic:
        if (isinstance(node, sp.Indexed) or runs_over_members(node)) and x not in symbols_of(node):
            signs = node.assumptions0 if isinstance(node, sp.Indexed) else {}
            kind = {"complex": True} if may_be_complex(node) else signs | {"real": True}
            return entries.setdefault(node, sp.Dummy(f"entry{len(entries)}", **kind))
        if isinstance(node, sp.Sum) and (written := rewrite(node)) is not None:
            return hollowed(written, x)
        return replaced(node, {arg: hollowed(arg, x) for arg in node.args})

    def opened(node: sp.Basic) -> sp.Basic:
        """With what each symbol stands for, which may hold more of them."""
        if node not in done:
            if node in meanings:
                done[node] = opened(meanings[node])
            else:
                done[node] = replaced(node, {arg: opened(arg) for arg in node.args})
        return done[node]

    visit(expr)
    meanings = {s: result for group in groups.values() for s, result in group.results().items()}
    meanings |= {symbol: entry for entry, symbol in entries.items()}
    done: dict[sp.Basic, sp.Basic] = {}
    return opened(replaced(expr, forms)) if forms else expr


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
