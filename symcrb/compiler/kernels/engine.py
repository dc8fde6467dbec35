"""Expressions compiled together: one block of points in float64, or one point in mpmath."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels.approx import Approx, given
from symcrb.compiler.kernels.fallback import Evaluation
from symcrb.compiler.kernels.tape import Tape
from symcrb.compiler.kernels.tiers import repeatable
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.special.ball import Ball

_SOME_DIGITS = Tolerance(rtol=1e-3)


class Engine:
    """Where `tape` misses the tolerance, the tape from `in_logs` is tried on those points."""

    def __init__(self, tape: Tape, in_logs: Callable[[], Tape | None]) -> None:
        self.tape, self._in_logs = tape, in_logs

    @cached_property
    def _log_tape(self) -> Tape | None:
        return self._in_logs()

    def second_tape(self) -> Tape | None:
        """The tape in logs, if any point has needed it so far."""
        return vars(self).get("_log_tape")

    def plain(self, values: Sequence[Any]) -> list[Any]:
        results, overflowed = self.tape.plain(values)
        in_range = not overflowed and all(np.isfinite(result).all() for result in results)
        if in_range or self._log_tape is None:
            return results
        with np.errstate(all="ignore"), repeatable():
            estimates, _ = self.guarded([given(value) for value in values], Tolerance(), {})
        return [estimate.value for estimate in estimates]

    def guarded(
        self, args: Sequence[Approx], tolerance: Tolerance, shared: dict[Any, Any]
    ) -> tuple[list[Approx], Any]:
        """The results, and the mask of the points that miss the tolerance (None if none do)."""
        results = self.tape.guarded(args, shared)
        failing = tolerance.failing(results)
        if infinite := failing is not None and any(np.isinf(arg.value).any() for arg in args):
            shared = {}
            results = self.tape.guarded(args, shared, infinite=True)
            failing = tolerance.failing(results)
        if failing is None or self._only_cancels(results) or self._log_tape is None:
            return results, failing
        shape = max((arg.value.shape for arg in args), default=())
        index = np.flatnonzero(np.broadcast_to(failing, shape)) if shape else ...
        retried = self._log_tape.guarded([arg.at(index) for arg in args], shared, infinite=infinite)
        results = [_improved(*pair, index, shape) for pair in zip(results, retried, strict=True)]
        return results, tolerance.failing(results)

    def _only_cancels(self, results: Sequence[Approx]) -> bool:
        """Logs cure a value that is lost, and seldom one that is a few digits short."""
        costly = any(node.operation.costly for node in self.tape.nodes)
        return costly and _SOME_DIGITS.failing(results) is None

    def precise(self, point: Sequence[Ball], spare_bits: int = 0) -> list[Ball]:
        """At the working precision, of which `spare_bits` are beyond what the caller needs."""
        evaluation = Evaluation(self.tape.arguments, point, spare_bits)
        return [evaluation.value(output) for output in self.tape.outputs]

    def with_leading(self, leading: Sequence[Ball]) -> Callable[[Sequence[Ball], int], list[Ball]]:
        """`precise` of the other arguments. What depends on the leading ones alone is kept."""
        arguments = self.tape.arguments
        kept: dict[tuple[int, int], Evaluation] = {}

        def precise(others: Sequence[Ball], spare_bits: int) -> list[Ball]:
            key = mpmath.mp.prec, spare_bits
            if key not in kept:
                kept[key] = Evaluation(arguments[: len(leading)], leading, spare_bits)
            evaluation = kept[key]
            evaluation.move(arguments[len(leading) :], others)
            return [evaluation.value(output) for output in self.tape.outputs]

        return precise


def is_better(error: Any, than: Any) -> Any:
    return (error < np.inf) & ~(than <= error)


def _improved(first: Approx, second: Approx, index: Any, shape: tuple[int, ...]) -> Approx:
    """`first`, but with `second` at those of the points in `index` where it is better."""
    kind = np.result_type(first.value, second.value)
    value = np.array(np.broadcast_to(first.value, shape), dtype=kind)
    error = np.array(np.broadcast_to(first.reported_error(), shape))
    other = second.reported_error()
    better = is_better(other, error[index])
    value[index] = np.where(better, second.value, value[index])
    error[index] = np.where(better, other, error[index])
    return Approx(value[()], 0.0, error[()])
