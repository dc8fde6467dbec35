"""Inference in one cell of a declared problem, by the best route that it allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.matrices import symmetric
from symcrb.compiler.kernels import symbols_of
from symcrb.deadline import kept
from symcrb.errors import AccuracyError, NoFormulaError, RegularityError
from symcrb.estimators import CML, MSL
from symcrb.inference.formulas import Conditional, held_still
from symcrb.inference.maxima import maxima, require_unique, with_rough_fit
from symcrb.inference.monotone import Axis, Monotone, Tails
from symcrb.inference.normal_shift import NormalShift
from symcrb.inference.observed import ObservedBatch, compiled, precise
from symcrb.inference.ordering import ordering_of
from symcrb.inference.pivot import APPROXIMATE, Pivot, Pivots, Wald
from symcrb.model.censored import Censored
from symcrb.model.gaussian import Gaussian
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.model.selection import Support
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import Estimates, Estimator, selected_laws
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.quadrature.special_points import nonzero, special_groups
from symcrb.moments.sampling.declared.centring import far_centre
from symcrb.moments.sampling.declared.estimators import Explicit
from symcrb.moments.sampling.declared.expressions import Batch, count_of
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.maxima.criterion import Regressed
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.piece import Maximised
from symcrb.moments.sampling.maxima.ranges import domain_of

_WALD_RTOL = 1e-5  # an approximate interval has no use for more digits
_MEMBER = sp.Symbol("the member", integer=True)
Route = Callable[[Batch, Any], Pivot]  # from a batch, and the range of the unknown in it
# Some places among the rows, their batch, and their CML of all the unknowns.
Maxima = Sequence[tuple[np.ndarray, Batch, np.ndarray]]


class DeclaredCell:
    """`event` is None if the rule has no formula. What is derived is kept, for any data."""

    def __init__(self, source: DeclaredSource, support: Support, event: Boolean | None) -> None:
        self.source, self.model, self.support, self.event = source, source.model, support, event
        self.laws = selected_laws(self.model, support)
        self.unknowns = (*(self.model.params[m] for m in support), *self.model.nuisance)
        self.estimates = kept(
            partial(Estimates, self.model, support=support, names=source.names, event=event), 16
        )
        self._piece, self._likelihood = kept(_piece, 16), kept(_likelihood, 16)
        self._route, self._ranges = kept(self._exact_route), cache(self._range_formulas)
        self._information, self._family = kept(self._derive_information), kept(self._derive_family)
        self._searched = WeakKeyDictionary[ObservedBatch, dict[bytes, Maxima]]()

    def _require_likelihood(self) -> None:
        if self.model.own:
            raise NoFormulaError(f"each member has an unknown of its own, {self.model.own[0]}")
        if self.source.moving:
            raise NoFormulaError("a likelihood is not maximised where its domain moves")

    def estimate(self, estimator: Estimator, data: ObservedBatch, rows: np.ndarray) -> np.ndarray:
        """(rows, selected)."""
        if estimator.is_derived:
            self._require_likelihood()
        found, size = np.zeros((len(rows), len(self.support))), len(self.support)
        if estimator == CML() and self.event is sp.true:
            estimator = MSL()
        if estimator == CML():
            for places, _, values in self._maxima(data, rows):
                found[places] = values[:, :size]
            return found
        estimates = self.estimates(estimator)
        piece = self._piece(estimates)
        if isinstance(piece, Regressed) and piece.regression() is None:
            piece = piece.otherwise()
        special = symbols_of(*estimates.provisos, *self.model.divisors)
        for places, batch in data.parts(rows, special if isinstance(piece, Explicit) else None):
            found[places] = self._by_piece(_pinned(estimates, batch), data, batch)
        return found

    def _by_piece(self, estimates: Estimates, data: ObservedBatch, batch: Batch) -> np.ndarray:
        piece, mask = self._piece(estimates), estimates.mask
        if isinstance(piece, Regressed):
            if regression := piece.regression():
                pilot = with_rough_fit(self.model, self.support, data.with_nulls(batch))
                if fitter := regression.at(pilot):
                    return require_unique(fitter(pilot, mask).values, self.model.params)[:, mask]
            piece = piece.otherwise()
        if isinstance(piece, Maximised):
            return maxima(piece.likelihood, self.laws, data.with_nulls(batch))[
                :, : len(self.support)
            ]
        if isinstance(piece, Explicit):
            found = precise(*(estimates.column[m] for m in self.support))(batch)
            if np.isfinite(found).all() and not found.imag.any():  # or else the piece says why
                return found.real
        selected = np.tile(mask, (count_of(batch), 1))
        seen = [
            ObservationSampler(law)
            for law in data.laws
            if self.model.hidden.isdisjoint(law.symbols)
        ]
        return piece.prepared(seen, batch, selected).errors(batch, selected, 0 * mask)[:, mask]

    def _maxima(self, data: ObservedBatch, rows: np.ndarray) -> Maxima:
        """The search is slow, and the estimates and every parameter's interval all need it."""
        found = self._searched.setdefault(data, {})
        if (key := rows.tobytes()) not in found:
            found[key] = self._find_maxima(data, rows)
        return found[key]

    def _find_maxima(self, data: ObservedBatch, rows: np.ndarray) -> Maxima:
        if self.model.has_telling:
            raise NoFormulaError("CML is not found where a hidden variable's law has a parameter")
        with suppress(NoFormulaError):
            family, (ranges, fixed) = self._family(), self._ranges(self.unknowns[0])
            return [
                (places, batch, Tails(family, batch, ranges(batch)).maxima()[:, None])
                for places, batch in data.parts(rows, fixed)
            ]
        estimates, found = self.estimates(MSL() if self.event is sp.true else CML()), []
        for places, batch in data.parts(rows, None):
            is_far = any(far_centre(batch[s]) for law in self.laws for s in law.symbols)
            likelihood = self._likelihood(_pinned(estimates, batch), is_far)
            found.append((places, batch, maxima(likelihood, self.laws, data.with_nulls(batch))))
        return found

    def _derive_family(self) -> Monotone:
        """One unknown of an exponential family has a likelihood equation that is monotone."""
        unknown, *others = self.unknowns
        if not others and self.event is not None:
            ordering = ordering_of(self.laws, unknown)
            if ordering.is_linear:
                return Monotone(self.laws, unknown, self.event, ordering)
        raise NoFormulaError("it is no exponential family of one unknown")

    def _range_formulas(self, unknown: sp.Symbol) -> tuple[Callable[[Batch], Axis], set[sp.Symbol]]:
        """Its range in a batch, and the constants that must have one value there."""
        laws = [law for law in self.laws if unknown in law.inputs]
        limits = Likelihood.of(laws, [unknown], 1, {}).limits if len(self.unknowns) == 1 else None
        unknowns = (unknown,) if limits else self.unknowns
        limits = limits or self._likelihood(self.estimates(MSL())).limits
        fixed = symbols_of(domain_of(laws, [unknown]))

        def axis(batch: Batch) -> Axis:
            one = {s: a[0, 0] if a.ndim and a.shape[1] == 1 else a for s, a in batch.items()}
            ranges = limits.at({symbol: np.asarray(a) for symbol, a in one.items()})
            return Axis(*(float(end[unknowns.index(unknown)]) for end in ranges[:2]))

        return axis, fixed

    def pivots(
        self,
        position: int,
        data: ObservedBatch,
        rows: np.ndarray,
        cell_of: Callable[[Batch], np.ndarray],
    ) -> Pivots:
        """`cell_of` applies the rule, should a line have to be searched."""
        unknown = self.model.params[position]
        self._require_likelihood()
        try:
            route, (ranges, fixed) = self._route(unknown), self._ranges(unknown)
            if isinstance(route, NormalShift):
                route, fixed = partial(route.searched, cell_of), None  # type: ignore[assignment]
            found = [
                (places, route(batch, ranges(batch))) for places, batch in data.parts(rows, fixed)
            ]
        except NoFormulaError as inexact:
            try:
                found = list(self._approximate(unknown, data, rows))
            except NoFormulaError as refusal:
                raise NoFormulaError(
                    f"there is no exact interval for {unknown}, as {inexact}; and no approximate "
                    f"one, as {refusal}"
                ) from None
        yield from found

    def _exact_route(self, unknown: sp.Symbol) -> Route | NormalShift:
        """Observations whose laws have only other parameters are held at what was seen.

        So the result is valid whatever those are, selected or not.
        """
        if self.model.has_telling:
            raise NoFormulaError("a hidden variable's law has a parameter")
        parameters = {*self.model.params, *self.model.nuisance}
        laws, held = list[Observation](), list[Observation]()
        staged = [_as_seen(law, self.event) for law in self.laws]
        for free, law in chain.from_iterable(map(_blocks, self.model.free, staged)):
            is_other = unknown not in free.inputs and not parameters.isdisjoint(free.inputs)
            (held if is_other else laws).append(law)
        if others := set().union(*(law.inputs for law in laws)) & parameters - {unknown}:
            raise NoFormulaError(f"its data depend on another unknown too, {min(others, key=str)}")
        if not any(unknown in law.inputs for law in laws):
            raise RegularityError(f"{unknown} drops out of the selected model")
        if any(not law.is_whole for law in held) and self.model.is_linked:
            raise NoFormulaError("a later stage depends on its data")
        shift = None
        with suppress(NoFormulaError):
            shift = NormalShift(laws, unknown)
        if shift and self.event is sp.true:
            return shift.naive
        is_alone = self.event is not None and self.event.free_symbols.isdisjoint(self.model.hidden)
        if shift and is_alone and not _mentions_rest(self.event, laws, unknown):
            event, meanings = held_still(self.event, held)
            if within := shift.within(event):
                return partial(_with_held, within, meanings)
        try:
            if self.event is None:
                raise NoFormulaError("the rule is a Python function, or needs a numerical fit")
            event, meanings = held_still(self.event, held)
            model = Monotone(laws, unknown, event, ordering_of(laws, unknown))
            _ = model.log_odds
        except NoFormulaError:
            if shift and self.model.is_whole and not self.source.criterion:
                return shift
            raise
        return partial(_with_held, partial(_tails, model), meanings)

    def _approximate(self, unknown: sp.Symbol, data: ObservedBatch, rows: np.ndarray) -> Pivots:
        place, (ranges, _) = self.unknowns.index(unknown), self._ranges(unknown)
        for places, batch, values in self._maxima(data, rows):
            if not np.isfinite(values).all():
                raise AccuracyError("the CML is infinite, so it gives no approximate interval")
            at = dict(batch) | dict(zip(self.unknowns, values.T[..., None], strict=True))
            errors = _standard_errors(self._information()(at, len(values)), place, unknown)
            yield places, Wald(APPROXIMATE, values[:, place], errors, limits=ranges(batch))

    def _derive_information(self) -> Conditional:
        scores = [sp.Add(*(law.score(p) for law in self.laws)) for p in self.unknowns]

        def information(law: Conditioned) -> sp.ImmutableMatrix:
            if not self.model.is_linked:
                return law.information(self.unknowns)
            return symmetric(len(scores), lambda i, j: law.covariance(scores[i], scores[j]))

        return Conditional(self.model.inner_first(self.laws), [self.event], information, _WALD_RTOL)


