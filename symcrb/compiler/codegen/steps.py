"""Run a tape on traced values, so that it can be printed.

An elementwise step keeps the kernels' own rule. The others, for which a kernel calls on LAPACK or
works on whole arrays, have a loop or a written-out form here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from symcrb.compiler.codegen.library import linalg, number
from symcrb.compiler.codegen.library.calls import helper
from symcrb.compiler.codegen.library.number import ONE, Number, applied, bounded, times
from symcrb.compiler.codegen.library.portable import is_portable
from symcrb.compiler.codegen.members import sum_of_terms
from symcrb.compiler.codegen.request import Inexpressible
from symcrb.compiler.codegen.written import LARGEST_MATRIX
from symcrb.compiler.kernels import logic, operations
from symcrb.compiler.kernels.body import Phase
from symcrb.compiler.kernels.functions import FUNCTIONS, FloorDivide, Function
from symcrb.compiler.kernels.gather import Gather
from symcrb.compiler.kernels.linalg import Determinant, Forms
from symcrb.compiler.kernels.operations import UNARY, Node, Operation
from symcrb.compiler.kernels.primitives import Run, Special
from symcrb.compiler.kernels.summation import Summation
from symcrb.compiler.kernels.tape import Tape
from symcrb.special import ops, trace
from symcrb.special.approx import Approx
from symcrb.special.tails.interval import IntervalWindow

IsSingular = Callable[[sp.ImmutableMatrix], bool]
_HALF = Approx(np.float64(0.5))
_FORMS_DOC = (
    "u' inv(J) v for pairs of columns, by Cholesky's method. For singular J it is the limit from "
    "J + eps I."
)


@dataclass(eq=False)
class PrintedStep(Operation):
    """A step that only generated code has. It maps each input's `Number` to a list of them."""

    function: Callable[..., list[Number]]


def _expm1(z: Number) -> Number:
    half = applied(sp.sin, times(z.im, _HALF))
    real = times(applied(expm1, z.re), applied(sp.cos, z.im))
    return Number(number.minus(real, times(half, number.plus(half, half))), z.exp().im)


def _waves(even: Approx, odd: Approx, y: Approx) -> Number:
    return Number(times(even, applied(sp.cosh, y)), times(odd, applied(sp.sinh, y)))


# By each operation's identity. The first group serves real numbers too.
_OF_ANY: dict[int, Callable[..., Number]] = {
    id(operations.NEGATE): Number(number.ZERO).minus,
    id(operations.MULTIPLY): Number.times,
    id(operations.DIVIDE): Number.over,
    id(operations.EXP_OF_MANY): Number.exp,
    id(UNARY[sp.exp]): Number.exp,
    id(UNARY[sp.re]): lambda z: Number(z.re),
    id(UNARY[sp.im]): lambda z: Number(z.im),
    id(UNARY[sp.conjugate]): Number.conjugate,
    id(UNARY[sp.Abs]): lambda z: Number(z.magnitude()),
}
_OF_COMPLEX: dict[int, Callable[..., Number]] = {
    id(operations.POWER): lambda z, power: z.log().times(power).exp(),
    id(operations.SQRT): lambda z: z.log().times(Number(_HALF)).exp(),
    id(UNARY[sp.log]): Number.log,
    id(UNARY[expm1]): _expm1,
    id(FUNCTIONS[log1p]): lambda z: z.plus(Number(ONE)).log(),
    id(FUNCTIONS[sp.sin]): lambda z: _waves(applied(sp.sin, z.re), applied(sp.cos, z.re), z.im),
    id(FUNCTIONS[sp.cos]): lambda z: _waves(applied(sp.cos, z.re), -applied(sp.sin, z.re), z.im),
}
_NAMES = {id(operation): kind.__name__ for kind, operation in (UNARY | FUNCTIONS).items()}
_NAMES |= {id(operations.POWER): "power", id(operations.SQRT): "sqrt"}


def printed(
    tape: Tape, args: Sequence[Any], is_singular: IsSingular = lambda _: False
) -> list[Any]:
    """From a `Number` or an `Array` for each argument, to a `Number` for each output."""
    return tape.run(partial(_step, is_singular), args)


