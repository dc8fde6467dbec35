"""What the declaration says of where a model is informative: its numbers, and its pulses."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache

import numpy as np
import sympy as sp

from symcrb.verification import boundaries
from symcrb.verification.audit.subject import Values
from symcrb.verification.domain import Domain, SymbolRange

_MOST_NUMBERS, _MOST_PARTS = 8, 5
_ORDINARY = 20  # and its reciprocal


def notable_numbers(declared: Iterable[sp.Basic]) -> list[float]:
    """Those far from 1, as a sample time or a range gate is: one for each decade and sign."""
    numbers = sorted({float(n) for n in sp.Tuple(*declared).atoms(sp.Rational, sp.Float)})
    notable = [
        n for n in numbers if 1e-100 < abs(n) < 1e100 and abs(np.log(abs(n))) > np.log(_ORDINARY)
    ]
    return list({(n > 0, round(np.log10(abs(n)))): n for n in notable}.values())[:_MOST_NUMBERS]


def shaping(parts: Sequence[sp.Expr], name: str, names: Iterable[str]) -> list[sp.Expr]:
    """A few of the parts in which the symbol passes through a pulse, a step or a wave."""
    holding = [part for part in parts if part.has(_real(name))]
    middle_first = np.roll(
        np.linspace(0, len(holding) - 1, _MOST_PARTS).round(), _MOST_PARTS // 2 + 1
    )
    chosen = dict.fromkeys(holding[int(at)] for at in middle_first if holding)
    return [p for p in chosen if any(s.has(_real(name)) for s in _switches(p, tuple(names)))]


def places(part: sp.Expr, name: str, values: Values) -> list[float]:
    """Where the part changes shape, as this symbol moves and the others keep their values."""
    point = {_real(n): Fraction(float(v)) for n, v in values.items() if np.ndim(v) == 0}
    switches = _switches(part, tuple(symbol.name for symbol in point))
    return sorted(set(map(float, boundaries.marks(switches, point, _line(name)))))


@lru_cache(maxsize=256)
def _switches(part: sp.Expr, names: tuple[str, ...]) -> list[sp.Expr]:
    """Zero at a kink or a peak, and also at its flanks: where an argument is 1 in size."""
    inner = [
        *(arg for call in part.atoms(sp.Function) for arg in call.args if isinstance(arg, sp.Expr)),
        *(power.base for power in part.atoms(sp.Pow) if power.base.is_Add),
        *(power.exp for power in part.atoms(sp.Pow)),
    ]
    inner = [arg for arg in inner if not arg.is_Atom]
    flanks = [arg + side for arg in inner for side in (1, -1) if not arg.is_Add]
    flanks += [
        arg - 2 * term
        for arg in inner
        if arg.is_Add and len(arg.args) == 2
        for term in arg.args[:1]
    ]
    domain = Domain({_real(name): _line(name) for name in names}, sp.true, {})
    marked = sp.Tuple(*inner, *part.atoms(sp.Rel), *(sp.sign(f, evaluate=False) for f in flanks))
    return boundaries.switches(marked, domain, dict.fromkeys(domain.spans, Fraction(1))).every


def _real(name: str) -> sp.Symbol:
    return sp.Symbol(name, real=True)


def _line(name: str) -> SymbolRange:
    return SymbolRange(_real(name), -np.inf, np.inf)
