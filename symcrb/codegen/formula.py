"""Trace a whole request: from the arguments to every entry of every output."""

from functools import partial, reduce
from operator import and_

import numpy as np
import sympy as sp

from symcrb.codegen.domains import TIERS, conditions, points
from symcrb.codegen.library.calls import named
from symcrb.codegen.lower import Lowering
from symcrb.codegen.refusal import Inexpressible
from symcrb.codegen.request import Request
from symcrb.codegen.tidy import tidy
from symcrb.errors import ModelError
from symcrb.kernels import Program
from symcrb.special import ops, trace
from symcrb.special.ops import NAN, Real
from symcrb.special.trace import Block, Value


def traced(request: Request) -> Block:
    """Its results are NaN where an argument is outside its domain."""
    values = {symbol: Value(symbol.name) for symbol in request.args}

    def inside() -> list[Real]:
        lowering = Lowering(values, partial(_is_singular, request))
        try:
            entries = lowering.prepared(sp.Tuple(*request.entries)).args
        except Inexpressible:  # one by one, the culprit shows
            entries = None
        results = []
        for output, span in request.spans():
            try:
                own = entries[span] if entries else lowering.prepared(sp.Tuple(*output.entries))
                results += [lowering.number(entry).re for entry in own]
            except Inexpressible as reason:
                raise ModelError(f"cannot generate {output.name}: {reason}") from None
        return results

    def whole() -> list[Real]:
        tests = [test(x) for symbol, x in values.items() for test in conditions(symbol).values()]
        allowed = reduce(and_, tests, np.True_)
        results = ops.branch(allowed, inside, lambda: [NAN] * len(request.entries))
        names = [
            "_".join(map(str, (output.name, *(index if len(output.entries) > 1 else ()))))
            for output in request.outputs
            for index in output.indices()
        ]
        return list(map(named, results, names))

    return tidy(trace.record(list(values.values()), whole)[0])


def _is_singular(request: Request, matrix: sp.ImmutableMatrix) -> bool:
    """Whether no ordinary point shows it to be regular."""
    if not matrix.free_symbols <= set(request.args):  # it holds integrals
        return False
    columns = points(request.args, request.ranges(TIERS[0]), 16)
    (value,), (error,) = Program([sp.Determinant(matrix)], request.args).estimate(*columns)
    return not (np.abs(value) > error).any()
