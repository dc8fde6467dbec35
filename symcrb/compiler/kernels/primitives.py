"""The steps that run the algorithms of `symcrb.special`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import SMALLEST, Approx
from symcrb.compiler.kernels.functions import is_flat
from symcrb.compiler.kernels.operations import Operation
from symcrb.special import ball, trace
from symcrb.special.ball import Ball
from symcrb.special.ops import Algorithm
from symcrb.special.primitive import Stated
from symcrb.special.vectorize import vectorize

# A subnormal intermediate may be scaled up a little before it becomes the value.
_UNDERFLOW = 2.0**18 * SMALLEST
Constants = tuple[float | None, ...]


@cache
def _compiled(
    algorithm: Algorithm,
    constants: Constants,
    outputs: tuple[str, ...],
    slopes: tuple[str, ...] | None,
) -> Callable[..., list[Any]]:
    """Only what is asked for: values if `slopes` is None, else estimates with those slopes."""
    block, estimates = algorithm.traced(constants)

    def asked(estimate: Stated) -> Any:
        if slopes is None:
            return estimate.value
        return estimate._replace(slopes={k: v for k, v in estimate.slopes.items() if k in slopes})

    tree = [asked(estimates[name]) for name in outputs]
    run = vectorize(trace.prune(block, trace.leaves(tree)))
    return lambda *values: trace.rebuild(tree, iter(run(*values)))


@dataclass
class Run(Operation):
    """One run of an algorithm, for all the outputs that a kernel wants of it."""

    algorithm: Algorithm
    constants: Constants  # an argument that is fixed while tracing, or None for an input
    outputs: list[str] = field(default_factory=list)

    def index_of(self, output: str) -> int:
        if output not in self.outputs:
            self.outputs.append(output)
        return self.outputs.index(output)

    def plain(self, *values: Any) -> list[Any]:
        run = _compiled(self.algorithm, self.constants, tuple(self.outputs), None)
        return run(*(value.real for value in values))

    def guarded(self, *given: Approx) -> list[Approx]:
        args = [approx.as_real(arg) for arg in given]
        pairs = zip(self.algorithm.params, self.constants, strict=True)
        names = [name for name, constant in pairs if constant is None]
        inexact = {name: i for i, name in enumerate(names) if not args[i].exact}
        run = _compiled(self.algorithm, self.constants, tuple(self.outputs), tuple(inexact))
        estimates = run(*(arg.value for arg in args))
        results = [_own_error(estimate) for estimate in estimates]
        for name, position in inexact.items():
            error = args[position].error()
            if all(name in estimate.slopes for estimate in estimates) and error.max() < 1e-6:
                changes = [2 * estimate.slopes[name] * error for estimate in estimates]
            else:
                values = [estimate.value for estimate in estimates]
                changes = approx.probe(self.plain, args, position, values, smooth=True)
            results = [r.widened(change) for r, change in zip(results, changes, strict=True)]
        return results


def _own_error(estimate: Stated) -> Approx:
    value, relative, absolute, _ = estimate
    result = Approx(value, 0.0, absolute if np.ndim(absolute) or absolute else None)
    if np.ndim(relative):
        result = result.widened(relative * np.abs(value))
    else:
        result = result._replace(relative=float(relative))
    if value.min() > _UNDERFLOW / approx.EPS:
        return result._replace(nonnegative=True)
    return result.floored(_UNDERFLOW)


@dataclass
class Special(Operation):
    """A primitive. In float64 it passes on its input, or the result of a `Run` at `index`."""

    in_mpmath: Callable[..., Any]
    index: int | None = None
    whole: bool = False  # a step function with integer values, which are exact

    def plain(self, *values: Any) -> Any:
        return values[0] if self.index is None else values[0][self.index]

    guarded = plain

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        args = [ball.as_real(arg) for arg in args]
        if any(mpmath.isnan(arg.value) for arg in args):
            return ball.UNDEFINED
        if any(map(ball.is_vast, args)):
            return ball.LOST
        return ball.apply(self.in_mpmath, args, smooth=not self.whole, exact=self.whole)

    def is_saturated(self, args: Sequence[Ball], result: Ball) -> bool:
        return not self.whole and is_flat(
            self.in_mpmath, [ball.as_real(arg) for arg in args], result
        )
