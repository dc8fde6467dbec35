"""The Marcum Q function in mpmath, by the series and the contour of the float64 algorithms."""

from itertools import count

from mpmath import mp, mpf

from symcrb.special.ball import Ball
from symcrb.special.tails.precise import (
    PreciseTail,
    gamma_tail,
    gamma_weight,
    is_small_count,
    log_probability,
    sharpened,
    spare_bits,
)


def ball_order(order: int, nu: mpf, x: mpf, y: mpf, inside: bool) -> mpf:
    """One order of `BallWindow`, for a finite y > 0."""

    def side(shift: int) -> tuple[int, Ball]:
        return marcum_tail(mp.fadd(nu, shift, exact=True), x, y).side(below=inside)

    def formula() -> Ball:
        whole, part = side(0)
        if order == 0:
            return log_probability(whole, part)
        # Differences of the parts keep their digits where the probabilities are all near 1.
        mass, (next_whole, next_part) = part + whole, side(1)
        excess = (next_part - part + (next_whole - whole)) / mass
        if order in (1, 3):
            return excess if order == 1 else (next_part + next_whole) / mass
        last_whole, last_part = side(2)
        curve = last_part - 2 * next_part + part + (last_whole - 2 * next_whole + whole)
        slope = (curve / mass - excess * excess) / 2
        return slope if order == 4 else slope * 4 * x + excess + 1

    return sharpened(formula, 2, (nu, x, y))


def marcum_tail(nu: mpf, x: mpf, y: mpf) -> PreciseTail:
    """One tail of a Gamma(nu + Poisson(x)) variable at y > 0. The upper one is Q."""
    if x == 0:
        return gamma_tail(nu, y)
    # The contour leaves out a part of relative size exp(-2 curvature).
    if mp.sqrt(nu**2 + 4 * x * y) > mp.prec / 2 + 20:
        return _contour(nu, x, y, nats=0.7 * mp.prec + 20)
    if y < x + nu or is_small_count(y):
        with mp.extraprec(spare_bits(nu)):
            return PreciseTail(True, mp.exp(-x) * gamma_weight(nu, y) / nu * _sum_below(nu, x, y))
    start = gamma_tail(nu, y).mass
    with mp.extraprec(spare_bits(nu)):
        return PreciseTail(False, mp.exp(-x) * _sum_above(nu, x, y, start))


def _sum_below(nu: mpf, x: mpf, y: mpf) -> mpf:
    total = term = bessel = mpf(1)
    for n in count(1):
        ratio = y / (nu + n)
        bessel *= ratio * x / n
        term = term * ratio + bessel
        total += term
        if term < mp.eps * total:
            break
    return total


def _sum_above(nu: mpf, x: mpf, y: mpf, start: mpf) -> mpf:
    total = term = start
    bessel = gamma_weight(nu, y) / nu
    for n in count(1):
        term = (term + bessel) * x / n
        bessel *= x * y / (n * (nu + n))
        total += term
        if term < mp.eps * total:
            break
    return total


def _contour(nu: mpf, x: mpf, y: mpf, nats: float) -> PreciseTail:
    """The midpoint rule on the circle through the saddle point, to within exp(-nats)."""
    with mp.extraprec(spare_bits(nu, x, y)):
        curvature = mp.sqrt(nu**2 + 4 * x * y)
        zeta = 2 * y / (nu + curvature)
        # By Bernstein's inequality, this many nodes on the circle push aliasing below the goal.
        nodes = mp.sqrt(2 * nats * curvature) + nats
        last_angle = 2 * mp.asin(mp.sqrt(min(1, nats / (2 * curvature))))
        total = mpf(0)
        for k in range(int(last_angle * nodes / (2 * mp.pi))):
            angle = (2 * k + 1) * mp.pi / nodes
            turn = mp.expj(-angle)
            wave = mp.exp(mp.mpc(curvature * (turn.real - 1), -nu * (turn.imag + angle)))
            total += (wave / (1 - zeta * turn)).real
        below = zeta < 1
        height = mp.exp(curvature - x - y + nu * mp.log(zeta))
        mass = (2 if below else -2) * height * total / nodes
        if abs(y - x - nu) < nodes:
            mass += 1 / (1 + mp.exp(nodes * abs(mp.log(zeta))))
        return PreciseTail(below, mass)
