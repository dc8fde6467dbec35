"""Proofs, by a short list of identities that hold wherever both sides are defined.

Each side is written in as few functions as possible, and the difference is put over one
denominator and multiplied out. `simplify` and `integrate` are not used: a proof must not rest on
them, and they are slow.
"""

from functools import cache
from itertools import combinations
from typing import Any

import sympy as sp

from symcrb.deadline import TimeLimit
from symcrb.special import MarcumQ, Phi, explicit, phi
from symcrb.verification.size_limits import is_expandable
from symcrb.verification.step import ClaimStep

_LARGEST_BY_MINORS = 3
_BY_EXP = (sp.sin, sp.cos, sp.tan, sp.cot, sp.sec, sp.csc, sp.sinh, sp.cosh, sp.tanh, sp.coth)
_BY_GAMMA = (sp.factorial, sp.beta)
_NOT_NUMBERS = (sp.nan, sp.zoo, sp.oo, -sp.oo)


def proves(step: ClaimStep) -> bool:
    if step.left == step.right and not step.is_strict:
        return True
    try:
        return bool(TimeLimit.PROOF.attempt(lambda: _proves(step)))
    except (TypeError, ValueError, NotImplementedError, RecursionError, sp.PolynomialError):
        return False  # sympy gave up


def _proves(step: ClaimStep) -> bool:
    margin = step.sign * (step.left - step.right)
    if step.relation == "=":
        return all(map(vanishes, margin))
    if not (step.is_strict or any(not vanishes(entry) for entry in margin)):
        return True
    size = margin.rows
    if size > _LARGEST_BY_MINORS or not all(map(vanishes, margin - margin.H)):
        return False
    subsets = (list(rows) for k in range(size) for rows in combinations(range(size), k + 1))
    minors = (margin.extract(rows, rows).det(method="berkowitz") for rows in subsets)
    return all(_has_sign(minor, step.is_strict) for minor in minors)


def _has_sign(expr: sp.Expr, strict: bool) -> bool:
    if expr.has(sp.Integral, sp.Sum, sp.Piecewise) or not is_expandable(expr):
        return False
    forms = (expr, sp.expand(expr), sp.factor(expr))
    return any(form.is_positive if strict else form.is_nonnegative for form in forms)


def vanishes(expr: sp.Expr) -> bool:
    if expr == 0:
        return True
    if not is_expandable(expr):
        return False
    for cases in sp.Add.make_args(expr):  # enough, though more than is needed: every piece agrees
        is_total = isinstance(cases, sp.Piecewise) and cases.args[-1].cond is sp.true
        if is_total and all(vanishes(expr - cases + piece) for piece, _ in cases.args):
            return True
    standard = _standard(explicit(expr))
    if not is_expandable(standard):
        return False
    top, bottom = standard.as_numer_denom()
    if _multiplied_out(top) != 0:
        return False
    return not any(_multiplied_out(f.as_base_exp()[0]) == 0 for f in sp.Mul.make_args(bottom))


def _multiplied_out(expr: sp.Expr) -> sp.Expr:
    return sp.expand(expr, log=False)


def _standard(expr: sp.Expr) -> sp.Expr:
    """Equal calls become the same symbol, so that multiplying out need not look inside them."""
    calls: dict[sp.Basic, sp.Dummy] = {}

    def opaque(call: sp.Expr) -> sp.Expr:
        return calls.setdefault(call, sp.Dummy(real=call.is_real, positive=call.is_positive))

    def argument(node: sp.Expr) -> sp.Expr:
        return _multiplied_out(visit(node))

    @cache
    def visit(node: Any) -> sp.Expr:
        if node in _NOT_NUMBERS:
            raise ValueError("infinities do not cancel")
        if node.is_Atom:
            return node
        if node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer):
            return node.func(*map(visit, node.args))
        if (simpler := _in_fewer_functions(node)) != node:
            return visit(simpler)
        if node.is_Pow or isinstance(node, sp.exp):
            return _multiplied_out(argument(node.base) ** argument(node.exp))
        if not node.is_Function or not all(_is_finite_scalar(arg) for arg in node.args):
            return opaque(node)
        call = node.func(*map(argument, node.args))
        if isinstance(call, sp.log | sp.gamma):
            call = sp.expand_func(sp.expand_log(call))
        return call.xreplace({part: opaque(part) for part in call.atoms(node.func)})

    return visit(expr)


def _is_finite_scalar(arg: sp.Basic) -> bool:
    return isinstance(arg, sp.Expr) and not arg.is_Matrix and arg not in _NOT_NUMBERS


def _in_fewer_functions(node: sp.Expr) -> sp.Expr:
    if isinstance(node, Phi):
        return node.rewrite(sp.erf, deep=False)
    if isinstance(node, phi):
        return node.lowered()
    if isinstance(node, sp.erfc):
        return 1 - sp.erf(*node.args)
    if isinstance(node, MarcumQ) and node.args[0] == sp.S.Half and node.args[2].is_nonnegative:
        _, a, b = node.args
        return Phi(a - b) + Phi(-a - b)
    if isinstance(node, _BY_EXP):
        return node.rewrite(sp.exp, deep=False)
    if isinstance(node, _BY_GAMMA):
        return node.rewrite(sp.gamma, deep=False)
    return node
