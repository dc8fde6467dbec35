"""What a derivation says of the declaration itself, for general and for linear problems."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import sympy as sp

from symcrb.model import ComplexGaussianVector, GaussianVector
from symcrb.model.linear.model import LinearModel
from symcrb.model.model import as_list
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.source import Source
from symcrb.notation.glossary import first_index
from symcrb.notation.vectors import Vectors
from symcrb.problem import Problem
from symcrb.problem.complex_parameters import ComplexSource
from symcrb.report.document import Heading, Paragraph, listed
from symcrb.report.laws import observations
from symcrb.report.steps import Step, stated

MOST_CELLS = 8
_MOST_NAMED = 12
_MOST_LISTED = 256  # candidates; of more, only the first few are made into cells


def as_real(source: Source) -> Source:
    """With any complex symbol in its two parts."""
    return source.real if isinstance(source, ComplexSource) else source


class Description:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.source = problem, problem.source
        self.count = self.source.count
        if 0 < self.count <= _MOST_LISTED:
            self.cells, self.count = problem.cells[:MOST_CELLS], len(problem.cells)
        else:
            self.cells = list(map(problem.given, islice(self.source.candidates(), MOST_CELLS)))
        # A linear model may have any number of rows, so formulas in them are left out.
        self.shows_observations = not isinstance(self.source.model, LinearModel)

    @cached_property
    def first(self) -> int:
        """0 if the model counts its members, entries or parameters from there; otherwise 1."""
        real = as_real(self.source)
        if not isinstance(real, DeclaredSource):
            return 0
        indexed = any(getattr(law, "index", None) is not None for law in real.model.free)
        return 0 if indexed else first_index([*real.params, *real.observations])

    @cached_property
    def vectors(self) -> Vectors:
        """The observations that were declared as one vector."""
        real = as_real(self.source)
        if not (self.shows_observations and isinstance(real, DeclaredSource)):
            return {}
        written = as_list(real.as_written[0], sp.MatrixBase)
        named = {symbol.name: symbol for symbol in real.observations}
        return {
            sp.Symbol(x.name): [named[f"{x.name}_{i}"] for i in range(len(x))]
            for x in written
            if isinstance(x, GaussianVector | ComplexGaussianVector)
        }

    def named(self, positions: Any) -> list[Any]:
        shown = [self.problem.params[m] for m in islice(positions, _MOST_NAMED + 1)]
        return listed([*shown[:_MOST_NAMED], *["..."] * (len(shown) > _MOST_NAMED)])

    def description(self) -> Iterator[Heading | Paragraph | Step]:
        yield Heading(["Model"])
        if isinstance(model := self.source.model, LinearModel):
            yield from self._design(model)
        if isinstance(real := as_real(self.source), DeclaredSource):
            yield from observations(real, self._outward)
        yield Paragraph(list(self._parameters()))
        if isinstance(real, DeclaredSource):
            yield from self._rule(real)

    def _outward(self, expr: Any) -> Any:
        expr = as_real(self.source).names.outward(expr)
        parts = self.source.parts if isinstance(self.source, ComplexSource) else {}
        whole = {re: symbol - sp.I * im for symbol, (re, im) in parts.items()}
        back = {im: sp.im(symbol) for symbol, (_, im) in parts.items()}
        alone = {re: sp.re(symbol) for symbol, (re, _) in parts.items()}
        if not expr.has(*whole, *back):
            return expr
        joined = expr.xreplace(whole).expand(power_exp=False, trig=False, log=False)
        return (expr.xreplace(alone) if joined.has(*back) else joined).xreplace(back)

    def _rule(self, real: DeclaredSource) -> Iterator[Paragraph]:
        if (criterion := real.criterion) is not None:
            sizes = sorted({len(support) for support in criterion.supports})[:MOST_CELLS]
            count = self._outward(criterion.count)
            costs = [[criterion.penalty(count, size), f" for {size}"] for size in sizes]
            yield Paragraph(
                [
                    "The rule selects the candidate with the least sum of a penalty and minus "
                    "twice the log of its maximised likelihood. By the number of real parameters, "
                    "the penalty is ",
                    *[part for cost in costs for part in (", ", *cost)][1:],
                    ".",
                ]
            )
        if len(real.written_cells) > real.count:
            yield Paragraph(["Cells that select the same parameters stay apart: the cell is seen."])

    def _design(self, model: LinearModel) -> Iterator[Paragraph | Step]:
        design = model.design
        kind = "circular complex normal" if design.parts == 2 else "normal"
        yield Paragraph(
            [
                f"The observations are a {design.rows} by {design.size} design matrix times the "
                f"parameters, plus white {kind} noise of standard deviation ",
                model.sigma,
                f". The rule is {model.rule!r}.",
            ]
        )
        if design.exact is not None:
            yield stated("design", sp.Symbol("design"), design.exact)

    def _parameters(self) -> Iterator[Any]:
        problem, nuisance = self.problem, self.source.nuisance
        every = getattr(self.source.model, "nulls", {}).items()
        nulls = {self._outward(p): self._outward(value) for p, value in every if value != 0}
        yield from ("Parameters: ", *self.named(range(len(problem.params))), ".")
        if len(self.source.true) < len(problem.params):
            true = self.named(self.source.true) or ["none"]
            rest = "null." if nulls else "null, that is zero."
            yield from (" True parameters: ", *true, f". The others are {rest}")
        for parameter, value in nulls.items():
            yield from (" When it is null or not selected, ", parameter, " is ", value, ".")
        if nuisance:
            yield from (" Nuisance parameters: ", *listed(list(map(self._outward, nuisance))), ".")
