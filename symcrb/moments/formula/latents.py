"""Split a normal vector into independent variables that carry given linear and quadratic forms."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.matrices import product, trace_of_product
from symcrb.algebra.probe import same
from symcrb.algebra.singular import divisors, factors
from symcrb.algebra.spans import Span, spans
from symcrb.algebra.terms import cleaned, terms, tidy
from symcrb.errors import NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.independent import Variable
from symcrb.moments.formula.law import Fixed, Law, Mixture
from symcrb.moments.formula.quadratic import NoiseBlock, QuadraticLaw, Update, quadratic
from symcrb.moments.formula.whitened import NONE, Whitened, whitened
from symcrb.special import BallWindow

_OWN_ROUNDING = sp.Rational(1, 10**13)
_LAMBDA = sp.Dummy("lambda", nonnegative=True)


class Latents:
    """Coordinate i stands for `copies[i]` independent ones; if not one, its mean is zero.

    Linear latents are measured from `origin`. Far from it, an expanded square would cancel.
    """

    def __init__(
        self,
        symbols: Sequence[sp.Symbol],
        mean: sp.Matrix,
        cov: sp.Matrix,
        copies: Sequence[sp.Expr],
        origin: sp.Matrix,
    ) -> None:
        self.origin = origin
        self.symbols, self.mean, self.cov, self.copies = symbols, mean, cov, copies
        self.centre, self.free = mean, cov  # given the latents so far, but for the updates
        self.updates: list[Update] = []  # kept apart, since they would fill a sparse matrix
        self.variables: list[Variable] = []
        self.blocks: dict[sp.Symbol, tuple[NoiseBlock, sp.Expr]] = {}
        self.definitions: dict[sp.Symbol, sp.Expr] = {}  # short names keep sympy's work small
        self._variances: list[sp.Expr] = []
        self._may_degenerate = False  # fixed linear forms never do, whatever the covariance

    def law(self) -> QuadraticLaw:
        blocks = [block for block, _ in self.blocks.values()]
        return QuadraticLaw(self.symbols, self.centre, self.free, self.copies, self.updates, blocks)

    def provisos(self, forms: Sequence[sp.Expr], expressed: Sequence[sp.Expr]) -> set[Boolean]:
        """That nothing is zero which was divided by, other than in the declaration itself."""
        if not self._may_degenerate:
            return set()
        blocks = (m for block, _ in self.blocks.values() for m in (block.cov, block.offset))
        ranks = (rank for _, rank in self.blocks.values())  # a sample of one has no scatter
        derived = sp.Tuple(*expressed, *self.definitions.values(), self.centre, self.free, *blocks)
        found = divisors(derived).union(*map(factors, (*self._variances, *ranks)))
        declared = divisors(sp.Tuple(*forms, self.mean, self.cov))
        return {sp.Ne(divisor, 0, evaluate=False) for divisor in found - declared}

    def add(self, forms: Sequence[sp.Expr]) -> None:
        """Smaller ranks go first, so that a larger form only adds what is new in it."""
        expanded = [quadratic(form, self.symbols, self.mean) for form in forms]
        for _, gradient, hessian in sorted(expanded, key=lambda q: self._rank(q.hessian)):
            for value, cov, rank in self._eigenspaces(hessian / 2):
                if rank == 1:
                    at = next(whitened(self.cov, cov))
                    column = int(np.argmax(np.abs(np.diag(at.spread(cov)))))
                    self._add_linear(_simplest_multiple(product(hessian, cov[:, column])))
                else:
                    self._add_length(value, cov, rank, gradient)
            self._add_linear(gradient)

    def express(self, form: sp.Expr) -> sp.Expr:
        """A form that was added, in the latent variables."""
        offsets = (block.offset for block, _ in self.blocks.values())
        origin = self.centre.xreplace(self.definitions) - sum(offsets, 0 * self.mean)
        constant, gradient, hessian = quadratic(form, self.symbols, origin)
        weights = {
            s: cleaned(tidy(trace_of_product(hessian, block.cov, self.copies)) / (2 * rank))
            for s, (block, rank) in self.blocks.items()
        }
        self._confirm(gradient, hessian, weights)
        polynomial = terms(constant, *(variable.symbol for variable in self.variables))
        parts = [*polynomial.items(), *weights.items()]
        return sp.Add(
            *(atom * _without_cancelling(cleaned(c), form.free_symbols) for atom, c in parts)
        )

    def _rank(self, form: sp.Matrix) -> int:
        if not form.todok():
            return 0
        return int(np.linalg.matrix_rank(next(whitened(self.cov, form)).form(NONE, form)[1]))

    def _add_linear(self, direction: sp.Matrix) -> None:
        if self._negligible(direction):
            return
        taken = (w * cleaned(product(v.T, direction)[0]) * v for w, v in self.updates)
        pull = sum(taken, product(self.free, direction)).applyfunc(cleaned)
        variance = product(direction.T, pull)[0]
        if any(self.copies[i] != 1 for i, _ in direction.todok()):
            raise NoFormulaError("the condition looks at one member of a sample")
        # The first variance is positive if any coefficient is surely not zero.
        certain = any(not factors(entry) for entry in direction.values())
        self._variances += [] if certain and not self.variables else [variance]
        self._may_degenerate |= bool(direction.free_symbols) and bool(self._variances)
        z, mean, spread = sp.Dummy("z", real=True), sp.Dummy(real=True), sp.Dummy(positive=True)
        level = product(direction.T, self.mean - self.origin)[0]
        self.definitions |= {mean: level, spread: sp.sqrt(variance)}
        gain = pull.applyfunc(lambda entry: tidy(entry / variance))
        self.centre += gain * (z - mean)
        self.updates.append((-1 / variance, pull))
        log_density = shapes.Normal(mean, spread).log_density(z)
        self.variables.append(Scalar(z, sp.exp(log_density), log_density))

    def _negligible(self, direction: sp.Matrix) -> bool:
        """Whether the latents so far already fix this linear form."""
        for at, left, reach in self._remaining(self.free, direction):
            a = at.form(direction, NONE)[0]
            if not at.cancels(left @ a, reach @ np.abs(a)):
                return False
        return True

    def _add_length(
        self, value: sp.Expr, cov: sp.Matrix, rank: sp.Expr, gradient: sp.Matrix
    ) -> None:
        offset = (product(cov, gradient) / (2 * value)).applyfunc(cleaned)
        variable, block = squared_length(
            cov, offset, cleaned(product(gradient.T, offset)[0] / (2 * value)), rank
        )
        self.variables.insert(0, variable)  # so that it is the one integrated over
        self.blocks[variable.symbol] = block, rank
        self.free = (self.free - cov).applyfunc(cleaned)

    def _remaining(
        self, spread: sp.Matrix, *others: sp.Matrix
    ) -> Iterator[tuple[Whitened, np.ndarray, np.ndarray]]:
        """At each point: `spread` with the updates made, and the size of what went into that."""
        weights = sp.Matrix([w for w, _ in self.updates])
        for at in whitened(self.cov, spread, weights, *(v for _, v in self.updates), *others):
            left = at.spread(spread)
            reach = np.abs(left) + np.abs(at.spread(self.cov))
            for w, v in self.updates:
                outer = at.outer(w, v)
                left, reach = left + outer, reach + np.abs(outer)
            yield at, left, reach

    def _eigenspaces(self, form: sp.Matrix) -> list[tuple[sp.Expr, sp.Matrix, sp.Expr]]:
        """Each eigenvalue of the whitened form, with its part of the covariance and its rank."""
        if not form.todok():
            return []
        self._may_degenerate = True
        if self.updates:
            outers = (product(w * v, v.T) for w, v in self.updates)
            self.free, self.updates = sum(outers, self.free).applyfunc(cleaned), []
        size, found = len(self.symbols), {}  # type: ignore[var-annotated]
        links = sp.Matrix.from_dok(
            size, size, dict.fromkeys([*form.todok(), *self.free.todok()], 1)
        )
        for group in links.connected_components():
            parts = (matrix.extract(group, group) for matrix in (form, self.free, self.cov))
            for value, cov, count in _decomposed(*parts):
                value = next((known for known in found if same(known, value, rounding=True)), value)
                entries, rank = found.get(value, ({}, 0))
                entries |= {(group[i], group[j]): entry for (i, j), entry in cov.todok().items()}
                found[value] = entries, rank + count * self.copies[group[0]]
        return [
            (v, sp.Matrix.from_dok(size, size, entries), rank)
            for v, (entries, rank) in found.items()
        ]

    def _confirm(
        self, gradient: sp.Matrix, hessian: sp.Matrix, weights: dict[sp.Symbol, sp.Expr]
    ) -> None:
        """The form must see the remaining noise only through the blocks' lengths."""
        rest = sum((block.cov for block, _ in self.blocks.values()), self.free)
        seen = sum((2 * weights[s] * block.cov for s, (block, _) in self.blocks.items()), 0 * rest)
        # The gradient was summed from the mean, so it carries the rounding of users' matrices, or
        # the much finer one of our own floats.
        rough = hessian.has(sp.Float) or self.cov.has(sp.Float)
        mean = self.mean * (1 if rough else _OWN_ROUNDING * int(gradient.has(sp.Float)))
        for at, R, reach in self._remaining(rest, gradient, hessian, seen, mean):
            b, A, unit = at.form(gradient, hessian)
            agrees = at.cancels(R @ b, reach @ (np.abs(b) + np.abs(A) @ np.abs(at.shift(mean))))
            if agrees and A.any():
                sizes = reach @ np.abs(A) @ reach
                roots = np.sqrt(np.diag(sizes))
                agrees = at.cancels(
                    R @ A @ R - at.spread(seen, unit), sizes + np.outer(roots, roots)
                )
            if not agrees:
                raise NoFormulaError(
                    "the condition's quadratic forms are not independent chi-squares"
                )


