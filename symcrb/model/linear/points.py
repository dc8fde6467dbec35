"""The numbers that `evaluate` is given, checked and laid out as a flat batch of points."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program, bind
from symcrb.compiler.kernels.binding import limit_points
from symcrb.errors import ModelError
from symcrb.model.estimators import MSL, is_function
from symcrb.model.linear.design import Design, SymbolicDesign
from symcrb.model.names import as_sympy, exact

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem


def read_constant(value: Any, what: str) -> sp.Expr:
    constant = as_sympy(value, what)
    if not isinstance(constant, sp.Expr) or constant.is_Matrix or constant.is_real is False:
        raise ModelError(f"{what} must be one finite real number or expression, not {value!r}")
    return exact(constant)


@lru_cache(maxsize=256)
def _program(expression: sp.Expr) -> Program:
    return Program([expression], sorted(expression.free_symbols, key=str))


def value_of(expression: sp.Expr, constants: Mapping[str, Any]) -> np.ndarray:
    """A rule's constant, or sigma, at the values of the symbols in it."""
    if missing := sorted(s.name for s in expression.free_symbols if s.name not in constants):
        raise ModelError(f"no value is given for {', '.join(missing)}")
    if expression.is_Symbol:
        return np.asarray(constants[expression.name], float)
    if expression.is_number:
        return np.asarray(float(expression))
    program = _program(expression)
    value = program.stacked(*(constants[symbol.name] for symbol in program.args))[..., 0]
    if not np.isfinite(value).all() or np.iscomplexobj(value):
        raise ModelError(f"{expression} is not a finite real number at these values")
    return value


@dataclass(frozen=True)
class Points:
    """n points, which a result reshapes to `shape`. The arrays may be read-only views."""

    shape: tuple[int, ...]
    declared: Design | SymbolicDesign
    given_theta: np.ndarray | None
    sigma: np.ndarray  # (n,)
    constants: Mapping[str, np.ndarray]  # by name, each (n,); those of sigma and of A too

    def __len__(self) -> int:
        return len(self.sigma)

    @property
    def theta(self) -> np.ndarray:
        """(n, M), complex if the design is."""
        if self.given_theta is None:
            raise ModelError("no value is given for theta")
        return self.given_theta

    @cached_property
    def design(self) -> Design:
        """For one of the groups of `by_design`."""
        return self.declared.at(self.constants_at(0))

    @property
    def noise(self) -> np.ndarray:
        """The standard deviation of each real part of the noise."""
        return self.sigma / np.sqrt(self.declared.parts)

    def constants_at(self, index: int) -> dict[str, float]:
        return {name: float(array[index]) for name, array in self.constants.items()}

    def by_design(self) -> Iterator[Points]:
        """In order, runs of points that share a design: just one, unless a sweep changes A."""
        changes = np.zeros(max(len(self) - 1, 0), bool)
        for symbol in self.declared.symbols:
            changes |= np.diff(self.constants[symbol.name]) != 0
        starts = [0, *(np.flatnonzero(changes) + 1)]
        for start, stop in zip(starts, [*starts[1:], len(self)], strict=True):
            yield self.part(start, stop)

    def part(self, start: int, stop: int) -> Points:
        sigma = self.sigma[start:stop]
        return replace(
            self,
            shape=sigma.shape,
            given_theta=None if self.given_theta is None else self.given_theta[start:stop],
            sigma=sigma,
            constants={name: array[start:stop] for name, array in self.constants.items()},
        )


