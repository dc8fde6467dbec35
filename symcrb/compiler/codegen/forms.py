"""The forms that printed code takes. A kernel tries a second way, but this must choose first."""

from collections.abc import Callable, Sequence
from itertools import count

import sympy as sp

from symcrb.compiler.codegen.library.number import Number
from symcrb.compiler.codegen.members import may_be_complex, runs_over_members
from symcrb.compiler.codegen.steps import PrintedStep
from symcrb.compiler.kernels.compiler import AsItStands, Lowering
from symcrb.compiler.kernels.logspace import rewrite_in_logs, split_log_weight
from symcrb.compiler.kernels.operations import Joint
from symcrb.compiler.kernels.rewrite import Held, rewrite
from symcrb.compiler.kernels.tape import Tape
from symcrb.special import Primitive, ops
from symcrb.special.ops import INF

Rule = Callable[[sp.Basic], sp.Basic | None]
_numbers = count()


class Step(sp.AtomicExpr):
    """A `PrintedStep` in an expression. Steps sort in the order in which they were made."""

    is_commutative = True

    def __new__(cls, function: Callable[..., list[Number]]) -> "Step":
        step = super().__new__(cls)
        step.operation, step.number = PrintedStep(function), next(_numbers)
        return step

    def _hashable_content(self) -> tuple[int]:
        return (self.number,)

    def _sympystr(self, printer: object) -> str:
        return f"step_{self.number:012}"

    def result(self, position: int, operands: Sequence[sp.Basic]) -> sp.Expr:
        return _Result(self, sp.Integer(position), *operands)


class _Result(Joint):
    is_commutative = is_real = True


class _half_exp(sp.Function):
    """In two halves, an exponential leaves the range of doubles only if its product does."""


def _if_known(first: Number, second: Number) -> list[Number]:
    return [ops.select(first.re.reported_error() < INF, first, second)]


_IF_KNOWN = Step(_if_known)


def lowered(outputs: Sequence[sp.Basic], args: Sequence[sp.Symbol], on_total: Rule) -> Tape:
    """`on_total` gives the form of an integral, or of a sum that is not over members."""

    def rule(expr: sp.Basic) -> sp.Basic | None:
        if isinstance(expr, _half_exp):
            return sp.exp(Held(*expr.args) / 2, evaluate=False)
        if isinstance(expr, AsItStands):
            return rewrite(*expr.args)
        forms = (change(expr) for change in (_in_logs, _in_halves, on_total, rewrite))
        return next((form for form in forms if form is not None), None)

    return Lowering(args, rule, runs_over_members).tape(outputs)


def _in_halves(expr: sp.Basic) -> sp.Expr | None:
    factors = list(expr.args) if expr.is_Mul else []
    for i, factor in enumerate(factors):
        inner = factor.args[0] if isinstance(factor, sp.UnevaluatedExpr) else factor
        others = sp.Mul._from_args(factors[:i] + factors[i + 1 :])
        if isinstance(inner, sp.exp) and others.free_symbols and not may_be_complex(inner):
            half = _half_exp(inner.exp)
            return Held(Held(others) * half) * half
    return None


def wide_factors(expr: sp.Expr) -> list[sp.Expr]:
    """Those that can leave the range of doubles while their logs do not."""
    narrow = sp.Mul.make_args(split_log_weight(expr)[1])
    return [factor for factor in sp.Mul.make_args(expr) if factor not in narrow]


def _in_logs(expr: sp.Basic) -> sp.Expr | None:
    """A form that survives overflow and underflow, if it needs one."""
    if isinstance(expr, sp.log):
        factors = wide_factors(expr.args[0])
    elif isinstance(expr, sp.binomial):
        factors = [expr]
    elif not expr.is_Mul or not _may_return(expr, factors := wide_factors(expr)):
        return None
    form = rewrite_in_logs(expr) if factors else None
    if form is None or form == rewrite(expr):
        return None
    if all(map(has_real_log, factors)):
        return form
    return _IF_KNOWN.result(0, [form, AsItStands(expr)])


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
