"""Solve the likelihood equations of a selected model."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.index_sums import IndexSum, constant_factor, with_polynomials_summed
from symcrb.algebra.kinks import smooth_cases, switches
from symcrb.algebra.matrices import inverse, product, symmetric
from symcrb.algebra.probe import vanishes
from symcrb.algebra.terms import linear_roots, terms, tidy
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.formula.categories import categories, linear_in_counts, with_total
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.formula.sums import sums_of, with_unknowns_outside
from symcrb.special import inverse_form

_DIGITS, _ROUNDING = 100, sp.Float("1e-25")
_EXPONENTS = (0, 0, 0, 1, -1, 3, -3, 7, -7, 14, -14, 26, -26)  # of the sizes of made-up data
_NUDGES = [sp.Rational(fiftieths, 50) for fiftieths in (51, 49, 100, 25)]
_SUMS, _COPIES, _LARGEST_WRITTEN_OUT = (SampleSum, IndexSum), 3, 2
Solution = dict[sp.Symbol, sp.Expr]
Point = dict[sp.Expr, sp.Expr]


def maximum_likelihood(
    observations: Sequence[Observation],
    wanted: Sequence[sp.Symbol],
    others: Sequence[sp.Symbol] = (),
    ranges: Mapping[sp.Symbol, sp.Tuple] | None = None,
    everywhere: bool = False,
) -> Solution:
    """The estimates of `wanted`, with `others` unknown too. Each is the one and only peak.

    With `everywhere`, an estimate may not run off to infinity for part of the data.
    """
    unknowns = [*wanted, *others]
    telling = [linear_in_counts(o) for o in observations if o.inputs.intersection(unknowns)]
    found = TimeLimit.LIKELIHOOD.attempt(
        lambda: _LikelihoodEquations(telling, unknowns, everywhere).solve(wanted, ranges or {})
    )
    if found is None:
        raise NoFormulaError(
            f"the likelihood equations for {', '.join(map(str, wanted))} have no single solution "
            "in closed form. Give the estimator as an expression or as a function"
        )
    return found


class _LikelihoodEquations:
    def __init__(
        self, observations: Sequence[Observation], unknowns: Sequence[sp.Symbol], everywhere: bool
    ) -> None:
        self.observations, self.unknowns, self.everywhere = observations, unknowns, everywhere
        scores = {p: sp.Add(*(o.score(p) for o in observations)) for p in unknowns}
        self.scores = {p: with_unknowns_outside(score, unknowns) for p, score in scores.items()}

    def solve(
        self, wanted: Sequence[sp.Symbol], ranges: Mapping[sp.Symbol, sp.Tuple]
    ) -> Solution | None:
        solution = self._least_squares(wanted) or {}
        # A least-squares fit does not depend on the other unknowns, nor so on their ranges.
        limited = [p for p in (wanted if solution else self.unknowns) if p in ranges]
        if not all(self._can_clip(p, ranges[p], concave=bool(solution)) for p in limited):
            return None
        for symbol in wanted:
            if symbol not in solution:
                if (part := self._solve_around(symbol)) is None:
                    return None
                solution |= part
        for p in set(limited).intersection(wanted):
            solution[p] = sp.Min(sp.Max(solution[p], ranges[p][0]), ranges[p][1])
        found = {symbol: with_polynomials_summed(solution[symbol]) for symbol in wanted}
        return {p: reduce(with_total, self.observations, value) for p, value in found.items()}

    def _can_clip(self, symbol: sp.Symbol, ends: sp.Tuple, concave: bool) -> bool:
        """The best of a range is the point nearest a lone peak, if no other estimate moves too."""
        score = _numerator(self.scores[symbol], self.unknowns) if concave else self.scores[symbol]
        if score.has(*(p for p in self.unknowns if p != symbol)):
            return False
        low, high = sp.Max(ends[0], 0) if symbol.is_positive else ends[0], ends[1]
        return bool((high - low).is_extended_positive and (concave or symbol.is_positive))

    def _least_squares(self, wanted: Sequence[sp.Symbol]) -> Solution | None:
        """Linear scores whose slopes are free of the data have one root, the maximum."""
        scores = [self.scores[parameter] for parameter in wanted]
        if not scores or any(degree(score, set(wanted)) > 1 for score in scores):
            return None
        whole = sp.Tuple(*scores)
        data = [*whole.atoms(SampleSum), *(s for o in self.observations for s in o.symbols)]
        rows = [terms(score, *wanted, *data) for score in scores]
        atoms = list(sp.ordered(set().union(*rows) - set(wanted)))
        slopes, rest = (
            sp.ImmutableMatrix([[tidy(row.get(atom, sp.S.Zero)) for atom in part] for row in rows])
            for part in (wanted, atoms)
        )
        if sp.Tuple(*atoms).has(*wanted) or not all(slopes.diagonal()):
            return None
        if slopes.has(IndexSum) and slopes.rows > _LARGEST_WRITTEN_OUT:
            weights = _by_linear_algebra(-slopes, rest, self.unknowns)
        elif vanishes(slopes.det(method="berkowitz")) or (inverted := inverse(-slopes)) is None:
            return None
        else:
            weights = product(inverted, rest)
        estimates = (weights * sp.Matrix(len(atoms), 1, atoms)).as_immutable()
        return None if estimates.has(*self.unknowns) else dict(zip(wanted, estimates, strict=True))

    def _solve_around(self, symbol: sp.Symbol) -> Solution | None:
        """For the unknowns that this one's equation involves, after dropping common factors."""
        group, equations = [symbol], []
        for member in group:
            equations.append(_numerator(self.scores[member], self.unknowns))
            group += [p for p in self.unknowns if p not in group and equations[-1].has(p)]
        sums = {node: sp.Dummy(real=True) for node in sp.Tuple(*equations).atoms(*_SUMS)}
        if any(node.has(*group) for node in sums):
            return None
        free = {p: sp.Dummy(real=True) for p in group}
        back = {dummy: node for node, dummy in (sums | free).items()}
        found = _candidates(
            [e.xreplace(sums).xreplace(free) for e in equations], list(free.values())
        )
        options = [
            {back[p]: value.xreplace(back) for p, value in option.items()} for option in found
        ]
        options = [
            o for o in options if len(o) == len(group) and not sp.Tuple(*o.values()).has(*group)
        ]
        # Roots come as a pair of signs where the parameter is a scale.
        sizes = [{p: sp.Abs(v) if p.is_positive else v for p, v in o.items()} for o in options]
        best = next((option for option in options + sizes if self._is_peak(option, options)), None)
        return best and {p: tidy(value) for p, value in best.items()}

    def _is_peak(self, option: Solution, roots: Sequence[Solution]) -> bool:
        """For data of every size it must be a maximum, and the only root that is admissible."""
        log_density = sp.Add(*(observation.log_density for observation in self.observations))
        # sympy would work a constant such as binomial(10**9, x) out exactly.
        log_density = log_density.as_independent(*option, as_Add=True)[1]
        demands = [c for o in self.observations for c, _ in o.constraints if c.has(*option)]
        seen = False
        for point in self._trials(option, sp.Tuple(log_density, *self.scores.values())):
            allowed = sp.And(*demands).xreplace(point)
            mine, *others = (_admissible(root, point, allowed) for root in (option, *roots))
            if any(other is not None and not _coincide(mine, other) for other in others):
                return False
            if mine is None:
                # With no real root the estimate is infinite, as log(x) is below zero.
                if self.everywhere or None not in (_number(v, point) for v in option.values()):
                    return False
                continue
            level = log_density.xreplace(point)
            # A root at zero whatever the data is a point of symmetry, which nudges cannot test.
            if (height := _number(level, mine)) is None or not all(option.values()):
                return False
            for p, factor in itertools.product(mine, _NUDGES):
                nudged = _admissible({**mine, p: mine[p] * factor}, point, allowed)
                other = nudged and _number(level, nudged)
                if other is not None and other > height + _ROUNDING * (1 + abs(height)):
                    return False
            seen = True
        return seen

    def _trials(self, solved: Solution, used: sp.Basic) -> Iterator[Point]:
        """Made-up values for the data, their sums and every symbol that is not solved for."""
        generator = random.Random(0)
        entries = list(sp.ordered(used.atoms(sp.Indexed)))
        arrays = {entry.base.label for entry in entries}
        inputs = set().union(*(o.inputs for o in self.observations)) - {*solved, *arrays, *entries}
        for exponent in _EXPONENTS:
            point = {s: _constant(s, generator) for s in sorted(inputs, key=str)}
            members = [
                {entry: _constant(entry, generator) for entry in entries} for _ in range(_COPIES)
            ]
            point |= members[0]
            for observation in self.observations:
                if isinstance(law := observation.single, Scalar):
                    law = law.xreplace(point)
                copies = [_anywhere(law, exponent, generator) for _ in range(_COPIES)]
                if isinstance(observation, Repeated):
                    for k, (copy, member) in enumerate(zip(copies, members, strict=True)):
                        copy |= member | {observation.index: sp.Integer(k)}
                    if table := categories(observation):  # each occurs, some often
                        often = ([value] * generator.choice((1, 2, 9)) for value, _ in table)
                        copies = [{law.symbols[0]: value} for run in often for value in run]
                    for node in sp.ordered(_sums_over(observation, used)):
                        mean = sum(node.args[0].xreplace(copy) for copy in copies) / len(copies)
                        point[node] = (observation.size * mean).xreplace(point)
                else:
                    point |= copies[0]
            yield point


