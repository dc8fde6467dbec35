"""A second try for points that overflowed or underflowed: work with logs.

These rules need positive factors. Elsewhere they give NaN, and the point goes on to mpmath, which
evaluates the expression without them.

`rewrite_scaled` adds rules for mixtures, double exponentials and Bessel functions. They suit only
the kernels, whose error bounds can tell when a rule did not help.
"""

from functools import lru_cache
from itertools import accumulate

import sympy as sp

from symcrb.compiler.kernels import functions
from symcrb.compiler.kernels.arrays import may_be_complex
from symcrb.compiler.kernels.functions import log_besseli_excess, log_gamma
from symcrb.compiler.kernels.rewrite import Held, rewrite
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
    """Factor out of a sum what all its terms share, as after differentiating a density."""
    terms = [sp.Mul.make_args(term) for term in sp.Add.make_args(factor)]
    shared = [part for part in terms[0] if is_wide(part) and all(part in term for term in terms)]
    if len(terms) < 2 or not shared:
        return [factor]
    return [*shared, sp.Add(*(sp.Mul(*(p for p in term if p not in shared)) for term in terms))]


def _hazard(factors: tuple[sp.Expr, ...]) -> sp.Expr | None:
    """Write phi(z) / Phi(z) as a truncated mean, since far out their logs would cancel."""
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
        return (steep or is_wide(expr.base, partly)) and not may_be_complex(expr)
    if expr.is_Mul:
        return partly or (not expr.could_extract_minus_sign() and any(map(is_wide, expr.args)))
    if expr.is_Add:
        positive = not any(term.could_extract_minus_sign() for term in expr.args)
        return positive and any(map(is_wide, expr.args))
    if isinstance(expr, Primitive):
        return expr.logarithm() is not None
    return isinstance(expr, _WIDE) and not may_be_complex(expr)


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


_LOG_CAP = 600  # exp(-exp(600)) is as good as anything less


def rewrite_scaled(expr: sp.Basic) -> sp.Basic | None:
    if (
        isinstance(expr, sp.exp | LogSumExp)
        and (logs := tuple(map(_capped, expr.args))) != expr.args
    ):
        capped = expr.func(*logs, evaluate=False)
        if isinstance(expr, sp.exp):
            return capped
        return sp.Piecewise((capped, sp.Gt(capped, -1e250, evaluate=False)), evaluate=False)
    if expr.is_Add and (joined := _with_bessel_growth_joined(expr)) is not None:
        return joined
    if isinstance(expr, sp.log) and len(expr.args) == 1 and _needs_scaling(expr.args[0]):
        log_weight, rest = split_scale(expr.args[0])
        return log_weight + sp.log(Held(rest), evaluate=False)
    if (expr.is_Mul or expr.is_Pow) and _needs_scaling(expr):
        log_weight, rest = split_scale(expr)
        return rest * Held(sp.exp(log_weight, evaluate=False))
    return rewrite_in_logs(expr)