def _piece(estimates: Estimates) -> Any:
    return estimates.estimator.piece(estimates, False)


def _likelihood(estimates: Estimates, is_far: bool = False) -> Likelihood:
    """Far from the origin, sufficient sums cancel. An index keeps each member's term whole."""
    if is_far:
        whole, estimates = estimates, copy(estimates)
        if whole.estimator.is_conditional:
            estimates.law = whole.law  # the cell's probability needs like members
        estimates.observations = [
            replace(law, index=_MEMBER) if isinstance(law, Repeated) and law.index is None else law
            for law in whole.observations
        ]
    return estimates.likelihood({})


def _pinned(estimates: Estimates, batch: Batch) -> Estimates:
    """Derived again, if the constants have values for which its formulas do not hold."""
    if not estimates.estimator.is_derived:
        return estimates
    constants = {symbol: array for symbol, array in batch.items() if not array.ndim}
    provisos = estimates.provisos | nonzero(estimates.model.divisors)
    if not (groups := special_groups(provisos, constants)):
        return estimates
    if not groups[0].pinned:
        raise NoFormulaError("the selection probability has no formula at these values")
    return estimates.pinned(groups[0].pinned)


def _as_seen(law: Observation, event: Boolean | None) -> Observation:
    """A second stage that the event always allows is seen whole."""
    if isinstance(law, Censored) and isinstance(law.seen, sp.Piecewise) and event is not None:
        (value, condition), facts = law.seen.args[0], sp.And.make_args(event)
        allowed = {*map(_canonical, facts)}.issuperset(map(_canonical, sp.And.make_args(condition)))
        if value == law.symbol and allowed and not condition.has(law.symbol):
            return law.latent
    return law


