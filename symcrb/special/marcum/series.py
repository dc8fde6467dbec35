"""Either tail as a Poisson mixture of gamma tails, for small nu and x y.

All the terms are positive, and each follows from the last. The sums are scaled by
exp(-x - y) y^nu / Gamma(nu + 1), and on the side that is summed they end within 80 terms.
"""

from collections.abc import Callable

from symcrb.special import ops
from symcrb.special.marcum.moments import Side
from symcrb.special.ops import Real
from symcrb.special.tails.fraction import edge_ratios
from symcrb.special.tails.inexact import Inexact, within
from symcrb.special.tails.weights import log_gamma_weight

_TERMS_A_PASS = 8  # in NumPy, retiring the points that are done costs several terms
_MOST_PASSES = 25


def series_tail(nu: Real, x: Real, y: Real) -> tuple[Real, Side]:
    """Whether the tail that it sums is the one inside the ball, and that tail."""
    # The moments need order nu + 2, whose upper fraction converges only above its mean.
    inside = y < x + nu + 2
    first, second, third = (_scaled_tail(nu + k, x, y, inside) for k in range(3))
    ratio = second / first * within(3, y / (nu + 1))
    next_ratio = third / second * within(3, y / (nu + 2))
    growth = next_ratio - ratio
    log_mass = log_gamma_weight(nu, y) + (first / nu).log() - within(1, x)
    return inside, Side(
        log_mass, ratio - 1, ratio * (growth * (2 * x) + 1), ratio, ratio * growth / 2
    )


def _scaled_tail(nu: Real, x: Real, y: Real, inside: Real) -> Inexact:
    return ops.branch(inside, lambda: _sum_inside(nu, x, y), lambda: _sum_outside(nu, x, y))


@ops.algorithm
def _sum_inside(nu: Real, x: Real, y: Real) -> Inexact:
    """The sum over n of y^n / (nu + 1)_n times the exponential series of x up to x^n."""

    def advance(n: Real, term: Real, bessel: Real) -> tuple[Real, Real]:
        ratio = y / (nu + n)
        bessel = x / n * ratio * bessel
        return term * ratio + bessel, bessel

    return _total(advance, 1)


@ops.algorithm
def _sum_outside(nu: Real, x: Real, y: Real) -> Inexact:
    """The sum over n of x^n / n! times the upper tail of Gamma(nu + n)."""
    start, product = Inexact(nu) / edge_ratios(y - nu, nu, 1)[0], x * y

    def advance(n: Real, term: Real, bessel: Real) -> tuple[Real, Real]:
        return (term + bessel) * x / n, bessel * product / (n * (nu + n))

    total = _total(advance, start.value)
    return Inexact(total.value, total.error + start.error * ops.exp(x))


def _total(advance: Callable[..., tuple[Real, Real]], start: Real) -> Inexact:
    def step(n: Real, term: Real, bessel: Real, total: Real) -> tuple[Real, Real]:
        for _ in range(_TERMS_A_PASS):
            n = n + 1
            term, bessel = advance(n, term, bessel)
            total = total + term
        return (n, term, bessel, total), term > ops.EPS * total

    terms, *_, total = ops.loop(step, (0, start, 1, start), limit=_MOST_PASSES)
    return within(4 + terms / 3, total)
