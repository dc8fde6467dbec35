"""Trace a whole request: from the arguments to every entry of every output, right or NaN."""

from collections.abc import Sequence
from functools import partial, reduce
from operator import and_
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.codegen.domains import points
from symcrb.compiler.codegen.library.arrays import Array
from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import Number
from symcrb.compiler.codegen.request import SMALLEST, TOLERANCE, Specification
from symcrb.compiler.codegen.steps import printed
from symcrb.compiler.codegen.tidy import tidy
from symcrb.compiler.codegen.totals import tape_of
from symcrb.compiler.kernels import Program
from symcrb.compiler.kernels.binding import conditions
from symcrb.compiler.kernels.operations import UNARY, Joint
from symcrb.compiler.kernels.tape import Tape
from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, ModelError
from symcrb.special import ops, stable_tails, trace
from symcrb.special.approx import Approx
from symcrb.special.ops import INF, NAN, Real
from symcrb.special.trace import TraceBlock, Value

_ALLOWED = TOLERANCE / 4  # the bounds are mostly of first order, and made for NumPy's functions
_LOG_LARGEST = 710


def traced(request: Specification) -> TraceBlock:
    params = [[Value(name) for name in a.parameters(a.symbol.name)] for a in request.arguments]

    def whole() -> list[Real]:
        values, allowed = _arguments(request, params)

        def entries() -> list[Real]:
            try:
                return _vetted(request, _entries(request, request.entries, values))
            except ModelError:
                for output in request.outputs:  # one by one, to name the one at fault
                    try:
                        _entries(request, output.entries, values)
                    except ModelError as reason:
                        raise ModelError(f"cannot generate {output.name}: {reason}") from None
                raise

        names = [
            "_".join(map(str, (output.name, *(index if len(output.entries) > 1 else ()))))
            for output in request.outputs
            for index in output.indices()
        ]
        return list(map(named, ops.branch(allowed, entries, lambda: [NAN] * len(names)), names))

    return tidy(trace.record(trace.leaves(params), whole)[0])


def _arguments(
    request: Specification, params: list[list[Value]]
) -> tuple[dict[sp.Symbol, Any], Real]:
    """A `Number` or an `Array` for each symbol and length, and whether they are all allowed."""
    pairs, tests = list(zip(request.arguments, params, strict=True)), []
    values: dict[sp.Symbol, Any] = {
        a.symbol: Number(*map(Approx, own)) for a, own in pairs if not a.axes
    }
    for argument, (data, *lengths) in pairs:
        own = list(conditions(argument.part).values())
        if not argument.axes:
            tests += [test(part) for part in (data, *lengths) for test in own]
            continue
        for axis, length in zip(argument.axes, lengths, strict=True):
            tests.append(length >= max(axis.least, 1))
            if axis.length is None:
                continue
            offset, symbol = axis.length.as_coeff_Add()
            count = length - float(offset) if offset else length
            if symbol == 0 or symbol in values:
                tests.append(count == (values[symbol].re.value if symbol in values else 0))
            else:
                values[symbol] = Number(Approx(named(count, symbol.name)))
                tests += [test(count) for test in conditions(symbol).values()]
        values[argument.symbol] = Array(data, lengths, argument.is_complex)
        tests.append(values[argument.symbol].all_pass(own))
    return values, reduce(and_, tests, np.True_)


def _entries(
    request: Specification, exprs: Sequence[sp.Expr], values: dict[Any, Any]
) -> list[Approx]:
    tape = tape_of(stable_tails(sp.Tuple(*exprs)), list(values))
    exponents = {y: y.inputs[0] for y in tape.outputs if y.operation is UNARY[sp.exp]}
    wanted = Tape(tape.arguments, [*tape.outputs, *exponents.values()])
    numbers = printed(wanted, list(values.values()), partial(_is_singular, request))
    found = {node: _real_part(z) for node, z in zip(wanted.outputs, numbers, strict=True)}

    def with_sure_overflow(power: Approx, exponent: Approx) -> Approx:
        """An overflow counts as lost, as later steps might undo it. After these, none come."""
        return ops.select(exponent.value - exponent.error() > _LOG_LARGEST, Approx(INF), power)

    return [
        with_sure_overflow(found[y], found[exponents[y]]) if y in exponents else found[y]
        for y in tape.outputs
    ]


def _real_part(z: Number) -> Approx:
    """An imaginary part that is more than rounding counts as an error."""
    return z.re if z.is_real else z.re.widened(ops.maximum(z.im.size() - z.im.error(), 0.0))


def _vetted(request: Specification, entries: list[Approx]) -> list[Real]:
    def vetted(k: int, floor: Real) -> Real:
        entry = entries[k]
        return entry.value if entry.exact else right_or_nan(*entry.leaves(), floor)

    results = {k: vetted(k, x) for k, x in enumerate(request.floors) if k not in request.diagonals}
    for k, (i, j) in request.diagonals.items():
        floor = ops.sqrt(abs(results[i])) * ops.sqrt(abs(results[j]))
        results[k] = vetted(k, ops.select(floor < INF, floor, 0.0))
    return [results[k] for k in range(len(entries))]


@ops.algorithm
def right_or_nan(value: Real, error: Real, floor: Real) -> Real:
    """The value, unless its error may be too large beside both it and the floor."""
    size = abs(value)
    allowed = _ALLOWED * ops.select(size < floor, floor, size)
    return ops.select((error < allowed) | (size + error < SMALLEST), value, NAN)


def _is_singular(request: Specification, matrix: sp.ImmutableMatrix) -> bool:
    """Whether a matrix is singular at every point. If not, the code trusts only exact zeros."""
    numbers = [argument.symbol for argument in request.arguments if argument.is_plain]
    numbers += request.lengths
    if matrix.has(Joint) or not matrix.free_symbols <= set(numbers):  # it holds integrals or arrays
        return False
    determinant = Program([sp.Determinant(matrix)], numbers)
    columns = points(numbers, list(map(request.range_of, numbers)), 16)
    (value,), (error,) = determinant.estimate(*columns)
    if (np.abs(value) > error).any():
        return False

    def vanishes() -> bool:  # in mpmath, where nothing underflows
        rows = np.reshape(columns, (-1, 16)).T[:4]
        return all(determinant.precise(15, list(row)) == [0] for row in rows)

    try:
        return bool(TimeLimit.RANK.attempt(vanishes))
    except AccuracyError:
        return False