def _sums_over(sample: Repeated, expr: sp.Basic) -> set[sp.Expr]:
    known = (node for node in expr.atoms(IndexSum) if node.index == sample.index)
    return sums_of(sample, expr) | {node for node in known if node.size == sample.size}


def _by_linear_algebra(gram: sp.Matrix, rest: sp.Matrix, unknowns: Sequence[sp.Symbol]) -> Any:
    """`inv(gram) rest`, without the noise level that both sides share."""
    level = constant_factor(gram[0], unknowns)[1]
    gram, rest, unit = gram / level, rest / level, sp.eye(gram.rows)
    inverted = symmetric(gram.rows, lambda i, j: inverse_form(gram, unit[:, i], unit[:, j]))
    return inverted * rest


def _number(expr: sp.Expr, point: Point) -> sp.Expr | None:
    """A finite real value, or None."""
    try:
        real, imaginary = expr.xreplace(point).evalf(_DIGITS).as_real_imag()
    except (ArithmeticError, TypeError, ValueError):
        return None
    finite = real.is_Number and real.is_finite and imaginary.is_Number and imaginary.is_finite
    return real if finite and abs(imaginary) <= _ROUNDING * abs(real) else None


def _admissible(root: Solution, point: Point, allowed: Boolean) -> Solution | None:
    values = {p: _number(value, point) for p, value in root.items()}
    wrong = (v is None or (p.is_positive and v <= 0) for p, v in values.items())
    return None if any(wrong) or allowed.xreplace(values) is sp.false else values


