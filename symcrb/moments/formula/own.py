"""Eliminate the unknowns that each member has to itself, inside the sum over the members."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import sympy as sp

from symcrb.algebra.logs import derivative
from symcrb.algebra.matrices import entrywise, product, symmetric
from symcrb.algebra.probe import same
from symcrb.algebra.terms import cleaned
from symcrb.errors import NoFormulaError
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.moments.formula.indexed_normals import MemberSpace
from symcrb.moments.formula.quadratic import quadratic
from symcrb.special import inverse_form

Unknowns = tuple[sp.Symbol, ...]


def own_scores(sample: Repeated) -> list[sp.Expr]:
    """Of the generic member, in each of its own unknowns."""
    plain = _stand_ins(sample)
    law, back = sample.copy.xreplace(plain), {s: entry for entry, s in plain.items()}
    return [law.score(symbol).xreplace(back) for symbol in plain.values()]


def _stand_ins(sample: Repeated) -> dict[sp.Expr, sp.Symbol]:
    """Only a symbol can be differentiated in."""
    return {e: sp.Symbol(str(e), real=True, positive=e.is_positive) for e in sample.own}


def eliminated(information: sp.Matrix, kept: int) -> sp.ImmutableMatrix:
    """The Schur complement: what is left for the first `kept` unknowns, with the rest unknown."""
    rest, cross = information[kept:, kept:], information[kept:, :kept]
    return symmetric(
        kept, lambda i, j: information[i, j] - inverse_form(rest, cross[:, i], cross[:, j])
    )


class OwnUnknowns:
    """Of the samples that share them. `usual` gives one member's ordinary information."""

    def __init__(
        self,
        samples: Sequence[Repeated],
        unknowns: Unknowns,
        usual: Callable[[Observation, Unknowns], sp.Matrix],
    ) -> None:
        self.samples, self.unknowns, self.count = samples, unknowns, len(unknowns)
        self.plain = _stand_ins(samples[0])
        self.back = {symbol: entry for entry, symbol in self.plain.items()}
        parts = (usual(s.copy.xreplace(self.plain), (*unknowns, *self.back)) for s in samples)
        whole = sum(parts, sp.ImmutableMatrix.zeros(self.count + len(self.back)))
        self.whole = entrywise(whole, lambda entry: cleaned(entry).xreplace(self.back))

    @property
    def information(self) -> sp.ImmutableMatrix:
        """Of one member, with no selection."""
        return eliminated(self.whole, self.count).applyfunc(cleaned)

    @cached_property
    def scores(self) -> list[sp.Expr]:
        """Each less its projection on every member's own scores."""
        return [
            self._summed(self.whole[self.count :, i], unknown)
            for i, unknown in enumerate(self.unknowns)
        ]

    def tied_scores(self, space: MemberSpace, sums: Sequence[SampleSum]) -> Iterator[sp.Expr]:
        """The own scores that a condition on these sums ties to `scores`.

        The condition changes the noise only along each sum's gradient, apart from one scale. So
        the projections of those gradients stand for all the members' own scores.
        """
        slopes = (entrywise(space.cov, partial(derivative, symbol=p)) for p in self.unknowns)
        if space.cov.has(*self.plain) or not all(self._in_ratio(d, space.cov) for d in slopes):
            raise NoFormulaError("after selection, the members' own unknowns need a plainer noise")
        mean = space.mean.xreplace(self.plain)
        for node in sums:
            _, gradient, hessian = quadratic(space.body(node), space.symbols, space.mean)
            if not self._in_ratio(product(hessian, space.cov), sp.eye(len(mean))):
                raise NoFormulaError("the members' own unknowns need the energy of all the data")
            moves = (entrywise(mean, partial(derivative, symbol=s)) for s in self.back)
            pulls = (product(move.xreplace(self.back).T, gradient)[0] for move in moves)
            yield self._summed(-sp.Matrix([cleaned(pull) for pull in pulls]))

    def _in_ratio(self, matrix: sp.Matrix, base: sp.Matrix) -> bool:
        """Whether it is a multiple of `base`, by the same factor for all members."""
        ratio = cleaned(matrix[0] / base[0])
        agree = (same(a, ratio * b) for a, b in zip(matrix, base, strict=True))
        return self.samples[0].index not in ratio.free_symbols and all(agree)

    def _summed(self, cross: sp.Matrix, unknown: sp.Symbol | None = None) -> sp.Expr:
        """An unknown's score, less the own scores that have this covariance with the others."""
        own, unit = self.whole[self.count :, self.count :], sp.eye(len(cross))
        weights = [inverse_form(own, cross, unit[:, a]) for a in range(len(cross))]

        def term(sample: Repeated) -> sp.Expr:
            score = sp.S.Zero if unknown is None else sample.copy.score(unknown)
            return score - sp.Add(*map(sp.Mul, weights, own_scores(sample)))

        return sp.Add(*(sample.sum(term(sample)) for sample in self.samples))
