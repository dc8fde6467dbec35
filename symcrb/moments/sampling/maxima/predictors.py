"""A log density as a function of a few linear forms in the unknowns, as in a regression."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import combinations_with_replacement, islice

import numpy as np
import sympy as sp

from symcrb.algebra.kinks import first_kink
from symcrb.algebra.logs import derivative, log_of
from symcrb.algebra.terms import terms
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.sampling.declared.expressions import Batch, MemberExpressions, along_members
from symcrb.special import Phi

Form = tuple[sp.Expr, ...]  # a coefficient for each unknown
LOG_DISPERSION = sp.Symbol("log dispersion", real=True)
_MOST_PREDICTORS = 4


class Derivatives:
    """A member's log density, less what is free of the unknowns, and two orders of its slopes."""

    def __init__(
        self,
        height: sp.Expr,
        responses: Sequence[sp.Symbol],
        variables: Sequence[sp.Symbol],
        index: sp.Symbol | None,
    ) -> None:
        self.size = len(variables)
        self.pairs = list(combinations_with_replacement(range(self.size), 2))
        slopes = [_shortest(derivative(height, variable), responses) for variable in variables]
        bends = [_shortest(-derivative(slopes[a], variables[b]), responses) for a, b in self.pairs]
        # A factor of the responses alone stays apart, since the predictors may be the same for all.
        products = [_products(e, responses) for e in (height, *slopes, *bends)]
        pairs = [(a, *b.as_coeff_Mul(rational=True)) for each in products for a, b in each.items()]
        lefts, scales, rights = zip(*pairs, strict=True)
        self._lengths, self._scales = list(map(len, products)), list(map(float, scales))
        self._left, self._right = MemberExpressions(lefts, index), MemberExpressions(rights, index)

    def __call__(self, batch: Batch) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """The height, its slopes, and minus its second derivatives in the order of `pairs`."""
        height, *rest = (np.asarray(sum(s * a * b for s, a, b in t)) for t in self._terms(batch))
        return height, rest[: self.size], rest[self.size :]

    def summed(self, batch: Batch, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The same in one list, each times its own weights (members, any)."""
        return [
            reduce(np.add, (scale * _weighted(a, b, table) for scale, a, b in products))
            for products, table in zip(self._terms(batch), weights, strict=True)
        ]

    def _terms(self, batch: Batch) -> list[list[tuple[float, np.ndarray, np.ndarray]]]:
        products = zip(self._scales, self._left.each(batch), self._right.each(batch), strict=True)
        return [list(islice(products, length)) for length in self._lengths]


def _products(expr: sp.Expr, responses: Sequence[sp.Symbol]) -> dict[sp.Expr, sp.Expr]:
    """It is the sum of each key times its value. A key mentions nothing but the responses."""
    found: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(expr):
        factors = sp.Mul.make_args(term)
        own = [f for f in factors if f.free_symbols and f.free_symbols <= set(responses)]
        rest = sp.Mul(*(factor for factor in factors if factor not in own))
        found[sp.Mul(*own)] = found.get(sp.Mul(*own), 0) + rest
    return found


def _weighted(one: np.ndarray, other: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`(one * other) @ weights`. A factor that all draws share goes into the weights."""
    shared, own = sorted((one, other), key=np.size)
    if shared.ndim and len(shared) > 1:
        return along_members(one * other, len(weights)) @ weights
    return along_members(own, len(weights)) @ (shared.T * weights)


_derivatives = lru_cache(maxsize=64)(Derivatives)  # the observations of a list are mostly alike


class Predicted:
    """One observation, or a sample. `dispersion` is a positive unknown that no form may hold."""

    def __init__(
        self, law: Observation, unknowns: Sequence[sp.Symbol], dispersion: sp.Symbol | None
    ) -> None:
        member, self.symbols, self.index = law.single, law.symbols, getattr(law, "index", None)
        if not isinstance(member, Scalar) and (type(member) is not Gaussian or law.symbols[4:]):
            raise NoFormulaError("a long vector is not a member of a regression")
        self.responses = tuple(
            sp.Symbol(f"response {k}", real=True) for k in range(len(law.symbols))
        )
        rule = dict(zip(law.symbols, self.responses, strict=True))
        rule |= {} if dispersion is None else {dispersion: sp.exp(LOG_DISPERSION)}
        # Rounding may close a strict inequality far out, where it truly still holds.
        margins = [c.gts - c.lts for c, _ in member.constraints if hasattr(c, "gts")]
        whole = sp.Tuple(member.log_likelihood, *margins).xreplace(rule)
        (height, *margins), forms = _in_predictors(whole, unknowns, self.responses)
        self.predictors, self.forms = tuple(forms.values()), list(forms)
        varying = (*self.predictors, LOG_DISPERSION)
        if len(forms) > _MOST_PREDICTORS or _has_kinks(height, varying):
            raise NoFormulaError("the likelihood is not smooth in a few linear forms")
        self.is_parabola = degree(height, set(self.predictors)) <= 2
        self._height = _without_constants(height, self.responses, varying)
        self.margins = MemberExpressions([m for m in margins if m.has(*varying)], self.index)
        self.is_alone = member is law

    @property
    def kind(self) -> Hashable:
        """Lone observations of one kind differ only in their forms."""
        shared = self._height, self.predictors, self.responses, self.margins.outputs
        return shared if self.is_alone else self

    @cached_property
    def in_predictors(self) -> Derivatives:
        return _derivatives(self._height, self.responses, self.predictors, self.index)

    @cached_property
    def in_dispersion(self) -> Derivatives:
        return _derivatives(self._height, self.responses, (LOG_DISPERSION,), self.index)


@lru_cache(maxsize=64)
def _has_kinks(height: sp.Expr, varying: Sequence[sp.Symbol]) -> bool:
    """A branch on what is observed, as censoring makes, is no kink in the likelihood."""

    def branches(*pairs: sp.Tuple) -> sp.Expr:
        if any(condition.has(*varying) for _, condition in pairs):
            return sp.Piecewise(*pairs)
        return sp.Function("either")(*(value for value, _ in pairs))

    height = height.replace(sp.Piecewise, branches)
    return any(first_kink(height, variable) is not None for variable in varying)


def _is_rational(expr: sp.Expr) -> bool:
    """In symbols and in plain exponentials."""
    functions = expr.atoms(sp.Function)
    return all(isinstance(f, sp.exp) and not f.args[0].has(sp.Function) for f in functions)


def _shortest(expr: sp.Expr, responses: Sequence[sp.Symbol]) -> sp.Expr:
    """Collecting the responses often cancels much. An expanded square would lose digits."""
    parts = terms(expr, *responses)
    if any(atom.is_Pow for atom in parts):
        return expr

    def factored(part: sp.Expr) -> sp.Expr:
        return min(part, sp.factor(part), key=sp.count_ops) if _is_rational(part) else part

    return min(expr, sp.Add(*(a * factored(c) for a, c in parts.items())), key=sp.count_ops)


@lru_cache(maxsize=64)
def _without_constants(
    height: sp.Expr, responses: Sequence[sp.Symbol], varying: Sequence[sp.Symbol]
) -> sp.Expr:
    """With each logarithm of a ratio of exponentials taken apart, so that it cannot cancel."""

    def apart(inner: sp.Expr) -> sp.Expr:
        return (
            log_of(sp.factor(inner)) if _is_rational(inner) and inner.has(sp.exp) else sp.log(inner)
        )

    tail = sp.Wild("tail")
    height = height.replace(sp.log(1 - Phi(tail)), sp.log(Phi(-tail)))  # which cannot underflow
    height = _shortest(height.replace(sp.log, apart), responses)
    return sp.Add(*(term for term in sp.Add.make_args(height) if term.has(*varying)))


def _in_predictors(
    whole: sp.Tuple, unknowns: Sequence[sp.Symbol], responses: Sequence[sp.Symbol]
) -> tuple[sp.Tuple, dict[Form, sp.Symbol]]:
    """With a symbol for each linear form. Forms that are multiples of one share its symbol."""
    lines: dict[sp.Expr, sp.Dummy] = {}

    def is_line(node: sp.Basic) -> bool:
        if not isinstance(node, sp.Expr) or node.has(LOG_DISPERSION, *responses):
            return False
        return degree(node, set(unknowns)) == 1

    def visit(node: sp.Basic) -> sp.Basic:
        if not node.has_xfree(set(unknowns)):
            return node
        if is_line(node):
            return lines.setdefault(node, sp.Dummy(real=True))
        if node.is_Add:
            straight, others = sp.sift(node.args, is_line, binary=True)
            return visit(sp.Add(*straight)) + sp.Add(*map(visit, others))
        return node.func(*map(visit, node.args))

    whole, meanings = visit(whole), {}
    forms: dict[Form, sp.Symbol] = {}
    for line in sp.ordered(lines):
        parts = terms(line, *unknowns)
        form = tuple(parts.get(unknown, sp.S.Zero) for unknown in unknowns)
        multiples = ((_ratio(form, known), symbol) for known, symbol in forms.items())
        found = next((ratio * symbol for ratio, symbol in multiples if ratio is not None), None)
        if found is None:
            found = forms[form] = sp.Symbol(f"predictor {len(forms)}", real=True)
        meanings[lines[line]] = found + parts.get(sp.S.One, 0)
    return whole.xreplace(meanings), forms


def _ratio(form: Form, known: Form) -> sp.Expr | None:
    """Only one that divides by nothing that could be zero."""
    ratios = {a / b for a, b in zip(form, known, strict=True) if a != 0 or b != 0}
    if len(ratios) != 1 or (ratio := ratios.pop()).has(sp.zoo):
        return None
    return ratio if sp.denom(ratio).is_zero is False else None
