"""A derived formula as a textbook would print it. Evaluation never goes through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import sympy as sp

from symcrb.algebra.admissible import Admissible
from symcrb.algebra.fractions import arithmetic_parts, factored_forms, is_arithmetic, lowest_terms
from symcrb.algebra.index_sums import IndexSum
from symcrb.algebra.inverses import as_quotient
from symcrb.algebra.logs import exp_of
from symcrb.algebra.matrices import entrywise
from symcrb.algebra.mellin import Leftover, closed_integral, with_gammas_aligned
from symcrb.algebra.singular import nodes
from symcrb.compiler.matrices.node import MatrixValue
from symcrb.deadline import TimeLimit
from symcrb.model.names import Names
from symcrb.model.ranges import range_of, with_range
from symcrb.moments.formula.unsolved import Measure, as_integrals
from symcrb.special import (
    GammaWindow,
    InverseForm,
    InverseTrace,
    NormalWindow,
    Phi,
    Primitive,
    Window,
    explicit,
    phi,
)

_MOST_ENTRIES, _MOST_NODES = 64, 400
_LONGEST_CLOSED = 60  # operations, where the integrals took fewer
_HOLDERS = InverseForm | sp.Piecewise | IndexSum  # of formulas that are edited on their own
_KEEPS_MOMENTS = ContextVar("keeps_moments", default=False)


@contextmanager
def keeping_moments() -> Iterator[None]:
    """Formulas that are published meanwhile hold a `Moment` in place of a quotient of integrals."""
    token = _KEEPS_MOMENTS.set(True)
    try:
        yield
    finally:
        _KEEPS_MOMENTS.reset(token)


def in_textbook_form(formula: Any, names: Names) -> Any:
    """Equal to it inside the model's range. At an edge, a 0/0 may give way to its limit."""
    edited = _edited(as_integrals(formula), names)
    if not (_KEEPS_MOMENTS.get() and edited.has(sp.Integral, sp.Sum) and formula.has(Measure)):
        return edited
    # A variable of integration must have one name in all of a document's formulas.
    taken = (str(symbol) for symbol in (*names.twins, *names.observed))
    return as_integrals(formula, frozenset(taken), whole=True)


def _edited(written: Any, names: Names) -> Any:
    is_small = isinstance(written, sp.ImmutableMatrix) and len(written.todok()) <= _MOST_ENTRIES
    if not (is_small or (isinstance(written, sp.Expr) and not written.is_Matrix)):
        return written

    def demands() -> list[Any]:
        return [c.xreplace(names.twins) for c in range_of(with_range(-sp.Dummy(), names))]

    change = _Editor(Admissible(demands)).edited
    edited = TimeLimit.FACTORING.attempt(
        lambda: entrywise(written, change) if is_small else change(written)
    )
    return written if edited is None else edited


