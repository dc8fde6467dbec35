"""The Marcum Q function, and the moments of a normal vector inside or outside a ball.

Throughout, x = lam / 2 = a^2 / 2 and y = level / 2 = b^2 / 2. Then Q_nu(a, b) is the chance that
a Gamma(nu + N) variable exceeds y, where N is Poisson(x).
"""
