"""Sums that run over the members of a sample, as loops; and which parts may be complex."""

from collections.abc import Callable
from functools import reduce
from operator import and_
from typing import Any

import sympy as sp

from symcrb.compiler.codegen.library.arrays import sum_with_errors
from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import ZERO, Number, is_zero
from symcrb.compiler.kernels.binding import is_complex
from symcrb.compiler.kernels.rewrite import rewrite
from symcrb.compiler.kernels.summation import Summation
from symcrb.special import InverseTrace, ops
from symcrb.special.approx import Approx
from symcrb.special.ops import NAN, Real


def sum_of_terms(
    summation: Summation, body: Callable[..., Any], first: Number, last: Number, *imports: Any
) -> list[Number]:
    ends, present = (first.re, last.re), list[bool]()
    tests = [ops.is_whole(x.value) & (x.error() == 0) & (abs(x.value) < 1e8) for x in ends]
    usable = reduce(and_, tests) & (last.re.value >= first.re.value - 1)

    def at(index: Real) -> list[Approx]:
        factors = body([Number(Approx(named(index, "index"))), *imports])
        terms = (reduce(Number.times, (factors[i] for i in term)) for term in summation.terms)
        parts = [part for term in terms for part in term]
        present.extend(not is_zero(part) for part in parts)
        return [part for part in parts if not is_zero(part)]

    start, stop = ops.select(usable, [x.value for x in ends], [0.0, -1.0])
    sums = iter(sum_with_errors(start, stop, at))
    parts = [ops.select(usable, next(sums), Approx(NAN)) if kept else ZERO for kept in present]
    return list(map(Number, parts[::2], parts[1::2]))


def runs_over_members(node: sp.Basic) -> bool:
    """Other sums have an adaptive algorithm, which can neither read arrays nor nest."""
    if not isinstance(node, sp.Sum) or sp.Tuple(*node.limits).has(sp.oo, -sp.oo):
        return False
    if any(entry.has(*node.variables) for entry in node.function.atoms(sp.Indexed)):
        return True
    inner = node.function.atoms(sp.Sum, sp.Integral)
    nests = len(node.limits) > 1 or any(
        isinstance(total, sp.Integral) or rewrite(total) is None for total in inner
    )
    return nests and rewrite(node) is None


def may_be_complex(expr: sp.Basic) -> bool:
    if isinstance(expr, InverseTrace | sp.re | sp.im | sp.Abs | sp.arg):
        return False
    if isinstance(expr, sp.Indexed):
        return is_complex(expr.base.label)
    if expr.is_Symbol:
        return is_complex(expr)
    return expr is sp.I or any(map(may_be_complex, expr.args))
