"""The reducer for a vector whose law is kept as matrices: a few linear forms, or its energy.

A circular vector counts as a real one of twice its length, with `Re(a^H b)` as the inner product.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.parts import parts
from symcrb.algebra.probe import points
from symcrb.algebra.terms import terms
from symcrb.compiler.matrices.calculus import derivative
from symcrb.compiler.matrices.expressions import (
    Matrix,
    adjoint,
    applied,
    held,
    inputs_of,
    is_diagonal,
    plus,
    times,
)
from symcrb.compiler.matrices.listed import Listed
from symcrb.compiler.matrices.node import MatrixValue, evaluations, trace
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian, written_traces
from symcrb.moments.formula.independent import MOST_NESTED, Variable
from symcrb.moments.formula.latents import squared_length
from symcrb.moments.formula.law import Law
from symcrb.moments.formula.quadratic import NoiseBlock, degree

Entries = Mapping[int, sp.Expr]  # of a column


class Direction(NamedTuple):
    """The linear form `<gradient, e>` of the noise e. `pull` is its covariance with e."""

    gradient: Matrix
    pull: Matrix


class Statistic(NamedTuple):
    """`mean + <gradient, e> + <e, H e> / 2`, less the mean of that last term.

    `bend` is `C H`, for C the covariance.
    """

    mean: sp.Expr
    linear: Direction
    hessian: Matrix
    bend: Matrix


class Polynomial(NamedTuple):
    """`constant + <gradient, x> + <x, hessian x> / 2`."""

    constant: sp.Expr
    gradient: Entries
    hessian: Mapping[tuple[int, int], sp.Expr]


class Space:
    """A vector's statistics, and the sealed scalars that their moments are made of."""

    def __init__(self, law: MatrixGaussian) -> None:
        self.law, self.size, self.parts = law, len(law.entries), 1 + law.circular
        self.cov = times(sp.Rational(1, self.parts), law.covariance)
        self.polynomial, self.statistic = cache(self._polynomial), cache(self._statistic)
        self.dot, self.trace = cache(self._dot), cache(self._trace)

    def _sealed(self, left: Matrix, right: Matrix) -> sp.Expr:
        scalars = [trace(1, left, right)]
        return self.law.table(scalars, partial(written_traces, scalars))[0]

    def _dot(self, a: Matrix, b: Matrix) -> sp.Expr:
        return self._sealed(adjoint(a), b)

    def _trace(self, left: Matrix, right: Matrix | None = None) -> sp.Expr:
        return self.parts * self._sealed(left, sp.Identity(self.size) if right is None else right)

    def covariance(self, a: Direction, b: Direction) -> sp.Expr:
        return self.dot(a.gradient, b.pull)

    def direction(self, gradient: Matrix) -> Direction:
        return Direction(gradient, applied(self.cov, gradient))

    def column(self, entries: Entries) -> Matrix:
        known = {(i, 0): entry for i, entry in entries.items() if entry != 0}
        return Listed.of(self.size, 1, known) if known else sp.ZeroMatrix(self.size, 1)

    def _polynomial(self, expr: sp.Expr) -> Polynomial:
        place = {symbol: i for i, symbol in enumerate(self.law.symbols)}
        if degree(expr, set(place)) > 2:
            raise NoFormulaError("a statistic of a normal vector is of too high a degree")
        monomials = _monomials(expr, set(place))
        constant = monomials.pop(sp.S.One, sp.S.Zero)
        gradient: dict[int, sp.Expr] = defaultdict(int)
        real: dict[tuple[int, int], sp.Expr] = defaultdict(int)
        for monomial, c in monomials.items():
            i, *j = (
                place[s] for s, power in monomial.as_powers_dict().items() for _ in range(power)
            )
            if j:
                real[i, j[0]] += c
                real[j[0], i] += c
            else:
                gradient[i % self.size] += c if i < self.size else sp.I * c
        return Polynomial(constant, dict(gradient), self._hermitian(real))

    def _hermitian(self, real: Mapping[tuple[int, int], sp.Expr]) -> dict[tuple[int, int], sp.Expr]:
        if not self.law.circular:
            return dict(real)
        n, found = self.size, {}
        for i, j in {(i % self.size, j % self.size) for i, j in real}:
            a, b, c, d = (real.get((i + r, j + s), sp.S.Zero) for r in (0, n) for s in (0, n))
            if a != d or b != -c:
                raise NoFormulaError("a quadratic form of a circular vector is not Hermitian")
            found[i, j] = a + sp.I * c
        return found

    def _statistic(self, g: sp.Expr) -> Statistic:
        law = self.law
        for parameter, score in law.scores.items():
            if g == score != 0:
                shift, change = (derivative(matrix, parameter) for matrix in law.formulas)
                scale, bend = sp.Integer(self.parts), times(change, law.precision)
                linear = Direction(times(scale, applied(law.precision, shift)), shift)
                return Statistic(sp.S.Zero, linear, times(scale, law.precision, bend), bend)
        constant, gradient, entries = self.polynomial(g)
        hessian = held(sp.Matrix.from_dok(self.size, self.size, entries))
        slope, turn = self.column(gradient), applied(hessian, law.location)
        bend = times(self.cov, hessian)
        mean = constant + self.dot(slope, law.location)
        mean += (self.dot(turn, law.location) + self.trace(bend)) / 2
        return Statistic(mean, self.direction(plus(slope, turn)), hessian, bend)


