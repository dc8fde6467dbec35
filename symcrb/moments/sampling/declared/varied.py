"""Draw the members of an indexed sample, whose laws differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import symbols_of
from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.normals import normal_match
from symcrb.moments.formula.recognise import whole_match
from symcrb.moments.sampling.declared.envelope import Envelope
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, profiled
from symcrb.moments.sampling.declared.tables import Quantiles, Tabulator

# From a generator and (draws, copies) to the draws, with the observation's symbols on a last axis.
Sampler = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
# The same from standard normal numbers, one for each value.
Transform = Callable[[np.ndarray], np.ndarray]
_MOST_TABLES, _MEMBER_STEPS = 1024, 1 << 11
_Generator = np.random.Generator


def _binomial(
    generator: _Generator, n: np.ndarray, p: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    return generator.binomial(np.rint(n).astype(int), p, size)


# NumPy's generator for each standard shape, and that generator's arguments.
_STANDARD: dict[type, tuple[Callable[..., np.ndarray], Callable[[Any], list[sp.Expr]]]] = {
    shapes.Normal: (_Generator.normal, lambda s: [s.centre, sp.Abs(s.unit)]),
    shapes.Gamma: (_Generator.standard_gamma, lambda s: [s.centre]),
    shapes.Beta: (_Generator.beta, lambda s: [s.a, s.b]),
    shapes.Poisson: (_Generator.poisson, lambda s: [s.centre]),
    shapes.Binomial: (_binomial, lambda s: [s.n, s.p]),
    shapes.NegativeBinomial: (_Generator.negative_binomial, lambda s: [s.r, 1 - s.q]),
}


class VariedLaw:
    """The generic member. `values` hold the index, so that its formulas give (1, copies)."""

    def __init__(self, law: Any, index: sp.Symbol) -> None:
        self.law, self.index = getattr(law, "latent", law), index
        self._standard = cache(self._recognise)

    def sampler(self, values: Batch) -> Sampler:
        if self.law.table:
            return _listed(_by_member(self._table, values))
        known = self._known(values)
        signs = tuple(_sign(known[name]) for name in self._profiled[1])
        if (standard := self._standard(signs)) is not None:
            return standard(known)
        return Envelope(*self._density, self.law, known, values[self.index].shape[1]).draw

    def transform(self, values: Batch) -> Transform:
        if isinstance(self.law, Gaussian):
            return normal_transform(*(_by_member(part, values) for part in self._moments))
        if self.law.table:
            rows = _by_member(self._table, values)
            return _in_turn(rows, lambda row: Quantiles.listed(row[::2], row[1::2]))
        known, (_, names, profiles) = self._known(values), self._profiled
        if self._normal is not None:
            return normal_transform(*np.hsplit(_by_member(self._normal, known), 2))
        if len(np.unique(rows := _by_member(profiles, values), axis=0)) > _MOST_TABLES:
            raise LimitError(f"over {_MOST_TABLES:,} members have different laws to tabulate")

        def quantiles(row: np.ndarray) -> Quantiles:
            member = known | dict(zip(names, map(np.asarray, row), strict=True))
            return self._tabulator.quantiles(member, _MEMBER_STEPS)

        return _in_turn(rows, quantiles)

    def _known(self, values: Batch) -> dict[sp.Symbol, np.ndarray]:
        whole, names, profiles = self._profiled
        known = {s: values[s] for s in symbols_of(whole) - {self.law.symbol, *names}}
        return known | dict(zip(names, profiles.each(values), strict=True))

    def _scalar(self, height: sp.Expr, lo: sp.Expr, hi: sp.Expr) -> Scalar:
        return Scalar(self.law.symbol, sp.exp(height), height, lo, hi, self.law.discrete)

    @cached_property
    def _tabulator(self) -> Tabulator:
        return Tabulator(self._scalar(*self._profiled[0]))

    @cached_property
    def _normal(self) -> Expressions | None:
        return normal_moments(self._scalar(*self._profiled[0]))

    @cached_property
    def _moments(self) -> tuple[Expressions, Expressions]:
        return Expressions(list(self.law.mean)), Expressions(list(self.law.cov))

    @cached_property
    def _table(self) -> Expressions:
        return Expressions([part for pair in self.law.table for part in pair])

    @cached_property
    def _profiled(self) -> tuple[sp.Tuple, list[sp.Symbol], Expressions]:
        """Its log density and its ends, with a plain symbol for each thing that varies."""
        law = self.law
        whole = sp.Tuple(law.log_density, law.lo, law.hi)
        whole, profiles = profiled(whole, self.index, {law.symbol})
        return whole, list(profiles.values()), Expressions(list(profiles))

    @cached_property
    def _density(self) -> tuple[Expressions, Expressions]:
        whole = self._profiled[0]
        return Expressions(whole[:1]), Expressions(whole[1:])

    def _recognise(self, signs: Sequence[int]) -> Callable[[Batch], Sampler] | None:
        """A change of variable to a standard shape, for profiles of these signs."""
        whole, names, _ = self._profiled
        signed = {
            name: sign * sp.Dummy(positive=True)
            for name, sign in zip(names, signs, strict=True)
            if sign
        }
        back = {abs(value): name * sp.sign(value) for name, value in signed.items()}
        x = self.law.symbol

        def derive() -> Callable[[Batch], Sampler] | None:
            match = whole_match(self._scalar(*whole.xreplace(signed)))
            if match is None or type(match.shape) not in _STANDARD:
                return None
            generate, arguments = _STANDARD[type(match.shape)]
            given = Expressions(sp.Tuple(*arguments(match.shape)).xreplace(back))
            inverse = match.in_u(x).xreplace(back).xreplace({match.u: x})
            return partial(
                _changed, generate, given, None if inverse == x else Expressions([inverse]), x
            )

        try:
            return TimeLimit.CLOSED_FORM.attempt(derive)
        except NoFormulaError:
            return None


def _sign(values: np.ndarray) -> int:
    return int((values > 0).all()) - int((values < 0).all())


def _by_member(parts: Expressions, values: Batch) -> np.ndarray:
    """(members, parts), with one row if all members agree."""
    return np.stack(np.broadcast_arrays(*(np.ravel(part).real for part in parts.each(values))), 1)


def _changed(
    generate: Callable[..., np.ndarray],
    arguments: Expressions,
    inverse: Expressions | None,
    x: sp.Symbol,
    known: Batch,
) -> Sampler:
    given = arguments.each(known)

    def draw(generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        standard = generate(generator, *given, shape).astype(float, copy=False)
        return (standard if inverse is None else inverse.each({**known, x: standard})[0])[..., None]

    return draw


def normal_moments(law: Scalar) -> Expressions | None:
    """The mean and the variance, if it is a normal law."""
    match = normal_match(law)
    if match and match.change == match.x and (law.lo, law.hi) == (-sp.oo, sp.oo):
        shape: Any = match.shape
        return Expressions([shape.centre, shape.unit**2])
    return None


def normal_transform(means: np.ndarray, covariances: np.ndarray) -> Transform:
    """Each has a row for every member, or one for all."""
    size = means.shape[1]
    roots = np.linalg.cholesky(covariances.reshape(-1, size, size)).mT

    def transform(noise: np.ndarray) -> np.ndarray:
        if size == 1:
            return means + noise * roots[:, 0]
        if len(roots) == 1:
            return means + (noise.reshape(-1, size) @ roots[0]).reshape(noise.shape)
        return means + (noise.swapaxes(0, 1) @ roots).swapaxes(0, 1)

    return transform


def _in_turn(rows: np.ndarray, tabulate: Callable[[np.ndarray], Quantiles]) -> Transform:
    """One table for the members that have the same row."""
    distinct, kinds = np.unique(rows, axis=0, return_inverse=True)
    tables = [(np.flatnonzero(kinds == kind), tabulate(row)) for kind, row in enumerate(distinct)]

    def transform(normals: np.ndarray) -> np.ndarray:
        drawn = np.empty(normals.shape)
        for members, table in tables:
            drawn[:, members] = table.at(normals[:, members])
        return drawn

    return transform if len(rows) > 1 else tables[0][1].at


def _listed(table: np.ndarray) -> Sampler:
    points, masses = table[:, ::2], table[:, 1::2]
    edges = (np.cumsum(masses, axis=1) / masses.sum(axis=1, keepdims=True)).T[:-1].copy()

    is_binary = points.shape[1] == 2 and (points == [0, 1]).all()

    def draw(generator: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        uniform, drawn = generator.random(shape), np.broadcast_to(points[:, 0], shape)
        if is_binary:
            return np.greater_equal(uniform, edges[0], out=uniform)[..., None]
        for edge, point in zip(edges, points.T[1:], strict=True):
            drawn = np.where(uniform >= edge, point, drawn)
        return drawn[..., None]

    return draw
