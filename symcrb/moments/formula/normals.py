"""The reducer for normal vectors, normal samples, and normal scalars that a condition ties."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import factors, nodes
from symcrb.algebra.terms import polynomial, terms, tidy
from symcrb.compiler.matrices.node import written_out
from symcrb.deadline import kept
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.independent import MOST_NESTED, Reduction, nesting
from symcrb.moments.formula.latents import Latents
from symcrb.moments.formula.long_vectors import summarised
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.formula.recognise import Match, whole_match
from symcrb.moments.formula.vector_space import Space
from symcrb.moments.request import first_willing


def normal_match(observation: Observation) -> Match | None:
    """For a scalar of which some function is normal."""
    match = whole_match(observation) if isinstance(observation, Scalar) else None
    return match if match and isinstance(match.shape, shapes.Normal) else None


def reduce_normals(
    observations: Sequence[Observation],
    condition: Boolean,
    statistics: Sequence[sp.Expr],
    foreign: set[sp.Symbol],
) -> Reduction:
    if len(observations) == 1 and isinstance(law := observations[0], MatrixGaussian):
        attempts = (
            partial(_reduce_long, law, condition, statistics, foreign),
            partial(_reduce_entries, observations, condition, statistics, foreign),
        )
        return first_willing(attempts)
    return _reduce_entries(observations, condition, statistics, foreign)


def _reduce_long(
    law: MatrixGaussian, condition: Boolean, statistics: Sequence[sp.Expr], foreign: set[sp.Symbol]
) -> Reduction:
    """The statistics are left whole, for the law of the vector given the condition's forms."""
    reduction = _summary(law, condition, frozenset(foreign))
    for statistic in statistics:
        reduction.residuals[0].mean(statistic)  # it declines what is not quadratic
    return reduction


@partial(kept, size=32)
def _summary(law: MatrixGaussian, condition: Boolean, foreign: frozenset[sp.Symbol]) -> Reduction:
    space, mine = _space(law), set(law.symbols)
    forms: dict[sp.Expr, sp.Expr] = {}

    def split(form: sp.Expr) -> sp.Expr:
        """Squares of a few long sums are not multiplied out."""
        squares = (node for node in nodes(form) if node.is_Pow and node.base.is_Add)
        if any(len(node.base.free_symbols & mine) > 2 for node in squares):
            return form.func(*(split(arg) if arg.has_xfree(mine) else arg for arg in form.args))
        return forms.setdefault(form, sp.Dummy(real=True))

    short = _with_forms(condition, split, mine, set(foreign))
    summary = summarised(space, list(forms))
    short = short.xreplace({dummy: summary.forms[form] for form, dummy in forms.items()})
    inner = Reduction([])
    if summary.normals:
        inner = _reduce_entries(summary.normals, short, (), set(foreign))
    definitions = {s: e.xreplace(summary.definitions) for s, e in inner.definitions.items()}
    return Reduction(
        [*summary.variables, *inner.variables],
        [summary.residual, *inner.residuals],
        lambda expr: expr if isinstance(expr, sp.Expr) else inner.rewrite(short),
        summary.definitions | definitions,
        inner.provisos,
    )


_space = lru_cache(32)(Space)


def _reduce_entries(
    observations: Sequence[Observation],
    condition: Boolean,
    statistics: Sequence[sp.Expr],
    foreign: set[sp.Symbol],
) -> Reduction:
    """Condition on the forms that appear, or on the coordinates if that needs fewer integrals."""
    space = _StackedNormals(observations, foreign)
    forms = space.forms_in([condition, *statistics])
    coordinates = [s for s in space.symbols if any(form.has(s) for form in forms)]
    options, reasons = {}, []  # type: ignore[var-annotated]
    for carried in (forms, coordinates):
        try:
            option = space.reduction(carried, forms)
            options.setdefault(nesting(option.variables, option.rewrite(condition)), option)
        except NoFormulaError as reason:
            reasons.append(reason)
        if 0 in options or not (space.cov.is_diagonal() or len(coordinates) <= MOST_NESTED + 1):
            break
    if not options or (reasons and min(options) > MOST_NESTED):
        raise reasons[0]
    return options[min(options)]


