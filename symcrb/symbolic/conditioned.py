"""Any observations given any event: choose the reducers, and join what they return."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.matrices import symmetric
from symcrb.deadline import within
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.symbolic import sums
from symcrb.symbolic.independent import joint_law, ties
from symcrb.symbolic.law import Chain, Law
from symcrb.symbolic.normals import normal_match, reduce_normals
from symcrb.symbolic.quadratic import degree
from symcrb.symbolic.reduction import Reduction

T = TypeVar("T")
_SECONDS = 30.0
_TOO_SLOW: set[int] = set()  # hashes of derivations that ran out of time, so that none does twice
_SAMPLE_REDUCERS = (sums.reduce_to_total, sums.reduce_to_members)


class Conditioned(Law):
    """Raises NoFormulaError, with the reason, for what no reducer covers.

    With `closed` false, even moments that have a closed form are left to quadrature.
    """

    def __init__(
        self, observations: Sequence[Observation], condition: Boolean, closed: bool
    ) -> None:
        self.observations, self.closed = observations, closed
        self.condition = _without_extremes(condition)
        self._reduced = cache(self._reduce)
        law, _, definitions = self._in_time(lambda: self._reduced(self._involved(), ()))
        self.log_probability = law.log_probability.xreplace(definitions)
        self.possible = law.possible.xreplace(definitions)

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self._moment("mean", g)

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return self._moment("covariance", g, h)

    def information(self, unknowns: tuple[sp.Symbol, ...]) -> sp.ImmutableMatrix:
        """The covariance of the score. Observations that the event ignores add their usual part."""
        involved = self._involved()
        score = [sp.Add(*(o.score(p) for o in involved)) for p in unknowns]
        total = symmetric(len(unknowns), lambda i, j: self.covariance(score[i], score[j]))
        for observation in self.observations:
            if observation not in involved:
                total += self._usual_information(observation, unknowns)
        return total

    def _usual_information(self, observation: Observation, unknowns: tuple[sp.Symbol, ...]) -> Any:
        if isinstance(observation, Repeated):
            return observation.size * self._usual_information(observation.copy, unknowns)
        if isinstance(observation, Gaussian):
            return observation.information(unknowns)
        alone, score = (
            Conditioned([observation], sp.true, self.closed),
            list(map(observation.score, unknowns)),
        )
        return symmetric(len(unknowns), lambda i, j: alone.covariance(score[i], score[j]))

    def _moment(self, name: str, *statistics: sp.Expr) -> sp.Expr:
        def derive() -> sp.Expr:
            awkward = tuple(sp.ordered({g for g in statistics if not self._is_plain(g)}))
            law, rewrite, definitions = self._reduced(self._involved(*statistics), awkward)
            return getattr(law, name)(*map(rewrite, statistics)).xreplace(definitions)

        return self._in_time(derive, *statistics)

    def _in_time(self, work: Callable[[], T], *statistics: sp.Expr) -> T:
        key = hash((tuple(self.observations), self.condition, self.closed, statistics))
        if key in _TOO_SLOW or (result := within(_SECONDS, work)) is None:
            _TOO_SLOW.add(key)
            raise NoFormulaError(f"the derivation did not end within {_SECONDS:g} seconds")
        return result

    def _involved(self, *statistics: sp.Expr) -> tuple[Observation, ...]:
        used = sp.Tuple(self.condition, *statistics).free_symbols
        return tuple(o for o in self.observations if used.intersection(o.symbols))

    def _is_plain(self, statistic: sp.Expr) -> bool:
        """Whether the reduction that the condition needs serves this statistic too."""
        vectors = {s for o in self.observations if self._is_normal(o) for s in o.symbols}
        return not statistic.has(SampleSum) and degree(statistic, vectors) <= 2

    def _is_normal(self, observation: Observation) -> bool:
        """A normal scalar on its own needs no reducer."""
        if isinstance(observation, Repeated):
            return (
                isinstance(observation.copy, Gaussian) or normal_match(observation.copy) is not None
            )
        if not isinstance(observation, Scalar):
            return True
        everything = {symbol for o in self.observations for symbol in o.symbols}
        tied = any(observation.symbol in tie for tie in ties(everything, self.condition))
        return tied and (match := normal_match(observation)) is not None and match.change == match.x

    def _reduce(
        self, observations: Sequence[Observation], statistics: tuple[sp.Expr, ...]
    ) -> tuple[Law, Callable[[Any], Any], dict[sp.Symbol, sp.Expr]]:
        reductions: list[Reduction] = []

        def rewrite(expr: Any) -> Any:
            for reduction in reductions:
                expr = reduction.rewrite(expr)
            return expr

        normals = []
        for observation in observations:
            if isinstance(observation, Repeated) and self._only_summed(observation, statistics):
                one_copy = Conditioned([observation.copy], sp.true, self.closed)
                reductions.append(Reduction([], [sums.PlainSums(observation, one_copy)]))
            elif self._is_normal(observation):
                normals.append(observation)
            elif isinstance(observation, Repeated):
                reductions.append(
                    _reduce_sample(observation, sp.Tuple(self.condition, *statistics))
                )
            elif isinstance(observation, Scalar):
                reductions.append(Reduction([observation]))
        if normals:
            foreign = {v.symbol for reduction in reductions for v in reduction.variables}
            condition, *rest = map(rewrite, (self.condition, *statistics))
            reductions.append(reduce_normals(normals, condition, rest, foreign))
        variables = [variable for reduction in reductions for variable in reduction.variables]
        residuals = [law for reduction in reversed(reductions) for law in reduction.residuals]
        law = Chain([*residuals, joint_law(variables, rewrite(self.condition), self.closed)])
        return (
            law,
            rewrite,
            {k: v for reduction in reductions for k, v in reduction.definitions.items()},
        )

    def _only_summed(self, sample: Repeated, statistics: Sequence[sp.Expr]) -> bool:
        ignored = not sums.sums_of(sample, self.condition)
        return ignored and all(sums.is_plain_sum(sample, g) for g in statistics)


def _reduce_sample(sample: Repeated, exprs: sp.Tuple) -> Reduction:
    reasons = []
    for reducer in _SAMPLE_REDUCERS:
        try:
            return reducer(sample, exprs)
        except NoFormulaError as reason:
            reasons.append(str(reason))
    raise NoFormulaError(", and ".join(reasons))


def _without_extremes(condition: Boolean) -> Boolean:
    """`x > Max(y, z)` as `(x > y) & (x > z)`, which ties the variables only in pairs."""

    def unfolded(test: sp.Rel) -> Boolean:
        for side in (test, test.reversed):
            if isinstance(extreme := side.rhs, sp.Max | sp.Min):
                if isinstance(side, sp.Eq) and side.lhs in extreme.args:
                    wins = sp.Ge if isinstance(extreme, sp.Max) else sp.Le
                    return sp.And(*(wins(side.lhs, other) for other in extreme.args))
                if not isinstance(side, sp.Eq | sp.Ne):
                    every = isinstance(side, sp.Gt | sp.Ge) == isinstance(extreme, sp.Max)
                    parts = (
                        _without_extremes(side.func(side.lhs, other)) for other in extreme.args
                    )
                    return (sp.And if every else sp.Or)(*parts)
        return test

    return condition.replace(lambda node: isinstance(node, sp.Rel), unfolded)