def bind_points(
    problem: LinearProblem, values: Mapping[Any, Any], symbols: Iterable[sp.Symbol]
) -> Points:
    """`symbols` are the constants that may be given; each route asks for those it needs."""
    if not isinstance(values, Mapping):
        raise ModelError(f"values must map symbols or names to numbers, not be {values!r}")
    of_theta = {
        key: value
        for key, value in values.items()
        if _name(key) == "theta" or problem.params.position(_name(key)) is not None
    }
    rest = {key: value for key, value in values.items() if key not in of_theta}
    needed = sorted(problem.design.symbols | problem.sigma.free_symbols, key=str)
    optional = [*(s for s in symbols if s not in needed), sp.Symbol("theta")]
    constants = {symbol.name: array for symbol, array in bind(needed, rest, optional).items()}
    for name, array in constants.items():
        if not np.isfinite(array).all():
            raise ModelError(f"the value of {name} must be finite")
    theta = _theta(problem, of_theta) if of_theta else None
    shapes = {name: array.shape for name, array in constants.items()}
    try:
        shape = np.broadcast_shapes(*shapes.values(), () if theta is None else theta.shape[:-1])
    except ValueError:
        raise ModelError(
            f"the values do not broadcast: theta has shape {getattr(theta, 'shape', ())}, with "
            f"the parameters on its last axis, and the others have {shapes}"
        ) from None
    limit_points(shape)
    if not prod(shape):
        raise ModelError("the values hold no points")
    sigma = value_of(problem.sigma, constants)
    if (sigma <= 0).any():
        raise ModelError(f"sigma must be positive, but is {sigma.min():g}")

    def flat(array: np.ndarray, *axes: int) -> np.ndarray:
        return np.broadcast_to(array.copy(), (*shape, *axes)).reshape(-1, *axes)

    return Points(
        shape,
        problem.design,
        None if theta is None else flat(theta, problem.design.size),
        flat(sigma),
        {name: flat(array) for name, array in constants.items()},
    )


def _name(key: Any) -> str:
    return getattr(key, "name", str(key))


def _theta(problem: LinearProblem, given: Mapping[Any, Any]) -> np.ndarray:
    named = {_name(key): _numbers(_name(key), value, problem) for key, value in given.items()}
    if len(named) < len(given) or ("theta" in named and len(named) > 1):
        raise ModelError("theta is given twice: give the whole vector, or else each entry once")
    theta = named["theta"] if "theta" in named else _from_entries(problem, named)
    size = problem.design.size
    if theta.shape[-1:] != (size,):
        raise ModelError(
            f"theta must have the {size} parameters on its last axis, one for each column of A, "
            f"but has shape {theta.shape}"
        )
    table = theta.reshape(-1, size)
    if (stray := table.any(axis=0) & ~problem.is_true).any():
        raise ModelError(f"theta_{stray.argmax()} is outside true_support, so its value must be 0")
    if not problem.support_is_stated and not table.all():
        raise ModelError(
            f"theta_{table.all(axis=0).argmin()} is exactly 0, which could mean a null parameter "
            "or a true one, and the bounds differ. Pass true_support to linear_problem: the "
            'positions of the true parameters, or "all"'
        )
    return theta


def _from_entries(problem: LinearProblem, named: Mapping[str, np.ndarray]) -> np.ndarray:
    for position in problem.true:
        if f"theta_{position}" not in named:
            raise ModelError(f'no value is given for theta_{position}; or give "theta" whole')
    try:
        arrays = np.broadcast_arrays(*named.values())
    except ValueError:
        raise ModelError("the values of the entries of theta do not broadcast") from None
    theta = np.zeros((*arrays[0].shape, problem.design.size), arrays[0].dtype)
    theta[..., [problem.params.index(sp.Symbol(name)) for name in named]] = np.stack(arrays, -1)
    return theta


def _numbers(name: str, value: Any, problem: LinearProblem) -> np.ndarray:
    try:
        if isinstance(value, sp.MatrixBase) and 1 in value.shape:
            value = list(value)
        if (array := np.asarray(value)).dtype.kind not in "biufcO":
            raise TypeError
        array = array.astype(complex if array.dtype.kind in "cO" else float)
    except (TypeError, ValueError):
        raise ModelError(f"the value of {name} must be an array of numbers") from None
    if not np.isfinite(array).all():
        raise ModelError(f"the value of {name} holds NaN or an infinity: give finite numbers")
    if problem.design.parts == 2:
        return array.astype(complex, copy=False)
    if np.iscomplexobj(array) and array.imag.any():
        raise ModelError(f"{name} is complex, but A is real: for a complex model pass A + 0j")
    return array.real


def mentioned(declared: Any) -> set[sp.Symbol]:
    """The symbols in expressions, and the arguments that functions name after their first."""
    if isinstance(declared, sp.Basic | sp.MatrixBase):
        return declared.free_symbols
    if isinstance(declared, MSL):
        return mentioned(declared.within)
    if isinstance(declared, Mapping | list | tuple):
        members = declared.values() if isinstance(declared, Mapping) else declared
        return set().union(*map(mentioned, members))
    if is_function(declared):
        with suppress(ValueError):  # some compiled functions have no signature
            return set(map(sp.Symbol, list(inspect.signature(declared).parameters)[1:]))
    return set()