def _monomials(expr: sp.Expr, symbols: set[sp.Symbol]) -> dict[sp.Expr, sp.Expr]:
    """As `terms`, but quick for those terms of a long sum that are monomials already."""
    found: dict[sp.Expr, sp.Expr] = defaultdict(int)
    others = []
    for term in sp.Add.make_args(expr):
        scale, rest = term.as_coeff_Mul()
        if rest.as_base_exp()[0] in symbols:
            found[rest] += scale
        else:
            others.append(term)
    for monomial, scale in terms(sp.Add(*others), *symbols).items():
        found[monomial] += scale
    return found


class Summary(NamedTuple):
    """What a condition sees of the vector, and the law of the vector given that."""

    normals: list[Gaussian]
    variables: list[Variable]
    forms: Mapping[sp.Expr, sp.Expr]  # in the symbols of those
    residual: Law
    definitions: dict[sp.Symbol, sp.Expr]


def summarised(space: Space, forms: Sequence[sp.Expr]) -> Summary:
    if any(space.polynomial(form).hessian for form in forms):
        return _by_energy(space, forms)
    return _by_projections(space, forms)


def _multiple(a: Entries, b: Entries) -> sp.Expr | None:
    """The number by which `b` must be multiplied to give `a`."""
    if not a or a.keys() != b.keys():
        return None
    first = next(iter(a))
    ratios = (sp.S.One, sp.S.NegativeOne, sp.I, -sp.I, a[first] / b[first])
    return next(
        (
            r
            for r in ratios
            if r.is_number and all(a[i] == sp.expand_mul(r * b[i]) or a[i] == r * b[i] for i in a)
        ),
        None,
    )


def _by_projections(space: Space, forms: Sequence[sp.Expr]) -> Summary:
    basis: list[Entries] = []
    outputs: list[sp.Symbol] = []
    expressed = {}
    for form in forms:
        constant, gradient, _ = space.polynomial(form)
        known = ((_multiple(gradient, each), y) for each, y in zip(basis, outputs, strict=True))
        multiple = next((r * y for r, y in known if r is not None and r.is_real), None)
        if multiple is None and gradient:
            if len(basis) > MOST_NESTED:
                raise NoFormulaError(f"the region has more than {len(basis)} linear forms")
            basis.append(gradient)
            outputs.append(multiple := sp.Dummy("y", real=True))
        expressed[form] = constant + (multiple or 0)
    directions = [space.direction(space.column(gradient)) for gradient in basis]
    _require_independent([direction.gradient for direction in directions])

    def gram(i: int, j: int) -> sp.Expr:
        if i == j:  # the two parts of one complex form have the same variance
            i = j = next(k for k in range(i + 1) if _multiple(basis[i], basis[k]) in _UNITS)
        elif _multiple(basis[i], basis[j]) in _UNITS or (
            is_diagonal(space.cov) and basis[i].keys().isdisjoint(basis[j])
        ):
            return sp.S.Zero
        return space.covariance(directions[i], directions[j])

    # Short names, in a form that is positive definite whatever their values.
    names: dict[sp.Expr, sp.Symbol] = {}
    definitions: dict[sp.Symbol, sp.Expr] = {}

    def named(value: sp.Expr, **facts: bool) -> sp.Expr:
        if value != 0 and value not in names:
            names[value] = sp.Dummy(**facts)
            definitions[names[value]] = value.xreplace(definitions)
        return names.get(value, value)

    count = len(basis)
    root = sp.zeros(count)
    for i in range(count):
        for j in range(i + 1):
            rest = gram(i, j) - sp.Add(*(root[i, k] * root[j, k] for k in range(j)))
            root[i, j] = (
                named(sp.sqrt(rest), positive=True)
                if i == j
                else named(rest / root[j, j], real=True)
            )
    means = [named(space.dot(each.gradient, space.law.location), real=True) for each in directions]
    mean, cov = sp.ImmutableMatrix(count, 1, means), sp.ImmutableMatrix(root * root.T)
    normals = [Gaussian(space.law.name, tuple(outputs), mean, cov)] if count else []
    whiten = root.lower_triangular_solve(sp.eye(count)) if count else root
    residual = _GivenProjections(space, directions, whiten, sp.Matrix(count, 1, outputs) - mean)
    return Summary(normals, [], expressed, residual, definitions)