def _coincide(one: Solution | None, other: Solution) -> bool:
    return one is not None and all(abs(v - other[p]) <= _ROUNDING * abs(v) for p, v in one.items())


def _constant(symbol: sp.Symbol, generator: random.Random) -> sp.Expr:
    if symbol.is_integer:
        size = sp.Integer(2 * generator.randint(3, 9) + bool(symbol.is_odd))
    else:
        size = sp.Float(generator.uniform(0.2, 0.8), _DIGITS)
    return -size if symbol.is_nonpositive else size


def _anywhere(law: Observation, exponent: int, generator: random.Random) -> Point:
    """A value of about that order of magnitude, or that near to an end."""

    def step(signed: bool = False) -> sp.Expr:
        size = sp.Float(generator.uniform(0.3, 3), _DIGITS) * sp.Integer(10) ** exponent
        return size * generator.choice((-1, 1)) if signed else size

    if not isinstance(law, Scalar) or (law.lo.is_infinite and law.hi.is_infinite):
        return {symbol: step(signed=True) for symbol in law.symbols}
    if len(law.table) > 2:
        return {law.symbol: law.table[1][0]}
    if law.lo.is_finite and law.hi.is_finite:
        return {law.symbol: law.lo + (law.hi - law.lo) / (1 + step())}
    return {law.symbol: law.lo + step() if law.lo.is_finite else law.hi - step()}


def _numerator(score: sp.Expr, unknowns: Sequence[sp.Symbol]) -> sp.Expr:
    top = sp.factor_terms(sp.together(score).as_numer_denom()[0])
    return sp.Mul(*(f for f in sp.Mul.make_args(top) if f.has(*unknowns) and not f.is_positive))


def _candidates(equations: Sequence[sp.Expr], unknowns: Sequence[sp.Symbol]) -> list[Solution]:
    if len(unknowns) == 1 and (kinks := switches(equations[0], unknowns[0])):
        # The peak is sure to be at a kink only if the likelihood is straight between them.
        cases = smooth_cases(sp.Tuple(*equations), unknowns[0])
        if len(kinks) > 1 or any(case.has(*unknowns) for _, case in cases):
            return []
        return [{unknowns[0]: root} for root in linear_roots(kinks, unknowns[0])]
    # With more of these, sympy takes long to fail, or finds only some of the roots.
    nodes = sp.Tuple(*equations).atoms(sp.Function, sp.Pow)
    if sum(node.has(*unknowns) and not (node.is_Pow and node.exp.is_Integer) for node in nodes) > 4:
        return []
    try:
        return sp.solve(equations, unknowns, dict=True, simplify=False, check=False)
    except NotImplementedError:
        return []