def _step(is_singular: IsSingular, node: Node, *args: Any) -> Any:
    operation = node.operation
    if id(operation) in _OF_ANY:
        return _OF_ANY[id(operation)](*args)
    match operation:
        case operations.Constant(number=sp.I):
            return Number(number.ZERO, ONE)
        case operations.Constant():
            return Number(operation.approx)
        case operations.Total():
            return operation.fold(lambda a, b, minus: a.minus(b) if minus else a.plus(b), args)
        case operations.Pick() | Phase():
            return operation.plain(*args)
        case Special():
            return _with_exact_zero(node.source, operation.plain(*args))
        case PrintedStep():
            return operation.function(*args)
        case Gather():
            return args[0].entry(_reals(node, args[1:]))
        case Summation():
            return sum_of_terms(operation, partial(printed, operation.body.tape), *args)
        case Forms() | Determinant():
            return _of_matrix(is_singular, node, args)
        case logic.Choice():
            test, a, b = args
            return Number(*map(partial(_chosen, operation, test.re), a, b))
    if id(operation) in _OF_COMPLEX and not all(arg.is_real for arg in args):
        return _OF_COMPLEX[id(operation)](*args)
    if not operation.traceable or (isinstance(operation, Function) and not _has_form(node)):
        raise Inexpressible(node.source, "generated code has no algorithm for that: use sc.kernel")
    return _elementwise(operation, _reals(node, args))


def _elementwise(operation: Operation, args: list[Approx]) -> Any:
    match operation:
        case Run():
            return list(map(Number, operation.guarded(*args)))
        case logic.Negation():
            return Number(operation.guarded(*args))
        case logic.Connective():
            name = "either" if operation.decided_by else "both"
            return Number(reduce(partial(bounded, name, operation), args))
        case logic.Relation():
            name = f"is_{operation.relation.__name__}"
        case logic.Extreme():
            name = "maximum" if operation.larger else "minimum"
        case FloorDivide():
            return Number(applied(sp.floor, number.over(*args)))
        case _:
            name = _NAMES[id(operation)]
    return Number(bounded(name, operation, *args))


def _chosen(choice: Operation, test: Approx, a: Approx, b: Approx) -> Approx:
    if test.exact and not isinstance(test.value, trace.Value):
        return a if test.value else b
    return a if number.is_zero(a) and number.is_zero(b) else bounded("choice", choice, test, a, b)


def _has_form(node: Node) -> bool:
    params = [trace.Value() for _ in node.inputs]
    return is_portable(trace.record(params, lambda: node.operation.plain(*params))[0])


def _reals(node: Node, args: Sequence[Number]) -> list[Approx]:
    if not all(arg.is_real for arg in args):
        raise Inexpressible(node.source, "that takes real arguments here: wrap them in sympy.re")
    return [arg.re for arg in args]


def _with_exact_zero(source: sp.Basic, found: Number) -> Number:
    """The variance of a single count is no underflow, so its reciprocal is a true infinity."""
    if isinstance(source, IntervalWindow) and source.step and source.order == 2:
        return ops.select(found.re.value == 0, Number(number.ZERO), found)
    return found


def require_small(size: int) -> None:
    if size > LARGEST_MATRIX:
        reason = f"generated code inverts matrices of at most {LARGEST_MATRIX} rows"
        raise Inexpressible(sp.Inverse(sp.MatrixSymbol("A", size, size)), reason)


def _of_matrix(is_singular: IsSingular, node: Node, args: Sequence[Number]) -> Any:
    operation: Any = node.operation
    require_small(size := operation.size)

    def through(name: str, doc: str, function: Callable[..., Any], **nest: Any) -> Any:
        return helper(name, doc, lambda nest: {"found": function(**nest)}, nest)(nest)["found"]

    if isinstance(operation, Forms) and operation.semidefinite:
        rows = linalg.in_rows(_reals(node, args), size)
        solve = partial(linalg.inverse_forms, operation.pairs, is_singular(operation.matrix))
        forms = through("inverse_forms", _FORMS_DOC, solve, J=rows[:size], u=rows[size:])
        return list(map(Number, forms))
    A, columns = linalg.in_rows(args[: size**2], size), linalg.in_rows(args[size**2 :], size)
    if isinstance(operation, Determinant):
        doc = "The determinant of A, by elimination."
        return through("matrix_determinant", doc, linalg.determinant, A=A)
    doc = "The inverse of A. It is NaN where A is singular."
    inverse = through("matrix_inverse", doc, linalg.inverse, A=A)
    solved = linalg.product(columns, list(zip(*inverse, strict=True)))
    return [linalg.inner(columns[i], solved[j]) for i, j in operation.pairs]
