"""Reduce indexed normal samples to a few linear forms, or to their energy.

Vectors and matrices here are those of the generic member, so an inner product is a sum over the
members as well as over the coordinates.
"""

from collections.abc import Callable, Sequence
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.matrices import product
from symcrb.algebra.probe import same
from symcrb.algebra.singular import factors, nodes
from symcrb.algebra.terms import cleaned, terms
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.sample import SampleSum
from symcrb.moments.formula.independent import Reduction, Variable
from symcrb.moments.formula.latents import squared_length
from symcrb.moments.formula.members import Members
from symcrb.moments.formula.normals import _moments, normal_match
from symcrb.moments.formula.quadratic import (
    NoiseBlock,
    Quadratic,
    QuadraticLaw,
    Update,
    degree,
    quadratic,
)

_MOST_FORMS = 6


class MemberSpace:
    """The coordinates of one member of each sample, stacked."""

    def __init__(self, samples: Sequence[Members]) -> None:
        self.samples = {sp.Tuple(*members.sample.symbols): members for members in samples}
        self.symbols: list[sp.Symbol] = []
        self.places: dict[Members, range] = {}
        self.mean, self.cov = sp.zeros(0, 1), sp.zeros(0, 0)
        self.definitions: dict[sp.Symbol, sp.Expr] = {}  # it grows as moments are derived
        self._names: dict[tuple[sp.Expr, bool], sp.Symbol] = {}
        for members in samples:
            copy, start = members.sample.copy, len(self.symbols)
            mean, cov = _moments(copy)
            self.symbols += copy.symbols
            self.places[members] = range(start, len(self.symbols))
            self.mean, self.cov = self.mean.col_join(mean), sp.diag(self.cov, cov)

    def sums_in(self, expr: sp.Basic) -> list[SampleSum]:
        found = (node for node in nodes(expr, SampleSum) if isinstance(node, SampleSum))
        return list(sp.ordered(node for node in found if node.symbols in self.samples))

    def is_plain(self, expr: sp.Basic) -> bool:
        return isinstance(expr, sp.Expr) and degree(expr, set(self.sums_in(expr))) <= 1

    def named(self, value: sp.Expr, positive: bool = False) -> sp.Expr:
        """Short names keep sympy's work small, and the index out of it."""
        if value.is_Symbol or value.is_Number:
            return value
        fresh = sp.Dummy(real=True, positive=positive or None)
        name = self._names.setdefault((value, positive), fresh)
        self.definitions[name] = value.xreplace(self.definitions)
        return name

    def _summed(self, members: Members, term: sp.Expr) -> sp.Expr:
        return members.total(cleaned(term), self.named)

    def total(self, entries: Sequence[sp.Expr]) -> sp.Expr:
        """Of one term for each coordinate."""
        places = self.places.items()
        return sp.Add(*(self._summed(m, sp.Add(*(entries[i] for i in at))) for m, at in places))

    def dot(self, left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        parts = (
            self._summed(members, product(left[list(at), :].T, right[list(at), :])[0])
            for members, at in self.places.items()
        )
        return sp.Add(*parts)

    def trace(self, left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return self.total(product(left, right).diagonal())

    def body(self, node: SampleSum) -> sp.Expr:
        """In the function of the member that is normal."""
        match = normal_match(self.samples[node.symbols].sample.copy)
        body = match.in_u(node.body).xreplace({match.u: match.x}) if match else node.body
        if degree(body, set(node.symbols)) > 2 or body.has(SampleSum):
            raise NoFormulaError(f"the law of {node} over a normal sample is not known")
        return body

    def expand(self, g: sp.Expr, centre: sp.Matrix) -> Quadratic:
        """A plain combination of sums, around a centre."""
        if not self.is_plain(g):
            raise NoFormulaError("a statistic multiplies sums over an indexed sample")
        size, parts = len(self.symbols), terms(g, *self.sums_in(g))
        level, slope, bend = parts.pop(sp.S.One, sp.S.Zero), sp.zeros(size, 1), sp.zeros(size)
        for node, weight in parts.items():
            constant, gradient, hessian = quadratic(self.body(node), self.symbols, centre)
            level += weight * self._summed(self.samples[node.symbols], constant)
            slope, bend = slope + weight * gradient.applyfunc(cleaned), bend + weight * hessian
        return Quadratic(level, slope, bend)


class _MembersLaw(QuadraticLaw):
    def __init__(self, space: MemberSpace, *law: Any) -> None:
        super().__init__(space.symbols, *law)
        self.space = space

    def _expanded(self, g: sp.Expr) -> Quadratic:
        return self.space.expand(g, self.middle)

    def _dot(self, left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return self.space.dot(left, right)

    def _trace(self, left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return self.space.trace(left, right)


class IndexedNormals:
    """Each sample may be seen through linear forms, or through its energy, but not both.

    The linear forms become `vector`, of independent normals, which the reducer for vectors takes
    on from there.
    """

    def __init__(self, samples: Sequence[Members], condition: Boolean, statistics: Any) -> None:
        self.space = space = MemberSpace(samples)
        self.centre, self.free = space.mean, space.cov
        self.updates: list[Update] = []
        self.blocks: list[NoiseBlock] = []
        self.variables: list[Variable] = []
        self.divisors: set[sp.Expr] = set()
        self._linear: list[tuple[sp.Symbol, sp.Expr, sp.Expr]] = []  # each with its two moments
        self._energies: list[tuple[Quadratic, sp.Matrix, sp.Expr]] = []  # with offset and value
        self._known: dict[sp.Expr, sp.Expr] = {}
        exprs = sp.Tuple(condition, *(g for g in statistics if not space.is_plain(g)))
        sums = space.sums_in(exprs)
        self._observed = set(samples[0].observed)
        others = self._observed.difference(space.symbols)
        if len(sums) > _MOST_FORMS or any(node.has_xfree(others) for node in sums):
            raise NoFormulaError("the region takes too many sums, or ties them to other variables")
        self._squared = {n.symbols for n in sums if degree(space.body(n), set(n.symbols)) == 2}
        found: dict[sp.Expr, sp.Expr] = {}
        self._with_forms(exprs, lambda form: found.setdefault(form, form))
        for form in sp.ordered(found):
            squared = space.sums_in(form)[0].symbols in self._squared
            self._known[form] = self._add_energy(form) if squared else self._add_linear(form)

    @property
    def vector(self) -> list[Gaussian]:
        if not self._linear:
            return []
        symbols, means, variances = zip(*self._linear, strict=True)
        mean = sp.ImmutableMatrix([self.space.named(level) for level in means])
        cov = sp.diag(*(self.space.named(v, positive=True) for v in variances)).as_immutable()
        return [Gaussian("z", symbols, mean, cov)]

    @property
    def reduction(self) -> Reduction:
        copies = [sp.S.One] * len(self.space.symbols)
        law = _MembersLaw(self.space, self.centre, self.free, copies, self.updates, self.blocks)
        provisos = [sp.Ne(divisor, 0, evaluate=False) for divisor in self.divisors]
        return Reduction(self.variables, [law], self._rewrite, self.space.definitions, provisos)

    def _rewrite(self, expr: Any) -> Any:
        if self.space.is_plain(expr):
            return expr
        return self._with_forms(expr, self._known.__getitem__)

    def _add_linear(self, form: sp.Expr) -> sp.Expr:
        """By Gram and Schmidt. It returns the form in terms of the new variables."""
        space = self.space
        level, direction, _ = space.expand(form, space.mean)
        pull, known = product(space.cov, direction), sp.S.Zero
        variance = space.dot(direction, pull)
        for (z, mean, spread), (_, earlier) in zip(self._linear, self.updates, strict=True):
            share = cleaned(space.dot(direction, earlier) / spread)
            pull, level = pull - share * earlier, level - share * mean
            variance, known = variance - share**2 * spread, known + self.space.named(share) * z
        level, variance = cleaned(level), cleaned(variance)
        if variance == 0:
            return known + self.space.named(level)
        z = sp.Dummy("z", real=True)
        self._linear.append((z, level, variance))
        self.updates.append((-1 / variance, pull))
        self.centre = self.centre + pull * (z - self.space.named(level)) / variance
        self.divisors |= factors(variance.xreplace(space.definitions))
        return known + z

    def _with_forms(self, expr: Any, change: Callable[[sp.Expr], sp.Expr]) -> Any:
        """Change each largest combination of sums, with those of energies apart from the rest."""
        sums = set(self.space.sums_in(expr))
        energies = {node for node in sums if node.symbols in self._squared}

        def is_form(node: sp.Basic, among: set[SampleSum]) -> bool:
            outer = node.xreplace(dict.fromkeys(among, sp.Dummy()))
            return degree(node, among) == 1 and not outer.has_xfree(self._observed)

        def visit(node: Any) -> Any:
            if not node.has_xfree(sums):
                return node
            if isinstance(node, sp.Rel):
                return node.func(visit(node.lhs - node.rhs), 0)
            for among in (energies, sums - energies) if node.is_Add else ():
                if len(plain := [part for part in node.args if is_form(part, among)]) > 1:
                    rest = sp.Add(*(part for part in node.args if part not in plain))
                    return change(sp.Add(*plain)) + visit(rest)
            return change(node) if node in sums else node.func(*map(visit, node.args))

        return visit(expr)

    def _add_energy(self, form: sp.Expr) -> sp.Expr:
        """Whitened, it must be a multiple of a squared length, with one weight for all members."""
        space = self.space
        expanded = _, gradient, hessian = space.expand(form, space.mean)
        indices = {members.index for members in space.places}
        whitened = product(space.cov, hessian / 2)
        square = product(whitened, whitened)
        weight = cleaned(square.trace() / whitened.trace()) if hessian.todok() else sp.nan
        weight = sp.simplify(weight) if weight.free_symbols & indices else weight
        uneven = NoFormulaError(
            f"{form} is not one chi-square, with the same weight for each member once whitened"
        )
        if weight.has(sp.nan, sp.zoo) or weight.free_symbols & indices:
            raise uneven
        for (_, slope, bend), offset, value in self._energies:
            at = next(iter(bend.todok()))
            ratio = cleaned(hessian[at] / bend[at])
            fixed = ratio != 0 and not ratio.free_symbols & indices
            if fixed and _agree(hessian, ratio * bend) and _agree(gradient, ratio * slope):
                return space.expand(form, space.mean - offset).constant + ratio * value
        cov = (product(whitened, space.cov) / weight).applyfunc(cleaned)
        offset = (product(cov, gradient) / (2 * weight)).applyfunc(cleaned)
        overlaps = (product(hessian, block.cov).applyfunc(cleaned).todok() for block in self.blocks)
        if any(overlaps) or not _agree(square, weight * whitened):
            raise uneven
        if not _agree(gradient, product(hessian, offset)):
            raise uneven
        rank = space.total((whitened / weight).diagonal()).xreplace(space.definitions)
        noncentrality = cleaned(space.dot(gradient, offset) / (2 * weight))
        variable, block = squared_length(cov, offset, noncentrality, rank)
        self.variables.insert(0, variable)
        self.blocks.append(block)
        self.free = (self.free - cov).applyfunc(cleaned)
        self.divisors |= factors(weight)
        self._energies.append((expanded, offset, weight * variable.symbol))
        # Where the form is least, member by member, so that the noncentrality need not cancel.
        return space.expand(form, space.mean - offset).constant + weight * variable.symbol


def _agree(left: sp.Matrix, right: sp.Matrix) -> bool:
    return all(same(a, b, rounding=True) for a, b in zip(left, right, strict=True))