@lru_cache(maxsize=4096)
def split_scale(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """As `split_log_weight`, but a sum of any signs is scaled by its largest term."""
    if not _needs_scaling(expr):
        return split_log_weight(expr)
    if isinstance(expr, sp.besseli):
        order, u = expr.args
        return log_besseli_excess(order, u) + u - sp.log(Held(2 * sp.pi * u)) / 2, sp.S.One
    if expr.is_Mul:
        logs, rests = zip(*map(split_scale, expr.args), strict=True)
        if expr.has(sp.besseli):
            growth = [factor.args[1] for factor in expr.args if isinstance(factor, sp.besseli)]
            return _factored(sp.Add(*logs), sp.Add(*growth)), sp.Mul(*rests)
        return sp.Add(*logs), sp.Mul(*rests)
    if not expr.is_Add:
        log_weight, rest = split_scale(expr.args[0])
        if expr.is_Pow:
            return expr.exp * log_weight, rest**expr.exp
        return log_weight, sp.Abs(rest, evaluate=False)
    logs, rests = zip(*map(split_scale, expr.args), strict=True)
    shared = sp.Add(*set.intersection(*(set(sp.Add.make_args(log)) for log in logs)))
    own = [Held(_capped(log - shared)) for log in logs]
    distinct = list(sp.ordered(set(own)))
    if len(distinct) == 1:
        return logs[0], sp.Add(*rests)
    # Each is measured against the others alone, so that the largest one's share is exactly 1.
    upward, downward = (list(accumulate(order, _larger)) for order in (distinct, distinct[::-1]))
    rivals = [downward[-2], *map(_larger, upward[:-2], downward[-3::-1]), upward[-2]]
    shares = {
        log: Held(sp.exp(-_larger(sp.S.Zero, rival - log), evaluate=False))
        for log, rival in zip(distinct, rivals, strict=True)
    }
    return shared + upward[-1], sp.Add(*map(sp.Mul, rests, map(shares.get, own)))


def _larger(a: sp.Expr, b: sp.Expr) -> sp.Expr:
    return Held(sp.Max(Held(a), Held(b), evaluate=False))


@lru_cache(maxsize=4096)
def _needs_scaling(expr: sp.Expr) -> bool:
    if expr.is_Add:
        wide = sum(split_scale(term)[0] != 0 for term in expr.args)
        return wide > 1 and rewrite(expr) is None
    if isinstance(expr, sp.Abs) or (expr.is_Pow and expr.exp.is_Integer):
        return _needs_scaling(expr.args[0])
    if expr.is_Mul:
        return any(map(_needs_scaling, expr.args))
    return isinstance(expr, sp.besseli) and is_wide(expr)


def _capped(log: sp.Expr) -> sp.Expr:
    """An exponent with its subtracted terms capped, so that they cannot overflow."""

    def capped(term: sp.Expr) -> sp.Expr:
        if not (term.could_extract_minus_sign() and is_wide(-term)):
            return term
        log_weight, rest = split_log_weight(-term)
        size = Held(log_weight + sp.log(Held(rest), evaluate=False))
        size = sp.Min(size, _LOG_CAP, evaluate=False)
        return -Held(sp.exp(size, evaluate=False))

    terms = sp.Add.make_args(log)
    return log if (kept := tuple(map(capped, terms))) == terms else sp.Add(*kept)


def _with_bessel_growth_joined(total: sp.Add) -> sp.Expr | None:
    """log I(u) tends to u, and a ratio of two to 1. In a Rice law that completes a square."""
    for term in total.args:
        bessels = [factor for factor in sp.Mul.make_args(term) if factor.has(sp.besseli)]
        part = sp.Mul(*bessels)
        top, bottom = sp.fraction(part)
        scale = sp.Mul(*(factor for factor in sp.Mul.make_args(term) if factor not in bessels))
        others = [other for other in total.args if other is not term]
        if isinstance(part, sp.log) and isinstance(inner := part.args[0], sp.besseli):
            growth = scale * inner.args[1]
            rest = scale * (split_scale(inner)[0] - inner.args[1])
        elif top.func is bottom.func is sp.besseli and top.args[1] == bottom.args[1]:
            gap = log_besseli_excess(*top.args) - log_besseli_excess(*bottom.args)
            growth, rest = scale, scale * Held(sp.exp(gap) - 1)
        else:
            continue
        return _factored(sp.Add(growth, *others), growth) + rest
    return None


def _factored(total: sp.Expr, like: sp.Expr) -> sp.Expr:
    """With its polynomial terms that have the same denominator as `like` joined and factored."""
    hidden = {node: sp.Dummy() for node in total.atoms(Held, sp.Function)}
    functions = {dummy for node, dummy in hidden.items() if not isinstance(node, Held)}

    def below(term: sp.Expr) -> sp.Expr:
        return sp.denom(term).as_coeff_Mul()[1]

    terms, wanted = sp.Add.make_args(total.xreplace(hidden)), below(like.xreplace(hidden))
    alike = sp.Add(*(t for t in terms if below(t) == wanted and not t.free_symbols & functions))
    if alike.is_Add and not (square := sp.factor(alike)).is_Add:
        shown = {dummy: node for node, dummy in hidden.items()}
        return (sp.Add(*terms) - alike).xreplace(shown) + Held(square.xreplace(shown))
    return total
