"""Cancel by algebra what Marcum functions of neighbouring orders would cancel in float64.

With P_nu for Q_nu or 1 - Q_nu, each P_(nu+k) is P_nu times a polynomial in rho = P_(nu+1) / P_nu
and its derivatives in lam. In a derivative of log P_nu, the factor P_nu and all the large terms
then drop out.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import sympy as sp

from symcrb.special.marcum.functions import EXCESS, RATIO, BallWindow, MarcumQ

_WIDEST_FAMILY = 4  # in orders: enough for four derivatives
_MOST_TERMS = 2000  # expanding more takes seconds

Family = dict[MarcumQ, int]  # each member's order above the lowest


def in_ratios(expr: sp.Basic) -> sp.Basic:
    """`expr`, with the families of Marcum functions that it is rational in rewritten."""
    for family in _families(expr):
        terms = sp.Add.make_args(expr)
        touched = sp.Add(*(term for term in terms if not family.keys().isdisjoint(_leaves(term))))
        if _expanded_size(touched, family) <= _MOST_TERMS:
            rest = [term for term in terms if family.keys().isdisjoint(_leaves(term))]
            expr = sp.Add(_rewritten(touched, family), *rest)
    return expr


def _is_rational_step(expr: sp.Basic) -> bool:
    return bool(expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer))


def _leaves(expr: sp.Basic) -> Iterator[sp.Basic]:
    if _is_rational_step(expr):
        for arg in expr.args:
            yield from _leaves(arg)
    else:
        yield expr


def _families(expr: sp.Basic) -> Iterator[Family]:
    groups: dict[tuple[sp.Expr, ...], dict[MarcumQ, sp.Expr]] = defaultdict(dict)
    for leaf in _leaves(expr):
        if isinstance(leaf, MarcumQ):
            number, symbolic = leaf.args[0].as_coeff_Add()
            # sympy rounds 7.7 + 1, so that its fraction is not quite that of 7.7.
            fraction = round(float(number % 1), 12) if number.is_Float else number % 1
            groups[symbolic, fraction, *leaf.args[1:]][leaf] = number
    for orders in groups.values():
        lowest = min(orders.values())
        family = {member: round(float(order - lowest)) for member, order in orders.items()}
        if 1 < len(family) == len(set(family.values())) and max(family.values()) <= _WIDEST_FAMILY:
            yield family


def _expanded_size(expr: sp.Basic, family: Family) -> int:
    if family.keys().isdisjoint(_leaves(expr)) or expr in family:
        return 1
    sizes = [_expanded_size(arg, family) for arg in expr.args]
    if expr.is_Pow:
        return sizes[0] ** min(abs(int(expr.exp)), _MOST_TERMS.bit_length())
    return sum(sizes) if expr.is_Add else math.prod(sizes)


def _rewritten(expr: sp.Expr, family: Family) -> sp.Expr:
    lowest = min(family, key=family.__getitem__)
    outside = not _divides_by_complement(expr, family)
    mass, slopes = sp.Dummy(), [sp.Dummy() for _ in range(max(family.values()))]
    ratios = _ratios(slopes)
    hidden: dict[sp.Expr, sp.Dummy] = defaultdict(sp.Dummy)

    def convert(node: sp.Expr) -> sp.Expr:
        if node in family:
            side = mass * ratios[family[node]]
            return side if outside else 1 - side
        if node.is_Atom or (node.is_Pow and node.base.is_Atom and node.exp.is_Rational):
            return node
        if not _is_rational_step(node) or (node.is_Add and family.keys().isdisjoint(_leaves(node))):
            number, rest = node.primitive()  # a coefficient, which expanding must not open
            return number * hidden[rest]
        built = node.func(*map(convert, node.args))
        return sp.factor_terms(sp.expand(built)) if node.is_Add else built

    result = convert(expr)
    values = {mass: lowest if outside else -lowest.minus_one()} | _slopes(lowest, outside, slopes)
    return result.xreplace(values | {dummy: part for part, dummy in hidden.items()})


def _divides_by_complement(expr: sp.Expr, family: Family) -> bool:
    at_one = dict.fromkeys(family, sp.S.One)
    bases = (power.base for power in expr.atoms(sp.Pow) if power.exp.is_negative)
    return any(base.xreplace(at_one) == 0 for base in bases)


def _ratios(slopes: list[sp.Dummy]) -> list[sp.Expr]:
    """P_(nu+k) / P_nu for each k, in rho - 1 and its derivatives, by 2 P' = P_(nu+1) - P_nu."""
    ratios = [sp.S.One]
    for _ in slopes:
        change = sum(ratios[-1].diff(low) * high for low, high in pairwise(slopes))
        ratios.append(ratios[-1] * (1 + slopes[0]) + 2 * change)
    return ratios


def _slopes(lowest: MarcumQ, outside: bool, slopes: list[sp.Dummy]) -> dict[sp.Expr, sp.Expr]:
    nu, lam, level = lowest.in_squares()
    free = sp.Dummy("lam", nonnegative=True)
    excess = BallWindow(EXCESS, nu, free, level, int(outside))
    values = {slope: excess.diff(free, k).xreplace({free: lam}) for k, slope in enumerate(slopes)}
    return values | {1 + slopes[0]: BallWindow(RATIO, nu, lam, level, int(outside))}
