"""Trace a whole request: from the arguments to every entry of every output, right or NaN."""

from collections.abc import Mapping
from functools import partial, reduce
from operator import and_

import numpy as np
import sympy as sp

from symcrb.compiler.codegen.domains import conditions, points
from symcrb.compiler.codegen.guard import guarded
from symcrb.compiler.codegen.library.arrays import Array
from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import ZERO, Number, is_zero
from symcrb.compiler.codegen.library.uncertainty import LARGEST, error_of, rough_error_of, widened
from symcrb.compiler.codegen.lower import Lowering
from symcrb.compiler.codegen.request import SMALLEST, TOLERANCE, Inexpressible, Specification
from symcrb.compiler.codegen.tidy import tidy
from symcrb.compiler.kernels import Program
from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, ModelError
from symcrb.special import ops, trace
from symcrb.special.ops import INF, NAN, Real
from symcrb.special.trace import TraceBlock, Value

_ALLOWED = TOLERANCE / 2  # the bounds are mostly of first order


def traced(request: Specification) -> TraceBlock:
    params: list[Value] = []
    values: dict[sp.Symbol, Real] = {}
    arrays: dict[str, Array] = {}
    for argument in request.arguments:
        name = argument.symbol.name
        params += (own := list(map(Value, argument.parameters(name))))
        if argument.is_plain:
            values[argument.symbol] = own[0]
        else:
            split = len(own) - len(argument.axes)
            arrays[name] = Array(own[:split], own[split:], argument.is_complex)

    def lowered() -> list[Real]:
        lowering = Lowering(values, partial(_is_singular, request), arrays)
        try:
            entries = lowering.prepared(sp.Tuple(*request.entries)).args
        except Inexpressible:  # lower the outputs one by one, to name the one at fault
            entries = None
        results = []
        for output, span in request.spans():
            try:
                own = entries[span] if entries else lowering.prepared(sp.Tuple(*output.entries))
                results += [_real_part(lowering.number(entry)) for entry in own]
            except Inexpressible as reason:
                raise ModelError(f"cannot generate {output.name}: {reason}") from None
        return results

    def whole() -> list[Real]:
        tests = _array_tests(request, arrays, values)
        tests += [test(x) for symbol, x in values.items() for test in conditions(symbol).values()]
        allowed = reduce(and_, tests, np.True_)
        results = ops.branch(
            allowed, lambda: _vetted(request, lowered()), lambda: [NAN] * len(request.entries)
        )
        names = [
            "_".join(map(str, (output.name, *(index if len(output.entries) > 1 else ()))))
            for output in request.outputs
            for index in output.indices()
        ]
        return list(map(named, results, names))

    return tidy(guarded(tidy(trace.record(params, whole)[0])))


def _array_tests(
    request: Specification, arrays: Mapping[str, Array], values: dict[sp.Symbol, Real]
) -> list[Real]:
    """Whether their lengths and entries are allowed. The lengths that are read join `values`."""
    tests = []
    for argument in request.arguments:
        if (array := arrays.get(argument.symbol.name)) is None:
            continue
        for axis, length in zip(argument.axes, array.lengths, strict=True):
            tests.append(length >= max(axis.least, 1))
            if axis.length is None:
                continue
            offset, symbol = axis.length.as_coeff_Add()
            if symbol == 0 or symbol in values:
                tests.append(ops.equal(length - float(offset), values.get(symbol, 0.0)))
            else:
                values[symbol] = named(length - float(offset), symbol.name)
        tests.append(array.all_pass(list(conditions(argument.part).values())))
    return tests


def _real_part(z: Number) -> Real:
    """An imaginary part that is more than rounding counts as an error."""
    return z.re if z.is_real else widened(z.re, ops.maximum(abs(z.im) - error_of(z.im), 0.0))


def _vetted(request: Specification, entries: list[Real]) -> list[Real]:
    def vetted(k: int, floor: Real) -> Real:
        entry = entries[k]
        return entry if is_zero(entry) else right_or_nan(entry, rough_error_of(entry), floor)

    results = {k: vetted(k, x) for k, x in enumerate(request.floors) if k not in request.diagonals}
    for k, (i, j) in request.diagonals.items():
        floor = ops.sqrt(abs(results[i])) * ops.sqrt(abs(results[j]))
        results[k] = vetted(k, ops.select(floor < INF, floor, ZERO))
    return [results[k] for k in range(len(entries))]


@ops.algorithm
def right_or_nan(value: Real, error: Real, floor: Real) -> Real:
    """The value, unless its error may be too large beside both it and the floor."""
    size = abs(value)

    def unusual() -> Real:
        small = (error <= _ALLOWED * floor) | (size + error < SMALLEST)
        overflows = error * LARGEST <= 1 + _ALLOWED
        return ops.select(ops.select(size < INF, small, overflows), value, NAN)

    return ops.branch((error <= _ALLOWED * size) & (size < INF), lambda: value, unusual)


def _is_singular(request: Specification, matrix: sp.ImmutableMatrix) -> bool:
    """Whether a matrix is singular at every point. If not, the code trusts only exact zeros."""
    numbers = [argument.symbol for argument in request.arguments if argument.is_plain]
    numbers += request.lengths
    if not matrix.free_symbols <= set(numbers):  # it holds integrals or arrays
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
