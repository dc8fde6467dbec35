"""Find `E[f g] - E[f] E[g]` among ratios of totals. Far from the origin, it cancels."""

from collections.abc import Callable
from itertools import permutations
from typing import NamedTuple

import sympy as sp


class Covariance(NamedTuple):
    terms: tuple[sp.Expr, sp.Expr]  # the two that it was found in
    factor: sp.Expr
    mass: sp.Expr  # the total of the weight alone
    moments: list[sp.Expr]  # and those of the weight times f, and times g

    def about(self, centres: list[sp.Expr], value: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        """Its value, from f and g less any two numbers. `value` gives what stands for a total."""
        f, g = (_averaged(m, self.mass) - c for m, c in zip(self.moments, centres, strict=True))
        mass, of_f, of_g, of_both = (
            value(self.mass.func(self.mass.function * part, *self.mass.limits))
            for part in (1, f, g, f * g)
        )
        return of_both / mass - of_f * of_g / mass**2


def covariances(total: sp.Add) -> list[Covariance]:
    ratios = {term: parts for term in total.args if (parts := _split(term))[2]}
    found, used = [], set[sp.Expr]()
    for first, second in permutations(ratios, 2):
        (factor, joint, below), (opposite, moments, twice) = ratios[first], ratios[second]
        shaped = (len(joint), len(below), len(moments)) == (1, 1, 2) and twice == 2 * below
        if not shaped or factor != -opposite or used & {first, second}:
            continue
        both, f, g = (_averaged(moment, *below) for moment in joint + moments)
        ranges = {(part.func, part.limits) for part in joint + moments + below}
        if both == f * g and len(ranges) == 1:
            used |= {first, second}
            found.append(Covariance((first, second), factor, below[0], moments))
    return found


def _averaged(moment: sp.Expr, mass: sp.Expr) -> sp.Expr:
    """The ratio of their functions, in which sympy would not cancel exp(a + b) on its own."""
    above, below = moment.function.as_powers_dict(), mass.function.as_powers_dict()
    return sp.Mul(*(base ** (above.get(base, 0) - below.get(base, 0)) for base in {*above, *below}))


def _split(term: sp.Expr) -> tuple[sp.Expr, list[sp.Expr], list[sp.Expr]]:
    """Its other factors, and the totals in its numerator and denominator, with repeats."""
    others, above, below = [], list[sp.Expr](), list[sp.Expr]()
    for factor in sp.Mul.make_args(term):
        base, power = factor.as_base_exp()
        if isinstance(base, sp.Integral | sp.Sum) and power in (1, 2, -1, -2):
            (above if power > 0 else below).extend([base] * abs(power))
        else:
            others.append(factor)
    return sp.Mul(*others), above, below
