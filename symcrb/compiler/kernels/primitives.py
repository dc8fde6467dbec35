"""The steps that run the algorithms of `symcrb.special`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import mpmath

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import SMALLEST, Approx
from symcrb.compiler.kernels.functions import is_flat
from symcrb.compiler.kernels.operations import Operation
from symcrb.special import ball, trace
from symcrb.special.ball import Ball
from symcrb.special.ops import Algorithm
from symcrb.special.vectorize import vectorize

# A subnormal intermediate may be scaled up a little before it becomes the value.
_UNDERFLOW = 2.0**18 * SMALLEST
Constants = tuple[float | None, ...]


@cache
def _compiled(
    algorithm: Algorithm,
    constants: Constants,
    outputs: tuple[str, ...],
    inexact: tuple[str, ...] | None,
) -> Callable[..., Any]:
    """Only what is asked for: values if `inexact` is None, else `Approx` and those slopes."""
    block, found = algorithm.traced(constants)

    def asked(found: Any) -> Any:
        if inexact is None:
            return [found[name].value for name in outputs]
        slopes = {name: x for name, x in found.get("slopes", {}).items() if name in inexact}
        return [found[name] for name in outputs], slopes

    tree = asked(found)
    in_numpy = vectorize(trace.prune(block, trace.leaves(tree)))

    def run(*values: Any) -> Any:
        if not any(isinstance(value, trace.Value) for value in values):
            return trace.rebuild(tree, iter(in_numpy(*values)))
        given = iter(values)
        return asked(algorithm(*(next(given) if x is None else x for x in constants)))

    return run


@dataclass
class Run(Operation):
    """One run of an algorithm, for all the outputs that a kernel wants of it."""

    algorithm: Algorithm
    constants: Constants  # an argument that is fixed while tracing, or None for an input
    outputs: list[str] = field(default_factory=list)
    traceable = True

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
        found, slopes = run(*(arg.value for arg in args))
        values, results = [x.value for x in found], list(map(_with_underflow, found))
        for name, position in inexact.items():
            probed = partial(approx.probe, self.plain, args, position, values, smooth=True)
            if name in slopes:
                error = args[position].error()
                changes = approx.by_slope(
                    error, ([2 * slopes[name] * error] * len(found)).copy, probed
                )
            else:
                changes = probed()
            results = [r.widened(change) for r, change in zip(results, changes, strict=True)]
        return results


def _with_underflow(result: Approx) -> Approx:
    if result.value.min() > _UNDERFLOW / approx.EPS:
        return result._replace(nonnegative=True)
    return result.floored(_UNDERFLOW)


@dataclass
class Special(Operation):
    """A primitive. In float64 it passes on its input, or the result of a `Run` at `index`."""

    in_mpmath: Callable[..., Any]
    index: int | None = None
    whole: bool = False  # a step function with integer values, which are exact
    traceable = True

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
