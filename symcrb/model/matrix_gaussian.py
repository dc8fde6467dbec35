"""A normal vector whose mean and covariance stay matrices, real or circular."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import sympy as sp

from symcrb.algebra.matrices import entrywise, symmetric
from symcrb.algebra.parts import parts
from symcrb.algebra.singular import Pinned, described, divisors, pinned_to
from symcrb.algebra.terms import polynomial
from symcrb.compiler.kernels.arrays import Shapes, array_shapes
from symcrb.compiler.matrices.calculus import derivative
from symcrb.compiler.matrices.expressions import (
    Matrix,
    adjoint,
    applied,
    entries_of,
    inputs_of,
    inverse,
    is_diagonal,
    leaves_of,
    mapped,
    parts_of,
    pencil,
    plus,
    times,
)
from symcrb.compiler.matrices.listed import Form, Listed
from symcrb.compiler.matrices.node import Terms, TraceTable, changes, log_determinant, trace
from symcrb.deadline import TimeLimit, kept
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.gaussian import Gaussian, read_gaussian, real_symbols
from symcrb.model.names import exact
from symcrb.model.observation import Observation

# Numbers of entries, up to which a law is written out: always, for users to see, and if need be.
_SMALL, _BRIEF, _WRITABLE = range(3)
_INDEPENDENT = 32, 256, 1024
_KNOWN_SHAPE = 6, 128, 128
_CORRELATED = 6, 10, 32
_INVERTED = 3, 3, 6


def _longest(mean: Matrix, cov: Matrix, purpose: int) -> int:
    found = {*_parts(mean), *_parts(cov)}
    if any(isinstance(part, sp.MatrixSymbol) for part in found):
        return 0
    if any(part.is_Inverse and not is_diagonal(part) for part in found):
        return _INVERTED[purpose]
    if is_diagonal(cov):
        return _INDEPENDENT[purpose]
    return (_KNOWN_SHAPE if _has_known_shape(cov) else _CORRELATED)[purpose]


def _has_known_shape(cov: Matrix) -> bool:
    """Whether it is one scale times numbers, which are inverted as numbers."""
    scales = cov.templates if isinstance(cov, Listed) else [c for c, _ in pencil(cov) or ()]
    inputs = inputs_of(cov)
    moving = {c.as_independent(*inputs, as_Add=False)[1] if inputs else sp.S.One for c in scales}
    return len(moving) == 1 and moving.pop().free_symbols <= inputs


def _parts(matrix: Matrix) -> Iterator[Matrix]:
    yield matrix
    for part in parts_of(matrix):
        yield from _parts(part)


def is_small(mean: Matrix, cov: Matrix) -> bool:
    """Whether a formula for each entry is quick to derive, and the better thing to read."""
    return bool(mean.rows <= _longest(mean, cov, _SMALL))


@dataclass(frozen=True)
class _Matrices:
    """The fields that take the place of a Gaussian's own."""

    name: str
    entries: tuple[sp.Symbol, ...]
    location: Matrix
    covariance: Matrix
    is_complex: bool
    listed: bool  # declared entry by entry
    is_compact: bool = False


