"""Identities that hold everywhere: to stabler forms, and to the functions that kernels know.

Each rule looks at the top of one expression, and returns its new form or None.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.codegen import cfunctions
from sympy.codegen.cfunctions import expm1, log1p
from sympy.matrices.expressions.matexpr import MatrixElement

from symcrb import special
from symcrb.compiler.kernels.arrays import may_be_complex, symbols_of
from symcrb.compiler.kernels.functions import erf_rest
from symcrb.compiler.kernels.matrices import entries, inverse_trace
from symcrb.special import Phi, Primitive, phi

_LONGEST_WRITTEN_OUT = 32


class Held(sp.UnevaluatedExpr):
    """Kept whole while sympy works around it. Unlike sympy's own, it commutes, so it can cancel."""

    is_commutative = True


def rewrite(expr: sp.Basic) -> sp.Basic | None:
    if expr.is_Add:
        return _fold_ones(expr) or _split_sigmoids(expr)
    if isinstance(expr, sp.log):
        return _logarithm(*expr.args)
    if isinstance(expr, sp.Sum | sp.Product):
        return written_out(expr, _LONGEST_WRITTEN_OUT)
    if isinstance(expr, Phi | phi) and may_be_complex(expr):  # our own forms are for real arguments
        (z,) = expr.args
        return (
            expr.lowered()
            if isinstance(expr, phi)
            else sp.erfc(-z / sp.sqrt(2), evaluate=False) / 2
        )
    if isinstance(expr, sp.Integral):
        return _hoisted(expr)
    if isinstance(expr, sp.Derivative):
        return _derivative(expr)
    if isinstance(expr, sp.Subs):
        inner = rewrite(expr.expr) or expr.expr
        places = dict(zip(expr.variables, expr.point, strict=True))
        return None if inner.has(sp.Derivative) else inner.subs(places, simultaneous=True)
    definition = _DEFINITIONS.get(type(expr))
    return None if definition is None else definition(*expr.args)


def _minus_one(factor: sp.Expr) -> sp.Expr | None:
    if isinstance(factor, sp.marcumq):
        factor = rewrite(factor)
    if isinstance(factor, Primitive):
        return factor.minus_one()
    if isinstance(factor, sp.exp):
        return expm1(factor.exp, evaluate=False)
    if isinstance(factor, sp.cos):
        return -2 * sp.sin(factor.args[0] / 2) ** 2
    return None


def _fold_ones(total: sp.Add) -> sp.Expr | None:
    """`k f - k` becomes `k (f - 1)`, where that has a form of its own."""
    terms = set(total.args)
    for term in total.args:
        factors = sp.Mul.make_args(term)
        for i, factor in enumerate(factors):
            if isinstance(factor, Primitive | sp.exp | sp.cos | sp.marcumq):
                scale = sp.Mul(*factors[:i], *factors[i + 1 :])
                if -scale in terms and (difference := _minus_one(factor)) is not None:
                    rest = [other for other in total.args if other not in (term, -scale)]
                    return sp.Add(scale * difference, *rest)
    return None


def _as_erf(factor: sp.Expr | None) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
    """(a, b, z), where the factor is a + b erf(z)."""
    if isinstance(factor, Phi):
        return sp.S.Half, sp.S.Half, factor.args[0] / sp.sqrt(2)
    if isinstance(factor, sp.erf | sp.erfc) and not may_be_complex(factor):
        a, b = (0, 1) if isinstance(factor, sp.erf) else (1, -1)
        return sp.S(a), sp.S(b), factor.args[0]
    return None


def _split_sigmoids(total: sp.Add) -> sp.Expr | None:
    """Where the limits of erf, erfc and Phi could cancel, sum those first and the tails after."""
    groups = defaultdict(list)
    for term in total.args:
        number, factors = term.as_coeff_mul()
        sigmoid = next((factor for factor in factors if _as_erf(factor)), None)
        groups[tuple(f for f in factors if f is not sigmoid)].append((number, sigmoid, term))
    for scale, members in groups.items():
        if len(members) == 1 or all(sigmoid is None for _, sigmoid, _ in members):
            continue
        if all(number > 0 and not isinstance(s, sp.erf) for number, s, _ in members):
            continue
        limits, tails = [], []
        for number, sigmoid, _ in members:
            a, b, z = _as_erf(sigmoid) or (1, 0, 0)
            limits += [number * a, number * b * sp.sign(z, evaluate=False)]
            tails.append(-number * b * erf_rest(z))
        split = sp.Add(sp.UnevaluatedExpr(sp.Add(*limits)), *tails)
        used = [term for _, _, term in members]
        rest = [term for term in total.args if term not in used]
        return sp.Add(sp.Mul(*scale, sp.UnevaluatedExpr(split)), *rest)
    return None


