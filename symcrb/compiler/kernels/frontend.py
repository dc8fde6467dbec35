"""Any sympy expression or matrix as a NumPy function that can be trusted."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from numbers import Integral
from time import perf_counter
from typing import Any, TypeAlias

import mpmath
import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symcrb.compiler.kernels.arrays import array_shapes, is_complex, symbols_of
from symcrb.compiler.kernels.binding import bind, by_name, length_symbols, match
from symcrb.compiler.kernels.matrices import entries
from symcrb.compiler.kernels.program import Program
from symcrb.compiler.kernels.shortcut import Shortcut
from symcrb.compiler.kernels.tiers import bounds_may_differ
from symcrb.errors import LimitError, ModelError

Expression: TypeAlias = sp.Basic | sp.MatrixBase | complex
Exact: TypeAlias = ArrayLike | Fraction | sp.Expr


@contextmanager
def _within_the_stack() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise LimitError(
            "the expression nests too deeply for Python's recursion limit: make kernels of its "
            "parts, or raise the limit with sys.setrecursionlimit"
        ) from None


class Kernel:
    """What `kernel` returns."""

    _shortcut: Shortcut | None = None

    @_within_the_stack()
    def __init__(self, expr: Expression, args: Sequence[sp.Symbol | str] | None = None) -> None:
        self.expr = as_expression(expr)
        is_matrix = isinstance(self.expr, sp.MatrixBase)
        self.shape: tuple[int, ...] = self.expr.shape if is_matrix else ()
        self._arrays = array_shapes([self.expr])
        self.args = argument_symbols(symbols_of(self.expr), args, length_symbols(self._arrays))
        self._positional = args is not None
        self._program = Program(self.expr.flat() if is_matrix else [self.expr], self.args)
        self._names = tuple(symbol.name for symbol in self.args)
        self._shortcut = Shortcut(self._program) if Shortcut.suits(self._program) else None

    def __call__(self, /, *by_position: ArrayLike, **by_name: ArrayLike) -> np.ndarray | np.generic:
        if (shortcut := self._shortcut) is None:
            return self._usual(self._given(by_position, by_name))
        if shortcut.is_compiled and bounds_may_differ():
            rest = self._names[len(by_position) if self._positional else 0 :]
            if len(by_position) + len(by_name) == len(self._names) and len(by_name) == len(rest):
                found = shortcut((*by_position, *map(by_name.get, rest)), self._in_order)
                if found is not None:
                    return found.reshape(found.shape[:-1] + self.shape)[()]
        start, found = perf_counter(), self._usual(self._given(by_position, by_name))
        shortcut.charge(perf_counter() - start)
        return found

    def _in_order(self, *values: np.ndarray) -> Any:
        return self._usual(dict(zip(self.args, values, strict=True)))

    @_within_the_stack()
    def _usual(self, given: Mapping[Any, Any]) -> Any:
        bound = self._bound(given)
        program, shape = self._sized(bound)
        found = program.stacked(*self._columns(bound.values(), program, shape))
        return found.reshape((*_batch(bound.values()), *shape))[()]

    @_within_the_stack()
    def precise(
        self, digits: int, /, *by_position: Exact, **by_name: Exact
    ) -> mpmath.mpf | mpmath.mpc | mpmath.matrix | np.ndarray:
        """mpmath values that are right to `digits` significant digits.

        A float counts as the binary number that it is: for one tenth, pass a `Fraction` or a
        sympy number. One point gives an mpmath number or matrix, and arrays an array of objects.
        """
        if not isinstance(digits, Integral) or digits < 1:
            raise ModelError(f"digits must be a positive integer, not {digits!r}")
        given = match((), self._given(by_position, by_name), optional=self.args)
        bound = self._bound(given)
        (program, shape), batch = self._sized(bound), _batch(bound.values())
        exact = bound | {s: x for s, x in given.items() if s.name not in self._arrays}
        columns = self._columns((np.array(x, dtype=object) for x in exact.values()), program, shape)
        points = np.broadcast_arrays(np.empty(()), *columns)
        values = [
            program.precise(digits, [_exactly(x[index]) for x in points[1:]])
            for index in np.ndindex(points[0].shape)
        ]
        results = np.array(values, dtype=object).reshape((*batch, *shape))
        return mpmath.matrix(results.tolist()) if shape and not batch else results[()]

    def _sized(self, bound: Mapping[sp.Symbol, np.ndarray]) -> tuple[Program, tuple[int, ...]]:
        """The program for these values, and the shape of one result."""
        return self._program, self.shape

    def _columns(
        self, values: Iterable[np.ndarray], program: Program, shape: tuple[int, ...]
    ) -> list[np.ndarray]:
        """A program with two more arguments gives the entry in that row and column."""
        if len(program.args) == len(self.args):
            return list(values)
        return [*(value[..., None, None] for value in values), *np.indices(shape, sparse=True)]

    def _bound(self, given: Mapping[Any, Any]) -> dict[sp.Symbol, np.ndarray]:
        return bind(
            self.args, given, complex_=set(filter(is_complex, self.args)), arrays=self._arrays
        )

    def _given(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> dict[Any, Any]:
        if by_position and not self._positional:
            raise ModelError(
                f"call this kernel by name, as {self!r}, or list `args` when making it"
            )
        if len(by_position) > len(self.args):
            raise ModelError(f"{self!r} is given {len(by_position)} arguments")
        return {**dict(zip(self.args, by_position, strict=False)), **by_name}

    @property
    def __signature__(self) -> inspect.Signature:
        """Names that Python cannot spell are passed as `**{name: value}`."""
        Parameter, names = inspect.Parameter, [symbol.name for symbol in self.args]
        usable = [name for name in names if name.isidentifier() and not keyword.iskeyword(name)]
        in_order = self._positional and usable == names
        kind = Parameter.POSITIONAL_OR_KEYWORD if in_order else Parameter.KEYWORD_ONLY
        parameters = [Parameter(name, kind) for name in usable]
        if usable != names:
            spare = "_" * max(map(len, usable), default=0)
            if self._positional:
                parameters.insert(0, Parameter(f"in_order{spare}", Parameter.VAR_POSITIONAL))
            parameters.append(Parameter(f"by_name{spare}", Parameter.VAR_KEYWORD))
        return inspect.Signature(parameters)

    def __repr__(self) -> str:
        names = (symbol.name + ("" if self._positional else "=...") for symbol in self.args)
        return f"kernel({', '.join(names)})"


def _batch(arrays: Iterable[np.ndarray]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(array.shape for array in arrays))


def _exactly(number: Any) -> Any:
    if isinstance(number, np.ndarray):
        return number
    if isinstance(number, float | np.floating | bool | complex):
        return complex(number) if number.imag else float(number.real)
    number = sp.sympify(number)
    if number.is_infinite:
        return float(number)
    return sp.Rational(number) if number.is_Float else number


def as_symbol(arg: Any) -> Any:
    """A random variable stands for the plain symbol of its name, which results hold."""
    if hasattr(arg, "pspace"):  # sympy.stats is slow to import for its class
        return sp.Symbol(arg.name, real=True)
    is_own_kind = isinstance(arg, sp.Symbol) and not arg.is_Dummy and type(arg) is not sp.Symbol
    return sp.Symbol(arg.name, **arg.assumptions0) if is_own_kind else arg


def with_plain_symbols(expr: Any) -> Any:
    changed = {s: plain for s in symbols_of(expr) if (plain := as_symbol(s)) is not s}
    return expr.xreplace(changed) if changed else expr


def as_expression(expr: Expression) -> sp.Basic:
    if getattr(expr, "is_Matrix", False):
        return with_plain_symbols(entries(expr))
    try:
        converted = sp.sympify(expr, strict=True)
    except sp.SympifyError:
        converted = None
    if not isinstance(converted, sp.Expr | sp.logic.boolalg.Boolean):
        raise ModelError(f"a kernel needs a sympy expression or matrix, not {expr!r}")
    return with_plain_symbols(converted)


def argument_symbols(
    free: set[sp.Basic], args: Sequence[sp.Symbol | str] | None, lengths: Iterable[sp.Symbol] = ()
) -> tuple[sp.Symbol, ...]:
    """`lengths` can be read from the arrays, so they come last if `args` leaves them out."""
    for symbol in free:
        if not isinstance(symbol, sp.Symbol):
            raise ModelError(f"a kernel cannot take {symbol}: put a plain Symbol in its place")
    named = by_name(free)
    if args is None:
        return tuple(named[name] for name in sorted(named))
    arrays = sp.IndexedBase | sp.MatrixSymbol
    listed = [args] if isinstance(as_symbol(args), sp.Symbol | str | arrays) else list(args)
    listed = [arg.name if isinstance(arg, arrays) else as_symbol(arg) for arg in listed]
    symbols = [named.get(arg, sp.Symbol(arg)) if isinstance(arg, str) else arg for arg in listed]
    if not all(isinstance(s, sp.Symbol) for s in symbols) or len(set(symbols)) < len(symbols):
        raise ModelError(f"args must list distinct symbols, not {listed}")
    by_name([*free, *symbols])
    symbols += sorted(free.intersection(lengths).difference(symbols), key=str)
    if missing := sorted(symbol.name for symbol in free.difference(symbols)):
        raise ModelError(f"the expression holds {', '.join(missing)}: add that to args")
    return tuple(symbols)
