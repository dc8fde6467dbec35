"""Expressions in a linear model's observations, evaluated on a batch of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symcrb.model.gaussian import real_parts
from symcrb.model.linear.points import Points
from symcrb.model.names import Names
from symcrb.moments.sampling.declared.expressions import Expressions


def of_expressions(exprs: Sequence[sp.Basic], point: Points) -> Callable[[np.ndarray], np.ndarray]:
    """Real expressions or conditions in x, theta and the known constants: (n, expressions).

    The function holds no reference to the model, whose design may be too large for a worker.
    """
    model = point.model
    meanings, values, entries = {}, dict[sp.Symbol, np.ndarray](), {}
    for symbol in sp.Tuple(*exprs).free_symbols:
        listed = symbol in model.observations or symbol in model.params
        is_complex = listed and model.design.parts == 2
        twins = real_parts(symbol) if is_complex else [sp.Symbol(symbol.name, real=True)]
        meanings[symbol.name] = twins[0] + sp.I * sum(twins[1:])
        if symbol in model.observations:
            entries[model.observations.index(symbol)] = twins
        elif listed:
            values |= _split(twins, point.theta[0, model.params.index(symbol)])
        elif symbol.name in point.constants:
            values |= _split(twins, point.constants[symbol.name][0])
    compiled = Expressions([Names({}, meanings).inward(expr) for expr in exprs])

    def read(x: np.ndarray) -> np.ndarray:
        batch = dict(values)
        for row, twins in entries.items():
            batch |= _split(twins, x[:, row, None])
        return np.broadcast_to(compiled(batch), (len(x), len(exprs)))

    return read


def _split(twins: Sequence[sp.Symbol], value: Any) -> dict[sp.Symbol, np.ndarray]:
    return dict(zip(twins, (np.asarray(np.real(value)), np.asarray(np.imag(value))), strict=False))