def _logarithm(arg: sp.Expr, base: sp.Expr | None = None) -> sp.Expr | None:
    if base is not None:
        return sp.log(arg) / sp.log(base)
    if arg.is_Rational and abs(bits := arg.p.bit_length() - arg.q.bit_length()) > 1000:
        return sp.log(arg / sp.S(2) ** bits, evaluate=False) + bits * sp.log(2)  # past a double
    if (arg.is_Add or isinstance(arg, sp.marcumq)) and (stabler := rewrite(arg)) is not None:
        if isinstance(stabler, Primitive):
            return sp.log(stabler, evaluate=False)
        if not any(isinstance(factor, expm1) for factor in sp.Mul.make_args(stabler)):
            return None
    if isinstance(arg, Primitive):
        return arg.logarithm()
    if arg.is_Add and sp.S.One in arg.args:
        rest = arg - 1
        if not isinstance(-rest, sp.exp):  # 1 - exp(x) is better off with expm1
            return log1p(rest, evaluate=False)
    return None


def written_out(series: sp.Sum | sp.Product, most: int) -> sp.Expr | None:
    *inner, (k, first, last) = series.limits
    if not (first.is_Integer and last.is_Integer and 0 <= last - first < most):
        return None
    term = series.func(series.function, *inner) if inner else series.function
    join = sp.Add if isinstance(series, sp.Sum) else sp.Mul
    return join(*(term.subs(k, value) for value in range(first, last + 1)))


def _hoisted(integral: sp.Integral) -> sp.Expr | None:
    """Each factor moves outside the inner integrals that it does not depend on."""
    innermost, *outer = integral.limits
    constant, varying = integral.function.as_independent(innermost[0], as_Add=False)
    if not outer or constant == 1:
        return None
    return sp.Integral(constant * sp.UnevaluatedExpr(sp.Integral(varying, innermost)), *outer)


def _derivative(derivative: sp.Derivative) -> sp.Expr | None:
    """An argument is real unless it says otherwise, and sympy gets further when it knows that."""
    real = {s: sp.Dummy(real=True) for s in symbols_of(derivative) if s.is_complex is None}
    taken = derivative.xreplace(real).doit(deep=False)
    if taken.has(sp.Derivative):
        return None
    return taken.xreplace({dummy: symbol for symbol, dummy in real.items()})


def _by_sign(x: sp.Expr, below: Any, at: Any, above: Any) -> sp.Expr:
    tests = (relation(x, 0, evaluate=False) for relation in (sp.Lt, sp.Eq, sp.Gt))
    return sp.Piecewise(*zip((below, at, above), tests, strict=True), evaluate=False)


def _sinc(x: sp.Expr) -> sp.Expr:
    at_zero, at_infinity = (sp.Eq(Held(sp.Abs(x)), end, evaluate=False) for end in (0, sp.oo))
    return sp.Piecewise((1, at_zero), (0, at_infinity), (sp.sin(x) / x, True), evaluate=False)


def _gamma(x: sp.Expr) -> sp.Expr:
    return sp.gamma(x, evaluate=False)


def _contains(x: sp.Expr, members: sp.Set) -> sp.Basic | None:
    whole = {sp.S.Integers: sp.true, sp.S.Naturals0: x >= 0, sp.S.Naturals: x >= 1}
    if members in whole:
        return sp.Eq(sp.floor(x), x, evaluate=False) & whole[members]
    return members.as_relational(x) if hasattr(members, "as_relational") else None


_DEFINITIONS: dict[type, Callable[..., Any]] = {
    sp.UnevaluatedExpr: lambda x: x,
    Held: lambda x: x,
    sp.Heaviside: lambda x, at=sp.S.Half: _by_sign(x, 0, at, 1),
    sp.DiracDelta: lambda x, k=0: _by_sign(x, 0, sp.oo if k == 0 else sp.nan, 0),
    sp.KroneckerDelta: lambda i, j, *_: _by_sign(i - j, 0, 1, 0),
    sp.sinc: _sinc,
    sp.Mod: lambda x, y: x - y * sp.floor(x / y),
    sp.frac: lambda x: x - sp.floor(x),
    sp.arg: lambda z: sp.atan2(sp.im(z, evaluate=False), sp.re(z, evaluate=False), evaluate=False),
    sp.cot: lambda x: 1 / sp.tan(x, evaluate=False),
    sp.sec: lambda x: 1 / sp.cos(x, evaluate=False),
    sp.csc: lambda x: 1 / sp.sin(x, evaluate=False),
    sp.coth: lambda x: 1 / sp.tanh(x, evaluate=False),
    sp.sech: lambda x: 1 / sp.cosh(x, evaluate=False),
    sp.csch: lambda x: 1 / sp.sinh(x, evaluate=False),
    sp.factorial: lambda n: _gamma(n + 1),
    sp.beta: lambda a, b=None: _gamma(a) * _gamma(b or a) / _gamma(a + (b or a)),
    sp.marcumq: lambda *args: special.MarcumQ(*args),
    cfunctions.log2: lambda x: sp.log(x) / sp.log(2),
    cfunctions.log10: lambda x: sp.log(x) / sp.log(10),
    sp.Xor: lambda *args: sp.Xor(*args).to_nnf(simplify=False),
    sp.Implies: lambda a, b: ~a | b,
    sp.Equivalent: lambda *args: sp.And(*args) | ~sp.Or(*args),
    sp.ITE: lambda test, a, b: (test & a) | (~test & b),
    sp.Contains: _contains,
    sp.Trace: lambda matrix: entries(matrix).trace(),
    special.InverseTrace: inverse_trace,
    MatrixElement: lambda matrix, i, j: entries(matrix)[i, j],
}
