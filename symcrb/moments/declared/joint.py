"""The joint law of the observations and the unknowns that have priors, given a cell."""

from collections.abc import Collection, Sequence
from functools import cached_property

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.matrices import entrywise, symmetric
from symcrb.algebra.singular import Pinned
from symcrb.errors import NoFormulaError
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.prior_laws import whole_law
from symcrb.moments.declared.priors import prior_score
from symcrb.moments.declared.regions import RegionMoments
from symcrb.moments.formula.law import Composition, Law, provided, where
from symcrb.moments.formula.scalar import scalar_law
from symcrb.moments.formula.unsolved import depth

DEEPEST = 2  # nested integrals


class JointMoments:
    """`law` is that of the unknowns: their priors, weighted by the cell's probability."""

    def __init__(self, cell: RegionMoments, priors: Sequence[Scalar]) -> None:
        self.cell, self.support, self.selector = cell, cell.support, cell.selector
        self.priors = [prior.pinned(cell.pinned) for prior in priors]
        self.law = _Weighted(self.priors, cell.law, cell.closed)

    @cached_property
    def fim(self) -> sp.ImmutableMatrix:
        """The covariance of the score plus the prior's, by the law of total covariance."""
        own = {prior.symbol: prior_score(prior) for prior in self.priors}
        unknowns, fim = self.cell.model.unknowns, self.cell.fim
        is_flat = self.cell.law.log_probability.free_symbols.isdisjoint(own)
        # The score's mean is the gradient of that log, so then it is the same for every draw.
        shifts = [sp.S.Zero] * len(unknowns) if is_flat else self.cell.score_mean
        means = [shift + own.get(p, 0) for shift, p in zip(shifts, unknowns, strict=True)]

        def entry(i: int, j: int) -> sp.Expr:
            if is_flat or own.keys().isdisjoint((unknowns[i], unknowns[j])):
                return self.law.mean(fim[i, j]) + self.law.covariance(means[i], means[j])
            # A prior that vanishes at its ends leaves its entry a mean of zero in every cell.
            return self.law.mean(fim[i, j] + means[i] * means[j])

        return symmetric(len(means), entry)

    def missed_squares(self) -> sp.ImmutableMatrix:
        return entrywise(self.cell.missed(), lambda gap: self.law.mean(gap**2))


class _Weighted(Law):
    def __init__(self, priors: Sequence[Scalar], cell: Law, closed: bool) -> None:
        self.cell, self.symbols = cell, {prior.symbol for prior in priors}
        weight, links = cell.log_probability, []
        if cell.possible.free_symbols & self.symbols:
            weight = where(cell.possible, weight, -sp.oo)
        else:
            self.possible = cell.possible
        # Those that the cell's probability ignores go first, since they often close.
        for prior in sorted(priors, key=lambda prior: prior.symbol in weight.free_symbols):
            terms = sp.Add.make_args(weight)
            mine = sp.Add(*(term for term in terms if prior.symbol in term.free_symbols))
            links.append(scalar_law(prior, sp.true, closed, mine))
            weight = _shallow(weight - mine + links[-1].log_probability)
        self.log_probability, self.chain = weight, Composition(links)
        self.possible &= sp.And(*(link.possible for link in links[-1:]))

    @property
    def provisos(self) -> set[Boolean]:
        return self.chain.provisos | fixed_provisos(self.cell.provisos, self.symbols)

    def mean(self, g: sp.Expr) -> sp.Expr:
        return _shallow(self.chain.mean(self._guarded(g)))

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return _shallow(self.chain.covariance(self._guarded(g), self._guarded(h)))

    def _guarded(self, g: sp.Expr) -> sp.Expr:
        return _guarded(g, self.cell.provisos, self.symbols)


def averaged(
    matrix: sp.ImmutableMatrix,
    provisos: Collection[Boolean],
    priors: Sequence[Scalar],
    how: tuple[bool, Pinned],
) -> tuple[sp.ImmutableMatrix, set[Boolean]]:
    """Its mean over the priors, and what that assumes of the other symbols."""
    (closed, pinned), symbols = how, {prior.symbol for prior in priors}
    if any(map(_has_atoms, priors)):  # on which a single point counts
        matrix = provided([p for p in provisos if p.free_symbols & symbols], matrix)
    chain = Composition([whole_law(prior.pinned(pinned), closed) for prior in priors])
    mean = entrywise(matrix, lambda g: _shallow(chain.mean(_guarded(g, provisos, symbols))))
    return mean, chain.provisos | fixed_provisos(provisos, symbols)


def _has_atoms(prior: Scalar) -> bool:
    return prior.discrete or hasattr(prior, "atoms")


def fixed_provisos(provisos: Collection[Boolean], symbols: set[sp.Symbol]) -> set[Boolean]:
    return {proviso for proviso in provisos if not proviso.free_symbols & symbols}


def _guarded(g: sp.Expr, provisos: Collection[Boolean], symbols: set[sp.Symbol]) -> sp.Expr:
    """A proviso that fails only at single points does not matter under an integral."""
    return provided(
        [p for p in provisos if p.free_symbols & symbols and not isinstance(p, sp.Ne)], g
    )


def _shallow(expr: sp.Expr) -> sp.Expr:
    if depth(sp.Tuple(expr)) > DEEPEST:
        raise NoFormulaError("with the priors, a moment needs more than two nested integrals")
    return expr
