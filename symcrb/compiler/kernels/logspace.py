"""A second try for points that overflowed or underflowed: work with logs.

These rules need positive factors. Elsewhere they give NaN, and the point goes on to mpmath, which
evaluates the expression without them.
"""

from __future__ import annotations

from functools import lru_cache

import sympy as sp

from symcrb.compiler.kernels import functions
from symcrb.compiler.kernels.functions import log_gamma
from symcrb.compiler.kernels.rewrite import rewrite
from symcrb.special import LogSumExp, NormalWindow, Phi, Primitive, phi

_WIDE = (
    sp.exp, sp.gamma, sp.factorial, sp.binomial, sp.beta, sp.besseli, sp.besselk, sp.cosh, sp.erfc
)  # fmt: skip


def rewrite_in_logs(expr: sp.Basic) -> sp.Basic | None:
    if isinstance(expr, sp.log) and len(expr.args) == 1 and is_wide(expr.args[0], partly=True):
        return _log(expr.args[0])
    if expr.is_Mul or expr.is_Pow or isinstance(expr, sp.binomial | sp.beta):
        factors = sp.Mul.make_args(expr)
        if (hazard := _hazard(factors)) is not None:
            return hazard
        wide = [factor for factor in factors if is_wide(factor)]
        if len(wide) > 1 or (wide and not isinstance(wide[0], sp.exp)):
            log_weight, rest = split_log_weight(expr)
            return rest * sp.UnevaluatedExpr(sp.exp(log_weight, evaluate=False))
    return rewrite(expr)


def split_log_weight(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """(w, r), where `expr` is `exp(w) * r` if its wide factors are positive."""
    factors = [part for factor in sp.Mul.make_args(expr) for part in _with_shared_outside(factor)]
    wide = [factor for factor in factors if is_wide(factor)]
    return sp.Add(*map(_log, wide)), sp.Mul(*(factor for factor in factors if factor not in wide))


def _with_shared_outside(factor: sp.Expr) -> list[sp.Expr]:
    """Differentiating a density leaves it in every term of a sum."""
    terms = [sp.Mul.make_args(term) for term in sp.Add.make_args(factor)]
    shared = [part for part in terms[0] if is_wide(part) and all(part in term for term in terms)]
    if len(terms) < 2 or not shared:
        return [factor]
    return [*shared, sp.Add(*(sp.Mul(*(p for p in term if p not in shared)) for term in terms))]


def _hazard(factors: tuple[sp.Expr, ...]) -> sp.Expr | None:
    """Far out, the logs of phi(z) and Phi(z) would cancel."""
    powers = dict(factor.as_base_exp() for factor in factors)
    for base, power in powers.items():
        if isinstance(base, Phi) and power.is_Integer and power < 0:
            (z,) = base.args
            for density in (phi(z), phi(-z), phi(sp.factor_terms(-z))):
                if powers.get(density) == -power:
                    ratio = -NormalWindow(1, 0, 1, -sp.oo, z)
                    return sp.Mul(*factors) * (ratio * base / density) ** -power
    return None


@lru_cache(maxsize=4096)
def is_wide(expr: sp.Expr, partly: bool = False) -> bool:
    """Whether it is usually positive, and can leave the range of doubles while its log does not."""
    if expr.is_Pow:
        steep = not expr.exp.is_Number or abs(expr.exp) > 16
        return (steep or is_wide(expr.base, partly)) and not expr.has(sp.I)
    if expr.is_Mul:
        return partly or (not expr.could_extract_minus_sign() and any(map(is_wide, expr.args)))
    if expr.is_Add:
        positive = not any(term.could_extract_minus_sign() for term in expr.args)
        return positive and any(map(is_wide, expr.args))
    if isinstance(expr, Primitive):
        return expr.logarithm() is not None
    return isinstance(expr, _WIDE) and not expr.has(sp.I)


def _log(expr: sp.Expr) -> sp.Expr:
    args = expr.args
    if isinstance(expr, sp.exp):
        return expr.exp
    if expr.is_Pow and is_wide(expr):
        return expr.exp * _log(expr.base)
    if expr.is_Mul:
        rest = sp.Mul(*(factor for factor in args if not is_wide(factor)))
        return sp.Add(*(_log(factor) for factor in args if is_wide(factor)), _plain_log(rest))
    if not is_wide(expr):
        return _plain_log(expr)
    if expr.is_Add:
        return LogSumExp(*map(_log, args))
    if isinstance(expr, Primitive):
        return expr.logarithm()
    if isinstance(expr, sp.binomial):
        n, k = args
        return log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)
    if isinstance(expr, sp.besseli):
        return functions.log_scaled_besseli(*args) + args[1]
    if isinstance(expr, sp.besselk):
        return functions.log_scaled_besselk(*args) - args[1]
    if isinstance(expr, sp.cosh):
        return LogSumExp(args[0], -args[0]) - sp.log(2)
    if isinstance(expr, sp.erfc):
        return _log(Phi(-sp.sqrt(2) * args[0])) + sp.log(2)
    return log_gamma(*args) if isinstance(expr, sp.gamma) else _log(rewrite(expr))


def _plain_log(expr: sp.Expr) -> sp.Expr:
    """A log that these rules will leave alone."""
    if expr == 1:
        return sp.S.Zero
    return sp.log(sp.UnevaluatedExpr(expr) if expr.is_Mul or expr.is_Pow else expr, evaluate=False)