def _decomposed(
    form: sp.Matrix, free: sp.Matrix, cov: sp.Matrix
) -> Iterator[tuple[sp.Expr, sp.Matrix, int]]:
    """Numbers suggest how many eigenvalues there are, and traces then give them as formulas.

    A wrong guess is caught when the forms are confirmed.
    """
    at = next(whitened(cov, form, free))
    Q, R, C = at.form(NONE, form)[1], at.spread(free), at.spread(cov)
    spectrum = np.linalg.eigvals(R @ Q).real
    noise = 1e-9 * np.abs(C @ Q).max()
    nonzero = np.sort(spectrum[np.abs(spectrum) > noise])
    distinct = 1 + int((np.diff(nonzero) > noise).sum())
    if not nonzero.size:
        return
    if distinct > 2:
        raise NoFormulaError(
            "a quadratic form in the condition has more than two different weights"
        )
    clean = cache(lambda entry: sp.factor(entry) if sp.count_ops(entry) < 400 else entry)
    M = product(free, form).applyfunc(clean)
    square = product(M, M).applyfunc(clean)
    p1, p2 = clean(M.trace()), clean(square.trace())
    if distinct == 1:
        value = clean(p1 / nonzero.size)
        yield value, (product(M, free) / value).applyfunc(clean), nonzero.size
        return
    p3, p0 = clean(product(square, M).trace()), nonzero.size
    total = clean((p0 * p3 - p1 * p2) / (p0 * p2 - p1**2))
    root = sp.sqrt(clean(total**2 - 4 * (total * p1 - p2) / p0)).replace(sp.Abs, sp.Id)
    for value in (clean((total + root) / 2), clean((total - root) / 2)):
        projection = (square - (total - value) * M) / (value * (2 * value - total))
        projection = projection.applyfunc(clean)
        rank = next(whitened(cov, share := sp.Matrix([projection.trace()]))).number(share[0])
        yield value, product(projection, free).applyfunc(clean), round(rank)