_UNITS = (sp.S.One, sp.I, -sp.I)


def _require_independent(columns: Sequence[Matrix]) -> None:
    """At a generic point. Arrays have none, and are taken on trust: a slip then gives NaN."""
    if len(columns) < 2 or sp.Tuple(*columns).has(sp.MatrixSymbol, sp.Indexed):
        return
    (point,) = islice(points(frozenset().union(*map(inputs_of, columns))), 1)
    for evaluation in evaluations(columns, {symbol.name: x for symbol, x in point.items()}):
        table = np.array([evaluation.value(column).data.ravel() for column in columns])
        table = np.hstack([table.real, table.imag]) / np.abs(table).max(axis=1, keepdims=True)
        if not np.isfinite(table).all() or np.linalg.matrix_rank(table, rtol=1e-9) < len(columns):
            raise NoFormulaError("the region's linear forms depend on one another")


class _Residual(Law):
    def __init__(self, space: Space) -> None:
        self.space = space

    def _parts(self, g: sp.Expr) -> list[tuple[sp.Expr, Statistic | None]]:
        """As a sum of weighted statistics. None stands for the constant 1."""
        space, mine = self.space, set(self.space.law.symbols)
        if not g.has_xfree(mine):
            return [(g, None)]
        scores = {s.as_coeff_Mul()[1]: s for s in space.law.scores.values() if s != 0}
        stand_ins = {node: sp.Dummy(real=True) for node in g.atoms(MatrixValue) if node in scores}
        found = terms(g.xreplace(stand_ins), *stand_ins.values())
        rest = found.pop(sp.S.One, sp.S.Zero)
        back = {dummy: scores[node] for node, dummy in stand_ins.items()}
        if found.keys() - back.keys() or any(c.has_xfree(mine) for c in found.values()):
            raise NoFormulaError("a statistic of a normal vector is of too high a degree")
        weighted = [(c / space.law.share, space.statistic(back[s])) for s, c in found.items()]
        return [
            *weighted,
            (sp.S.One, space.statistic(rest)) if rest.has_xfree(mine) else (rest, None),
        ]

    def mean(self, g: sp.Expr) -> sp.Expr:
        return sp.Add(
            *(c if s is None else c * (s.mean + self._shift(s)) for c, s in self._parts(g))
        )

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        pairs = ((c * d, s, t) for c, s in self._parts(g) for d, t in self._parts(h) if s and t)
        return sp.Add(*(weight * self._covariance(s, t) for weight, s, t in pairs))

    @abstractmethod
    def _shift(self, g: Statistic) -> sp.Expr:
        """How far the condition moves its mean."""

    @abstractmethod
    def _covariance(self, g: Statistic, h: Statistic) -> sp.Expr: ...


class _GivenProjections(_Residual):
    """The noise is `K z` plus a normal part of covariance `C - K K'`, for z the whitened forms."""

    def __init__(
        self, space: Space, directions: Sequence[Direction], whiten: sp.Matrix, gaps: sp.Matrix
    ) -> None:
        super().__init__(space)
        self.directions, self.weight = directions, whiten.T * whiten
        self.gains = self.weight * gaps  # `K z` is these times the directions' pulls

    def _turned(self, g: Statistic) -> list[Direction]:
        """The gradient of its quadratic part, at each direction's pull."""
        return [
            Direction(applied(g.hessian, each.pull), applied(g.bend, each.pull))
            for each in self.directions
        ]

    def _gram(self, left: Sequence[Direction], right: Sequence[Direction]) -> sp.Matrix:
        return sp.Matrix(
            len(left), len(right), lambda i, j: self.space.covariance(left[i], right[j])
        )

    def _shift(self, g: Statistic) -> sp.Expr:
        if not self.directions:
            return sp.S.Zero
        curvature = self._gram(self._turned(g), self.directions)
        linear = (self._gram([g.linear], self.directions) * self.gains)[0]
        return (
            linear
            + ((self.gains.T * curvature * self.gains)[0] - (curvature * self.weight).trace()) / 2
        )

    def _covariance(self, g: Statistic, h: Statistic) -> sp.Expr:
        whole = self.space.trace(g.bend, h.bend) / 2
        if not self.directions:
            return self.space.covariance(g.linear, h.linear) + whole
        left, right = ([s.linear, *self._turned(s)] for s in (g, h))
        a, b = self._gram(left, self.directions), self._gram(right, self.directions)
        both, at = self._gram(left, right), sp.Matrix([1, *self.gains])
        linear = (at.T * (both - a * self.weight * b.T) * at)[0]
        inner = (a[1:, :] * self.weight * b[1:, :] * self.weight).trace()
        return linear + whole - (both[1:, 1:] * self.weight).trace() + inner / 2


