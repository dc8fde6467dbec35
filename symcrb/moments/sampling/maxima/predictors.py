"""A log density as a function of a few linear forms in the unknowns, as in a regression."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement

import numpy as np
import sympy as sp

from symcrb.algebra.kinks import first_kink
from symcrb.algebra.logs import derivative
from symcrb.algebra.terms import terms
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.sampling.declared.expressions import Batch, MemberExpressions

Form = tuple[sp.Expr, ...]  # a coefficient for each unknown
LOG_DISPERSION = sp.Symbol("log dispersion", real=True)
_MOST_PREDICTORS = 4


class Derivatives:
    """A member's log density, less what is free of the unknowns, and two orders of its slopes."""

    def __init__(
        self, height: sp.Expr, variables: Sequence[sp.Symbol], index: sp.Symbol | None
    ) -> None:
        self.size = len(variables)
        self.pairs = list(combinations_with_replacement(range(self.size), 2))
        slopes = [derivative(height, variable) for variable in variables]
        bends = [-derivative(slopes[a], variables[b]) for a, b in self.pairs]
        self._all = MemberExpressions([height, *slopes, *bends], index)

    def __call__(self, batch: Batch) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
        """The height, its slopes, and minus its second derivatives in the order of `pairs`."""
        height, *rest = self._all.each(batch)
        return height, rest[: self.size], rest[self.size :]


_derivatives = lru_cache(maxsize=64)(Derivatives)  # the observations of a list are mostly alike


class Predicted:
    """One observation, or a sample. `dispersion` is a positive unknown that no form may hold."""

    def __init__(
        self, law: Observation, unknowns: Sequence[sp.Symbol], dispersion: sp.Symbol | None
    ) -> None:
        member, self.symbols, self.index = law.single, law.symbols, getattr(law, "index", None)
        if not isinstance(member, Scalar) and (type(member) is not Gaussian or law.symbols[4:]):
            raise NoFormulaError("a long vector is not a member of a regression")
        self.responses = [sp.Symbol(f"response {k}", real=True) for k in range(len(law.symbols))]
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
        self._height = _shortest(height, self.responses, varying)
        self.margins = MemberExpressions([m for m in margins if m.has(*varying)], self.index)
        self._coefficients = MemberExpressions([c for form in forms for c in form], self.index)
        self._unknowns = len(unknowns)

    @cached_property
    def in_predictors(self) -> Derivatives:
        return _derivatives(self._height, self.predictors, self.index)

    @cached_property
    def in_dispersion(self) -> Derivatives:
        return _derivatives(self._height, (LOG_DISPERSION,), self.index)

    def design(self, batch: Batch, copies: int) -> np.ndarray:
        """(predictors, members, unknowns). The batch must hold the index."""
        columns = [np.broadcast_to(c, (1, copies)) for c in self._coefficients.each(batch)]
        return np.reshape(columns, (len(self.forms), self._unknowns, copies)).mT


def _has_kinks(height: sp.Expr, varying: Sequence[sp.Symbol]) -> bool:
    """A branch on what is observed, as censoring makes, is no kink in the likelihood."""

    def branches(*pairs: sp.Tuple) -> sp.Expr:
        if any(condition.has(*varying) for _, condition in pairs):
            return sp.Piecewise(*pairs)
        return sp.Function("either")(*(value for value, _ in pairs))

    height = height.replace(sp.Piecewise, branches)
    return any(first_kink(height, variable) is not None for variable in varying)


def _shortest(
    height: sp.Expr, responses: Sequence[sp.Symbol], varying: Sequence[sp.Symbol]
) -> sp.Expr:
    """Collecting the responses often cancels a logarithm. An expanded square would lose digits."""
    parts = terms(height, *responses)
    forms = [height] + [sp.Add(*(a * c for a, c in parts.items()))] * all(
        not atom.is_Pow for atom in parts
    )
    kept = (sp.Add(*(term for term in sp.Add.make_args(f) if term.has(*varying))) for f in forms)
    return min(kept, key=sp.count_ops)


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
