"""What a derivation says of the declaration itself, for general and for linear problems."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import sympy as sp

from symcrb.model.gaussian import Gaussian
from symcrb.model.linear.model import LinearModel
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar
from symcrb.problem import Problem
from symcrb.report.document import Heading, Paragraph, listed
from symcrb.report.steps import Label, Step

MOST_CELLS = 8
_MOST_NAMED = 12


def _given(what: str, label: Label, value: Any) -> Step:
    return Step(what, label, lambda: value, what)


class Description:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.source = problem, problem.source
        self.supports = list(islice(self.source.candidates(), MOST_CELLS))
        # A linear model may have any number of rows, so formulas in them are left out.
        self.shows_observations = not isinstance(self.source.model, LinearModel)

    def named(self, positions: Any) -> list[Any]:
        shown = [self.problem.params[m] for m in islice(positions, _MOST_NAMED + 1)]
        return listed([*shown[:_MOST_NAMED], *["..."] * (len(shown) > _MOST_NAMED)])

    def description(self) -> Iterator[Heading | Paragraph | Step]:
        yield Heading(["Model"])
        if isinstance(model := self.source.model, LinearModel):
            yield from self._design(model)
        else:
            for observation in model.free:
                yield from self._observation(observation)
        yield Paragraph(list(self._parameters()))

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
            yield _given("design", sp.Symbol("design"), design.exact)

    def _parameters(self) -> Iterator[Any]:
        problem, nuisance = self.problem, self.source.nuisance
        yield from ("Parameters: ", *self.named(range(len(problem.params))), ".")
        if len(self.source.true) < len(problem.params):
            true = self.named(self.source.true) or ["none"]
            yield from (" True parameters: ", *true, ". The others are null, that is zero.")
        if nuisance:
            yield from (" Nuisance parameters: ", *listed(nuisance), ".")

    def _observation(self, observation: Any) -> Iterator[Paragraph | Step]:
        law, outward = observation.single, self.problem.names.outward
        copies = []
        if isinstance(observation, Repeated):
            copies = [" There are ", outward(observation.size), " independent copies."]
        if isinstance(law, Scalar):
            kind = "mass function" if law.discrete else "density"
            ends = [" from ", outward(law.lo), " to ", outward(law.hi)]
            where = ends if law.lo.is_finite or law.hi.is_finite else []
            yield Paragraph(
                ["The observation ", law.symbol, f" has this {kind}", *where, ".", *copies]
            )
            yield _given(kind, sp.Function("f")(law.symbol), outward(law.density))
        elif isinstance(law, Gaussian):
            x, size = sp.Symbol(law.name), len(law.symbols) // (1 + law.circular)
            kind = "circular complex normal" if law.circular else "normal"
            yield Paragraph(["The vector ", x, f" of {size} entries is {kind}.", *copies])
            mean = law.mean[:size, :] + sp.I * law.mean[size:, :] if law.circular else law.mean
            shown = outward(mean) if mean.todok() else sp.S.Zero
            yield _given("mean", sp.Function("mean")(x), shown)
            cov = outward(law.complex_cov or law.cov)
            if cov == cov[0] * sp.eye(size):
                yield Paragraph(["Its entries are independent, each of variance ", cov[0], "."])
            else:
                yield Paragraph(["This is its covariance matrix."])
                yield _given("covariance", ("spread", law.name), cov)
