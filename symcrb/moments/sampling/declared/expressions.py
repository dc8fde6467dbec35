"""Sympy expressions in the observations, evaluated on a batch of draws."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache, cached_property, lru_cache
from operator import is_
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program, is_boxed, symbols_of
from symcrb.compiler.kernels.tiers import repeatable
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
# An array constant is boxed, so it has no axes either.
Batch = Mapping[sp.Symbol, np.ndarray]
_NOTHING = np.zeros(0)
_LARGEST_SHIFT = 100
_MOST_SETTLED = 512  # distinct points of a batch
_QUADRATURE_COST, _QUADRATURE_RTOL = 1 << 16, 1e-9


def count_of(batch: Batch) -> int:
    return max((len(array) for array in batch.values() if array.ndim), default=1)


def rows_of(batch: Batch, rows: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
    return {symbol: array[rows] if array.ndim else array for symbol, array in batch.items()}


def numbers_in(batch: Batch) -> dict[sp.Symbol, float]:
    """The constants that are not arrays."""
    return {s: float(a) for s, a in batch.items() if not a.ndim and not is_boxed(a)}


def null_key(parameter: sp.Symbol) -> sp.Symbol:
    """Under which a batch holds the value that a parameter has when it is not selected."""
    return sp.Symbol(f"null {parameter.name}")


def nulls_in(batch: Batch, unknowns: Sequence[sp.Symbol]) -> np.ndarray:
    return np.array([float(batch.get(null_key(symbol), 0.0)) for symbol in unknowns])


def indexed(batch: Batch, index: sp.Symbol | None, copies: int) -> dict[sp.Symbol, np.ndarray]:
    """With the index, if there is one, running along the members."""
    return dict(batch) | ({} if index is None else {index: _positions(copies)})


@lru_cache(maxsize=8)
def _positions(copies: int) -> np.ndarray:
    return np.arange(float(copies))[None]


class Expressions:
    """With `careful`, mpmath redoes the draws that overflow, or that lie on a condition's edge."""

    def __init__(self, outputs: Sequence[Any], careful: bool = False) -> None:
        self.outputs, self.careful = sp.Tuple(*outputs), careful
        nodes = list(sp.ordered(outermost(self.outputs, SampleSum)))
        # Named stand-ins sort alike in every process, so that the arithmetic rounds alike too.
        self._totals = {node: sp.Symbol(f"sum {k}", real=True) for k, node in enumerate(nodes)}
        self._bodies = {node: Expressions([node.body]) for node in nodes if node.index is None}
        samples = sp.sift((n for n in nodes if n.index is not None), lambda node: node.args[2:])
        self._indexed = list(map(_IndexedSums, samples.values()))
        flat = self.outputs.xreplace(self._totals)
        self._args = sorted(symbols_of(flat), key=str)
        self._formulas = None if is_closed(flat) else Formulas(flat, self._args)
        self._flat, self._compiled = flat, cache(self._compile)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outputs, self.careful)

    def cost(self, copies: int) -> int:
        """The work for one draw, where no Sample has more than this many copies."""
        own = len(self.outputs) + _QUADRATURE_COST * (self._formulas is not None)
        own += sum(sums.cost(copies) for sums in self._indexed)
        return own + sum(copies + body.cost(copies) for body in self._bodies.values())

    def __call__(self, batch: Batch) -> np.ndarray:
        """(n, outputs)."""
        shape = (count_of(batch), 1)
        columns = [np.broadcast_to(column, shape) for column in self.each(batch)]
        return np.hstack(columns) if columns else np.zeros((shape[0], 0))

    @repeatable()
    def each(self, batch: Batch) -> list[np.ndarray]:
        """An array for each output, with an entry for each copy if it is in a Sample's symbols."""
        known = dict(batch)
        for node, body in self._bodies.items():
            terms = np.broadcast_to(body.each(batch)[0], batch[node.symbols[0]].shape)
            known[self._totals[node]] = terms.sum(1, keepdims=True)
        for sample in self._indexed:
            known.update(zip((self._totals[n] for n in sample.nodes), sample(batch), strict=True))
        if missing := [symbol.name for symbol in self._args if symbol not in known]:
            raise ModelError(f"no value is given for {', '.join(missing)}")
        arrays = [known[symbol] for symbol in self._args]
        with np.errstate(all="ignore"):
            if self._formulas is not None:
                moments = self._formulas.moments(arrays, _QUADRATURE_RTOL, False)
                return self._formulas.evaluate(arrays, moments, None)[0]
            if not self.outputs:
                return []
            constants = numbers_in(dict(zip(self._args, arrays, strict=True)))
            program, settled = self._compiled(tuple(constants))
            sums = settled(*constants.values())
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