class MatrixGaussian(_Matrices, Gaussian):
    """`mean`, `cov`, `score` and `log_density` write it out, for algebra that needs its entries.

    Where it is too large for that, or `compact`, the last two are sealed sums of traces.
    """

    @property
    def circular(self) -> bool:
        return self.is_complex

    @cached_property
    def symbols(self) -> tuple[sp.Symbol, ...]:  # type: ignore[override]
        return real_symbols(self.entries, self.circular)

    @property
    def inputs(self) -> set[sp.Symbol]:
        return {*inputs_of(self.location), *inputs_of(self.covariance)}

    @cached_property
    def formulas(self) -> sp.Tuple:
        return sp.Tuple(self.location, self.covariance)

    @cached_property
    def divisors(self) -> set[sp.Expr]:
        found: set[sp.Expr] = set()
        for leaf in leaves_of(*self.formulas):
            if isinstance(leaf, sp.FunctionMatrix):
                found |= divisors(leaf.lamda.expr, leaf.lamda.variables)
            elif not leaf.is_Matrix:
                found |= divisors(leaf)
            for form in leaf.forms if isinstance(leaf, Listed) else ():
                found |= divisors(form.template, form.members.slots) | own_divisors(form)
        return found

    def xreplace(self, rule: Mapping[Any, Any]) -> Self:
        """A complex entry of an array is kept whole here, but a rule may be for its two parts."""
        entries = (part.args[0] for part in rule if isinstance(part, sp.re | sp.im))
        whole = {z: (sp.re(z) + sp.I * sp.im(z)).xreplace(rule) for z in entries}
        return super().xreplace({**rule, **whole})

    def _changed(self, change: Callable[[Any], Any]) -> Self:
        mean, cov = (mapped(matrix, change) for matrix in self.formulas)
        return replace(self, location=mean, covariance=cov)

    def pinned(self, pinned: Pinned) -> Self:
        if not any(symbol in self.inputs for symbol, _ in pinned):
            return self
        mean, cov = (_pinned(matrix, pinned) for matrix in self.formulas)
        if sp.Tuple(mean, cov).has(sp.nan, sp.zoo):
            raise ModelError(f"the law of {self.name} divides by zero when {described(pinned)}")
        return replace(self, location=mean, covariance=cov)

    @cached_property
    def compact(self) -> MatrixGaussian:
        return replace(self, is_compact=True)

    @cached_property
    def precision(self) -> Matrix:
        return inverse(self.covariance)

    @property
    def share(self) -> sp.Expr:
        """What the log density has in front of its quadratic form."""
        return sp.S.One if self.circular else sp.S.Half

    @cached_property
    def noise(self) -> Matrix:
        size = len(self.entries)
        real, *imaginary = (
            Listed.of(
                size, 1, {(i, 0): x for i, x in enumerate(self.symbols[start : start + size])}
            )
            for start in range(0, len(self.symbols), size)
        )
        others = (times(sp.I, part) for part in imaginary)
        return plus(real, *others, times(sp.S.NegativeOne, self.location))

    @cached_property
    def log_density(self) -> sp.Expr:
        if self._writes_out:
            return self.written.log_density
        return self.share * TraceTable([self._log_terms]).values()[0]

    @cached_property
    def _log_terms(self) -> Terms:
        distance = trace(-1, adjoint(self.noise), applied(self.precision, self.noise))
        constant = times(sp.pi / self.share, sp.Identity(len(self.entries)))
        return distance + log_determinant(-1, self.covariance) + log_determinant(-1, constant)

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        if self._writes_out:
            return self.written.score(parameter)
        return self.scores.get(parameter, sp.S.Zero)

    @cached_property
    def scores(self) -> dict[sp.Symbol, sp.Expr]:
        """Sealed, in each input that may be a parameter."""
        return {
            symbol: self.share * value
            for symbol in self.inputs
            if symbol.name not in self._arrays and not symbol.is_integer
            for value in self.table(
                [changes(self._log_terms, symbol)], partial(self._written_score, symbol)
            )
        }

    @cached_property
    def _arrays(self) -> Shapes:
        return array_shapes(self.formulas)

    def information(
        self, parameters: tuple[sp.Symbol, ...], pinned: Pinned = ()
    ) -> sp.ImmutableMatrix:
        precision = _pinned(self.precision, pinned)
        shifts, slopes = (
            [_pinned(derivative(matrix, parameter), pinned) for parameter in parameters]
            for matrix in self.formulas
        )
        rows, pulls = list(map(adjoint, shifts)), [applied(precision, shift) for shift in shifts]
        ratios = [times(precision, change) for change in slopes]
        pairs = [(i, j) for j in range(len(parameters)) for i in range(j + 1)]
        values = self.table(
            [trace(2, rows[i], pulls[j]) + trace(1, ratios[i], ratios[j]) for i, j in pairs],
            partial(self._written_entry, parameters, pinned, pairs),
        )
        upper = dict(zip(pairs, values, strict=True))
        return symmetric(len(parameters), lambda i, j: self.share * upper[i, j])

    def table(self, scalars: Sequence[Terms], writer: Callable[[int], sp.Expr]) -> list[sp.Expr]:
        """Sealed scalars. `writer` gives one of them entry by entry."""
        return TraceTable(scalars, writer if self._is_writable else None, self.is_brief).values()

    @cached_property
    def is_brief(self) -> bool:
        """Whether users see its formulas entry by entry."""
        return self.listed and len(self.entries) <= _longest(self.location, self.covariance, _BRIEF)

    @cached_property
    def _is_writable(self) -> bool:
        return self.listed or len(self.entries) <= _longest(
            self.location, self.covariance, _WRITABLE
        )

    @property
    def _writes_out(self) -> bool:
        return not self.is_compact and len(self.entries) <= _longest(
            self.location, self.covariance, _BRIEF
        )

    @property
    def written(self) -> Gaussian:
        if not self._is_writable:
            raise NoFormulaError(f"the law of {self.name} is kept as matrices, not entry by entry")
        return _written(self.name, self.entries, self.location, self.covariance, self.circular)

    @property
    def mean(self) -> sp.ImmutableMatrix:
        return self.written.mean

    @property
    def cov(self) -> sp.ImmutableMatrix:
        return self.written.cov

    @property
    def complex_cov(self) -> sp.ImmutableMatrix | None:
        return self.written.complex_cov

    def _written_score(self, parameter: sp.Symbol, position: int) -> sp.Expr:
        return self.written.score(parameter) / self.share

    def _written_entry(
        self, parameters: tuple[sp.Symbol, ...], pinned: Pinned, pairs: Sequence[Any], position: int
    ) -> sp.Expr:
        return _written_information(self.written, parameters, pinned)[pairs[position]] / self.share


