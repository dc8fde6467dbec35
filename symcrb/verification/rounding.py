"""Tell when a refuted claim fails only because its constants are rounded, as 1.645 is."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

import mpmath
import sympy as sp

from symcrb.errors import SymcrbError
from symcrb.verification.diagnosis import recognised
from symcrb.verification.exact_form import RoundedDecimal
from symcrb.verification.verdict import Verdict

Retry = Callable[[Mapping[str, sp.Expr]], Verdict]  # with these meanings for some numerals
_MOST_SUSPECTS, _DIGITS = 6, 30
_NAMED = (sp.EulerGamma, sp.log(2), sp.log(10), sp.E, sp.exp(-1), sp.zeta(3))


def rounding_in(refuted: Verdict, numerals: Sequence[str], retry: Retry) -> str | None:
    """Each of the `numerals` is tried alone, and then all are tried together."""
    suspects = [text for text in numerals if len(Decimal(text).as_tuple().digits) > 1]
    groups = [[text] for text in suspects[:_MOST_SUSPECTS]] + [suspects] * (len(suspects) > 1)
    for group in groups:
        with suppress(SymcrbError):
            loose = retry({text: RoundedDecimal(text, positive=True) for text in group})
            if not loose:
                continue
            if len(group) > 1:
                return f"it holds to the digits typed: some of {', '.join(group)} are only rounded"
            exact = _exact_value(loose, refuted, group[0])
            if exact is None:
                return f"it holds to the digits typed: {group[0]} is only rounded"
            if retry({group[0]: RoundedDecimal(mpmath.nstr(exact, 20), positive=True)}):
                return f"{group[0]} is only rounded: it holds with {_written(exact)}"
    return None


def _exact_value(loose: Verdict, refuted: Verdict, numeral: str) -> mpmath.mpf | None:
    """The value that makes the sides equal at the counterexample."""
    constant = RoundedDecimal(numeral, positive=True)
    gaps = [gap for step in loose.reading for gap in step.left - step.right if gap.has(constant)]
    point = {symbol.name: value for symbol, value in (refuted.counterexample or {}).items()}
    if not gaps or any(step.relation != "=" or step.has_integrals for step in loose.reading):
        return None
    gap = gaps[0].subs({s: point[s.name] for s in gaps[0].free_symbols if s.name in point})
    if gap.free_symbols != {constant}:
        return None

    def height(value: mpmath.mpf) -> mpmath.mpf:
        return gap.xreplace({constant: sp.Float(value, 2 * _DIGITS)}).evalf(2 * _DIGITS)

    with mpmath.workdps(2 * _DIGITS), suppress(ArithmeticError, TypeError, ValueError):
        start = mpmath.mpf(numeral)
        root = mpmath.findroot(height, (start, start * (1 + mpmath.mpf("1e-4"))), verify=False)
        return root if root.imag == 0 and root > 0 else None
    return None


def _written(value: mpmath.mpf) -> str:
    with mpmath.workdps(_DIGITS + 5):
        named = (c for c in _NAMED if abs(c.evalf(_DIGITS + 5) / value - 1) < 10**-_DIGITS)
        form = next(named, None) or recognised(value)
    digits = mpmath.nstr(value, 12)
    is_short = form is not None and not (form.is_Rational and form.q > 10**4)
    return f"{str(form).replace('**', '^')} = {digits}" if is_short else digits
