"""Truncated moments, in standard form and one named quantity at a time."""

from collections.abc import Callable
from itertools import pairwise

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.notation.glossary import Glossary
from symcrb.notation.tidy import tidy
from symcrb.special import BallWindow, NormalGap, NormalWindow, phi
from symcrb.special.marcum.functions import EXCESS, LOG_MASS, RATIO, SLOPE, VARIANCE
from symcrb.special.tails.interval import IntervalWindow
from symcrb.special.window import cumulants_from_moments

TRUNCATED = NormalWindow | NormalGap | IntervalWindow | BallWindow
_BALL_ROLES = {VARIANCE: "variance", RATIO: "ratio", SLOPE: "slope"}
_ROLES = {1: "mean", 2: "variance"}


def regular_where(node: sp.Basic) -> list[Boolean]:
    """Where its ends are in order, and inside the law's support."""
    if isinstance(node, NormalWindow | NormalGap):
        ends = node.args[3:]
    elif isinstance(node, IntervalWindow):
        ends = (sp.S.Zero, *node.cuts().values(), sp.sympify(node.last(*node.params) + node.step))
    else:
        ends = (sp.S.Zero, node.args[3]) if isinstance(node, BallWindow) else ()
    return [lo < hi for lo, hi in pairwise(end for end in ends if not end.is_infinite)]


def standardised(node: sp.Expr, glossary: Glossary) -> sp.Expr:
    """The same value, with a name for each argument that is worth one."""

    def named(role: str, value: sp.Expr, group: object = None) -> sp.Expr:
        # Multiplied out, roots of one number may cancel.
        forms = map(tidy, (value, sp.expand_mul(value, deep=False)))
        return glossary.name(role, min(forms, key=sp.count_ops), group)

    def cut_name(value: sp.Expr) -> sp.Expr:
        return value if sp.count_ops(value) < 2 else named("cut", value)

    order, *args = node.args
    if isinstance(node, BallWindow):
        nu, lam, level, outside = args
        return node.func(order, nu, named("noncentrality", lam), named("level", level), outside)
    *params, lo, hi = args
    if isinstance(node, IntervalWindow):
        params = list(map(cut_name, params))
        first, second = (
            cut_name(cut) if cut in node.cuts().values() else cut for cut in (lo, hi + node.step)
        )
        last = node.last(*params) if hi == node.last(*node.params) else second - node.step
        return node.func(order, *params, first, last)
    mu, sigma = params
    finite = [end for end in (hi, lo) if not end.is_infinite]
    ends = {
        end: named(role, (end - mu) / sigma, (mu, sigma, *finite))
        for role, end in zip(("upper", "lower"), finite, strict=False)
    }
    return node.func(order, 0, 1, ends.get(lo, lo), ends.get(hi, hi))


def written(node: sp.Expr, glossary: Glossary, write: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """A standardised moment by its name. `write` writes out the lower orders that it needs."""
    group, order = (node.func, node.args[1:]), node.order
    if order == 0:
        probability = _ball_tail(node) if isinstance(node, BallWindow) else sp.exp(node.explicit())
        return sp.log(glossary.name("probability", tidy(write(probability)), group))
    if not isinstance(node, BallWindow):
        if order in _ROLES:
            return glossary.name(_ROLES[order], tidy(_moment(node, glossary, write)), group)
        return glossary.name("cumulant", tidy(_moment(node, glossary, write)), group, (order,))
    mass, ratio = sp.exp(node.of_order(LOG_MASS)), node.of_order(RATIO)
    if order == EXCESS:
        return write(ratio - 1)
    formulas = {
        RATIO: _ball_tail(node, 1) / mass,
        SLOPE: sp.Mul(sp.S.Half, _ball_tail(node, 2) / mass - ratio**2, evaluate=False),
        VARIANCE: ratio + 2 * node.args[2] * node.of_order(SLOPE),
    }
    return glossary.name(_BALL_ROLES[order], write(formulas[order]), group)


def by_moments(node: sp.Expr, glossary: Glossary, write: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """A standard normal cumulant in the moments about zero, each of which follows from the last."""
    group, sign = (node.func, node.args[1:]), 1 if isinstance(node, NormalWindow) else -1
    mass, moments = write(sp.exp(node.of_order(0))), [sp.S.One, write(node.of_order(1))]
    ends = list(zip((sign, -sign), node.args[3:], strict=True))
    for k in range(2, node.order + 1):
        edge = sp.Add(*(side * z ** (k - 1) * phi(z) for side, z in ends if not z.is_infinite))
        value = (k - 1) * moments[k - 2] + edge / mass
        moments.append(glossary.name("moment", value, group, (k,)))
    return sp.expand(cumulants_from_moments(moments[1:])[-1])


def _moment(node: sp.Expr, glossary: Glossary, write: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """With one end, the higher moments are polynomials in the first."""
    value = write(node.explicit())
    if node.order > 1:
        mean = write(node.of_order(1))
        if mean in glossary.definitions and (product := glossary.definitions[mean].value).is_Mul:
            sign, product = product.as_coeff_Mul()
            return value.subs(product, mean / sign)
    return value


def complement(node: sp.Expr) -> sp.Expr | None:
    """The log probability of the rest of the line, or of the space."""
    if isinstance(node, BallWindow):
        return node.func(*node.args[:-1], 1 - node.args[-1])
    if isinstance(node, NormalGap):
        return NormalWindow(*node.args)
    if isinstance(node, NormalWindow) and node.args[-1] == sp.oo:
        return node.func(*node.args[:-2], -sp.oo, node.args[-2])
    if isinstance(node, IntervalWindow) and list(node.cuts()) == [1]:
        return node.func(*node.args[:-2], 0, node.args[-2] - node.step)
    return None


def _ball_tail(node: BallWindow, shift: int = 0) -> sp.Expr:
    _, nu, lam, level, outside = node.args
    radius = sp.Max(level, 0, evaluate=False)  # a negative level is like zero
    return sp.exp(BallWindow(LOG_MASS, nu + shift, lam, radius, outside).explicit())
