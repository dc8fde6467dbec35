"""The Hurwitz zeta function in mpmath.

mpmath's own stops summing at an absolute tolerance. So it loses the digits of a small value, and
for an argument far below zero it never reaches the largest terms.
"""

from mpmath import mp, mpf

from symcrb.special.primitive import settled


def hurwitz_zeta(s: mpf, a: mpf = 1) -> mpf:
    """The sum of (a + k)^-s over k >= 0. As in sympy, it is NaN if a term divides by zero."""
    if s == 1:
        return mp.inf
    if a == 1 or mp.isnpint(s):
        return mp.zeta(s, a) if a == 1 else mp.bernpoly(int(1 - s.real), a) / (s - 1)
    if mp.isnpint(a) or not (mp.isfinite(s) and mp.isfinite(a)):
        return mp.zero if a == mp.inf and s.real > 1 else mp.nan
    if a.real >= 0:
        return settled(lambda: _euler_maclaurin(s, a))

    def reflected() -> mpf:
        """The terms left of zero, with their signs turned, are a difference of two such sums."""
        shifted = mp.fsub(a, mp.floor(a.real, prec=0), exact=True)
        turn = mp.power(-1, s if a.imag < 0 else -s)
        nearest = _euler_maclaurin(s, shifted) + turn * _euler_maclaurin(s, 1 - shifted)
        return nearest - turn * _euler_maclaurin(s, 1 - a)

    return settled(reflected)


def _euler_maclaurin(s: mpf, a: mpf) -> mpf:
    total = mp.zero
    while a.real < abs(s) + mp.prec / 2:  # from there, the corrections fall to a rounding
        term = a**-s
        total, a = total + term, a + 1
        if s.real > 2 and abs(term * a) < mp.eps * abs(total):
            return total
    total += a**-s * (a / (s - 1) + 0.5)
    factor = s * a**-s / (2 * a)
    for k in range(2, 2 * mp.prec, 2):
        total += (correction := mp.bernoulli(k) * factor)
        if abs(correction) <= mp.eps * abs(total):
            break
        factor *= (s + k - 1) * (s + k) / ((k + 1) * (k + 2) * a * a)
    return total