def _canonical(condition: Boolean) -> Boolean:
    return condition.canonical if condition.is_Relational else condition


def _blocks(free: Observation, law: Observation) -> list[tuple[Observation, Observation]]:
    """A law with every parameter free, and in the selected model, in its independent parts."""
    if type(free) is not Gaussian or not isinstance(law, Gaussian):
        return [(free, law)]

    def part(whole: Gaussian, block: list[int]) -> Gaussian:
        symbols = tuple(whole.symbols[i] for i in block)
        mean, cov = whole.mean.extract(block, [0]), whole.cov.extract(block, block)
        return Gaussian(whole.name, symbols, mean, cov)

    blocks = free.cov.connected_components()
    return [(part(free, b), part(law, b)) for b in blocks] if blocks[1:] else [(free, law)]


def _mentions_rest(event: Boolean, laws: list[Observation], unknown: sp.Symbol) -> bool:
    """Whether it has noise that is free of parameters, which is then averaged over."""
    return any(event.has(*law.symbols) for law in laws if unknown not in law.inputs)


def _with_held(route: Route, meanings: dict[sp.Symbol, sp.Expr], batch: Batch, axis: Axis) -> Pivot:
    columns = compiled(*meanings.values())(batch).T[..., None] if meanings else ()
    return route({**batch, **dict(zip(meanings, columns, strict=True))}, axis)


def _tails(model: Monotone, batch: Batch, axis: Axis) -> Tails:
    tails = Tails(model, batch, axis)
    _ = tails.signs  # which declines a rate that changes sign
    return tails


@np.errstate(all="ignore")
def _standard_errors(information: np.ndarray, place: int, unknown: sp.Symbol) -> np.ndarray:
    scales = np.sqrt(np.einsum("nii->ni", information))
    correlations = information / scales[..., None] / scales[:, None]
    if not np.isfinite(correlations).all() or (np.linalg.eigvalsh(correlations) < 1e-10).any():
        raise RegularityError(
            f"the conditional FIM is singular or undefined at the CML, so it gives no interval for "
            f"{unknown}"
        )
    return np.sqrt(np.linalg.inv(correlations)[:, place, place]) / scales[:, place]
