"""Where to work with logs. A kernel tries both ways, but printed code must choose beforehand."""

import sympy as sp

from symcrb.compiler.kernels.logspace import rewrite_in_logs, split_log_weight
from symcrb.compiler.kernels.rewrite import rewrite
from symcrb.special import Primitive


def wide_factors(expr: sp.Expr) -> list[sp.Expr]:
    """Those that can leave the range of doubles while their logs do not."""
    narrow = sp.Mul.make_args(split_log_weight(expr)[1])
    return [factor for factor in sp.Mul.make_args(expr) if factor not in narrow]


def in_logs(expr: sp.Basic) -> tuple[sp.Expr, bool] | None:
    """A form that survives overflow and underflow, if it needs one; and whether it always holds."""
    if isinstance(expr, sp.log):
        factors = wide_factors(expr.args[0])
    elif not expr.is_Mul or not _may_return(expr, factors := wide_factors(expr)):
        return None
    form = rewrite_in_logs(expr) if factors else None
    if form is None or form == rewrite(expr):
        return None
    return form, all(map(has_real_log, factors))


def _may_return(product: sp.Expr, wide: list[sp.Expr]) -> bool:
    """Whether the other factors can bring a wide one back into range."""
    if len(wide) != 1:
        return bool(wide)
    base, power = wide[0].as_base_exp()
    is_tail = isinstance(base, Primitive | sp.erfc) or (wide[0].is_Pow and power.is_negative)
    return bool(is_tail) and any(
        factor.free_symbols for factor in product.args if factor not in wide
    )


def has_real_log(factor: sp.Expr) -> bool:
    """Whether its log form holds wherever it is defined itself."""
    if factor.is_Pow:
        return has_real_log(factor.base)
    if factor.is_Add or factor.is_Mul:
        return all(map(has_real_log, factor.args))
    if isinstance(factor, sp.exp | sp.cosh | sp.erfc):
        return True
    if isinstance(factor, Primitive):
        return factor.logarithm() is not None
    if isinstance(factor, sp.gamma | sp.beta):
        return all(arg.is_positive for arg in factor.args)
    if isinstance(factor, sp.factorial):
        return bool(factor.args[0].is_nonnegative)
    return bool(factor.is_Atom and factor.is_positive)