def _by_energy(space: Space, forms: Sequence[sp.Expr]) -> Summary:
    """In white noise, where each form is `weight |x - centre|^2` plus a constant."""
    variance, size = _white_variance(space.cov), space.size
    centres, expressed, length = [], {}, sp.Dummy(real=True)
    for form in forms:
        constant, gradient, hessian = space.polynomial(form)
        weights = {hessian.get((i, i), 0) for i in range(size)}
        if variance is None or len(hessian) != size or len(weights) > 1 or 0 in weights:
            raise NoFormulaError("a quadratic form is not the energy of a vector in white noise")
        weight = weights.pop() / 2
        centres.append({i: -entry / (2 * weight) for i, entry in gradient.items()})
        squares = (a**2 + b**2 for a, b in map(parts, centres[-1].values()))
        expressed[form] = (
            weight * variance * length + constant - sp.Add(*(weight * s for s in squares))
        )
    if any(centre != centres[0] for centre in centres):
        raise NoFormulaError("the region has energies about two centres")
    offset = plus(space.law.location, times(sp.S.NegativeOne, space.column(centres[0])))
    energy, noncentrality = space.dot(offset, offset), sp.Dummy(nonnegative=True)
    rank, nothing = sp.Integer(size * space.parts), sp.zeros(1)
    variable, block = squared_length(
        nothing, nothing, noncentrality if energy != 0 else energy, rank
    )
    residual = _GivenEnergy(space, variance, offset, block)
    expressed = {form: e.xreplace({length: variable.symbol}) for form, e in expressed.items()}
    return Summary([], [variable], expressed, residual, {noncentrality: energy / variance})


def _white_variance(matrix: Matrix) -> sp.Expr | None:
    if isinstance(matrix, sp.Identity):
        return sp.S.One
    if not isinstance(matrix, sp.MatMul | sp.MatAdd):
        return None
    found = [_white_variance(arg) if arg.is_Matrix else arg for arg in matrix.args]
    return None if None in found else (sp.Mul if matrix.is_MatMul else sp.Add)(*found)


class _GivenEnergy(_Residual):
    """`QuadraticLaw` for one block that holds all of the noise."""

    def __init__(self, space: Space, variance: sp.Expr, offset: Matrix, block: NoiseBlock) -> None:
        super().__init__(space)
        self.v, self.m, self.block = variance, offset, block

    def _slopes(self, g: Statistic) -> list[tuple[sp.Expr, Matrix]]:
        """The gradient at the conditional mean, as a weighted sum."""
        return [(sp.S.One, g.linear.gradient), (self.block.rates[0], applied(g.hessian, self.m))]

    def _along(self, g: Statistic, column: Matrix) -> sp.Expr:
        return sp.Add(*(w * self.space.dot(slope, column) for w, slope in self._slopes(g)))

    def _curvature(self, g: Statistic) -> tuple[sp.Expr, sp.Expr, Matrix]:
        """`tr(H C)`, `<m, H m>` and `H m`."""
        turned = applied(g.hessian, self.m)
        return self.space.trace(g.bend), self.space.dot(turned, self.m), turned

    def _shift(self, g: Statistic) -> sp.Expr:
        (first, second, *_), (spread, bend, _) = self.block.rates, self._curvature(g)
        linear = self.space.dot(g.linear.gradient, self.m)
        return first * (linear + spread / 2) + (first**2 + second) * bend / 2

    def _covariance(self, g: Statistic, h: Statistic) -> sp.Expr:
        v, across, (_, second, third, fourth) = self.v, self.block.across, self.block.rates
        (ta, ma, Am), (tb, mb, Bm) = self._curvature(g), self._curvature(h)
        pa, pb = self._along(g, self.m), self._along(h, self.m)
        plain = sp.Add(*(w * self._along(g, slope) for w, slope in self._slopes(h)))
        both, turned = self.space.trace(g.bend, h.bend), v * self.space.dot(Am, Bm)
        crossed = v * (self._along(g, Bm) + self._along(h, Am))
        return (
            across * v * plain
            + second * pa * pb
            + (second * (pa * tb + pb * ta + 2 * crossed) + third * (pa * mb + pb * ma)) / 2
            + (across**2 * both + 2 * across * second * turned + second**2 * ma * mb) / 2
            + second * (ta * tb + 2 * both) / 4
            + (third * (ta * mb + tb * ma + 4 * turned) + fourth * ma * mb) / 4
        )
