"""The numbers that `evaluate` is given, checked and laid out as a flat batch of points."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.binding import bind, name_of
from symcrb.errors import ModelError, RegularityError
from symcrb.model.constants import value_of
from symcrb.model.linear.design import Design, SymbolicDesign
from symcrb.model.linear.model import LinearModel

THETA = sp.Symbol("theta")


@dataclass(frozen=True)
class Points:
    """n points, which a result reshapes to `shape`. The arrays may be read-only views."""

    model: LinearModel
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

    @property
    def noise_rate(self) -> np.ndarray:
        """The derivative of log sigma in the nuisance parameter."""
        (symbol,) = self.model.nuisance
        real = self.model.names.twins[symbol]
        rate = value_of(self.model.sigma.xreplace({symbol: real}).diff(real), self.constants)
        if not rate.all():
            raise RegularityError(f"sigma does not change with {symbol} at these values")
        return rate / self.sigma

    @cached_property
    def radii(self) -> np.ndarray:
        """(n, M): a rule's threshold on each column, in units of the noise along it."""
        cutoff = self.model.rule.threshold(self.design.orthogonal)
        norms = np.ones(self.design.size) if cutoff.normalised else self.design.norms
        return (cutoff.at(self.constants) / self.noise)[:, None] / norms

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
    model: LinearModel, values: Mapping[Any, Any], symbols: Iterable[sp.Symbol]
) -> Points:
    """`symbols` are the constants that may be given; each route asks for those it needs."""
    keys = map(name_of, values if isinstance(values, Mapping) else ())
    entries = [sp.Symbol(name) for name in keys if model.params.position(name) is not None]
    needed = sorted(model.design.symbols | model.sigma.free_symbols, key=str)
    optional = [*(s for s in symbols if s not in needed), THETA, *entries]
    bound = bind(needed, values, optional, {THETA: 1}, {THETA, *entries})
    for symbol, array in bound.items():
        if not np.isfinite(array).all():
            raise ModelError(f"the value of {symbol} must be finite")
    of_theta = {symbol: bound.pop(symbol) for symbol in (THETA, *entries) if symbol in bound}
    theta = _theta(model, of_theta) if of_theta else None
    constants = {symbol.name: array for symbol, array in bound.items()}
    shape = np.broadcast_shapes(
        *map(np.shape, bound.values()), () if theta is None else theta.shape[:-1]
    )
    if not prod(shape):
        raise ModelError("the values hold no points")
    sigma = value_of(model.sigma, constants)
    if (sigma <= 0).any():
        raise ModelError(f"sigma must be positive, but is {sigma.min():g}")

    def flat(array: np.ndarray, *axes: int) -> np.ndarray:
        return np.broadcast_to(array.copy(), (*shape, *axes)).reshape(-1, *axes)

    return Points(
        model,
        shape,
        model.design,
        None if theta is None else flat(theta, model.design.size),
        flat(sigma),
        {name: flat(array) for name, array in constants.items()},
    )


def _theta(model: LinearModel, given: Mapping[sp.Symbol, np.ndarray]) -> np.ndarray:
    if THETA in given and len(given) > 1:
        raise ModelError("theta is given twice: give the whole vector, or else each entry once")
    theta, size = given[THETA] if THETA in given else _from_entries(model, given), model.design.size
    if model.design.parts == 2:
        theta = theta.astype(complex, copy=False)
    elif np.iscomplexobj(theta):
        raise ModelError("theta is complex, but A is real: for a complex model pass A + 0j")
    if theta.shape[-1:] != (size,):
        raise ModelError(
            f"theta must have the {size} parameters on its last axis, one for each column of A, "
            f"but has shape {theta.shape}"
        )
    table = theta.reshape(-1, size)
    if (stray := table.any(axis=0) & ~model.is_true).any():
        raise ModelError(f"theta_{stray.argmax()} is outside true_support, so its value must be 0")
    if not model.support_is_stated and not table.all():
        raise ModelError(
            f"theta_{table.all(axis=0).argmin()} is exactly 0, which could mean a null parameter "
            "or a true one, and the bounds differ. Pass true_support to linear_problem: the "
            'positions of the true parameters, or "all"'
        )
    return theta


def _from_entries(model: LinearModel, entries: Mapping[sp.Symbol, np.ndarray]) -> np.ndarray:
    positions = list(map(model.params.index, entries))
    if missing := sorted(set(model.true) - set(positions)):
        raise ModelError(f'no value is given for theta_{missing[0]}; or give "theta" whole')
    table = np.stack(np.broadcast_arrays(*entries.values()), -1)
    theta = np.zeros((*table.shape[:-1], model.design.size), table.dtype)
    theta[..., positions] = table
    return theta