def compact(observation: Observation) -> Observation:
    """An equal one, whose score and log density are never written out."""
    if isinstance(observation, MatrixGaussian):
        return observation.compact
    if isinstance(member := observation.single, MatrixGaussian):
        return replace(observation, copy=member.compact)  # type: ignore[type-var]
    return observation


def explicit(matrix: Matrix) -> sp.ImmutableMatrix:
    return entrywise(entries_of(matrix), exact)


def written_traces(scalars: Sequence[Terms], position: int) -> sp.Expr:
    terms = []
    for weight, left, right in scalars[position]:
        a, b = entries_of(left).todok(), entries_of(right).todok()
        terms += [weight * entry * b[j, i] for (i, j), entry in a.items() if (j, i) in b]
    return parts(exact(sp.Add(*terms)))[0]


@partial(kept, size=16)
def _written(
    name: str, entries: tuple[sp.Symbol, ...], mean: Matrix, cov: Matrix, circular: bool
) -> Gaussian:
    return TimeLimit.DERIVATION.require(
        lambda: read_gaussian(name, entries, explicit(mean), explicit(cov), circular)
    )


_written_information = kept(Gaussian.information, 16)


def own_divisors(form: Form) -> set[sp.Expr]:
    """Those like `k - tau`, at which one entry may be a 0/0 with a limit."""
    template, members = form
    lines = (
        divisor
        for divisor in divisors(template)
        if divisor.has(*members.slots)
        and len(own := divisor.free_symbols - set(members.slots)) == 1
        and len(polynomial(divisor, *own) or ()) == 2
    )
    rows = range(len(members.rows))
    return {exact(line.xreplace(members.numbers(row))) for line in lines for row in rows}


def _pinned(matrix: Matrix, pinned: Pinned) -> Matrix:
    if not pinned:
        return matrix
    return mapped(
        matrix,
        lambda formula: pinned_to(exact(formula), pinned),
        lambda leaf: any(map(own_divisors, leaf.forms)),
    )
