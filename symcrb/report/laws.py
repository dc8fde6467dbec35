"""What a derivation says of each observation: its law, its members, and what is seen of it."""

from collections.abc import Callable, Iterator
from typing import Any

import sympy as sp
from sympy.core.symbol import Str
from sympy.stats.rv import RandomSymbol

from symcrb.model import ComplexNormal, Sample
from symcrb.model.censored import Censored
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.model import as_list
from symcrb.model.multinomial import Counts
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.formula.normals import normal_match
from symcrb.notation.members import member
from symcrb.notation.nodes import Distributed, Family
from symcrb.notation.spelling import with_decimals
from symcrb.report.document import Paragraph, listed
from symcrb.report.steps import Step, stated

Outward = Callable[[Any], Any]  # into the user's symbols
_MOST_DESCRIBED = 12


def observations(source: DeclaredSource, outward: Outward) -> Iterator[Paragraph | Step]:
    seen, hidden = (
        as_list(x, sp.MatrixBase) for x in (source.as_written[0], source.written_hidden)
    )
    laws = [*source.model.free[: len(seen)], *source.model.observations[len(seen) :]]
    for number, (written, law) in enumerate(zip(seen + hidden, laws, strict=True)):
        if _MOST_DESCRIBED <= number < len(seen):
            if number == _MOST_DESCRIBED:
                yield Paragraph([f"These are the first {number} of {len(seen)} observations."])
            continue
        one = written.rv if isinstance(written, Sample) else written
        yield from _Law(one, law, outward, is_hidden=number >= len(seen)).described()


class _Law:
    def __init__(self, written: Any, law: Observation, outward: Outward, is_hidden: bool) -> None:
        self.written, self.law, self.outward, self.is_hidden = written, law, outward, is_hidden
        self.index = law.index if isinstance(law, Repeated) else None

    def described(self) -> Iterator[Paragraph | Step]:
        if isinstance(self.law, Counts):
            yield from self._counts(self.law)
        elif isinstance(single := self.law.single, Scalar):
            yield from self._scalar(single)
        else:
            yield from self._normal()

    def _named(self, symbol: sp.Symbol) -> sp.Expr:
        return symbol if self.index is None else member(symbol, self.index)

    def _remarks(self) -> list[Any]:
        remarks: list[Any] = []
        if isinstance(self.law, Repeated):
            size = self.outward(self.law.size)
            remarks = [" There are ", size, " independent copies."]
            if self.index is not None:
                remarks = [
                    " The members are independent, for ",
                    self.index,
                    " from 0 to ",
                    size - 1,
                    ".",
                ]
            if self.law.own:
                own = listed(list(map(self.outward, self.law.own)))
                remarks += [" Each has its own nuisance, ", *own, ", which the scores eliminate."]
        return (
            remarks + [" It is hidden: the rule may use it, but it is not seen."] * self.is_hidden
        )

    def _counts(self, law: Counts) -> Iterator[Paragraph]:
        assert isinstance(law.copy, Scalar)
        names = [sp.Symbol(f"{law.copy.symbol}_{value}") for value, _ in law.copy.table]
        chances = [self.outward(chance) for _, chance in law.copy.table]
        trials = [" are multinomial, from ", self.outward(law.size), " trials with probabilities "]
        yield Paragraph(["The counts ", *listed(names), *trials, *listed(chances), "."])

    def _scalar(self, law: Scalar) -> Iterator[Paragraph | Step]:
        match = normal_match(law) if law.is_whole else None
        is_short = not law.density.has(SampleSum, sp.Piecewise) and sp.count_ops(law.density) < 40
        if match is not None and match.change == law.symbol and is_short:
            mean, unit = map(self.outward, match.shape.parameters)
            yield self._named_law(self._named(law.symbol), "N", mean, unit**2)
            return
        kind, x = "mass function" if law.discrete else "density", self._named(law.symbol)
        ends = [" from ", self.outward(law.lo), " to ", self.outward(law.hi)]
        where = ends if law.lo.is_finite or law.hi.is_finite else []
        noun = "variable" if self.is_hidden or isinstance(law, Censored) else "observation"
        yield Paragraph([f"The {noun} ", x, f" has this {kind}", *where, ".", *self._remarks()])
        yield stated(kind, sp.Function("f")(x), self.outward(law.density).xreplace({law.symbol: x}))
        if not isinstance(law, Censored):
            return
        variables = self.written.atoms(RandomSymbol)
        if is_rounded := law.symbol.name not in {variable.name for variable in variables}:
            node = next(iter(self.written.atoms(sp.floor, sp.ceiling)))
            rounded = node.xreplace({v: self._named(sp.Symbol(v.name)) for v in variables})
            yield Paragraph(["It stands for ", rounded, "."])
        if not is_rounded or law.seen != law.symbol:
            yield Paragraph(["Only this is seen of it. Scores are means, given what is seen."])
            seen = self.outward(law.seen).xreplace({law.symbol: x})
            yield stated("observation", sp.Function("seen")(x), seen)

    def _named_law(self, x: sp.Expr, family: str, mean: sp.Expr, variance: sp.Expr) -> Paragraph:
        law = with_decimals(Distributed(x, Family(Str(family), mean, variance)))
        return Paragraph([law, ".", *self._remarks()])

    def _normal(self) -> Iterator[Paragraph | Step]:
        law, remarks = self.law.single, self._remarks()
        x = self._named(sp.Symbol(self.written.name))
        if isinstance(self.written, ComplexNormal):
            moments = map(self.outward, (self.written.mean, self.written.variance))
            yield self._named_law(x, "CN", *moments)
            return
        assert isinstance(law, Gaussian)
        size = len(law.symbols) // (1 + law.circular)
        kind = "circular complex normal" if law.circular else "normal"
        yield Paragraph(["The vector ", x, f" of {size} entries is {kind}.", *remarks])
        if isinstance(law, MatrixGaussian) and not law.is_brief:
            yield stated("mean", sp.Function("mean")(x), law.location)
            yield stated("covariance", sp.Function("cov")(x), law.covariance)
            return
        mean = self.outward(self.written.mean.as_explicit() if law.circular else law.mean)
        yield stated("mean", sp.Function("mean")(x), mean if mean.todok() else sp.S.Zero)
        cov = self.outward(law.complex_cov or law.cov)
        if cov == cov[0] * sp.eye(size):
            yield Paragraph(["Its entries are independent, each of variance ", cov[0], "."])
        else:
            yield Paragraph(["This is its covariance matrix."])
            yield stated("covariance", ("spread", law.name), cov)
