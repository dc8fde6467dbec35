"""Every quantity from its definition, as a function of weighted second moments."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from symcrb.verification.audit.subject import (
    QUICK,
    REPLICATES,
    CellKey,
    Subject,
    Values,
    WeightedDraws,
)

Key = tuple[Any, str]  # a cell or the name of a bound, and a field
Tallies = Mapping[
    Any, np.ndarray
]  # by event: the weighted sum of z z^H, z = (1, score, error, ...)
BLURS = 1000  # how far rounding the observations can move a result, in units of their blur
_MOST_CELLS = 8
_FEWEST_DRAWS = 1_000  # in a cell, for each unknown or so
_RAREST, _RAREST_IF_QUICK = 1e-250, 1e-3
_ROUGHEST = 0.1  # the relative error of a second moment that is to be believed
_LEAST_EIGENVALUE = 1e-7  # of a correlation matrix that is to be inverted


class Measured(NamedTuple):
    value: np.ndarray  # NaN where it is not known
    error: np.ndarray  # one standard error, or the distance to the coarse rule
    scale: np.ndarray  # what a small difference is small against


def cell_weights(draws: WeightedDraws) -> Counter[CellKey]:
    packed = np.packbits(draws.selected, axis=1)
    if (numbers := draws.numbers) is not None:
        packed = np.hstack([packed, numbers.astype(np.uint32)[:, None].view(np.uint8)])
    codes = packed[:, 0] if packed.shape[1] == 1 else packed.view(f"V{packed.shape[1]}")[:, 0]
    _, first, which = np.unique(codes, True, True)
    supports = (tuple(np.flatnonzero(draws.selected[row]).tolist()) for row in first)
    cells = map(CellKey, supports, repeat(0) if numbers is None else numbers[first].tolist())
    return Counter(dict(zip(cells, np.bincount(which, draws.weights), strict=True)))


class DirectMoments:
    """`cells` are the likeliest, so far as they are likely enough to measure. Bounds are summed
    over the `supports` that have all their cells among those."""

    def __init__(self, subject: Subject, values: Values, seed: int, effort: float) -> None:
        self.subject, self.truth = subject, subject.truth(values)
        self.omitted = (
            np.abs(self.truth - subject.nulls(values)) ** 2
        )  # each one's cost if left out
        batches = subject.draws(values, seed, effort)
        self.first = first = next(batches)
        enough = _FEWEST_DRAWS * np.sqrt(len(subject.unknowns)) / REPLICATES / len(first.weights)
        least = (
            enough if not subject.is_integrated else _RAREST if effort > QUICK else _RAREST_IF_QUICK
        )
        self.cells = [s for s, p in cell_weights(first).most_common(_MOST_CELLS) if p >= least]
        met = Counter(cell.support for cell in self.cells)
        self.supports = sorted(s for s, count in met.items() if count == len(subject.cells(s)))
        self.included = [m for m in subject.true if first.weights @ first.selected[:, m] >= least]
        tallies = list(map(self._tallies, chain([first], batches)))
        self.measured = (
            self._by_rules(*tallies) if subject.is_integrated else self._jackknife(tallies)
        )
        for cell in self.cells:  # rounding moves a FIM by a share of the score's whole size
            fim, size = self.measured[cell, "fim"], self.measured[cell, "score_mean"].scale
            blurred = fim.error + BLURS * first.blur * size * size.T
            self.measured[cell, "fim"] = fim._replace(error=blurred)

    @property
    def is_sound(self) -> bool:
        """Whether the audit's own score has mean zero, as it should."""
        mean, error, size = self.measured["all", "score_mean"]
        slack = 1e-5 if self.subject.is_integrated else 1e-3
        return bool(np.isfinite(error).all() and (np.abs(mean) <= 6 * error + slack * size).all())

    def _tallies(self, draws: WeightedDraws) -> Tallies:
        errors = draws.selected * (0 if draws.estimates is None else draws.estimates - self.truth)
        z = np.column_stack([np.ones(len(errors)), draws.scores, errors])
        z = np.hstack([z, *(x for x in (draws.curvatures, draws.own_scores) if x is not None)])
        events: dict[Any, Any] = {cell: draws.inside(cell) for cell in self.cells}
        events |= {m: draws.selected[:, m] for m in self.subject.true}
        rooted = np.where(draws.weights[:, None] > 0, z * np.sqrt(draws.weights)[:, None], 0)
        parts = {"all": rooted} | {key: rooted[event] for key, event in events.items()}
        if draws.blind_scores is not None:
            parts["oracle"] = blind = rooted.copy()
            blind[:, 1 : 1 + draws.scores.shape[1]] = draws.blind_scores * rooted[:, :1]
        return {key: part.T @ part.conj() for key, part in parts.items()}

    def _by_rules(self, fine: Tallies, coarse: Tallies) -> dict[Key, Measured]:
        fine_found, coarse_found = self._found(fine), self._found(coarse)
        return {
            key: _measured(found, np.abs(found - coarse_found[key]))
            for key, found in fine_found.items()
        }

    def _jackknife(self, tallies: list[Tallies]) -> dict[Key, Measured]:
        count = len(tallies)
        total = {event: np.sum([tally[event] for tally in tallies], axis=0) for event in tallies[0]}
        without = [self._found({e: (total[e] - t[e]) / (count - 1) for e in t}) for t in tallies]
        return {
            key: _measured(found, np.std([w[key] for w in without], axis=0) * np.sqrt(count - 1))
            for key, found in self._found({e: total[e] / count for e in total}).items()
        }

    def _found(self, tallies: Tallies) -> dict[Key, np.ndarray]:
        """Each value, stacked on its scale."""
        return {
            key: np.array(np.broadcast_arrays(*pair)) for key, *pair in self._quantities(tallies)
        }

    def _quantities(self, tallies: Tallies) -> Iterable[tuple[Key, Any, Any]]:
        subject, truth = self.subject, self.truth
        sums = {name: np.zeros((2, subject.size)) for name in ("unbiased", "biased")}
        for key in self.cells:
            cell = _Event(tallies[key], subject, self.first)
            mask = np.isin(range(subject.size), key.support)
            selector = subject.selector * mask[:, None]
            yield from (((key, name), *found) for name, found in cell.fields(selector).items())
            if key.support not in self.supports:
                continue
            missed = self.omitted * ~mask
            for name, least in (
                ("unbiased", cell.least(selector)),
                ("biased", cell.least(cell.gradient) + np.abs(cell.bias) ** 2),
            ):
                sums[name] += cell.probability * np.array([least, least + missed])

        everything = _Event(tallies["all"], subject, self.first)
        fields = everything.fields(subject.selector)
        yield from ((("all", name), *fields[name]) for name in ("fim", "score_mean"))
        missed, inclusion = np.zeros(subject.size), np.zeros(subject.size)
        for m in subject.true:
            event = _Event(tallies[m], subject, self.first)
            missed[m] = (everything.probability - event.probability) * self.omitted[m]
            known = m in self.included
            inclusion[m] = event.probability * event.least(subject.selector)[m] if known else np.nan
        oracle = _Event(tallies.get("oracle", tallies["all"]), subject, self.first)
        sums["oracle"] = np.array([oracle.least(subject.selector)] * 2)
        sums["inclusion"] = np.array([inclusion, inclusion + missed])
        sums["risk"] = np.array([everything.squared_error, everything.squared_error + missed])
        for name, (msse, mse) in sums.items():
            floor = 1e-3 * np.nan_to_num(mse).max()
            yield (name, "msse_diagonal"), msse, msse + floor
            yield (name, "mse_diagonal"), mse, mse + floor + 1e-6 * np.abs(truth) ** 2


