"""Sympy expressions in the observations, evaluated on a batch of draws."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program
from symcrb.errors import ModelError
from symcrb.model.sample import SampleSum
from symcrb.moments.formula.unsolved import is_closed, outermost
from symcrb.moments.quadrature.quadrature import Formulas
from symcrb.moments.sampling.declared.centring import (
    centred,
    centred_symbol,
    far_centre,
    multiplied,
)

# A constant has no axes, an observation has shape (n, 1), and one in a Sample has (n, copies).
Batch = Mapping[sp.Symbol, np.ndarray]
_MOST_SETTLED = 512  # distinct points of a batch
_QUADRATURE_COST, _QUADRATURE_RTOL = 1 << 16, 1e-9


def count_of(batch: Batch) -> int:
    return max((len(array) for array in batch.values() if array.ndim), default=1)


def rows_of(batch: Batch, rows: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
    return {symbol: array[rows] if array.ndim else array for symbol, array in batch.items()}


class Expressions:
    """With `careful`, mpmath redoes the draws that overflow, or that lie on a condition's edge."""

    def __init__(self, outputs: Sequence[Any], careful: bool = False) -> None:
        self.outputs, self.careful = sp.Tuple(*outputs), careful
        nodes = list(sp.ordered(outermost(self.outputs, SampleSum)))
        # Named stand-ins sort alike in every process, so that the arithmetic rounds alike too.
        self._totals = {node: sp.Symbol(f"sum {k}", real=True) for k, node in enumerate(nodes)}
        self._bodies = [Expressions([node.body]) for node in nodes]
        flat = self.outputs.xreplace(self._totals)
        self._args = sorted(flat.free_symbols, key=str)
        self._formulas = None if is_closed(flat) else Formulas(flat, self._args)
        self._flat, self._compiled = flat, cache(self._compile)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outputs, self.careful)

    def cost(self, copies: int) -> int:
        """The work for one draw, where no Sample has more than this many copies."""
        own = len(self.outputs) + _QUADRATURE_COST * (self._formulas is not None)
        return own + sum(copies + body.cost(copies) for body in self._bodies)

    def __call__(self, batch: Batch) -> np.ndarray:
        """(n, outputs)."""
        shape = (count_of(batch), 1)
        columns = [np.broadcast_to(column, shape) for column in self.each(batch)]
        return np.hstack(columns) if columns else np.zeros((shape[0], 0))

    def each(self, batch: Batch) -> list[np.ndarray]:
        """An array for each output, with an entry for each copy if it is in a Sample's symbols."""
        known = dict(batch)
        for (node, total), body in zip(self._totals.items(), self._bodies, strict=True):
            shape = batch[node.args[2][0]].shape
            known[total] = np.broadcast_to(body.each(batch)[0], shape).sum(1, keepdims=True)
        if missing := [symbol.name for symbol in self._args if symbol not in known]:
            raise ModelError(f"no value is given for {', '.join(missing)}")
        arrays = [known[symbol] for symbol in self._args]
        with np.errstate(all="ignore"):
            if self._formulas is not None:
                moments = self._formulas.moments(arrays, _QUADRATURE_RTOL, False)
                return self._formulas.evaluate(arrays, moments, None)[0]
            if not self.outputs:
                return []
            constants = tuple(symbol for symbol in self._args if not known[symbol].ndim)
            program, settled = self._compiled(constants)
            sums = settled(*(float(known[symbol]) for symbol in constants))
            if not np.isfinite(sums).all():  # only the whole can tell what such a part comes to
                program, sums = self._compiled(())[0], []
            if self.careful and any(array.ndim for array in arrays):
                return _carefully(program, [*arrays, *sums])
            return program.plain(*arrays, *sums)

    def _compile(self, constants: tuple[sp.Symbol, ...]) -> tuple[Program, Callable[..., Any]]:
        """Constants may cancel or leave the range of floats, so they are settled apart, once."""
        sums: dict[sp.Expr, sp.Symbol] = {}
        varying = set(self._args) - set(constants)

        @cache
        def hoisted(node: Any) -> Any:
            if node.is_Atom or not isinstance(node, sp.Expr) or isinstance(node, sp.Piecewise):
                return node
            vast = node.is_Mul and node.args[0].is_Float and not 1e-300 < abs(node.args[0]) < 1e300
            terms = node.args if node.is_Add or vast else ()
            if len(fixed := [term for term in terms if not term.has_xfree(varying)]) > 1:
                name = sums.setdefault(node.func(*fixed), sp.Symbol(f"part {len(sums)}", real=True))
                return node.func(
                    name, *(hoisted(term) for term in terms if term.has_xfree(varying))
                )
            if node.is_Add or node.is_Mul or node.is_Pow:
                return node.func(*map(hoisted, node.args))
            return node

        outputs = list(map(hoisted, self._flat)) if constants else self._flat
        apart = Program(list(sums), constants)
        settled = lru_cache(1)(lambda *values: apart.settle(*values)[0] if sums else [])
        return Program(outputs, [*self._args, *sums.values()]), settled


class Statistics(Expressions):
    """Of one point's draws, however far from zero those lie."""

    def each(self, batch: Batch) -> list[np.ndarray]:
        drawn = (symbol for symbol in self._multiplied if symbol in batch and batch[symbol].ndim)
        centres = {symbol: centre for symbol in drawn if (centre := far_centre(batch[symbol]))}
        if not centres:
            return super().each(batch)
        constants = {s: float(a) for s, a in batch.items() if not a.ndim and np.isfinite(a)}
        about = _about(self.outputs, self.careful, tuple(centres.items()), tuple(constants.items()))
        moved = {centred_symbol(symbol): batch[symbol] - at for symbol, at in centres.items()}
        return about.each({**batch, **moved})

    @cached_property
    def _multiplied(self) -> list[sp.Symbol]:
        return sorted(multiplied(self.outputs), key=str) if is_closed(self.outputs) else []


@lru_cache(maxsize=64)
def _about(outputs: sp.Tuple, careful: bool, centres: tuple, constants: tuple) -> Expressions:
    return Expressions(centred(outputs, dict(centres), dict(constants)), careful)


def _carefully(program: Program, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    if isinstance(program.outputs[0], sp.Expr):
        values = program.plain(*arrays)
        doubtful = ~np.isfinite(values).all(axis=0)
    else:
        values, errors = program.estimate(*arrays)
        doubtful = (np.array(errors) != 0).any(axis=0)
    if doubtful.any():
        points = np.stack([np.broadcast_to(a, doubtful.shape)[doubtful] for a in arrays])
        distinct, where = np.unique(points, axis=1, return_inverse=True)
        if distinct.shape[1] <= _MOST_SETTLED:
            for value, settled in zip(values, program.settle(*distinct)[0], strict=True):
                value[doubtful] = np.real_if_close(settled)[where.ravel()]
    return values
