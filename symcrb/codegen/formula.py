"""Trace a whole request: from the arguments to every entry of every output."""

from collections.abc import Collection
from functools import partial, reduce
from math import prod
from operator import and_

import numpy as np
import sympy as sp

from symcrb.codegen.domains import TIERS, conditions, points
from symcrb.codegen.guard import with_error_bounds
from symcrb.codegen.library.calls import named
from symcrb.codegen.library.number import plus
from symcrb.codegen.lower import Lowering
from symcrb.codegen.refusal import Inexpressible
from symcrb.codegen.request import TOLERANCE, Request
from symcrb.codegen.tidy import tidy
from symcrb.errors import ModelError
from symcrb.kernels import Program
from symcrb.special import ops, trace
from symcrb.special.ops import NAN, Real
from symcrb.special.trace import Block, Value


def traced(request: Request, guarded: Collection[int] = ()) -> Block:
    """Its results are NaN outside the domain, and the `guarded` entries where they cancel too."""
    values = {symbol: Value(symbol.name) for symbol in request.args}

    def lowered() -> list[Real]:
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

    def inside() -> list[Real]:
        if not guarded:
            return lowered()
        block, results = trace.record((), lowered)
        errors, kept = with_error_bounds(block), list(results)
        for k in guarded:
            lost = errors[k] > TOLERANCE * _scale(request, results, k)
            kept[k] = ops.select(lost, NAN, results[k])
        return kept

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


def _scale(request: Request, results: list[Real], k: int) -> Real:
    """What the error of an entry is judged against."""
    floor = request.floors[k]
    if k in request.diagonals:
        floor = ops.sqrt(abs(prod(results[i] for i in request.diagonals[k])))
    return plus(abs(results[k]), floor)


def _is_singular(request: Request, matrix: sp.ImmutableMatrix) -> bool:
    """Whether no ordinary point shows it to be regular."""
    if not matrix.free_symbols <= set(request.args):  # it holds integrals
        return False
    columns = points(request.args, request.ranges(TIERS[0]), 16)
    (value,), (error,) = Program([sp.Determinant(matrix)], request.args).estimate(*columns)
    return not (np.abs(value) > error).any()