def _simplest_multiple(direction: sp.Matrix) -> sp.Matrix:
    direction = direction.applyfunc(cleaned)
    lead = direction.values()[0]
    return direction.applyfunc(lambda entry: sp.cancel(entry / lead))


def _without_cancelling(expr: sp.Expr, wanted: set[sp.Symbol]) -> sp.Expr:
    """Drop symbols that cancel in a way that sympy does not see."""
    for symbol in sp.ordered(expr.free_symbols - wanted):
        trials = (expr.xreplace({symbol: value}) for value in (sp.S.Zero, sp.S.One))
        expr = next((trial for trial in trials if same(trial, expr)), expr)
    return tidy(expr)


def squared_length(
    cov: sp.Matrix, offset: sp.Matrix, noncentrality: sp.Expr, rank: sp.Expr
) -> tuple[Variable, NoiseBlock]:
    """A block's whitened squared length, a chi-square, and the law of its noise given that."""
    s = sp.Dummy("s", real=True)
    if noncentrality != 0:
        length = _Noncentral(s, rank / 2, noncentrality)
        first, second, across, along, *higher = length.stand_ins
        return length, NoiseBlock(
            cov, offset, noncentrality, (first, second, *higher), across, along
        )
    # Given its length, central noise is uniform on a sphere.
    log_density = sp.expand_log(shapes.Gamma(rank / 2).log_density(s / 2)) - sp.log(2)
    rates = [s / rank - 1, -2 * s**2 / (rank**2 * (rank + 2)), sp.S.Zero, sp.S.Zero]
    block = NoiseBlock(cov, 0 * offset, sp.S.Zero, tuple(rates), s / rank, s / rank)
    return Scalar(s, sp.exp(log_density), log_density, sp.S.Zero), block


