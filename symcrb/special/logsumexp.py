"""The log of a sum of probabilities that are known by their logs."""

from functools import reduce
from typing import Any

import mpmath
import sympy as sp

from symcrb.special import ops
from symcrb.special.approx import Approx
from symcrb.special.ops import EPS, INF, Real
from symcrb.special.primitive import Primitive, Recipe, settled


@ops.algorithm
def log_add_exp(a: Real, b: Real) -> dict[str, Any]:
    top = ops.maximum(a, b)
    distance = ops.select(abs(top) < INF, ops.minimum(abs(a - b), 800.0), 800.0)
    smaller = ops.exp(-distance)
    share_a, share_b = ops.select(a < b, (smaller, 1.0), (1.0, smaller))
    error = EPS * (4 + distance) * smaller
    return {
        "value": Approx(top + ops.log1p(smaller), EPS, error),
        "slopes": {"a": share_a, "b": share_b},
    }


class LogSumExp(Primitive):
    """`log(exp(a) + exp(b) + ...)`, without overflow or underflow. Terms of -oo add nothing."""

    @classmethod
    def eval(cls, *logs: sp.Expr) -> sp.Expr | None:
        kept = [term for term in logs if term != -sp.oo]
        if len(kept) < 2:
            return kept[0] if kept else -sp.oo
        return cls(*kept) if len(kept) < len(logs) else None

    def recipe(self) -> Recipe | None:
        return Recipe(log_add_exp, self.args, "value") if len(self.args) == 2 else None

    def lowered(self) -> sp.Expr:
        return reduce(LogSumExp, self.args)

    @classmethod
    def precise(cls, *args: Any) -> Any:
        if any(mpmath.isnan(term) for term in args):
            return mpmath.nan
        *rest, top = sorted(args)
        if mpmath.isinf(top) or mpmath.isinf(rest[-1]):
            return top
        return settled(lambda: top + mpmath.log1p(sum(mpmath.exp(term - top) for term in rest)))

    def derivative(self, position: int) -> sp.Expr:
        return sp.exp(self.args[position] - self)

    def explicit(self) -> sp.Expr:
        return sp.log(sp.Add(*map(sp.exp, self.args)))

    def _eval_is_extended_real(self) -> bool | None:
        return True if all(term.is_extended_real for term in self.args) else None
