"""A graph that one step runs for itself: the terms of a sum, the entries of a matrix, a phase."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels import doubled
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.fallback import Evaluation
from symcrb.compiler.kernels.fusion import TieredTape
from symcrb.compiler.kernels.operations import Node, Operation
from symcrb.special.ball import Ball

_MOST_BITS_DOUBLED = 160  # of working precision, beyond which 30 digits are too few to try
_SMALL_PHASE_ERROR = 3e-14


class SummandGraph:
    """Its arguments are its own indices, and then what it imports from the graph outside."""

    def __init__(self, indices: int = 0) -> None:
        self.indices = [Node(Operation()) for _ in range(indices)]
        self.imports: dict[Node, Node] = {}  # from the outer node to the argument that it becomes
        self.outputs: list[Node] = []

    def imported(self, outer: Node) -> Node:
        return self.imports.setdefault(outer, Node(Operation()))

    @cached_property
    def tape(self) -> TieredTape:
        return TieredTape([*self.indices, *self.imports.values()], self.outputs)

    def evaluation(self, imports: Sequence[Ball], decisive: bool) -> Evaluation:
        return Evaluation(list(self.imports.values()), imports, mpmath.mp.prec if decisive else 0)

    def in_mpmath(self, evaluation: Evaluation, *indices: int) -> list[Any]:
        evaluation.move(self.indices, [Ball(mpmath.mpf(index)) for index in indices])
        return [evaluation.value(output) for output in self.outputs]


def doubling_may_do() -> bool:
    """Whether this is the first step up from float64."""
    return mpmath.mp.prec <= _MOST_BITS_DOUBLED


class Phase(Operation):
    """The argument of a wave, less whole turns where it is so large that rounding would show.

    Its inputs are that argument, and the imports of the body, which does its arithmetic again.
    `turning` takes the part in which the wave is periodic: real for sin, imaginary for exp.
    """

    def __init__(self, body: SummandGraph, turning: Callable[[Doubled], Doubled]) -> None:
        self.body, self.turning = body, turning

    def plain(self, *values: Any) -> Any:
        return values[0]

    doubled = plain

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        return args[0]

    def guarded(self, *args: Approx) -> Approx:
        whole, *imports = args
        is_sine = self.turning is doubled.real
        if whole.is_complex == is_sine or not _SMALL_PHASE_ERROR < whole.error().max() < np.inf:
            return whole
        (phase,) = self.body.tape.doubled(list(map(doubled.of, imports)))
        angle = doubled.within_a_turn(self.turning(phase))
        if is_sine:
            return angle
        growth = doubled.real(phase).rounded()
        return Approx(growth.value + 1j * angle.value, 0.0, growth.error() + angle.absolute)
