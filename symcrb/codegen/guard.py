"""A running bound on rounding errors, for outputs that the check has seen cancel.

Such an output becomes NaN where it has lost its digits. The bound is of first order, and takes the
helpers to be well conditioned, so the guarded code is checked again.
"""

from collections.abc import Callable, Sequence
from typing import Any

from symcrb.codegen.library.calls import named
from symcrb.codegen.library.number import ZERO, is_zero, over, plus, times, total
from symcrb.special import ops, trace
from symcrb.special.ops import EPS, Real
from symcrb.special.trace import Block, Statement, Value

_HELPER_ROUNDINGS = 4
# The size of the derivative in each operand, from the result and the operands.
_SLOPES: dict[str, Callable[..., Sequence[Real]]] = {
    "multiply": lambda r, a, b: (abs(b), abs(a)),
    "divide": lambda r, a, b: (1 / abs(b), abs(r / b)),
    "power": lambda r, a, b: (abs(r * b / a), abs(r * ops.log(abs(a)))),
    "sqrt": lambda r, a: (0.5 / r,),
    "exp": lambda r, a: (r,),
    "expm1": lambda r, a: (r + 1,),
    "log": lambda r, a: (1 / a,),
    "log1p": lambda r, a: (1 / (1 + a),),
    "tan": lambda r, a: (1 + r * r,),
    "atan": lambda r, a: (1 / (1 + a * a),),
    **dict.fromkeys(("add", "subtract", "sin", "cos"), lambda r, *args: [1.0] * len(args)),
}


def with_error_bounds(block: Block) -> list[Real]:
    """Replay the block in the open trace, and return a bound on the error of each result."""
    roundings: dict[Value, Real] = {}

    def of(operand: Any) -> Real:
        return roundings.get(operand, ZERO) if isinstance(operand, Value) else ZERO

    for statement in block.statements:
        trace.emit(statement)
    for statement in block.statements:
        bounds = _bounds(statement, list(map(of, statement.args)))
        roundings.update(zip(statement.results, bounds, strict=True))
    return [named(times(EPS, of(result)), "error_bound") for result in block.results]


def _bounds(statement: Statement, errors: list[Real]) -> list[Real]:
    op, args, result = statement.op, statement.args, statement.results[0]
    if op in _SLOPES:
        return [plus(total(map(times, _SLOPES[op](result, *args), errors)), abs(result))]
    if op == "select":
        return [ops.select(args[0], *errors[1:])]
    if op in ("negative", "abs", "copysign", "minimum", "maximum"):
        return [total(errors)]
    if op in ("floor", "ceil") or result.boolean:
        return [ZERO] * len(statement.results)
    inexact = [abs(x) for x, error in zip(args, errors, strict=True) if not is_zero(error)]
    share = over(total(errors), total(inexact))  # NaN if the operands are 0 or infinite
    roundings = ops.select(share > _HELPER_ROUNDINGS, share, _HELPER_ROUNDINGS)
    return [abs(value) * roundings for value in statement.results]
