"""Stable forms for tails as users type them, and as sympy differentiates them."""

from collections.abc import Callable
from functools import cache

import sympy as sp

from symcrb.special.marcum.functions import MarcumQ
from symcrb.special.typed.incomplete import as_incomplete, regularized_product
from symcrb.special.typed.ratios import in_ratios


def stable_tails(expr: sp.Basic) -> sp.Basic:
    """An equal expression for a kernel to compile, in which fewer digits cancel.

    sympy's `marcumq` and its incomplete gamma and beta functions become ours, and differences of
    Marcum functions of neighbouring orders become orders of `BallWindow`.
    """

    @cache
    def adopt(node: sp.Basic) -> sp.Basic:
        node = _with_args(node, adopt)
        if isinstance(node, sp.marcumq):
            return MarcumQ(*node.args)
        return regularized_product(node) if node.is_Mul else as_incomplete(node)

    @cache
    def has_marcum(node: sp.Basic) -> bool:
        return isinstance(node, MarcumQ) or any(map(has_marcum, node.args))

    @cache
    def cancel(node: sp.Basic) -> sp.Basic:
        return _with_args(in_ratios(node), cancel) if has_marcum(node) else node

    return cancel(adopt(expr))


def _with_args(node: sp.Basic, change: Callable[[sp.Basic], sp.Basic]) -> sp.Basic:
    if isinstance(node, sp.Derivative | sp.Subs):  # sympy knows the derivatives of its own
        return node
    args = tuple(map(change, node.args))
    return node if args == node.args else node.func(*args)