class _Editor:
    def __init__(self, admissible: Admissible) -> None:
        self.admissible = admissible
        self.edited = cache(self._edited)
        self._integral = cache(lambda node: closed_integral(node, admissible))

    def _edited(self, expr: sp.Expr) -> sp.Expr:
        if expr.is_Atom or sum(1 for _ in nodes(expr)) > _MOST_NODES:
            return expr
        if expr.is_Piecewise:
            cases = [(self.edited(value), where) for value, where in expr.args]
            return expr if cases == list(expr.args) else sp.Piecewise(*cases)
        if isinstance(expr, InverseForm):
            form = InverseForm(*(entrywise(part, self.edited) for part in expr.args))
            is_open = isinstance(form, InverseForm) and not form.has(MatrixValue, InverseTrace)
            return as_quotient(form, self.admissible) if is_open else form
        if isinstance(expr, IndexSum):
            return IndexSum(self.edited(expr.function), *expr.limits)
        inner = [n for n in arithmetic_parts(expr) if isinstance(n, _HOLDERS)]
        expr = expr.xreplace({node: self.edited(node) for node in inner})
        if expr.has(sp.Integral):
            return self._closed(expr)
        return _without_windows(expr) if _is_opaque(expr) else self._shortest(expr)

    def _closed(self, expr: sp.Expr) -> sp.Expr:
        """With every integral in closed form, or as it is."""
        values = {}
        for integral in (node for node in arithmetic_parts(expr) if isinstance(node, sp.Integral)):
            if (value := self._integral(integral)) is None:
                return expr
            values[integral] = value
        closed = with_gammas_aligned(expr.xreplace(values))
        # The terms of an integral may cancel, so one fraction is worth some length.
        # No form avoids the differences between polygamma functions.
        forms = [lowest_terms(closed)] if closed.has(sp.polygamma) else factored_forms(closed)
        best = next(iter(forms), None)
        if best is None or best.has(Leftover, sp.Integral) or _is_opaque(best):
            return expr
        is_readable = sp.count_ops(best) <= max(sp.count_ops(expr), _LONGEST_CLOSED)
        return self.admissible.oriented(best) if is_readable else expr

    def _shortest(self, expr: sp.Expr) -> sp.Expr:
        if isinstance(expr, sp.exp):
            return min(expr, exp_of(sp.expand_mul(expr.exp)), key=sp.count_ops)
        if not is_arithmetic(expr):
            return expr
        if (args := tuple(map(self.edited, expr.args))) != expr.args:
            expr = expr.func(*args)
        if not any(node.is_Add for node in arithmetic_parts(expr)):
            return expr
        forms = [form for form in factored_forms(expr) if sp.count_ops(form) <= sp.count_ops(expr)]
        # Inside the range, what had no value must not gain one.
        kept = (form for form in forms if form == expr or self._poles(expr) <= self._poles(form))
        best = next(kept, expr)
        return expr if best == expr else self.admissible.oriented(best)

    def _poles(self, expr: sp.Expr) -> set[sp.Expr]:
        divisors = {n.base for n in arithmetic_parts(expr) if n.is_Pow and n.exp.is_negative}
        numerators = (sp.numer(lowest_terms(divisor) or divisor) for divisor in divisors)
        return {f for top in numerators for f, _ in self.admissible.zeros(top, edges=False)}


def _without_windows(expr: sp.Expr) -> sp.Expr:
    """Where the two sides of one cut come to a plain product, as for a sign or a censored life."""
    windows = expr.atoms(Window)
    if not 3 <= len(windows) <= 4 or expr.has(sp.Float) or not all(map(_is_plain_cut, windows)):
        return expr
    written = explicit(expr).replace(phi, lambda z: phi(_unsigned(z)))
    tails = {Phi(_unsigned(tail.args[0])) for tail in written.atoms(Phi)}
    rests = {Phi(-tail.args[0]): 1 - tail for tail in tails}
    if (product := lowest_terms(written.xreplace(rests))) is None:
        return expr
    product = product.xreplace({rest: tail for tail, rest in rests.items()})
    sums = (node for node in arithmetic_parts(product) if node.is_Add and node.has(Phi, sp.exp))
    is_stable = all(isinstance(1 - total, sp.exp) for total in sums)
    return product if is_stable and sp.count_ops(product) < sp.count_ops(expr) else expr


def _is_plain_cut(window: Window) -> bool:
    if isinstance(window, NormalWindow):
        return window.order <= 1 and any(end.is_infinite for end in window.args[-2:])
    return isinstance(window, GammaWindow) and window.args[1] == 1


def _unsigned(z: sp.Expr) -> sp.Expr:
    return -z if z.could_extract_minus_sign() else z


def _is_opaque(expr: sp.Expr) -> bool:
    """Truncated moments are arranged so as to keep their digits in the tails."""
    return bool(expr.has(Primitive, sp.Integral, sp.Float, MatrixValue, InverseTrace))