def _measured(found: np.ndarray, errors: np.ndarray) -> Measured:
    """A scale is a second moment. If that is unsteady, the tails hide how wrong the value is."""
    (value, scale), (error, scale_error) = found, errors
    return Measured(
        value, np.where(scale_error > _ROUGHEST * scale.real, np.inf, error), scale.real
    )


class _Event:
    def __init__(self, tally: np.ndarray, subject: Subject, draws: WeightedDraws) -> None:
        self.probability, self.true = tally[0, 0].real, list(subject.true)
        self.whole_selector, count = subject.selector, len(subject.unknowns)
        raw = tally / self.probability
        mean = raw[:, 0]
        spread = raw - np.outer(mean, mean.conj())
        score, error = slice(1, 1 + count), slice(1 + count, 1 + count + subject.size)
        self.score_mean, self.fim = mean[score].real, spread[score, score].real
        self.bias, self.gradient = mean[error], spread[error, score]
        self.curvature = mean[error.stop :].real if draws.own_scores is None else np.zeros(0)
        if draws.own_scores is not None:  # these unknowns are eliminated
            own = spread[error.stop :].real
            weights = np.linalg.lstsq(np.nan_to_num(own[:, error.stop :]), own[:, score])[0]
            self.fim = self.fim - own[:, score].T @ weights
            self.gradient = np.full_like(self.gradient, np.nan)
        self.score_size = np.sqrt(raw.diagonal()[score].real)
        self.squared_error = raw.diagonal()[error].real
        self.inverse = self._inverse(_LEAST_EIGENVALUE + 10 * BLURS * draws.blur)

    def _inverse(self, least: float) -> np.ndarray:
        """NaN if the FIM is singular, or nearly."""
        sizes = np.outer(self.score_size, self.score_size)
        scaled = self.fim / sizes
        if np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > least:
            return np.linalg.inv(scaled) / sizes
        return np.full_like(scaled, np.nan)

    def least(self, gradient: np.ndarray) -> np.ndarray:
        """The diagonal of `gradient inv(fim) gradient^H`."""
        diagonal = np.einsum("mi,ij,mj->m", gradient, self.inverse, gradient.conj()).real
        return np.where(gradient.any(axis=1), diagonal, 0)

    def fields(self, selector: np.ndarray) -> dict[str, tuple[Any, Any]]:
        """Each value, with its scale."""
        sizes = np.sqrt(np.abs(self.fim.diagonal()) + 1e-4 * self.score_size**2)
        rows = self.whole_selector[self.true]
        crb, errors = rows @ self.inverse @ rows.conj().T, np.sqrt(self.squared_error)[:, None]
        fields = {
            "probability": (self.probability, self.probability),
            "log_probability": (np.log(self.probability), 1.0),
            "score_mean": (self.score_mean[:, None], self.score_size[:, None]),
            "fim": (self.fim, np.outer(sizes, sizes)),
            "crb": (crb, np.sqrt(np.abs(np.outer(crb.diagonal(), crb.diagonal())))),
            "bias": (self.bias[:, None], errors),
            "bias_gradient": (
                self.gradient - selector,
                errors * self.score_size + np.abs(selector),
            ),
        }
        if self.curvature.size:
            hessian = self.fim + self.curvature.reshape(self.fim.shape)
            fields["hessian"] = (
                hessian,
                np.outer(self.score_size, self.score_size) + np.abs(hessian),
            )
        return fields
