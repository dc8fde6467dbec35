"""Integrals as expectations."""

from functools import partial
from itertools import starmap

import sympy as sp
from sympy.core.symbol import Str

from symcrb.algebra.index_sums import constant_factor
from symcrb.algebra.terms import terms
from symcrb.notation.layout import width
from symcrb.notation.nodes import Average, Family, is_calculation, nodes
from symcrb.notation.tidy import tidy

_LONGEST_SCALE = 4  # operations


def chi_square_part(body: sp.Expr, x: sp.Symbol) -> tuple[Family, sp.Expr] | None:
    """An integrand on the half line as a chi-square law, and what its density multiplies."""
    scale, rest = constant_factor(body, [x])
    factors = sp.Mul.make_args(rest)
    if sp.exp(-x / 2) not in factors:
        return None
    powers = [f for f in factors if (f.as_base_exp()[0] / x).is_number]
    powers = [f for f in powers if not f.as_base_exp()[1].is_Integer] or powers
    half = sp.Add(*(f.as_base_exp()[1] for f in powers)) + 1
    if half.has(x) or half.is_nonpositive:
        return None
    ratio = scale * sp.Mul(*powers).xreplace({x: 1}) * 2**half * sp.gamma(half)
    ratio = sp.gammasimp(sp.powsimp(sp.expand_power_base(ratio), force=True))
    if ratio.has(sp.gamma) or sp.count_ops(ratio) > _LONGEST_SCALE:
        return None
    others = (f for f in factors if f not in powers and f != sp.exp(-x / 2))
    return Family(Str("chi2"), sp.expand(2 * half)), sp.Mul(ratio, *others)


def average(law: sp.Expr, x: sp.Symbol, *statistics: sp.Expr) -> sp.Expr:
    """A mean or a covariance, with the constants of its statistics taken outside."""
    shifts, scales, rests = zip(*(_parted(g, x) for g in statistics), strict=True)
    inner = Average(law, x, *sp.ordered(rests)) if all(g.has(x) for g in rests) else 0
    return sp.Mul(*scales) * inner + (shifts[0] if len(statistics) == 1 else 0)


def with_means_joined(expr: sp.Expr) -> sp.Expr:
    """E[m - r**2] + Var[r] is E[m] - E[r]**2, if that is shorter."""
    found = [node for node in nodes(expr, is_calculation) if isinstance(node, Average)]
    if len(found) < 2 or len({node.args[:2] for node in found}) > 1:
        return expr
    law, x = found[0].args[:2]
    mean = partial(Average, law, x)
    pairs = {node: node.args[2:] for node in found if node.args[3:]}
    opened = {node: mean(g * h) - mean(g) * mean(h) for node, (g, h) in pairs.items()}
    means = expr.xreplace(opened)
    parts = terms(means, *means.atoms(Average))
    plain = {atom: parts.pop(atom) for atom in list(parts) if isinstance(atom, Average)}
    inside = terms(sp.Add(*(scale * atom.args[2] for atom, scale in plain.items())), x)
    if any(scale.has(x) for scale in plain.values()):
        return expr
    joined = average(law, x, sp.Add(*starmap(sp.Mul, inside.items())))
    return min(expr, tidy(joined + sp.Add(*starmap(sp.Mul, parts.items()))), key=_length)


def _length(expr: sp.Expr) -> float:
    return sum(width(node) for node in sp.preorder_traversal(expr) if isinstance(node, Average))


def _parted(g: sp.Expr, x: sp.Symbol) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """As shift + scale * rest."""
    parts = terms(g, x)
    shift = parts.pop(sp.S.One, sp.S.Zero)
    varying = sp.Add(*(atom * scale for atom, scale in parts.items()))
    if sp.count_ops(varying) > sp.count_ops(g):  # a square is best left whole
        shift, varying = g.as_independent(x, as_Add=True)
    scale, rest = constant_factor(sp.factor_terms(tidy(varying)), [x])
    negative = [term.could_extract_minus_sign() for term in sp.Add.make_args(rest)]
    sign = -1 if all(negative) or (any(negative) and scale.could_extract_minus_sign()) else 1
    return shift, sign * scale, sign * rest
