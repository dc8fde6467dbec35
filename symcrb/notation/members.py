"""Sums over a sample, as a paper has them: over an index, about the mean, and by modulus."""

import re
from typing import Any

import sympy as sp

from symcrb.algebra.terms import terms, tidy
from symcrb.model.sample import SampleSum
from symcrb.notation.glossary import Glossary
from symcrb.notation.nodes import ImaginaryPart, RealPart, entrywise, is_calculation
from symcrb.notation.spelling import latex_name


def member(symbol: sp.Symbol, index: sp.Symbol) -> sp.Indexed:
    return sp.IndexedBase(sp.Symbol(symbol.name, **symbol.assumptions0))[index]


def with_members(value: Any, glossary: Glossary) -> Any:
    if not value.has(SampleSum):
        return value
    for total in sp.ordered(value.atoms(SampleSum)):
        if (
            total.index is None
            and total.body in total.symbols
            and _takes_a_bar(total.body, glossary)
        ):
            value = entrywise(_Centred(total, glossary).written, value)
    return value.replace(lambda n: isinstance(n, SampleSum), lambda n: _indexed(n, glossary))


def _indexed(total: SampleSum, glossary: Glossary) -> sp.Sum:
    index, first = total.index, 0
    if index is None:
        letters = glossary.letters
        index, first = sp.Symbol(letters.symbol("member").name, integer=True), letters.first
    members = {symbol: member(symbol, index) for symbol in total.symbols}
    # Sums inside have their own members already.
    inner = {other: other for other in total.body.atoms(sp.Sum)}
    term = _demodulated(with_moduli(total.body.xreplace(members | inner)))
    return sp.Sum(term, (index, first, total.args[1] + first - 1))


def _takes_a_bar(x: sp.Symbol, glossary: Glossary) -> bool:
    is_free = f"{x.name}bar" not in glossary.letters.taken
    return bool(x.is_real) and is_free and bool(re.match(r"\\bar", latex_name(f"{x.name}bar")))


class _Centred:
    """In the members' mean, and in their scatter about it where that is shorter."""

    def __init__(self, total: SampleSum, glossary: Glossary) -> None:
        x, self.size = total.body, total.args[1]
        self.total, self.squares = total, SampleSum(x**2, *total.args[1:])
        average = _indexed(total, glossary) / self.size
        self.mean = glossary.spelled(average, sp.Symbol(f"{x.name}bar", real=True))
        spread = SampleSum((x - self.mean) ** 2, *total.args[1:])
        self.scatter = glossary.name("scatter", _indexed(spread, glossary))

    def written(self, expr: Any) -> Any:
        if not expr.has(self.total):
            return expr
        if not is_calculation(expr) and expr != self.total:
            return expr.func(*map(self.written, expr.args))
        plain = expr.xreplace({self.total: self.size * self.mean})
        centred = plain.xreplace({self.squares: self.scatter + self.size * self.mean**2})
        sums = {node: sp.Dummy() for node in expr.atoms(SampleSum)}  # each counts as one symbol
        centres = sp.ordered(s for s in expr.free_symbols if s.is_Symbol and s != self.total.body)
        forms = [plain, *(self._about(centred, centre) for centre in (sp.S.Zero, *centres))]
        return min(forms, key=lambda form: sp.count_ops(form.xreplace(sums)))

    def _about(self, expr: sp.Expr, centre: sp.Expr) -> sp.Expr:
        gap = sp.Dummy(real=True)
        parts = terms(expr.xreplace({self.mean: centre + gap}), gap, self.scatter)
        whole = sp.Add(*(atom * tidy(scale) for atom, scale in parts.items()))
        return whole.xreplace({gap: self.mean - centre})


def with_moduli(expr: Any) -> Any:
    """|z|**2 for re(z)**2 + im(z)**2."""

    def joined(*parts: sp.Expr) -> sp.Expr:
        rest = list(parts)
        for term in parts:
            for real in (f.base for f in sp.Mul.make_args(term) if f.is_Pow and f.exp == 2):
                if isinstance(real, sp.re):
                    scale, imaginary = term / real**2, sp.im(*real.args, evaluate=False)
                    if term in rest and (twin := scale * imaginary**2) in rest:
                        rest = [part for part in rest if part not in (term, twin)]
                        rest.append(scale * sp.Abs(*real.args, evaluate=False) ** 2)
        return sp.Add(*rest)

    return expr.replace(sp.Add, joined) if expr.has(sp.im) else expr


def _demodulated(term: sp.Expr) -> sp.Expr:
    """re(z) cos(a) + im(z) sin(a) is the real part of z exp(-i a), and so on."""
    angles = {wave.args[0] for wave in term.atoms(sp.sin, sp.cos)}
    numbers = {part.args[0] for part in term.atoms(sp.re, sp.im)}
    if len(angles) != 1 or len(numbers) != 1:
        return term
    (angle,), (z,) = angles, numbers
    c, s, real, imaginary = sp.symbols("c s a b", cls=sp.Dummy, real=True)
    rule = {sp.re(z): real * c - imaginary * s, sp.im(z): real * s + imaginary * c}
    turned = term.xreplace(rule | {sp.cos(angle): c, sp.sin(angle): s})
    if not turned.is_polynomial(c, s):
        return term
    turned = sp.expand(sp.expand(turned).subs(s**2, 1 - c**2))
    if turned.has(c, s):
        return term
    baseband = z * sp.exp(sp.Mul(-sp.I, angle))
    return tidy(turned).xreplace({real: RealPart(baseband), imaginary: ImaginaryPart(baseband)})