class _Profiles(Expressions):
    """Of constants and an index, which are the very same arrays from one batch to the next."""

    _last: tuple[list[np.ndarray], list[np.ndarray]] | None = None

    def each(self, batch: Batch) -> list[np.ndarray]:
        given, last = [batch.get(symbol, _NOTHING) for symbol in self._args], self._last
        if last is None or not all(map(is_, given, last[0])):
            self._last = last = given, self._continued(batch)
        return last[1]

    def _continued(self, batch: Batch) -> list[np.ndarray]:
        """With its limit at a member where one is 0/0, as the slope of a sinc is at its peak."""
        values = super().each(batch)
        lost = np.logical_or.reduce(np.broadcast_arrays(False, *map(np.isnan, values)))
        if not 0 < lost.sum() <= _MOST_SETTLED or self._formulas is not None:
            return values
        given = [batch[symbol] for symbol in self._args]
        given = [np.broadcast_to(a, lost.shape)[lost] if a.ndim else a for a in given]

        def beside(side: int) -> np.ndarray:
            nudged = (
                a if a.ndim or is_boxed(a) or s.is_integer else a + side * (k + 1) * _nudge(a)
                for k, (s, a) in enumerate(zip(self._args, given, strict=True))
            )
            return self._compiled(())[0].stacked(*nudged).reshape(-1, len(values)).T

        continued = []
        for value, one, other in zip(values, beside(1), beside(-3), strict=True):
            whole = np.array(np.broadcast_to(value, lost.shape))
            size = np.abs(one) + np.abs(whole[~lost]).max(initial=0)
            limit = np.where(np.abs(one - other) <= 1e-6 * size, one, np.nan)
            whole[lost] = np.where(np.isnan(whole[lost]), limit, whole[lost])
            continued.append(whole)
        return continued


def _nudge(value: np.ndarray) -> float:
    return 4 * float(np.spacing(abs(value))) if value else 1e-40


class MemberExpressions:
    """Of an indexed sample. What no draw changes is evaluated once for each member."""

    def __init__(self, outputs: Sequence[Any], index: sp.Symbol | None) -> None:
        self.outputs, self.index = sp.Tuple(*outputs), index
        self._symbols, self._parted = symbols_of(self.outputs) - {index}, cache(self._part)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outputs, self.index)

    def each(self, batch: Batch) -> list[np.ndarray]:
        """The batch must hold the index. The arrays that come back must not be written in."""
        outputs, names, profiles, rest = self._parted(_drawn(self._symbols, batch))
        known = {**batch, **dict(zip(names, profiles.each(batch), strict=True))}
        known |= zip(rest.outputs, rest.each(known) if rest.outputs else (), strict=True)
        return [np.asarray(float(e)) if e.is_Rational else known[e] for e in outputs]

    def _part(
        self, drawn: frozenset[sp.Symbol]
    ) -> tuple[sp.Tuple, list[sp.Symbol], Expressions, Expressions]:
        outputs, profiles = profiled(self.outputs, self.index, drawn)
        at_hand = {*drawn, *profiles.values()}
        rest = [e for e in dict.fromkeys(outputs) if e not in at_hand and not e.is_Rational]
        return outputs, list(profiles.values()), _Profiles(list(profiles)), Expressions(rest)


def profiled(
    expr: sp.Basic, index: sp.Symbol | None, drawn: Set[sp.Symbol]
) -> tuple[Any, dict[sp.Expr, sp.Symbol]]:
    """With a symbol for each largest part that varies with the index, but with nothing drawn."""
    profiles: dict[sp.Expr, sp.Symbol] = {}

    @cache
    def visit(node: Any) -> Any:
        if index not in node.free_symbols or isinstance(node, SampleSum):
            return node
        if isinstance(node, sp.Expr) and not node.is_Matrix and not node.free_symbols & drawn:
            real = None if node.has(sp.I) or _is_complex(node) else True
            return profiles.setdefault(node, sp.Symbol(f"profile {len(profiles)}", real=real))
        if node.is_Add or node.is_Mul:
            moving, fixed = sp.sift(node.args, lambda a: bool(a.free_symbols & drawn), binary=True)
            return node.func(visit(node.func(*fixed)), *map(visit, moving))
        if node.is_Matrix or isinstance(node, sp.Sum | sp.Integral):
            return node
        return node.func(*map(visit, node.args))

    return visit(expr), profiles


