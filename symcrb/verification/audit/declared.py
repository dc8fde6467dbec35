"""A general problem: one scalar observation is integrated or summed, and any other is sampled."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.errors import NoFormulaError
from symcrb.estimators.formulas import FormulaEstimator
from symcrb.model import Sample
from symcrb.model.functions import BatchFunction
from symcrb.moments.estimates import Estimator
from symcrb.verification.audit.arrays import evaluator
from symcrb.verification.audit.laws import Sampler, ScalarLaw, VectorLaw
from symcrb.verification.audit.moments import cell_weights
from symcrb.verification.audit.subject import (
    MOST_NUMBERS,
    QUICK,
    Subject,
    Support,
    Unauditable,
    Values,
    WeightedDraws,
    uniforms,
)
from symcrb.verification.audit.thresholds import placed

_PANELS = 100
_NEGLIGIBLE_IF_QUICK = 1e-7
_PILOT_DRAWS = 128


class Declared(Subject):
    """It reads the observations and the regions as the user wrote them."""

    def __init__(self, problem: Any, estimator: Estimator | None) -> None:
        self.source, model = problem.source, problem.source.model
        observations, regions = self.source.as_written
        self.problem, self.regions, self.estimator, self.notes = problem, regions, estimator, []
        self.size, self.true = len(problem.params), model.true
        self.unknowns = [symbol.name for symbol in model.unknowns]
        self.selector = (
            np.array([[p.name == u for u in self.unknowns] for p in problem.params]) * 1.0
        )
        self.selects = len(regions) != 1
        self.has_formulas = self.source.function is None
        self.null = {symbol.name: 0.0 for symbol in model.null}
        self.names = problem.bound(estimator).names
        self.symbols = self._symbols()
        if isinstance(observations, RandomSymbol | Sample) or hasattr(observations, "cov"):
            observations = [observations]
        self.counts = [o.n if isinstance(o, Sample) else sp.S.One for o in observations]
        self.laws = [self._law(*pair) for pair in zip(observations, model.free, strict=True)]
        self.is_integrated = len(self.laws) == 1 and isinstance(observations[0], RandomSymbol)
        self.formulas = cache(self._formulas)
        tests = sp.ordered(sp.Tuple(*regions.values()).atoms(sp.Rel))
        self.margins = [test.lhs - test.rhs for test in tests]
        self.law_parts = [expr for law in self.laws for expr in law.exprs]
        self.declared = [*(arg for law in self.laws for arg in law.declared), *self.margins]
        self.whole = self._whole()
        self.in_laws = {symbol.name for symbol in model.inputs}

    def _symbols(self) -> dict[str, sp.Symbol]:
        twins = self.names.twins
        self.originals = {symbol.name: symbol for symbol in twins}
        optional = self.optional(self.source.function)
        return {t.name: t for t in twins.values() if t.name not in {*self.null, *optional}}

    def _law(self, observation: Any, as_read: Any) -> ScalarLaw | VectorLaw:
        variable = observation.rv if isinstance(observation, Sample) else observation
        if isinstance(variable, RandomSymbol):
            return ScalarLaw(variable, getattr(as_read, "copy", as_read), self.unknowns)
        return VectorLaw(variable, self.unknowns)

    def truth(self, values: Values) -> np.ndarray:
        return np.array([(values | self.null)[p.name] for p in self.problem.params])

    def _whole(self) -> set[str]:
        """A symbol may need to be whole without being declared so, as a binomial's n does."""
        demands = sp.Tuple(*(c for o in self.source.model.free for c, _ in o.constraints))
        floored = {symbol.name for call in demands.atoms(sp.floor) for symbol in call.free_symbols}
        return {n for n, symbol in self.symbols.items() if symbol.is_integer or n in floored}

    def completed(self, values: Values, fixed: set[str], seed: int) -> Values:
        """A constant that only the rule holds moves, if its comparison comes out all one way."""
        movable = set(self.symbols) - fixed - self.in_laws
        margins = [m for m in self.margins if any(s.name in movable for s in m.free_symbols)]
        observed = _with_parts(self._few(values)[0]) if margins else {}
        for margin in margins:
            share = np.mean(np.real(evaluator(values | self.null | observed)(margin)) > 0)
            for name in sorted(movable & {symbol.name for symbol in margin.free_symbols}):
                if 0.1 < share < 0.9:
                    break
                if value := placed(margin, self.symbols[name], values | self.null, observed):
                    values, share = (
                        values | {name: round(value) if name in self.whole else value},
                        0.5,
                    )
                    movable.remove(name)
        return values

    def pilot(self, values: Values) -> WeightedDraws:
        observed, scores = self._few(values)
        values = values | self.null
        value, shape = evaluator(values | _with_parts(observed)), (len(scores), 1)
        margins = [np.broadcast_to(np.real(value(margin)), shape) for margin in self.margins]
        draws = self._judged(values, observed, scores)
        return draws._replace(margins=np.hstack(margins) if margins else None)

    def _few(self, values: Values) -> tuple[dict[str, np.ndarray], np.ndarray]:
        self.source.bind(values, self.names)
        draw, width = self._sampler(values | self.null, is_rough=True)
        if width * _PILOT_DRAWS > MOST_NUMBERS:
            raise Unauditable(f"one draw needs {width:,} numbers, which is too many to sample")
        return draw(np.random.default_rng(0).uniform(1e-9, 1, (_PILOT_DRAWS, width)))

    def draws(self, values: Values, seed: int, effort: float) -> Iterator[WeightedDraws]:
        self.source.bind(values, self.names)
        values = values | self.null
        return (
            self._integrated(values, effort)
            if self.is_integrated
            else self._sampled(values, seed, effort)
        )

    def _integrated(self, values: Values, effort: float) -> Iterator[WeightedDraws]:
        (law,) = self.laws
        assert isinstance(law, ScalarLaw)
        regions = sp.Tuple(*self.regions.values())
        # Each part of a region changes sides at places of its own, even if the whole is narrow.
        bases = [p.base for p in regions.atoms(sp.Pow)] + [a.args[0] for a in regions.atoms(sp.Abs)]
        parts = [*regions.atoms(sp.Rel), *(sp.Gt(base, 0, evaluate=False) for base in bases)]

        def at(x: np.ndarray) -> WeightedDraws:
            density, scores = law.density(values, x), law.columns(law.score, values, x)
            live = (density > 0) & np.isfinite(scores).all(axis=1)
            inside = np.where(live, x, x[live][0] if live.any() else x)  # rules see valid data only
            draws = self._judged(
                values, {law.name: inside[:, None]}, np.nan_to_num(scores) * live[:, None]
            )
            return draws._replace(places=x, densities=density * live)

        def probe(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            draws = at(x)
            moved = np.hstack(
                [draws.scores, *([] if draws.estimates is None else [draws.estimates])]
            )
            heights = draws.densities * (1 + np.log1p(np.square(moved + 0.3)).sum(axis=1))
            flags = law.columns([sp.true, *parts], values, x)
            return np.nan_to_num(heights, posinf=0), np.hstack([flags, draws.selected])

        negligible = _NEGLIGIBLE_IF_QUICK * (effort <= QUICK)
        places, fine, coarse = law.rule(values, probe, int(_PANELS * effort**2) + 1, negligible)
        draws = at(places)._replace(
            blur=_blur(places[np.cumsum(fine).searchsorted([0.1, 0.9]), None])
        )
        if (curvature := law.curvature()) is not None:
            draws = draws._replace(curvatures=law.columns(curvature, values, places))
        return iter([draws._replace(weights=fine), draws._replace(weights=coarse)])

    def _sampled(self, values: Values, seed: int, effort: float) -> Iterator[WeightedDraws]:
        draw, width = self._sampler(values, is_rough=False)
        blur = None
        for uniform in uniforms(width, seed, effort, width):
            observed, scores = draw(uniform)
            blur = blur or max(_blur(x[:_PILOT_DRAWS]) for x in observed.values())
            yield self._judged(values, observed, scores)._replace(blur=blur)

    def _sampler(self, values: Values, is_rough: bool) -> tuple[Sampler, int]:
        """For all of the observations, and how many uniform numbers one draw takes."""
        copies = [round(float(evaluator(values)(count))) for count in self.counts]
        widths = [n * law.dimensions for n, law in zip(copies, self.laws, strict=True)]
        samplers = [law.sampler(values, is_rough) for law in self.laws]

        def draw(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            blocks = np.split(uniform, np.cumsum(widths)[:-1], axis=1)
            observed, scores = dict[str, np.ndarray](), np.zeros((len(uniform), len(self.unknowns)))
            for sampler, block, n in zip(samplers, blocks, copies, strict=True):
                drawn, score = sampler(block.reshape(len(block), n, -1))
                observed, scores = observed | drawn, scores + score
            return observed, scores

        return draw, sum(widths)

    def _judged(
        self, values: Values, observed: dict[str, np.ndarray], scores: np.ndarray
    ) -> WeightedDraws:
        count = len(scores)
        value = evaluator(values | _with_parts(observed))

        def column(expr: Any) -> np.ndarray:
            return np.broadcast_to(np.real(value(sp.sympify(expr))), (count, 1))[:, 0]

        def rows() -> np.ndarray:
            blocks = (
                np.stack([observed[name] for name in law.names], axis=-1) for law in self.laws
            )
            return np.hstack([block.reshape(count, -1) for block in blocks])

        selected = np.zeros((count, self.size), bool)
        if (rule := self.source.function) is not None:
            selected = BatchFunction(rule, "rule", values, self.size).select(rows())
        for support, region in reversed(list(self.regions.items())):
            selected[column(region).astype(bool)] = np.isin(range(self.size), support)

        draws = WeightedDraws(np.full(count, 1 / count), selected, scores, None)
        estimates = None if self.estimator is None else np.zeros(selected.shape)
        if self.estimator and self.estimator.function:
            function = BatchFunction(self.estimator.function, "estimator", values, self.size)
            estimates = function.estimate(rows(), selected, False)
        elif estimates is not None:
            for support in cell_weights(draws):
                members = (selected == np.isin(range(self.size), support)).all(axis=1)
                for m, formula in self.formulas(support).items():
                    estimates[members, m] = column(formula)[members]
        return draws._replace(estimates=estimates)

    def _formulas(self, support: Support) -> Mapping[int, sp.Expr]:
        if not support:
            return {}
        if isinstance(
            self.estimator, FormulaEstimator
        ):  # as written, and not as the library reads them
            return self.estimator.of(support, self.problem.params)
        try:  # the moments of the library's solution are checked, but not the solution itself
            column = self.source.region(support).estimates(self.estimator).column
        except NoFormulaError as reason:
            raise Unauditable(f"{reason}: check without this estimator") from None
        return {position: column[position] for position in support}


def _with_parts(observed: Values) -> Values:
    parts = (("re", np.real), ("im", np.imag))
    return observed | {f"{p}({n})": part(x) for n, x in observed.items() for p, part in parts}


def _blur(x: np.ndarray) -> float:
    """A count that hardly varies is exact, and not blurred."""
    spread = np.std(x)
    is_count = not spread and x.flat[0].real % 1 == 0 and abs(x.flat[0]) < 1e9
    return 0.0 if is_count else float(np.spacing(np.median(np.abs(x))) / spread)