class _StackedNormals:
    """All the coordinates in one vector.

    A sample of n is its mean, and n - 1 copies of a centred vector that carry its scatter.
    """

    def __init__(self, observations: Sequence[Observation], foreign: set[sp.Symbol]) -> None:
        self.foreign = foreign
        self.symbols: list[sp.Symbol] = []
        self.copies: list[sp.Expr] = []
        self.samples: dict[sp.Tuple, Callable[[sp.Expr], sp.Expr]] = {}
        self.mean, self.cov = sp.zeros(0, 1), sp.zeros(0, 0)
        for observation in observations:
            if isinstance(observation, Repeated):
                self._add_sample(observation)
            else:
                self._add(observation.symbols, *_moments(observation), sp.S.One)

    def _add(self, symbols: Sequence[sp.Symbol], mean: Any, cov: Any, copies: sp.Expr) -> None:
        self.symbols += symbols
        self.copies += [copies] * len(symbols)
        self.mean, self.cov = self.mean.col_join(mean), sp.diag(self.cov, cov)

    def _add_sample(self, sample: Repeated) -> None:
        n, (mean, cov), match = sample.size, _moments(sample.copy), normal_match(sample.copy)
        own = [match.u] if match else sample.symbols
        averages = {s: sp.Dummy(s.name, real=True) for s in own}
        scatter = {s: sp.Dummy(s.name) for s in own}  # not real, or sqrt(y**2) would become Abs(y)
        self._add(list(averages.values()), mean, cov / n, sp.S.One)
        if n == 1:
            scatter = dict.fromkeys(own, sp.S.Zero)
        else:
            self._add(list(scatter.values()), 0 * mean, cov, n - 1)

        def total(body: sp.Expr) -> sp.Expr:
            body = match.in_u(body) if match else body
            if degree(body, set(own)) > 2 or body.has(SampleSum):
                raise NoFormulaError(
                    f"the law of a sum of {body} over a normal sample is not known"
                )
            squares = (c * a for a, c in terms(body, *own).items() if degree(a, set(own)) == 2)
            return n * body.xreplace(averages) + sp.Add(*squares).xreplace(scatter)

        self.samples[sp.Tuple(*sample.symbols)] = total

    def flatten(self, expr: Any) -> Any:
        expr = written_out(expr, holding=set(self.symbols).union(*self.samples))
        mine = (node for node in expr.atoms(SampleSum) if node.args[2] in self.samples)
        return expr.xreplace({node: self.samples[node.args[2]](node.body) for node in mine})

    def forms_in(self, exprs: Sequence[sp.Basic]) -> list[sp.Expr]:
        found: dict[sp.Expr, sp.Expr] = {}
        for expr in exprs:
            self._with_forms(expr, lambda form: found.setdefault(form, form))
        return sorted(found, key=sp.default_sort_key)

    def reduction(self, carried: Sequence[sp.Expr], forms: Sequence[sp.Expr]) -> Reduction:
        latents = Latents(self.symbols, self.mean, self.cov, self.copies, self._origin(forms))
        latents.add(carried)
        known = {form: latents.express(form) for form in forms}

        # A scatter needs n > 1, which sympy can only know of n - 1 as a symbol.
        sizes = {n for c in self.copies if latents.blocks and (n := c + 1).is_Symbol}
        others = {n: sp.Dummy(positive=True) for n in sizes}
        shift = {n: m + 1 for n, m in others.items()}

        def rewrite(expr: Any) -> Any:
            expr = self._with_forms(expr, known.__getitem__)
            return expr if isinstance(expr, sp.Expr) else expr.xreplace(shift)

        variables = [v.xreplace(shift) if isinstance(v, Scalar) else v for v in latents.variables]
        definitions = latents.definitions | {m: n - 1 for n, m in others.items()}
        provisos = latents.provisos(forms, list(known.values()))
        return Reduction(variables, [latents.law()], rewrite, definitions, provisos)

    def _origin(self, forms: Sequence[sp.Expr]) -> sp.Matrix:
        """The mean if it is known, or else where the quadratic forms measure each entry from."""
        if not self.mean.free_symbols:
            return self.mean
        mine, found = set(self.symbols), {}  # type: ignore[var-annotated]
        for node in nodes(sp.Tuple(*(form for form in forms if degree(form, mine) == 2))):
            if node.is_Add and degree(node, mine) == 1 and len(node.free_symbols & mine) == 1:
                (x,) = node.free_symbols & mine
                level, slope = [*(polynomial(node, x) or ()), 0][:2]
                if slope != 0 and not factors(slope):
                    found.setdefault(x, tidy(-level / slope))
        return sp.Matrix([found.get(x, 0) for x in self.symbols])

    def _with_forms(self, expr: Any, change: Callable[[sp.Expr], sp.Expr]) -> Any:
        return _with_forms(self.flatten(expr), change, set(self.symbols), self.foreign)


def _with_forms(
    expr: Any, change: Callable[[sp.Expr], sp.Expr], mine: set[sp.Symbol], foreign: set[sp.Symbol]
) -> Any:
    """Change each largest linear or quadratic part. A quadratic statistic needs no latents."""

    def is_quadratic(node: sp.Basic) -> bool:
        return isinstance(node, sp.Expr) and degree(node, mine) <= 2

    def is_form(node: sp.Basic) -> bool:
        return is_quadratic(node) and not node.has_xfree(foreign)

    def visit(node: Any) -> Any:
        if not node.has_xfree(mine):
            return node
        if isinstance(node, sp.Rel):
            return node.func(visit(node.lhs - node.rhs), 0)
        if node.is_Add or node.is_Mul:
            plain = [part for part in node.args if part.has_xfree(mine) and is_form(part)]
            if len(plain) > 1 and is_form(joined := node.func(*plain)):
                taken = set(plain)
                return node.func(change(joined), *(visit(p) for p in node.args if p not in taken))
        elif is_form(node):
            return change(node)
        return node.func(*map(visit, node.args))

    return expr if is_quadratic(expr) else visit(expr)


def _moments(observation: Observation) -> tuple[sp.Matrix, sp.Matrix]:
    if isinstance(observation, Gaussian):
        return sp.Matrix(observation.mean), sp.Matrix(observation.cov)
    match = normal_match(observation)
    assert match is not None
    return sp.Matrix([match.shape.centre]), sp.Matrix([match.shape.unit**2])
