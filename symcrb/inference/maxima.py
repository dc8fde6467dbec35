"""The maximum of the likelihood of observed data, by the searches that sampling uses on draws.

Those are tuned on a pilot and its true values. Here a rough fit to the data stands in for the
truth, and the pilot is drawn from that.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError
from symcrb.model.criterion import InformationCriterion
from symcrb.model.model import Model
from symcrb.model.observation import Observation
from symcrb.model.selection import Support
from symcrb.moments.criterion import selector_of
from symcrb.moments.estimates import selected_laws
from symcrb.moments.sampling.declared.expressions import Batch, count_of, null_key, rows_of
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.pilot_fit import PilotFit
from symcrb.moments.sampling.maxima.search import Maximiser

_NUDGE, _POLISHES = 1e-3, 2  # in standard deviations; Newton steps
_DRAWS = 15
_ALIKE = 1e3  # standard deviations from the pilot's fit, within which its scales will do


@np.errstate(all="ignore")
def maxima(likelihood: Likelihood, laws: Sequence[Observation], batch: Batch) -> np.ndarray:
    """(n, unknowns), for a likelihood of these laws. The constants must have one value."""
    data, count, ranges = likelihood.data(batch), count_of(batch), likelihood.limits.at(batch)
    first, free = rows_of(data, np.arange(1)), np.ones((count, len(likelihood.unknowns)), bool)
    rough = PilotFit.of(likelihood.guide, first, ranges, 2)
    search = Maximiser(likelihood, rough, None, False)
    if rough.multimodal:
        fitted = dict(zip(likelihood.unknowns, map(np.asarray, rough.chart.origin), strict=True))
        try:
            pilot = likelihood.data(with_draws(laws, {**batch, **fitted}))
        except AccuracyError:
            raise AccuracyError(
                "the likelihood has several peaks, and the one that was found is too narrow for "
                "float64. Give a range with MSL(within={parameter: (low, high)})"
            ) from None
        search = Maximiser.tuned(likelihood, pilot, ranges, False, True)
    search.audit(first, free[:1], rough.chart.origin)
    chart, ranges = search.pilot_fit.chart, search.pilot_fit.ranges
    # The peaks of one data set say nothing of where another's lie.
    shared = np.arange(1 if search.lattice else count)
    found, own = np.full(free.shape, np.nan), rows_of(data, shared)
    found[shared] = _polished(search, own, search(own, free[shared]).values)
    if search.lattice:
        centred = ranges.cyclic & np.isinf(ranges.lo) & np.isinf(ranges.hi)
        found[0] = ranges.folded(found[0])
        found[0] = np.where(centred, ranges.wrapped(found[0]), found[0])
    apart = ~(np.abs(chart.points(found)) < _ALIKE).all(axis=1)
    for row in np.flatnonzero(apart[1:]) + 1:
        found[row] = maxima(likelihood, laws, rows_of(batch, np.array([row])))[0]
    return found


def with_draws(laws: Sequence[Observation], fitted: Batch) -> dict[sp.Symbol, np.ndarray]:
    """The first data set, and then draws from its fit. Between them they show every peak."""
    pilot, generator = rows_of(fitted, np.arange(1)), np.random.default_rng(0)
    constants = {symbol: value for symbol, value in fitted.items() if not value.ndim}
    for law in laws:
        shape = _DRAWS, fitted[law.symbols[0]].shape[1]
        drawn = np.moveaxis(ObservationSampler(law).sampler(constants)(generator, shape), -1, 0)
        pilot |= {s: np.r_[pilot[s], more] for s, more in zip(law.symbols, drawn, strict=True)}
    return {s: a for s, a in pilot.items() if not a.ndim or len(a) > 1}


def _polished(search: Maximiser, data: Batch, values: np.ndarray) -> np.ndarray:
    """By the slope alone, which has twice the digits of the height about a maximum."""
    likelihood, chart = search.likelihood, search.pilot_fit.chart

    def slope(steps: np.ndarray) -> np.ndarray:
        at = chart.values(chart.points(values) + steps)
        stretch = chart.units * np.where(chart.logarithmic, at, 1.0)
        return likelihood.slope(data, at) @ chart.directions.T * stretch

    for _ in range(0 if likelihood.has_kinks else _POLISHES):
        nudges = _NUDGE * np.eye(values.shape[1])
        bends = np.stack([slope(-nudge) - slope(nudge) for nudge in nudges], 1) / (2 * _NUDGE)
        inverses = np.linalg.pinv(np.nan_to_num(bends, posinf=0, neginf=0))
        steps = np.einsum("nij,nj->ni", inverses, slope(0 * nudges[0]))
        near = (np.abs(steps) < _NUDGE).all(axis=1, keepdims=True)
        values = np.where(near, chart.moved(values, np.where(near, steps, 0)), values)
    return values


@np.errstate(all="ignore")
def with_rough_fit(model: Model, support: Support, batch: Batch) -> dict[sp.Symbol, np.ndarray]:
    """With a value for every parameter: the first data set's fit, in this model."""
    values = {p: batch[null_key(p)] for p in model.params} | dict.fromkeys(model.nuisance, 1.0)
    if (likelihood := _likelihood(model, support)) is not None:
        data = likelihood.data(rows_of(batch, np.arange(1)))
        origin = PilotFit.of(likelihood, data, likelihood.limits.at(batch), 1).chart.origin
        values |= dict(zip(likelihood.unknowns, origin, strict=True))
    return {**batch, **{symbol: np.asarray(value) for symbol, value in values.items()}}


@lru_cache(maxsize=16)
def _likelihood(model: Model, support: Support) -> Likelihood | None:
    laws = selected_laws(model, support)
    present = set().union(*(law.inputs for law in laws))
    unknowns = [p for p in (*(model.params[m] for m in support), *model.nuisance) if p in present]
    return Likelihood.of(laws, unknowns, len(unknowns), {}) if unknowns else None


_selector = lru_cache(16)(selector_of)


def winners(
    criterion: InformationCriterion, laws: Sequence[ObservationSampler], batch: Batch
) -> np.ndarray:
    """(n, M): what a criterion selects, if its regions have no formula."""
    largest, count = max(criterion.supports, key=len), count_of(batch)
    fitted = with_rough_fit(criterion.model, largest, batch)
    pilot = cache(partial(with_draws, selected_laws(criterion.model, largest), fitted))
    selector = _selector(criterion, (), False).prepared(laws, pilot)
    searches = (getattr(each, "search", None) for each in getattr(selector, "searches", ()))
    if count == 1 or not any(search and search.lattice for search in searches):
        return selector.select(fitted)
    return np.vstack([winners(criterion, laws, rows_of(batch, row)) for row in np.c_[:count]])


def require_unique(values: np.ndarray, params: Sequence[sp.Symbol]) -> np.ndarray:
    for position in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
        raise AccuracyError(
            f"the likelihood has no one maximum in {params[position]}: in the selected model its "
            "column is zero, or a combination of the others"
        )
    return values
