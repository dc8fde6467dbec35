"""Name the error in a refuted equation. A guess is reported only if its repair makes it hold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, combinations, islice, product
from typing import Any

import mpmath
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.deadline import TimeLimit
from symcrb.errors import SymcrbError
from symcrb.verification import candidates
from symcrb.verification.domain import Domain, Point
from symcrb.verification.proof import proves
from symcrb.verification.search import CounterexampleSearch
from symcrb.verification.step import ClaimStep

_MOST_EDITS = 150
_LONGEST_TEXT = 120
Repairs = Iterator[tuple[str, sp.ImmutableMatrix]]  # what is wrong, and the side without it


def diagnose(search: CounterexampleSearch) -> str | None:
    # Few repairs of an integral could be confirmed, so those get less time.
    limit = TimeLimit.DIAGNOSIS_WITH_INTEGRALS if search.step.has_integrals else TimeLimit.DIAGNOSIS
    return limit.attempt(lambda: _diagnose(search))


def _diagnose(search: CounterexampleSearch) -> str | None:
    step, domain = search.step, search.domain
    for condition in _conditions(search):
        if holds(step, domain.restricted(condition), search.seed):
            return f"it holds for {condition}, but not everywhere"
    if step.relation != "=":
        flipped = replace(step, left=step.right, right=step.left)
        return "the reverse inequality holds" if holds(flipped, domain, search.seed) else None
    # In a chain the later member is the suspect, and against the truth the claim is.
    name, wrong = ("the claim", "left") if step.against_truth else ("the right side", "right")
    side = getattr(step, wrong)
    repairs = chain(
        [(f"{name} is transposed", side.T)] * (side.is_square and side != side.T),
        _factors(search, name, side),
        islice(chain(_signs(side), _powers(side)), _MOST_EDITS),
    )
    for slip, repaired in repairs:
        if holds(replace(step, **{wrong: repaired}), domain, search.seed):
            return slip
    return None


def holds(step: ClaimStep, domain: Domain, seed: int) -> bool:
    try:
        search = CounterexampleSearch(step, domain, seed)
    except SymcrbError:
        return False
    search.try_ordinary_points()
    if search.failure is None and search.agreed and step.relation == "=" and proves(step):
        return True
    search.finish()
    return search.is_convincing


def _conditions(search: CounterexampleSearch) -> Iterator[Boolean]:
    """Simple conditions that the counterexample breaks, and that some agreeing point meets."""
    assert search.failure is not None
    (point, _), domain = search.failure, search.domain
    generic = islice(filter(domain.admits, candidates.ordinary(domain, search.seed, 40)), 10)
    agreed = [p for p in generic if (found := search.comparison.at(p)) and found.holds]
    symbols = [symbol for symbol in domain.symbols if not symbol.is_Dummy]
    branches = sp.ordered(search.step.entries.atoms(sp.Rel))
    options = [
        *(c for branch in branches for c in (branch, ~branch) if c.free_symbols <= set(symbols)),
        *(test(s, 0) for test in (sp.Gt, sp.Lt) for s in symbols),
        *(test(a, b) for a, b in combinations(symbols, 2) for test in (sp.Gt, sp.Lt)),
        *(c for s in symbols for c in (abs(s) < 1, s > 1)),
        sp.And(*(s > 0 for s in symbols)),
    ]
    for condition in options if agreed or search.agreed else ():
        part = domain.restricted(condition)
        if not part.admits(point) and any(map(part.admits, agreed + search.agreed)):
            yield condition


def _factors(search: CounterexampleSearch, name: str, side: sp.ImmutableMatrix) -> Repairs:
    """A constant, powers of symbols, or both, read from the ratio of the sides."""
    assert search.failure is not None
    domain, entries = search.domain, search.failure[1].entries
    base = next(filter(domain.admits, candidates.ordinary(domain, search.seed, 40)), None)

    def ratio(point: Point) -> Any:
        values = search.comparison.values(point)
        pair = (values.left[entries[0]], values.right[entries[0]]) if values else (0, 0)
        wrong, right = pair if search.step.against_truth else pair[::-1]
        usable = wrong and right and mpmath.isfinite(wrong / right) and not (wrong / right).imag
        return (wrong / right).real if usable else mpmath.nan

    rounded = search.comparison.decimals  # these would pass for a factor near 1
    with mpmath.workprec(120):
        factor = None if base is None else _monomial(ratio, base, domain)
    if factor is None or factor == 1 or (rounded and factor.as_coeff_Mul()[0].q > 10**4):
        return
    said = "has the wrong sign" if factor == -1 else f"has an extra factor of {_text(factor)}"
    yield f"{name} {said}", side / factor
    if len(side) > 1:
        flat = [entry / factor if i in entries else entry for i, entry in enumerate(side)]
        yield f"each entry that differs {said}", sp.ImmutableMatrix(*side.shape, flat)


def _monomial(ratio: Callable[[Point], Any], base: Point, domain: Domain) -> sp.Expr | None:
    constant, monomial = ratio(base), sp.S.One
    for symbol, span in domain.spans.items():
        value = base[symbol]
        other = value + 1 if span.is_whole else value * Fraction(101, 100)
        if not value or not other:
            continue
        power = mpmath.log(abs(ratio({**base, symbol: other}) / ratio(base)), abs(other / value))
        if not abs(2 * power - mpmath.nint(2 * power) if mpmath.isfinite(power) else 1) < 1e-3:
            return None
        monomial *= symbol ** sp.Rational(int(mpmath.nint(2 * power)), 2)
    size = monomial.xreplace({s: sp.Rational(value) for s, value in base.items()}).evalf(40)
    if not (mpmath.isfinite(constant) and size.is_real):
        return None
    constant = recognised(constant / size._to_mpmath(120))
    return None if constant is None else constant * monomial


def recognised(number: Any) -> sp.Expr | None:
    """As a fraction or its square root, times a power of pi; or else as a fraction near 1."""
    for power, root in product(map(sp.Rational, (0, 0.5, -0.5, 1, -1, 2, -2)), (1, 2)):
        rest = abs(number / mpmath.pi ** float(power)) ** root
        fraction: Any = sp.Rational(str(rest)).limit_denominator(10**4) if 1e-9 < rest < 1e9 else 0
        if fraction and abs(fraction.p / rest / fraction.q - 1) < 1e-25:
            return int(mpmath.sign(number)) * sp.root(fraction, root) * sp.pi**power
    return sp.Rational(mpmath.nstr(number, 26)) if 1e-30 < abs(number) < 1e30 else None


def _edits(
    side: sp.ImmutableMatrix, edit: Callable[[sp.Expr], Iterator[tuple[str, Any]]]
) -> Repairs:
    """Each edit of a part, made wherever that part appears, and then in one place alone."""

    def in_one_place(node: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(node, sp.Expr):
            yield from edit(node)
        for index, arg in enumerate(node.args if not node.is_Matrix else ()):
            for slip, changed in in_one_place(arg):
                yield slip, node.func(*node.args[:index], changed, *node.args[index + 1 :])

    entries = list(dict.fromkeys(side))
    parts = dict.fromkeys(part for entry in entries for part in sp.preorder_traversal(entry))
    everywhere = (
        (slip, side.xreplace({part: changed}))
        for part in parts
        if isinstance(part, sp.Expr) and not part.is_Symbol
        for slip, changed in edit(part)
    )
    alone = (
        (slip, sp.ImmutableMatrix(*side.shape, [changed if e == entry else e for e in side]))
        for entry in entries
        for slip, changed in in_one_place(entry)
    )
    seen = {side}
    for slip, repaired in chain(everywhere, alone):
        if repaired not in seen:
            seen.add(repaired)
            yield slip, repaired


def _signs(side: sp.ImmutableMatrix) -> Repairs:
    def edit(node: sp.Expr) -> Iterator[tuple[str, Any]]:
        for term in node.args if node.is_Add else ():
            place = f" in {_text(node)}" * (len(str(node)) <= _LONGEST_TEXT)
            yield f"the term {_text(term)}{place} has the wrong sign", node - 2 * term
        if node.is_Function and len(node.args) == 1:
            yield f"the argument of {_text(node)} has the wrong sign", node.func(-node.args[0])

    return _edits(side, edit)


def _powers(side: sp.ImmutableMatrix) -> Repairs:
    def edit(node: sp.Expr) -> Iterator[tuple[str, Any]]:
        for factor in node.args if node.is_Mul or node.is_Add else [node] * node.is_Pow:
            base, power = factor.as_base_exp()
            for other in (power + 1, power - 1) if power.is_Integer and base.free_symbols else ():
                kept = [base**other if arg == factor else arg for arg in node.args]
                changed = base**other if node.is_Pow else node.func(*kept)
                if other:
                    yield f"the power of {_text(base)} should be {other}, not {power}", changed

    return _edits(side, edit)


def _text(expr: sp.Expr) -> str:
    if expr.is_Rational and expr.q > 10**4:
        return str(expr.evalf(26)).rstrip("0")
    text = str(expr).replace("**", "^")
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]} ..."
