"""A general problem: one scalar observation is integrated or summed, and any other is sampled."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.compiler.kernels.arrays import boxed
from symcrb.compiler.kernels.binding import as_numbers, bind, is_complex, length_symbols
from symcrb.errors import NoFormulaError
from symcrb.estimators.arrays import array_constants, written_estimates
from symcrb.estimators.formulas import FormulaEstimator
from symcrb.model.functions import BatchFunction
from symcrb.model.sample import SampleSum
from symcrb.moments.estimates import Estimator
from symcrb.verification.audit.arrays import evaluator
from symcrb.verification.audit.criteria import NewtonFit, winners
from symcrb.verification.audit.drawn_arrays import drawn
from symcrb.verification.audit.laws import MultinomialLaw, Sampler, ScalarLaw, VectorLaw
from symcrb.verification.audit.moments import cell_weights
from symcrb.verification.audit.observations import Law, read_all, sampler_of
from symcrb.verification.audit.seen import PartlySeen, Scores, told_by_the_cell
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
_MEMBERS, _FITTED_MEMBERS = 8, 20  # of an indexed sample, if its size is not given
_COST_OF_A_FIT = 4  # in draws


class Declared(Subject):
    """It reads the observations and the regions as the user wrote them."""

    def __init__(self, problem: Any, estimator: Estimator | None) -> None:
        self.source, model = problem.source, problem.source.model
        self.problem, self.estimator, self.notes = problem, estimator, []
        self.regions, self._fitted = self.source.written_cells, set[str]()
        self.size, self.true = len(problem.params), model.true
        self.unknowns = [symbol.name for symbol in model.unknowns]
        self.selector = (
            np.array([[p.name == u for u in self.unknowns] for p in problem.params]) * 1.0
        )
        self.selects = len(self.regions or list(self.source.candidates())) != 1
        self.has_formulas = self.source.function is None
        self.null = {symbol.name: value for symbol, value in model.null.items()}
        self.names = problem.bound(estimator).names
        seen, hidden = map(_listed, (self.source.as_written[0], self.source.written_hidden))
        everything = read_all(seen + hidden, model.observations, self.unknowns)
        self.seen, self.hidden = everything[: len(seen)], everything[len(seen) :]
        self.laws = [each.law for each in everything]
        self.telling = [each.law for each in self.hidden if self._has_unknowns(each.law)]
        if self.telling and (len(hidden) > 1 or type(hidden[0]) is not RandomSymbol):
            raise Unauditable(
                "where a hidden law has a parameter, the audit takes one variable only"
            )
        self.is_seen_whole = not any(isinstance(law, PartlySeen) for law in self.laws)
        self.is_integrated = len(everything) == 1 and not (
            everything[0].is_sample
            or isinstance(self.laws[0], VectorLaw | MultinomialLaw)
            or self.source.criterion
        )
        regions = [region for _, region in self.regions]
        self.arrays = array_constants(self.source, estimator)
        self.symbols = self._symbols()
        sizes = (s.name for each in everything if each.index_name for s in each.size.free_symbols)
        self.counts = dict.fromkeys(sizes, _FITTED_MEMBERS if self.source.criterion else _MEMBERS)
        self.formulas, self.cells = cache(self._formulas), cache(self._cells)  # type: ignore[method-assign]
        tests = sp.ordered(sp.Tuple(*regions).atoms(sp.Rel))
        self.margins = [test.lhs - test.rhs for test in tests if _is_outermost(test, regions)]
        self.law_parts = [
            e
            for each in everything
            if not each.index_name
            for e in each.law.exprs
            if not e.has(sp.Indexed, sp.MatrixSymbol)
        ]
        self.declared = [*(arg for law in self.laws for arg in law.declared), *self.margins]
        self.whole = self._whole()
        self.in_laws = {symbol.name for symbol in model.inputs}

    def _symbols(self) -> dict[str, sp.Symbol]:
        twins = self.names.twins
        self.originals = {symbol.name: symbol for symbol in twins}
        optional = self.optional(self.source.function)
        return {
            t.name: t for t in twins.values() if t.name not in {*self.null, *optional, *self.arrays}
        }

    def _has_unknowns(self, law: Law) -> bool:
        return any(s.name in self.unknowns for s in sp.Tuple(*law.declared).free_symbols)

    def _cells(self, support: Support) -> list[Any]:
        shared = sum(own == support for own, _ in self.regions) > 1
        if not shared:
            return [self.problem.given(support)]
        return [cell for cell in self.problem.cells if cell.support == support]

    def read(self, given: Values) -> Values:
        """With the lengths of the arrays that are given."""
        for name, value in given.items():
            if name not in self.arrays:
                as_numbers(name, value, is_complex(self.symbols.get(name, sp.Symbol(name))))
        shapes = {name: shape for name, shape in self.arrays.items() if name in given}
        lengths = length_symbols(shapes)
        stated = {n: v for n, v in given.items() if n in shapes or n in set(map(str, lengths))}
        symbols = [sp.Symbol(name, complex=True) for name in shapes]
        found = bind([*symbols, *lengths], stated, arrays=shapes)
        return given | {symbol.name: found[symbol][()] for symbol in lengths}

    def with_arrays(self, values: Values) -> Values:
        missing = (name for name in self.arrays if name not in values)
        return values | {n: drawn(self.originals[n], self.arrays[n], values) for n in missing}

    def _everything(self, values: Values) -> Values:
        value = evaluator(values := self.with_arrays(values))
        return values | {name: float(value(null)) for name, null in self.null.items()}

    def truth(self, values: Values) -> np.ndarray:
        return np.array([self._everything(values)[p.name] for p in self.problem.params])

    def nulls(self, values: Values) -> np.ndarray:
        return np.array(list(map(evaluator(values), self.source.model.nulls.values())), float)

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
            share = np.mean(np.real(evaluator(self._everything(values) | observed)(margin)) > 0)
            for name in sorted(movable & {symbol.name for symbol in margin.free_symbols}):
                if 0.1 < share < 0.9:
                    break
                if value := placed(margin, self.symbols[name], self._everything(values), observed):
                    values, share = (
                        values | {name: round(value) if name in self.whole else value},
                        0.5,
                    )
                    movable.remove(name)
        return values

    def pilot(self, values: Values) -> WeightedDraws:
        observed, scores = self._few(values)
        values = self._everything(values)
        value, shape = evaluator(values | _with_parts(observed)), (len(scores), 1)
        margins = [np.broadcast_to(np.real(value(margin)), shape) for margin in self.margins]
        draws = self._judged(values, observed, scores)
        return draws._replace(margins=np.hstack(margins) if margins else None)

    def _few(self, values: Values) -> tuple[dict[str, np.ndarray], np.ndarray]:
        self._validate(self.with_arrays(values))
        draw, width = self._sampler(self._everything(values), is_rough=True)
        if width * _PILOT_DRAWS > MOST_NUMBERS:
            raise Unauditable(f"one draw needs {width:,} numbers, which is too many to sample")
        return draw(np.random.default_rng(0).uniform(1e-9, 1, (_PILOT_DRAWS, width)))

    def _validate(self, values: Values) -> None:
        self.source.bind(values, self.names, written=written_estimates(self.estimator))

    def draws(self, values: Values, seed: int, effort: float) -> Iterator[WeightedDraws]:
        self._validate(values)
        values = self._everything(values)
        for each in self.seen if effort > 1 else ():  # before a difference is blamed on the library
            if isinstance(law := getattr(each.law, "latent", each.law), ScalarLaw):
                law.require_steady(values | dict.fromkeys([each.index_name, *each.own], 0.0))
        return (
            self._integrated(values, effort)
            if self.is_integrated
            else self._sampled(values, seed, effort)
        )

    def _integrated(self, values: Values, effort: float) -> Iterator[WeightedDraws]:
        (seen,) = self.laws
        law = seen.latent if isinstance(seen, PartlySeen) else seen
        assert isinstance(law, ScalarLaw)
        regions = sp.Tuple(*(region for _, region in self.regions))
        # Each part of a region changes sides at places of its own, even if the whole is narrow.
        bases = [p.base for p in regions.atoms(sp.Pow)] + [a.args[0] for a in regions.atoms(sp.Abs)]
        parts = [*regions.atoms(sp.Rel), *(sp.Gt(base, 0, evaluate=False) for base in bases)]
        score: Scores = partial(law.columns, law.score, values)
        if isinstance(seen, PartlySeen):
            score, parts = seen.scorer(values, seen.seen), parts + seen.marks(seen.seen)

        def at(x: np.ndarray) -> WeightedDraws:
            density, scores = law.density(values, x), score(x)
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
        if law is seen and (curvature := law.curvature()) is not None:
            draws = draws._replace(curvatures=law.columns(curvature, values, places))
        return iter([draws._replace(weights=fine), draws._replace(weights=coarse)])

    def _sampled(self, values: Values, seed: int, effort: float) -> Iterator[WeightedDraws]:
        draw, width = self._sampler(values, is_rough=False)
        hidden = (law for law in self.telling if isinstance(law, ScalarLaw))
        told = {law.name: told_by_the_cell(law, values) for law in hidden}
        blur, fits = None, self.source.count if self.source.criterion else 0
        for uniform in uniforms(width, seed, effort, width * (1 + _COST_OF_A_FIT * fits)):
            observed, scores = draw(uniform)
            blur = blur or max(_blur(x[:_PILOT_DRAWS]) for x in observed.values())
            draws = self._judged(values, observed, scores)._replace(blur=blur)
            for name, tell in told.items():
                extra = tell(observed[name][:, 0], partial(self._cell_with, values, observed, name))
                draws = draws._replace(scores=draws.scores + extra, blind_scores=draws.scores)
            yield draws

    def _cell_with(
        self, values: Values, observed: Values, name: str, rows: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        """For some draws, with one variable changed."""
        changed = {each: column[rows] for each, column in observed.items()} | {name: x[:, None]}
        return self._cell(evaluator(values | _with_parts(changed)), len(rows))

    def _cell(self, value: Callable[[Any], Any], count: int) -> np.ndarray:
        """The position of the first region that holds."""
        holds = [np.broadcast_to(value(region), (count, 1)) for _, region in self.regions]
        return np.hstack(holds).argmax(axis=1)

    def _sampler(self, values: Values, is_rough: bool) -> tuple[Sampler, int]:
        """For all of the variables, and how many uniform numbers one draw takes."""
        sample, width = sampler_of(self.seen + self.hidden, values, is_rough)

        def draw(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            observed, scores = sample(uniform)
            total = np.zeros((len(uniform), max(each.shape[1] for each in scores)))
            for each in scores[: len(self.seen)]:
                total[:, : each.shape[1]] += each
            return observed, total

        return draw, width

    @cached_property
    def _fits(self) -> list[NewtonFit]:
        model, terms = self.source.model, []
        for each, as_read in zip(self.seen, model.free, strict=True):
            if isinstance(each.law, PartlySeen) or each.own:
                raise Unauditable(
                    "the audit fits no criterion to censored data, or to members' own unknowns"
                )
            demands = (
                c for c, _ in as_read.single.constraints if c.has(*model.params, *model.nuisance)
            )
            terms.append((each.law.log_density, sp.And(*demands), each.index_name))
        candidates = self.source.candidates()
        return [
            NewtonFit(terms, [*(model.params[m] for m in s), *model.nuisance]) for s in candidates
        ]

    def _by_criterion(self, values: Values, observed: Values) -> np.ndarray:
        """The position of the winner. N counts the samples' members, or else the entries."""
        sizes = [each.members(values) for each in self.seen]
        members = sum(n for n, each in zip(sizes, self.seen, strict=True) if each.is_sample)
        count = members or sum(len(each.law.names) for each in self.seen)
        nulls, value, fits = self.nulls(values), evaluator(values), []
        for fit, support in zip(self._fits, self.source.candidates(), strict=True):
            absent = {
                p.name: nulls[m] for m, p in enumerate(self.problem.params) if m not in support
            }
            fits.append(
                (fit, absent, float(value(self.source.criterion.penalty(count, len(support)))))
            )
        is_new = (
            repr(values) not in self._fitted and len(next(iter(observed.values()))) > _PILOT_DRAWS
        )
        found = winners(fits, values, observed, sizes, is_wary=is_new)
        self._fitted |= {repr(values)} if is_new else set()
        return found

    def _judged(
        self, values: Values, observed: dict[str, np.ndarray], scores: np.ndarray
    ) -> WeightedDraws:
        count = len(scores)
        value = evaluator(values | _with_parts(observed))

        def column(expr: Any) -> np.ndarray:
            return np.broadcast_to(np.real(value(sp.sympify(expr))), (count, 1))[:, 0]

        def rows() -> np.ndarray:
            blocks = []
            for each in self.seen:
                columns = [observed[name] for name in each.law.names]
                if isinstance(each.law, PartlySeen):
                    shown = evaluator(each.with_index(values) | observed)(each.law.seen)
                    columns = [np.broadcast_to(shown, columns[0].shape)]
                blocks.append(np.stack(columns, axis=-1).reshape(count, -1))
            return np.hstack(blocks)

        numbers = None
        if (rule := self.source.function) is not None:
            selected = BatchFunction(rule, "rule", self._boxed(values), self.size).select(rows())
        else:
            supports = [support for support, _ in self.regions] or list(self.source.candidates())
            cell = (
                self._cell(value, count) if self.regions else self._by_criterion(values, observed)
            )
            selected = np.array([np.isin(range(self.size), s) for s in supports])[cell]
            if len(set(supports)) < len(supports):
                numbers = np.array([supports[:i].count(s) for i, s in enumerate(supports)])[cell]

        scores, own = np.hsplit(scores, [len(self.unknowns)])
        draws = WeightedDraws(np.full(count, 1 / count), selected, scores, None, numbers=numbers)
        heights = partial(self._log_likelihood, observed)
        draws = draws._replace(own_scores=own if own.size else None, log_likelihood=heights)
        estimates = None if self.estimator is None else np.zeros(selected.shape)
        if self.estimator and self.estimator.function:
            function = BatchFunction(
                self.estimator.function, "estimator", self._boxed(values), self.size
            )
            estimates = function.estimate(rows(), selected, False)
        elif estimates is not None:
            for key in cell_weights(draws):
                members = draws.inside(key)
                for m, formula in self.formulas(key.support).items():
                    estimates[members, m] = column(formula)[members]
        return draws._replace(estimates=estimates)

    def _log_likelihood(self, observed: Values, values: Values) -> np.ndarray:
        if self.telling or any(isinstance(each.law, PartlySeen) or each.own for each in self.seen):
            raise Unauditable("the audit has no likelihood ratio for what is only partly seen")
        values, total = self._everything(values), np.zeros(())
        for each in self.seen:
            if isinstance(each.law, ScalarLaw | MultinomialLaw):
                value = evaluator(each.with_index(values) | observed)
                total = total + np.real(value(each.law.log_density)).sum(axis=1)
                continue
            assert isinstance(each.law, VectorLaw)
            x = np.stack([observed[name] for name in each.law.names], axis=-1)
            for k in range(x.shape[1]) if each.index_name else [slice(None)]:
                at = values | ({each.index_name: k} if each.index_name else {})
                total = total + each.law.heights(at, x[:, k]).reshape(len(x), -1).sum(axis=1)
        return total

    def _boxed(self, values: Values) -> Values:
        return values | {n: boxed(values[n], len(shape.axes)) for n, shape in self.arrays.items()}

    def _formulas(self, support: Support) -> Mapping[int, sp.Expr]:
        if not support:
            return {}
        if isinstance(
            self.estimator, FormulaEstimator
        ):  # as written, and not as the library reads them
            return self.estimator.of(support, self.problem.params)
        if len(self.cells(support)) > 1:
            raise Unauditable("cells that share a support need an estimator of your own")
        try:  # the moments of the library's solution are checked, but not the solution itself
            column = self.source.region(support).estimates(self.estimator).column
        except NoFormulaError as reason:
            raise Unauditable(f"{reason}: check without this estimator") from None
        return {position: column[position] for position in support}


def _listed(declared: Any) -> list[Any]:
    is_one = not isinstance(declared, Iterable) or hasattr(declared, "cov")
    return [declared] if is_one else list(declared)


def _is_outermost(test: sp.Rel, regions: list[sp.Basic]) -> bool:
    """A comparison inside a sum over a sample has a value for each member."""
    return not any(total.has(test) for total in sp.Tuple(*regions).atoms(SampleSum))


def _with_parts(observed: Values) -> Values:
    parts = (("re", np.real), ("im", np.imag))
    return observed | {f"{p}({n})": part(x) for n, x in observed.items() for p, part in parts}


def _blur(x: np.ndarray) -> float:
    """A count that hardly varies is exact, and not blurred."""
    spread = np.std(x)
    is_count = not spread and x.flat[0].real % 1 == 0 and abs(x.flat[0]) < 1e9
    return 0.0 if is_count else float(np.spacing(np.median(np.abs(x))) / spread)
