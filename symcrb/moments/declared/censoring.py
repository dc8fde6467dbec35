"""The likelihood of a function of one variable, and what else of that variable it shows.

The function is constant on some sets, its atoms, and one-to-one elsewhere. On an atom the score
is the mean there of the variable's own score.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import smooth_cases
from symcrb.algebra.logs import derivative
from symcrb.algebra.spans import spans
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.censored import Censored
from symcrb.model.observation import Constraint
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.law import where
from symcrb.moments.formula.unsolved import is_closed
from symcrb.special import LogSumExp


class Censoring:
    """`seen`, as a function of `latent`. Other variables in it count as constants."""

    def __init__(self, latent: Scalar, seen: sp.Expr) -> None:
        self.latent, self.seen, self.y = latent, seen, latent.symbol
        pieces = self._pieces(seen)
        self.branches = [(at, value) for at, value in pieces if value.has(self.y)]
        self.atoms: dict[sp.Expr, Boolean] = {}
        for at, value in (piece for piece in pieces if piece not in self.branches):
            if value.has(sp.nan):
                raise ModelError(f"the observation {seen} has no value when {at}: add a last case")
            self.atoms[value] = self.atoms.get(value, sp.false) | at
        if latent.discrete:  # a count can land on an atom's value from a branch too
            for value in self.atoms:
                self.atoms[value] |= sp.Or(*(at & sp.Eq(g, value) for at, g in self.branches))
        self.slopes = [self._slope(value) for _, value in self.branches]

    def observation(self, parameters: Sequence[sp.Symbol]) -> Censored:
        own = [self.latent.log_density, *map(self.latent.score, parameters)]
        cases = [(self._on_atom(atom, parameters), atom) for atom in self.atoms.values()]
        cases += [(self._on_branch(i, own), at) for i, (at, _) in enumerate(self.branches)]
        likelihood, *scores = (
            self._by_case([(row[j], at) for row, at in cases]) for j in range(len(own))
        )
        gains = (slope for slope in self.slopes if not slope.has(self.y) and not slope.is_nonzero)
        flat = f"Otherwise {self.seen} is constant where it should show {self.y}."
        return replace(
            Censored.of(self.latent, self.seen),
            constraints=(*self.latent.constraints, *(Constraint(g**2 > 0, flat) for g in gains)),
            likelihood=likelihood,
            scores=tuple(zip((p.name for p in parameters), scores, strict=True)),
        )

    def leak(self, expr: sp.Basic) -> Boolean:
        """When an expression or a condition tells apart two values that are seen as one."""
        if not expr.xreplace({self.seen: sp.Dummy(real=True)}).has(self.y):
            return sp.false
        if any(self._rivals):
            return sp.true
        leaks = []
        for value, atom in self.atoms.items():
            there = expr.xreplace({self.seen: value})
            there = there if isinstance(there, sp.Expr) else sp.Piecewise((1, there), (0, True))
            pieces = [(self._possible(atom & at), result) for at, result in self._pieces(there)]
            leaks += [possible for possible, result in pieces if result.has(self.y)]
            leaks += [a & b for (a, one), (b, other) in combinations(pieces, 2) if one != other]
        return sp.Or(*leaks)

    def _pieces(self, expr: sp.Expr) -> list[tuple[Boolean, sp.Expr]]:
        pieces = ((self._essential(at), e) for at, (e,) in smooth_cases(sp.Tuple(expr), self.y))
        return [(at, value) for at, value in pieces if self._possible(at) is not sp.false]

    def _essential(self, condition: Boolean) -> Boolean:
        """Without single points, which a continuous variable never takes."""
        points = (p for p in condition.atoms(sp.Eq, sp.Ne) if _is_point(p, self.y))
        never = (
            {} if self.latent.discrete else {p: sp.sympify(isinstance(p, sp.Ne)) for p in points}
        )
        return condition.xreplace(never)

    def _possible(self, condition: Boolean) -> Boolean:
        try:
            found = spans(condition, self.y, self.latent.domain, self.latent.discrete)
        except NoFormulaError:
            return sp.true
        return sp.Or(*(span.possible for span in found))

    def _slope(self, value: sp.Expr) -> sp.Expr:
        slope, gap = sp.factor_terms(value.diff(self.y)), sp.Dummy(positive=True)
        ends = (end for end in (self.latent.lo + gap, self.latent.hi - gap) if end.is_finite)
        varying = slope.as_independent(self.y, as_Add=False)[1]
        trials = [varying, *(varying.xreplace({self.y: end}) for end in ends)]
        if value.has(sp.floor, sp.ceiling) or not any(
            t.is_nonnegative or t.is_nonpositive for t in trials
        ):
            raise ModelError(
                f"piece by piece, an observation must be constant or one-to-one in its variable, "
                f"but {value} is not known to be one-to-one in {self.y}"
            )
        return slope

    @cached_property
    def _rivals(self) -> list[list[tuple[sp.Expr, sp.Expr]]]:
        """For each branch, the points of other branches that look the same, with their logs of
        relative stretch: minus infinity where there is no such point."""
        rivals: list[list[tuple[sp.Expr, sp.Expr]]] = [[] for _ in self.branches]
        for i, (here, value) in enumerate(self.branches):
            for j, (there, other) in enumerate(self.branches):
                if i == j:
                    continue
                twin = self._solved(other, value)
                inside = there & (self.y >= self.latent.lo) & (self.y <= self.latent.hi)
                if self._possible(here & (inside := inside.xreplace({self.y: twin}))) is sp.false:
                    continue
                if self.latent.discrete:
                    raise ModelError(f"two pieces of {self.seen} may give one value for two counts")
                stretch = abs(self.slopes[i] / self.slopes[j].xreplace({self.y: twin}))
                rivals[i].append((twin, where(inside, sp.log(stretch), -sp.oo)))
        return rivals

    def _solved(self, branch: sp.Expr, value: sp.Expr) -> sp.Expr:
        slope, start = branch.diff(self.y), branch.xreplace({self.y: 0})
        if slope.has(self.y):
            raise ModelError(
                f"where an observation has several pieces that are not constant, each must be "
                f"linear in its variable, but {branch} is not"
            )
        return (value - start) / slope

    def _on_atom(self, atom: Boolean, parameters: Sequence[sp.Symbol]) -> list[sp.Expr]:
        if not atom.has(self.y):
            return [sp.S.Zero] * (1 + len(parameters))
        # In a variable of its own, since these integrals may end up inside one over y.
        own = {self.y: sp.Symbol(f"{self.y}'", real=True)}
        law = Conditioned([self.latent.xreplace(own)], atom.xreplace(own), True)

        def score(parameter: sp.Symbol) -> sp.Expr:
            """The mean of the full score is also the slope of the log probability."""
            mean = law.mean(self.latent.score(parameter).xreplace(own))
            if is_closed(mean) or not is_closed(law.log_probability):
                return mean
            slope = derivative(law.log_probability, parameter)
            return mean if slope.has(sp.Derivative, sp.Subs, sp.Integral) else slope

        return list(map(law.guarded, [law.log_probability, *map(score, parameters)]))

    def _on_branch(self, i: int, own: Sequence[sp.Expr]) -> list[sp.Expr]:
        if not self._rivals[i]:
            return list(own)
        twins = [(self.y, sp.S.Zero), *self._rivals[i]]
        rows = [[part.xreplace({self.y: twin}) for part in own] for twin, _ in twins]
        logs = [row[0] + stretch for row, (_, stretch) in zip(rows, twins, strict=True)]
        total = LogSumExp(*logs)
        weights = [sp.exp(log - total) for log in logs]
        return [
            total,
            *(
                sp.Add(*map(sp.Mul, weights, column))
                for column in list(zip(*rows, strict=True))[1:]
            ),
        ]

    def _by_case(self, cases: Sequence[tuple[sp.Expr, Boolean]]) -> sp.Expr:
        """A stage that other observations allow is a factor, which sums can take outside."""
        if not any(at.has(self.y) for _, at in cases):
            return sp.Add(*(where(at, sp.S.One) * value for value, at in cases))
        return sp.Piecewise(*cases[:-1], (cases[-1][0], True))


def _is_point(test: sp.Rel, y: sp.Symbol) -> bool:
    gap = test.lhs - test.rhs
    return gap.has(y) and gap.is_polynomial(y) is True


class Quantiser(NamedTuple):
    """The integer `floor(steps)`, for `steps` linear in `y`, takes the variable's place."""

    y: sp.Symbol
    node: sp.Expr  # the floor or the ceiling, as written
    bin: Scalar

    @classmethod
    def of(cls, latent: Scalar, seen: sp.Expr) -> "Quantiser | None":
        y = latent.symbol
        if not (nodes := [node for node in seen.atoms(sp.floor, sp.ceiling) if node.has(y)]):
            return None
        steps, n = nodes[0].args[0], sp.Symbol(f"{y}_bin", real=True)
        if len(nodes) > 1 or steps.diff(y).has(y):
            raise ModelError(f"{seen} must round one expression, which is linear in {y}")
        up = isinstance(nodes[0], sp.ceiling)
        inside = (steps > n - 1) & (steps <= n) if up else (steps >= n) & (steps < n + 1)
        law = Conditioned([latent], inside, True)
        if not is_closed(law.log_probability):
            raise NoFormulaError(f"rounding {y} needs its distribution function in closed form")
        log_mass = law.guarded(where(law.possible, law.log_probability, -sp.oo))
        ends: Iterable[sp.Expr] = (-sp.oo, sp.oo)
        if steps.diff(y).is_positive:
            ends = (nodes[0].xreplace({y: end}) for end in (latent.lo, latent.hi))
        counts = Scalar(n, sp.exp(log_mass), log_mass, *ends, discrete=True)  # type: ignore[misc]
        return cls(y, nodes[0], replace(counts, constraints=latent.constraints))

    def rewritten(self, expr: Any) -> Any:
        """In the integer. The variable itself stays wherever more of it would have to be seen."""

        def on_edges(test: sp.Rel) -> Boolean:
            cuts = thresholds(test, self.y, False)
            steps, rule = self.node.args[0], {}
            for above in cuts.atoms(Above):
                edge = sp.cancel(steps.xreplace({self.y: above.args[0]}))
                if not (edge.is_integer and steps.diff(self.y).is_positive):
                    return test
                rule[above] = self.bin.symbol >= edge + isinstance(self.node, sp.ceiling)
            return cuts.xreplace(rule)

        expr = expr.xreplace({self.node: self.bin.symbol})
        return expr.replace(lambda node: isinstance(node, sp.Rel) and node.has(self.y), on_edges)
