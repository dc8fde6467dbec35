"""Normal observations, given linear forms and at most one sum of squares."""

from collections.abc import Sequence

import sympy as sp
from sympy import stats

from symcrb.algebra.matrices import inverse
from symcrb.algebra.probe import vanishes
from symcrb.algebra.terms import terms, tidy
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.observation import Observation
from symcrb.moments.declared.prior_laws import mean_over
from symcrb.moments.formula.normals import normal_match
from symcrb.topics.factoring import shortened
from symcrb.topics.sufficiency import one_member, total_of


class ConditionalNormal:
    """One member of each observation is its fitted value plus a residual.

    Given linear forms the residual is normal. Given its length too, it is uniform on a sphere.
    """

    def __init__(self, observations: Sequence[Observation], statistics: sp.Tuple) -> None:
        self.observations = observations
        self.symbols = [symbol for o in observations for symbol in o.symbols]
        means, covs = zip(*map(_moments, observations), strict=True)
        self.centre, self.cov = sp.Matrix.vstack(*means), sp.diag(*covs)
        self.sizes = sp.diag(*(getattr(o, "size", 1) for o in observations for _ in o.symbols))
        linear = [t for t in statistics if self._degree(t) == 1]
        squares = [t for t in statistics if t not in linear]
        rows = sp.Matrix(
            len(linear), len(self.symbols), lambda i, j: one_member(linear[i]).diff(self.symbols[j])
        )
        offsets = sp.Matrix(len(linear), 1, linear) - rows * self.sizes * self.centre
        weights = _inverted(rows * self.sizes * self.cov * rows.T)
        gain = self.cov * rows.T * weights
        self.fitted = (self.centre + gain * offsets).applyfunc(tidy)
        self.spread = (self.cov - gain * rows * self.cov).applyfunc(sp.factor)
        self.freedom = self.sizes.trace() - len(linear)
        self.length = None  # the squared length of the whitened residual, if that is given
        if squares:
            explained = (offsets.T * weights * offsets).trace()
            self.length = shortened(self._distance(squares, rows) - explained)

    def mean(self, g: sp.Expr) -> sp.Expr:
        parts = terms(g, *self.symbols).items()
        return sp.Add(*(c * self._atom_mean(atom) for atom, c in parts))

    def _atom_mean(self, atom: sp.Expr) -> sp.Expr:
        if atom.is_polynomial(*self.symbols):
            return self._polynomial_mean(atom)
        used = [i for i, symbol in enumerate(self.symbols) if atom.has(symbol)]
        if len(used) > 1:
            raise NoFormulaError(
                f"{atom} is neither a polynomial nor a function of one observation"
            )
        (i,) = used
        centre, unit = sp.Dummy(real=True), sp.Dummy(positive=True)
        if self.length is None:
            law, width = stats.Normal("residual", 0, 1), self.spread[i, i]
            residual = law
        else:
            shape, width = (self.freedom - 1) / 2, self.spread[i, i] * self.length
            law = (
                stats.Beta("share", shape, shape)
                if shape != 0
                else stats.Bernoulli("share", sp.S.Half)
            )
            residual = 2 * law - 1
        if self.spread[i, i] == 0:
            return atom.xreplace({self.symbols[i]: self.fitted[i]})
        found = mean_over(law, atom.xreplace({self.symbols[i]: centre + unit * residual}))
        return found.xreplace({centre: self.fitted[i], unit: sp.sqrt(tidy(width))})

    def _polynomial_mean(self, g: sp.Expr) -> sp.Expr:
        """Isserlis' theorem as a heat series. On a sphere each order only changes its weight."""
        total, weight, order = sp.S.Zero, sp.S.One, 0
        while g != 0:
            total += weight * g.xreplace(dict(zip(self.symbols, self.fitted, strict=True)))
            used = [(i, s) for i, s in enumerate(self.symbols) if g.has(s)]
            g = sp.Add(*(self.spread[i, j] * g.diff(s, t) for i, s in used for j, t in used))
            if self.length is not None:
                weight *= self.length / (self.freedom + 2 * order)
            order += 1
            weight /= 2 * order
        return total

    def _degree(self, statistic: sp.Expr) -> int:
        member = one_member(statistic)
        if not member.is_polynomial(*self.symbols):
            raise NoFormulaError(f"{statistic} is not a polynomial")
        return int(sp.total_degree(member, *self.symbols))

    def _distance(self, squares: Sequence[sp.Expr], rows: sp.Matrix) -> sp.Expr:
        """The squared Mahalanobis distance of all the data, which the statistics must fix."""
        parts = []
        for observation in self.observations:
            centre, cov = _moments(observation)
            noise = sp.Matrix(observation.symbols) - centre
            part = (noise.T * _inverted(cov) * noise)[0, 0]
            parts.append(total_of(observation, part))
        distance = sp.Add(*parts)
        if len(squares) > 1 or not self._is_affine_in(distance, squares[0], rows):
            raise NoFormulaError("the statistic has a quadratic part other than one distance")
        return distance

    def _is_affine_in(self, distance: sp.Expr, square: sp.Expr, rows: sp.Matrix) -> bool:
        """Whether the distance is a multiple of the square, plus a function of the linear forms."""
        mine, theirs = (
            sp.Matrix([one_member(q)]).jacobian(self.symbols) for q in (distance, square)
        )
        a, b = (gradient[0].diff(self.symbols[0]) for gradient in (mine, theirs))
        rest = (mine * b - theirs * a).expand()
        if vanishes(b) or rest.has(*self.symbols):
            return False
        return rows.col_join(rest).rank(iszerofunc=vanishes) == rows.rows


def _moments(observation: Observation) -> tuple[sp.Matrix, sp.Matrix]:
    law = observation.single
    if isinstance(law, Gaussian):
        return sp.Matrix(law.mean), sp.Matrix(law.cov)
    if (match := normal_match(law)) is None or match.change != match.x:
        raise NoFormulaError(f"{law.symbols[0]} is not normal")
    return sp.Matrix([match.shape.centre]), sp.Matrix([match.shape.unit**2])


def _inverted(matrix: sp.Matrix) -> sp.Matrix:
    if not matrix.rows:
        return matrix
    if (inverted := inverse(sp.ImmutableMatrix(matrix))) is None or inverted.has(sp.zoo, sp.nan):
        raise NoFormulaError("a covariance has no inverse that can be written out")
    return inverted
