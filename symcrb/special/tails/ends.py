"""Derivatives at a cut that is clipped to an end of the support, or lies just there."""

import sympy as sp
from sympy.logic.boolalg import Boolean


def cases(cut: sp.Expr) -> list[tuple[sp.Expr, Boolean]]:
    """Its smooth forms, each with its condition, as in a Piecewise."""
    if not cut.has(sp.Max, sp.Min, sp.Piecewise):
        return [(cut, sp.true)]
    smooth = cut.replace(lambda node: isinstance(node, sp.Max | sp.Min), _by_cases)
    folded = sp.piecewise_fold(smooth)
    return (
        list(map(tuple, folded.args)) if isinstance(folded, sp.Piecewise) else [(folded, sp.true)]
    )


def _by_cases(extreme: sp.Expr) -> sp.Expr:
    first, rest = extreme.args[0], extreme.func(*extreme.args[1:])
    wins = first >= rest if isinstance(extreme, sp.Max) else first <= rest
    return sp.Piecewise((first, wins), (rest, True))


def sign_under(value: sp.Expr, condition: Boolean) -> int | None:
    """1 or -1, if the condition is an inequality that says so of the value, with 0 allowed."""
    if not isinstance(condition, sp.Ge | sp.Le | sp.Gt | sp.Lt):
        return None
    ratio = sp.cancel(value / (condition.gts - condition.lts))
    return 1 if ratio.is_positive else -1 if ratio.is_negative else None


def at_least_zero(value: sp.Expr) -> sp.Expr:
    """`Max(value, 0)`, but with no second kink where it is clipped already."""
    plain = value.has(sp.Piecewise) and not value.has(sp.Max, sp.Min)  # more is slow to fold
    forms = cases(value) if plain else [(value, sp.true)]
    known = all(form.is_nonnegative or sign_under(form, case) == 1 for form, case in forms)
    return value if known else sp.Max(value, 0)


def power_slope(distance: sp.Expr, power: sp.Expr, symbol: sp.Symbol, case: Boolean) -> sp.Expr:
    """The derivative of `distance**power / power` near a distance of 0, with no 0 * oo in it.

    The distance is often a power itself, which may undo this one.
    """
    scale, moving = sp.factor_terms(distance).as_independent(symbol, as_Add=False)
    sizes: dict[sp.Symbol, sp.Expr] = {}
    raised = sp.Abs(scale) ** power
    for base, exponent in (factor.as_base_exp() for factor in sp.Mul.make_args(moving)):
        is_flipped = scale.is_negative and exponent.is_odd and not base.is_positive
        size = sp.Dummy(positive=True)
        sizes[size] = (sign_under(base, case) or (-1 if is_flipped else 1)) * base
        raised *= size ** sp.cancel(exponent * power)
    terms = (sp.powsimp(raised.diff(size)) * base.diff(symbol) for size, base in sizes.items())
    return sp.Add(*terms).xreplace(sizes) / power