class _Noncentral:
    """Its moments given the length would need Bessel functions, so it conditions on intervals."""

    def __init__(self, symbol: sp.Symbol, order: sp.Expr, noncentrality: sp.Expr) -> None:
        self.symbol, self.order, self.noncentrality = symbol, order, noncentrality
        self.stand_ins = [sp.Dummy(real=True) for _ in range(6)]

    def given(self, condition: Boolean) -> Law:
        region = spans(condition, self.symbol, Span(sp.S.Zero, sp.oo), discrete=False)
        return Mixture([self._on(span) for span in region])

    def _on(self, span: Span) -> Law:
        def ball(order: int, level: sp.Expr, outside: bool) -> sp.Expr:
            return BallWindow(order, self.order, _LAMBDA, level, int(outside))

        if span.lo == 0 or span.hi == sp.oo:
            edge = (span.lo, True) if span.hi == sp.oo else (span.hi, False)
            log_mass, first, along, across, half = (ball(order, *edge) for order in range(5))
            rates = [first, 2 * half]
        else:
            log_mass = sp.log(sp.exp(ball(0, span.lo, True)) - sp.exp(ball(0, span.hi, True)))
            rates = [2 * log_mass.diff(_LAMBDA), 4 * log_mass.diff(_LAMBDA, 2)]
            across, along = 1 + rates[0], 1 + rates[0] + _LAMBDA * rates[1]
        at = {_LAMBDA: self.noncentrality}
        low = dict(zip(self.stand_ins[:4], (*rates, across, along), strict=True))
        return _Rates(low, self.stand_ins[4:], at, log_mass.xreplace(at), span.possible)


class _Rates(Fixed):
    """The two highest rates are slow to derive, and only an unknown covariance needs them."""

    def __init__(
        self,
        low: dict[sp.Symbol, sp.Expr],
        high: Sequence[sp.Symbol],
        at: dict[sp.Symbol, sp.Expr],
        log_probability: sp.Expr,
        possible: Boolean,
    ) -> None:
        self.known = {symbol: value.xreplace(at) for symbol, value in low.items()}
        self.second, self.high, self.at = list(low.values())[1], high, at
        super().__init__(self.known, log_probability, possible)

    def mean(self, g: sp.Expr) -> sp.Expr:
        for order, symbol in enumerate(self.high, start=1):
            if symbol not in self.known and g.has_xfree({symbol}):
                self.known[symbol] = 2**order * self.second.diff(_LAMBDA, order).xreplace(self.at)
        return super().mean(g)
