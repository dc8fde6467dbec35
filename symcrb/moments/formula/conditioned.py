"""Any observations given any event: choose the reducers, and join what they return."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.matrices import entrywise, symmetric
from symcrb.algebra.singular import Pinned, described, nodes, pinned_to
from symcrb.algebra.terms import linear_roots, spanned
from symcrb.deadline import HURRIED, TimeLimit, kept
from symcrb.errors import ModelError, NoFormulaError, RegularityError
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import compact
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import sums
from symcrb.moments.formula.alike import shared_information
from symcrb.moments.formula.counts import reduce_to_counts
from symcrb.moments.formula.independent import Reduction, joint_law, ties
from symcrb.moments.formula.indexed_normals import IndexedNormals, MemberSpace
from symcrb.moments.formula.law import Composition, Law
from symcrb.moments.formula.members import Members, chained_information
from symcrb.moments.formula.normals import normal_match, reduce_normals
from symcrb.moments.formula.own import OwnUnknowns, eliminated
from symcrb.moments.formula.quadratic import degree

T = TypeVar("T")
Rewrite = Callable[[Any], Any]
_SECONDS_AN_ENTRY = 0.1  # of the observations, added to the hurried limit
_SAMPLE_REDUCERS = (sums.reduce_to_total, reduce_to_counts, sums.reduce_to_members)


class Conditioned(Law):
    """Raises NoFormulaError, with the reason, for what no reducer covers.

    With `closed` false, even moments that have a closed form are left to quadrature.
    `pinned` gives some symbols their values first, after the scores have been taken.
    """

    def __init__(
        self,
        observations: Sequence[Observation],
        condition: Boolean,
        closed: bool,
        pinned: Pinned = (),
    ) -> None:
        self.observations = tuple(observation.pinned(pinned) for observation in observations)
        self._declared = dict(zip(self.observations, observations, strict=True))
        self.condition = _without_extremes(pinned_to(condition, pinned))
        if self.condition.has_xfree({symbol for symbol, _ in pinned}):
            raise ModelError(f"the region {condition} has no meaning when {described(pinned)}")
        self.closed, self.pinned = closed, pinned
        self._reduced, self._moment = kept(self._reduce), kept(self._derive_moment)
        self._information = kept(self._derive_information)
        self._used: list[tuple[Law, Rewrite]] = []
        self._provisos: set[Boolean] = set()
        observed = {symbol for observation in observations for symbol in observation.symbols}
        samples = [o for o in self.observations if isinstance(o, Repeated)]
        self._members: dict[Observation, Members] = {
            sample: Members(sample, observed) for sample in samples
        }
        self._owners, self._own = [s for s in samples if s.own], kept(self._derive_own)
        law, _, restore = self._in_time(lambda: self._reduced(self._involved(), ()))
        self.log_probability = restore(law.log_probability)
        self.possible = restore(law.possible)

    @property
    def provisos(self) -> set[Boolean]:
        inner = (restore(p) for law, restore in self._used for p in law.provisos)
        summed = (members.provisos for members in self._members.values())
        return self._provisos.union(inner, *summed) - {sp.true}

    def assume(self, provisos: Iterable[Boolean]) -> None:
        self._provisos.update(provisos)

    def mean(self, g: sp.Expr) -> sp.Expr:
        return self._moment("mean", g)

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        return self._moment("covariance", g, h)

    def information(self, unknowns: tuple[sp.Symbol, ...]) -> sp.ImmutableMatrix:
        """The covariance of the score. Observations that the event ignores add their usual part."""
        return self._information(unknowns)

    def score_mean(self, unknowns: tuple[sp.Symbol, ...]) -> list[sp.Expr]:
        """The gradient of the log probability. Observations that the event ignores add nothing."""
        return list(map(self.mean, self._score(self._involved(), unknowns)))

    def efficient_score(self, unknowns: tuple[sp.Symbol, ...]) -> tuple[sp.Expr, ...]:
        """The ordinary score, less its projection on the scores of the members' own unknowns."""
        return tuple(self._score(self.observations, unknowns))

    def _score(self, laws: Sequence[Observation], unknowns: tuple[sp.Symbol, ...]) -> list[sp.Expr]:
        plain = [compact(self._declared[o]) for o in laws if o not in self._owners]
        score = [sp.Add(*(law.score(p) for law in plain)) for p in unknowns]
        if len(plain) == len(laws):
            return score
        return list(map(sp.Add, score, self._own(unknowns).scores))

    def _derive_information(self, unknowns: tuple[sp.Symbol, ...]) -> sp.ImmutableMatrix:
        involved, parts, tied = self._involved(), [], []
        if set(self._owners).intersection(involved):
            involved, tied = tuple(dict.fromkeys([*involved, *self._owners])), self._tied(unknowns)
        elif self._owners:
            member = pinned_to(self._own(unknowns).information, self.pinned)
            parts.append(entrywise(member, self._members[self._owners[0]].total))
        spread = self._spread([*self._score(involved, unknowns), *tied])
        parts.append(eliminated(spread, len(unknowns)) if tied else spread)
        others = [o for o in self.observations if o not in (*involved, *self._owners)]
        # A law with a parameter pinned has lost its slope in that.
        whole = [o for o in others if self.closed and self._declared[o] is o]
        shared, left = shared_information(whole, unknowns, Conditioned)
        parts.append(shared)
        taken = set(whole)
        for observation in [*left, *(o for o in others if o not in taken)]:
            members = self._members.get(observation)
            own = self._usual(self._declared[observation].single, unknowns, members, self.pinned)
            parts.append(own if members is None else entrywise(own, members.total))
        return symmetric(len(unknowns), lambda i, j: sp.Add(*(part[i, j] for part in parts)))

    def _derive_own(self, unknowns: tuple[sp.Symbol, ...]) -> OwnUnknowns:
        members = self._members[self._owners[0]]
        declared: list[Any] = [self._declared[sample] for sample in self._owners]
        return OwnUnknowns(declared, unknowns, partial(self._usual, members=members, pinned=()))

    def _tied(self, unknowns: tuple[sp.Symbol, ...]) -> list[sp.Expr]:
        own = self._own(unknowns)
        if not all(map(self._is_normal, own.samples)):
            raise NoFormulaError("after selection, only normal members can have their own unknowns")
        space = MemberSpace([Members(sample, ()) for sample in own.samples])
        return [s for s in own.tied_scores(space, space.sums_in(self.condition)) if s != 0]

    def _spread(self, score: Sequence[sp.Expr]) -> sp.ImmutableMatrix:
        """In plain numbers, dependent scores give a matrix that stays singular under quadrature."""
        score = list(map(self._pinned, score))
        observed = {symbol for observation in self.observations for symbol in observation.symbols}
        in_numbers = sp.Tuple(*score).free_symbols <= observed
        if (
            self.pinned
            and in_numbers
            and not any(m.index is not None for m in self._members.values())
        ):
            weights, basis = spanned(score, observed)
            inner = symmetric(len(basis), lambda i, j: self.covariance(basis[i], basis[j]))
            return weights * inner * weights.T
        return symmetric(len(score), lambda i, j: self.covariance(score[i], score[j]))

    def _usual(
        self,
        law: Observation,
        unknowns: tuple[sp.Symbol, ...],
        members: Members | None,
        pinned: Pinned,
    ) -> sp.ImmutableMatrix:
        """The ordinary information of one observation, or of one of these members."""
        if isinstance(law, Gaussian):
            return law.information(unknowns, pinned)
        if members and members.sample.varies and (chained := chained_information(law, unknowns)):
            return chained.applyfunc(self._pinned) if pinned else chained
        return self._alone(law, members, pinned)._spread(list(map(law.score, unknowns)))

    def _alone(self, law: Observation, members: Members | None, pinned: Pinned) -> "Conditioned":
        """One observation, or one of these members, with no condition."""
        alone = Conditioned([law], sp.true, self.closed, pinned)
        if members is None:
            self._used.append((alone, lambda expr: expr))
        else:
            members.laws.append(alone)
        return alone

    def _pinned(self, statistic: sp.Expr) -> sp.Expr:
        if (special := pinned_to(statistic, self.pinned)) is sp.nan:
            raise RegularityError(
                f"a score or a statistic is 0/0 with no limit when {described(self.pinned)}"
            )
        return special

    def _derive_moment(self, name: str, *statistics: sp.Expr) -> sp.Expr:
        statistics = tuple(map(self._pinned, statistics))

        def derive() -> sp.Expr:
            awkward = tuple(sp.ordered({g for g in statistics if not self._is_plain(g)}))
            law, rewrite, restore = self._reduced(self._involved(*statistics), awkward)
            return restore(getattr(law, name)(*map(rewrite, statistics)))

        return self._in_time(derive, *statistics)

    def _in_time(self, work: Callable[[], T], *statistics: sp.Expr) -> T:
        if not HURRIED.get():
            return TimeLimit.DERIVATION.require(work)
        size = sum(len(observation.symbols) for observation in self._involved(*statistics))
        seconds = TimeLimit.HURRIED_DERIVATION.seconds + _SECONDS_AN_ENTRY * size
        return TimeLimit.HURRIED_DERIVATION.require(
            work, seconds=min(seconds, TimeLimit.DERIVATION.seconds)
        )

    def _involved(self, *statistics: sp.Expr) -> tuple[Observation, ...]:
        used = sp.Tuple(self.condition, *statistics).free_symbols
        involved = (o for o in self.observations if used.intersection(o.symbols))
        # What is censored is averaged over first, since its cuts may move with the others.
        return tuple(sorted(involved, key=lambda o: o.is_whole))

    def _is_plain(self, statistic: sp.Expr) -> bool:
        """Whether the reduction that the condition needs serves this statistic too."""
        vectors = {s for o in self.observations if self._is_normal(o) for s in o.symbols}
        return not statistic.has(SampleSum) and degree(statistic, vectors) <= 2

    def _is_normal(self, observation: Observation) -> bool:
        """A normal scalar on its own needs no reducer."""
        if isinstance(observation, Repeated):
            return isinstance(observation.copy, Gaussian) or bool(normal_match(observation.copy))
        if not isinstance(observation, Scalar):
            return True
        everything = {symbol for o in self.observations for symbol in o.symbols}
        tied = any(observation.symbol in tie for tie in ties(everything, self.condition))
        return tied and (match := normal_match(observation)) is not None and match.change == match.x

    def _reduce(
        self, observations: Sequence[Observation], statistics: tuple[sp.Expr, ...]
    ) -> tuple[Law, Rewrite, Rewrite]:
        """The law; how to put a statistic in its variables; and how to undo its short names."""
        reductions: list[Reduction] = []

        def rewrite(expr: Any) -> Any:
            for reduction in reductions:
                expr = reduction.rewrite(expr)
            return expr

        def restore(expr: Any) -> Any:
            for reduction in reversed(reductions):
                expr = expr.xreplace(reduction.definitions)
            return expr

        normals: list[Observation] = []
        indexed, exprs = [], sp.Tuple(self.condition, *statistics)
        for observation in observations:
            if isinstance(observation, Repeated) and self._only_summed(observation, statistics):
                members = self._members[observation]
                one_copy = self._alone(observation.copy, members, ())
                reductions.append(Reduction([], [sums.PlainSums(members, one_copy)]))
            elif isinstance(observation, Repeated) and sums.is_varied(observation, exprs):
                if self._is_normal(observation):
                    indexed.append(self._members[observation])
                else:
                    reductions.append(sums.reduce_to_count(self._members[observation]))
            elif self._is_normal(observation):
                normals.append(observation)
            elif isinstance(observation, Repeated):
                reductions.append(_reduce_sample(observation, exprs))
            elif isinstance(observation, Scalar):
                reductions.append(
                    _centred(observation) if self.pinned else Reduction([observation])
                )
        innermost: list[Law] = []
        if indexed:
            forms = IndexedNormals(indexed, self.condition, statistics)
            normals += forms.vector
            reduction = forms.reduction
            innermost += reduction.residuals  # they depend on the vector
            reductions.append(replace(reduction, residuals=()))
        if normals:
            foreign = {v.symbol for reduction in reductions for v in reduction.variables}
            condition, *rest = map(rewrite, (self.condition, *statistics))
            reductions.append(reduce_normals(normals, condition, rest, foreign))
        variables = [variable for reduction in reductions for variable in reduction.variables]
        residuals = [law for reduction in reversed(reductions) for law in reduction.residuals]
        outermost = joint_law(variables, rewrite(self.condition), self.closed)
        law = Composition([*innermost, *residuals, outermost])
        self._used.append((law, restore))
        self.assume(restore(p) for reduction in reductions for p in reduction.provisos)
        return law, rewrite, restore

    def _only_summed(self, sample: Repeated, statistics: Sequence[sp.Expr]) -> bool:
        ignored = not sums.sums_of(sample, self.condition)
        return ignored and all(sums.is_plain_sum(sample, g) for g in statistics)


def _centred(scalar: Scalar) -> Reduction:
    """A law in plain numbers is moved to the origin, where its thresholds lose no digits."""
    x = scalar.symbol
    sums = (node for node in nodes(scalar.log_density) if node.is_Add)
    centre, *_ = linear_roots(sums, x) or [0]
    if scalar.inputs or scalar.discrete or scalar.lo.is_finite or scalar.hi.is_finite or not centre:
        return Reduction([scalar])
    shift = {x: x + centre}
    moved = replace(scalar.xreplace(shift), symbol=x)
    return Reduction([moved], rewrite=lambda expr: expr.xreplace(shift))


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
