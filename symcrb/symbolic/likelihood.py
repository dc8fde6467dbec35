"""Solve the likelihood equations of a selected model."""

from collections.abc import Iterator, Sequence
from itertools import islice

import sympy as sp

from symcrb.algebra.kinks import switches
from symcrb.algebra.matrices import inverse, product
from symcrb.algebra.probe import Point, points, value_at, vanishes
from symcrb.algebra.terms import polynomial, terms, tidy
from symcrb.deadline import within
from symcrb.errors import NoFormulaError
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.symbolic.quadratic import degree

_SECONDS = 10.0
Solution = dict[sp.Symbol, sp.Expr]


def maximum_likelihood(
    observations: Sequence[Observation],
    wanted: Sequence[sp.Symbol],
    others: Sequence[sp.Symbol] = (),
) -> Solution:
    """The estimates of `wanted`, with `others` unknown too. Each is checked to be a maximum."""
    telling = [o for o in observations if o.inputs.intersection([*wanted, *others])]
    found = within(_SECONDS, lambda: _Likelihood(telling, [*wanted, *others]).solve(wanted))
    if found is None:
        raise NoFormulaError(
            f"the likelihood equations for {', '.join(map(str, wanted))} have no single solution "
            "in closed form. Give the estimator as an expression or as a function"
        )
    return found


class _Likelihood:
    def __init__(self, observations: Sequence[Observation], unknowns: Sequence[sp.Symbol]) -> None:
        self.observations, self.unknowns = observations, unknowns
        self.scores = {p: sp.Add(*(o.score(p) for o in observations)) for p in unknowns}

    def solve(self, wanted: Sequence[sp.Symbol]) -> Solution | None:
        solution = self._least_squares(wanted) or {}
        for symbol in wanted:
            if symbol not in solution:
                if (part := self._solve_around(symbol)) is None:
                    return None
                solution |= part
        return {symbol: solution[symbol] for symbol in wanted}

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
        if (
            sp.Tuple(*atoms).has(*wanted)
            or not all(slopes.diagonal())
            or vanishes(slopes.det(method="berkowitz"))
        ):
            return None
        if (inverted := inverse(-slopes)) is None:
            return None
        weights = product(inverted, rest)
        estimates = (weights * sp.Matrix(len(atoms), 1, atoms)).as_immutable()
        return None if estimates.has(*self.unknowns) else dict(zip(wanted, estimates, strict=True))

    def _solve_around(self, symbol: sp.Symbol) -> Solution | None:
        """For the unknowns that this one's equation involves, after dropping common factors."""
        group, equations = [symbol], []
        for member in group:
            equations.append(_numerator(self.scores[member], self.unknowns))
            group += [p for p in self.unknowns if p not in group and equations[-1].has(p)]
        sums = {node: sp.Dummy(real=True) for node in sp.Tuple(*equations).atoms(SampleSum)}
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
        options += [{p: sp.Abs(v) if p.is_positive else v for p, v in o.items()} for o in options]
        best = next((option for option in options if self._is_maximum(option, options)), None)
        return best and {p: tidy(value) for p, value in best.items()}

    def _is_maximum(self, option: Solution, rivals: Sequence[Solution]) -> bool:
        log_density = sp.Add(*(observation.log_density for observation in self.observations))
        seen = 0
        for data, point in islice(self._data(), 8):

            def level(at: Solution, data: Point = data, point: Point = point) -> sp.Expr | None:
                values = {p: value_at(v.xreplace(data), point) for p, v in at.items()}
                if any(
                    v is None or not v.is_real or (p.is_positive and v < 0)
                    for p, v in values.items()
                ):
                    return None
                value = value_at(log_density.xreplace(data), point | values)
                return value if value is not None and value.is_real else None

            levels = [level(rival) for rival in rivals]
            if all(value is None for value in levels):
                continue  # the maximum is on a boundary here
            steps = (
                (p, sp.Rational(fiftieths, 50)) for p in option for fiftieths in (1, -1, 50, -25)
            )
            levels += [level({**option, p: option[p] * (1 + step)}) for p, step in steps]
            mine = level(option)
            if mine is None or any(other is not None and other > mine + 1e-20 for other in levels):
                return False
            seen += 1
        return seen > 0

    def _data(self) -> Iterator[tuple[Point, Point]]:
        """Made-up data, as expressions, and values for the symbols in them."""
        data: Point = {}
        for observation in self.observations:
            copies = [_anywhere(observation.single) for _ in range(3)]
            if isinstance(observation, Repeated):
                for node in observation.log_density.atoms(SampleSum):
                    data[node] = observation.size * sum(node.body.xreplace(c) for c in copies) / 3
            else:
                data |= copies[0]
        symbols = sp.Tuple(*data.values()).free_symbols.union(
            *(o.inputs for o in self.observations)
        )
        return ((data, point) for point in points(symbols))


def _anywhere(observation: Observation) -> Point:
    if not isinstance(observation, Scalar):
        return {symbol: sp.Dummy(real=True) for symbol in observation.symbols}
    lo, hi = observation.lo, observation.hi
    step = sp.Dummy(positive=True)
    if observation.table and len(observation.table) > 2:
        return {observation.symbol: observation.table[1][0]}
    if lo.is_finite and hi.is_finite:
        return {observation.symbol: lo + (hi - lo) * step / (1 + step)}
    return {
        observation.symbol: lo + step
        if lo.is_finite
        else hi - step
        if hi.is_finite
        else sp.Dummy(real=True)
    }


def _numerator(score: sp.Expr, unknowns: Sequence[sp.Symbol]) -> sp.Expr:
    top = sp.factor_terms(sp.together(score).as_numer_denom()[0])
    return sp.Mul(*(f for f in sp.Mul.make_args(top) if f.has(*unknowns) and not f.is_positive))


def _candidates(equations: Sequence[sp.Expr], unknowns: Sequence[sp.Symbol]) -> list[Solution]:
    if len(unknowns) == 1 and (kinks := switches(equations[0], unknowns[0])):
        lines = [polynomial(kink, unknowns[0]) for kink in kinks]
        return [{unknowns[0]: -line[0] / line[1]} for line in lines if line and len(line) == 2]
    try:
        return sp.solve(equations, unknowns, dict=True, simplify=False, check=False)
    except NotImplementedError:
        return []
