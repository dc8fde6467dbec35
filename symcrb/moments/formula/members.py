"""From a formula for a sample's generic member to its total over the members."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.index_sums import IndexSum, entry_symbols, index_sum
from symcrb.algebra.logs import derivative
from symcrb.algebra.matrices import symmetric
from symcrb.algebra.singular import divisors, factors, pinned_to
from symcrb.algebra.terms import polynomial
from symcrb.compiler.kernels import symbols_of
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.law import Law
from symcrb.moments.formula.recognise import whole_match


def chained_information(
    law: Observation, unknowns: Sequence[sp.Symbol]
) -> sp.ImmutableMatrix | None:
    """For a normal or Poisson member, by the chain rule, which leaves a long signal as it is."""
    match = whole_match(law) if isinstance(law, Scalar) and law.is_whole else None
    if match is None or match.change != match.x:
        return None
    if isinstance(shape := match.shape, shapes.Normal):
        variance = shape.unit**2
        weights = [(shape.centre, 1 / variance), (variance, 1 / (2 * variance**2))]
    elif isinstance(shape, shapes.Poisson):
        weights = [(shape.centre, 1 / shape.centre)]
    else:
        return None
    slopes = [([derivative(moment, p) for p in unknowns], weight) for moment, weight in weights]
    return symmetric(len(unknowns), lambda i, j: sp.Add(*(d[i] * d[j] * w for d, w in slopes)))


class Members:
    """`observed` are the symbols of all the observations, which other laws average over."""

    def __init__(self, sample: Repeated, observed: Collection[sp.Symbol]) -> None:
        self.sample, self.index, self.size = sample, sample.index, sample.size
        self.observed, self.laws = observed, list[Law]()  # those that were derived for one member

    def total(self, term: sp.Expr, name: Callable[[sp.Expr], sp.Expr] = lambda e: e) -> sp.Expr:
        """Each sum that is more than a product goes by its `name`."""
        if self.index not in (symbols := term.free_symbols):
            return self.size * term
        outside = [s for s in symbols if s.is_Dummy or s in self.observed]

        def finished(total: sp.Expr) -> sp.Expr:
            if total.has(*outside):
                return self._continued(total)
            if isinstance(total, IndexSum):
                return name(self._continued(total))
            return sp.Mul(*(name(f) if f.has(sp.Add) else f for f in sp.Mul.make_args(total)))

        return index_sum(term, self.index, self.size, outside, finished)

    @property
    def provisos(self) -> set[Boolean]:
        return {self._of_every(p) for law in self.laws for p in law.provisos}

    def _of_every(self, proviso: Boolean) -> Boolean:
        if self.index not in proviso.free_symbols:
            return proviso
        failures = index_sum(sp.Piecewise((0, proviso), (1, True)), self.index, self.size)
        return sp.Eq(failures, 0, evaluate=False)

    @cached_property
    def _special_members(self) -> list[tuple[sp.Expr, sp.Expr, sp.Expr]]:
        """What the law divides by at some members, as sinc does; an entry, and its value there."""
        return list(self._roots())

    def _roots(self) -> Iterator[tuple[sp.Expr, sp.Expr, sp.Expr]]:
        for divisor in sp.ordered(self.sample.copy.divisors):
            if self.index not in divisor.free_symbols:
                continue
            flat = divisor.xreplace(entries := entry_symbols(divisor))
            varying = {node: s for node, s in entries.items() if self.index in node.free_symbols}
            for entry, symbol in [*varying.items(), (self.index, self.index)]:
                line = polynomial(flat, symbol)
                if line and len(line) == 2 and (entry == self.index or not factors(line[1])):
                    back = {s: node for node, s in entries.items()}
                    yield divisor, entry, (-line[0] / line[1]).xreplace(back)
                    break

    def _continued(self, total: sp.Expr) -> sp.Expr:
        """With the term's limit at the members where it is 0/0."""
        if not (isinstance(total, IndexSum) and self._special_members):
            return total
        term, cases = total.function, []
        for divisor, entry, root in self._special_members:
            if divisor not in divisors(term) and not term.has(sp.log(divisor)):
                continue
            entries = entry_symbols(sp.Tuple(term, root))
            flat, back = term.xreplace(entries), {s: node for node, s in entries.items()}
            place = sp.Dummy(real=True)  # the index's own symbol would count as whole on the way
            flat = flat.xreplace({entries.get(entry, entry): place})
            # A power of zero has a limit only if its exponent is positive.
            powers = (p for p in term.atoms(sp.Pow) if p.base == divisor)
            signs = {s: sp.Dummy(positive=True) for p in powers for s in symbols_of(p.exp)}
            limit = pinned_to(flat.xreplace(signs), ((place, root.xreplace(entries)),))
            if limit is not sp.nan and not sp.Tuple(*signs).has(self.index):
                there = sp.And(sp.Eq(divisor, 0, evaluate=False), *(s > 0 for s in signs))
                cases.append((limit.xreplace(back | {d: s for s, d in signs.items()}), there))
        return IndexSum(sp.Piecewise(*cases, (term, True)), total.limits[0])