def _is_complex(node: sp.Expr) -> bool:
    return not node.is_real and any(not entry.is_real for entry in node.atoms(sp.Indexed))


def _drawn(symbols: Set[sp.Symbol], batch: Batch) -> frozenset[sp.Symbol]:
    return frozenset(symbol for symbol in symbols if symbol in batch and batch[symbol].ndim)


class _IndexedSums:
    """Sums over one sample. Each term is a drawn factor times a weight: a product of matrices."""

    def __init__(self, nodes: Sequence[SampleSum]) -> None:
        self.nodes, self.index, self._parted = nodes, nodes[0].index, cache(self._part)
        self._symbols = symbols_of(*nodes)

    def cost(self, copies: int) -> int:
        factors = self._parted(frozenset(self.nodes[0].symbols))[0]
        return copies * len(factors.outputs)

    def __call__(self, batch: Batch) -> list[np.ndarray]:
        copies = batch[self.nodes[0].symbols[0]].shape[1]
        factors, weights, places = self._parted(_drawn(self._symbols, batch))
        known = indexed(batch, self.index, copies)
        found = [np.broadcast_to(weight, (1, copies))[0] for weight in weights.each(known)]
        totals: list[Any] = [0.0] * len(self.nodes)
        for factor, pairs in zip(factors.each(known), places, strict=True):
            table = np.stack([found[weight] for _, weight in pairs], axis=1)
            with np.errstate(all="ignore"):
                products = along_members(factor, copies) @ table
            for (node, _), column in zip(pairs, products.T, strict=True):
                totals[node] = totals[node] + column[:, None]
        return totals

    def _part(
        self, drawn: frozenset[sp.Symbol]
    ) -> tuple[MemberExpressions, Expressions, list[list[tuple[int, int]]]]:
        """The factors, the weights, and for each factor its pairs of a node and a weight."""
        weights: list[sp.Expr] = []
        places: dict[sp.Expr, list[tuple[int, int]]] = {}
        for place, node in enumerate(self.nodes):
            for term in sp.Add.make_args(node.body):
                parts = sp.Mul.make_args(term)
                moving, fixed = sp.sift(parts, lambda a: bool(a.free_symbols & drawn), binary=True)
                for factor, scale in _unshifted(sp.Mul(*moving)).items():
                    places.setdefault(factor, []).append((place, len(weights)))
                    weights.append(sp.Mul(scale, *fixed))
        return MemberExpressions(list(places), self.index), _Profiles(weights), [*places.values()]


def _unshifted(factor: sp.Expr) -> Mapping[sp.Expr, sp.Expr]:
    """The failures `n - y` need no array beside that of y. A residual must stay whole."""
    shift, rest = factor.as_coeff_Add()
    small = shift.is_Integer and abs(shift) <= _LARGEST_SHIFT and (-rest).is_Symbol
    return factor.as_coefficients_dict() if small else {factor: sp.S.One}


def along_members(values: np.ndarray, copies: int) -> np.ndarray:
    """(n or 1, copies)."""
    return values if values.shape[1:] == (copies,) else np.atleast_2d(values) + np.zeros(copies)


class Statistics(Expressions):
    """Of one point's draws, however far from zero those lie."""

    def each(self, batch: Batch) -> list[np.ndarray]:
        drawn = (symbol for symbol in self._multiplied if symbol in batch and batch[symbol].ndim)
        centres = {symbol: centre for symbol in drawn if (centre := far_centre(batch[symbol]))}
        if not centres:
            return super().each(batch)
        constants = {s: value for s, value in numbers_in(batch).items() if np.isfinite(value)}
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
        numbers = (array for array in arrays if not is_boxed(array))
        points = np.stack([np.broadcast_to(a, doubtful.shape)[doubtful] for a in numbers])
        distinct, where = np.unique(points, axis=1, return_inverse=True)
        if distinct.shape[1] <= _MOST_SETTLED:
            rows = iter(distinct)
            given = [array if is_boxed(array) else next(rows) for array in arrays]
            for value, settled in zip(values, program.settle(*given)[0], strict=True):
                value[doubtful] = np.real_if_close(settled)[where.ravel()]
    return values
