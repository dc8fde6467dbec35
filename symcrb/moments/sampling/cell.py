"""One cell's probability and conditional moments."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from symcrb.errors import ModelError
from symcrb.model.selection import Support
from symcrb.moments.result import Estimate
from symcrb.moments.sampling.errors import HEAVY_TAILS
from symcrb.moments.sampling.inverse import SURE_DRAWS, Solved, solve, with_infinite
from symcrb.moments.sampling.question import (
    SPREAD,
    Answer,
    Evidence,
    Fields,
    Question,
    average,
    pseudo_folds,
    relative,
)
from symcrb.moments.sampling.simulator import Draws
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally

Sums = Mapping[str, np.ndarray]
_SPARE_DRAWS = 30  # beyond the number of unknowns; in fewer, the moments' errors are guesswork
# A moment may not exist if draws of such small weight hold this share of it.
_FAINT, _FAINT_SHARE = 1e-16, 0.01
_EPS = np.finfo(float).eps
_ROUNDING = 1e-9  # of the origin. A score that varies by 1e-5 of this is taken for fixed


class TooRare(Answer):
    """It ends a run of plain draws, which would take too long."""


@dataclass(frozen=True)
class CellQuestion(Question):
    support: Support = ()
    fixed: bool = True  # false for an event that moves with a parameter, and so has no FIM
    statistic_shape: tuple[int, ...] = ()
    least_rate: float = 0.0  # of draws in the cell; below it the answer is a `TooRare`
    is_inside: bool = False  # whether the draws are weighted ones from inside the cell. If so:
    least_error: float = 0.0  # in the probability, for what the weights may have missed
    log_unit: float = 0.0  # the log of the probability that a unit of weight stands for
    origin: np.ndarray | float = 0.0  # what has been taken from each score

    @property
    def width(self) -> int:
        return self.layout.unknowns + len(self.layout.truth)

    def tally(self, draws: Draws) -> Tally:
        inside = (draws.selected == self.layout.mask(self.support)).all(axis=1)
        scores, weights = draws.scores[inside], draws.weights[0, inside, None]
        roots = scores * np.sqrt(weights)
        sums = {"count": weights.sum(), "count_squares": np.square(weights).sum()}
        sums |= {"score": (weights * scores).sum(axis=0), "square": roots.T @ roots}
        watched = [roots]
        for name, values in (("error", draws.errors), ("statistic", draws.statistics)):
            if values is not None:
                watched.append(values := weights * values[inside])
                sums |= {name: values.sum(axis=0), f"{name}_size": np.abs(values).sum(axis=0)}
        if draws.statistics is not None and not np.isfinite(watched[-1]).all():
            raise ModelError("the argument of the expectation is not finite on part of the cell")
        if draws.errors is not None:
            sums["cross"] = watched[1].T @ scores
        table = np.hstack(watched)
        if self.is_inside:
            terms = np.abs(table)
            terms[:, : scores.shape[1]] **= 2
            sums |= {"terms": terms.sum(axis=0), "faint": terms[weights[:, 0] < _FAINT].sum(axis=0)}
        return Tally(
            {n: np.asarray(s)[None] for n, s in sums.items()},
            Tails.of(table, np.ones((1, len(scores)))),
        )

    @np.errstate(all="ignore")
    def answer(self, evidence: Evidence) -> Answer:
        totals = {name: folds.sum(axis=0) for name, folds in evidence.sums.items()}
        count, worth = float(totals["count"]), _worth(totals)
        if count < self.least_rate * totals["mass"]:
            return TooRare(self._unknown(evidence, totals), 0.0)
        if worth < self.layout.unknowns + _SPARE_DRAWS:
            obstacle = f"only {worth:.0f} draws fell in the cell"
            return Answer(self._unknown(evidence, totals), np.inf, obstacle)
        folds = pseudo_folds(self._moments, evidence.sums)
        fields = {name: average(values) for name, values in folds.items()}
        fields |= self._probabilities(evidence, totals)
        heavy = self._add_unseen_tails(fields, evidence, totals)
        unsure = self.fixed and self._mark_singular(fields, totals, worth)
        answer = Answer(fields, self._shortfall(fields, totals))
        if heavy:
            answer.obstacle = HEAVY_TAILS
        elif unsure:
            answer.shortfall, answer.obstacle = np.inf, "the FIM is singular, or very nearly so"
        return answer

    def _unknown(self, evidence: Evidence, totals: Sums) -> Fields:
        """With too few draws for any moment."""
        shapes = self._moments({name: np.ones_like(total) for name, total in totals.items()})
        fields = {n: Estimate(v * np.nan, np.full(v.shape, np.inf)) for n, v in shapes.items()}
        return fields | self._probabilities(evidence, totals)

    def _probabilities(self, evidence: Evidence, totals: Sums) -> Fields:
        """No count resolves less than one draw."""
        value, error = average(evidence.means("count"))
        error = np.maximum(error, value / _worth(totals) if value else 1 / evidence.draws)
        error = np.maximum(error, self.least_error * value)
        log = np.log(value) + self.log_unit if value else np.array(np.nan)
        unit = np.exp(self.log_unit)
        return {
            "probability": Estimate(unit * value, unit * error),
            "log_probability": Estimate(log, error / value),
        }

    def _solved(self, sums: Sums) -> tuple[np.ndarray, Solved]:
        count, layout = sums["count"], self.layout
        fim = (sums["square"] - np.outer(sums["score"], sums["score"]) / count) / _freedom(sums)
        true = np.eye(len(layout.true) * layout.parts, layout.unknowns)
        return fim, solve(true, fim, self._mean_squares(sums))

    def _mean_squares(self, sums: Sums) -> np.ndarray:
        return np.diag(sums["square"]) / sums["count"] + np.square(_ROUNDING * self.origin)

    def _moments(self, sums: Sums) -> dict[str, np.ndarray]:
        count, layout, moments = sums["count"], self.layout, {}
        if self.fixed:
            moments["fim"], solved = self._solved(sums)
            moments["crb"] = layout.joined(solved.slopes[:, : len(solved.slopes)])
        if "error" in sums:
            bias = sums["error"][:, None] / count
            gradient = (sums["cross"] - bias * sums["score"]) / _freedom(sums)
            moments["bias"] = layout.joined_rows(bias)
            moments["bias_gradient"] = layout.joined_rows(gradient - layout.selector(self.support))
        if "statistic" in sums:
            moments["expectation"] = (sums["statistic"] / count).reshape(self.statistic_shape)
        return moments

    def _unseen(self, tails: Tails, totals: Sums, power: int) -> np.ndarray:
        """Uneven weights mimic a heavy tail, but they also let draws go far out into a true one."""
        if not self.is_inside:
            return tails.unseen(power, float(totals["count"]))
        largest = tails.largest.max(axis=1) ** power / totals["count"]
        return np.where(totals["faint"] > _FAINT_SHARE * totals["terms"], np.inf, largest / 2)

    def _add_unseen_tails(self, fields: Fields, evidence: Evidence, totals: Sums) -> bool:
        """Widen the errors that heavy tails make too small. True if a moment may not exist."""
        assert evidence.tails is not None
        layout, extra = self.layout, {}
        first, second = (self._unseen(evidence.tails, totals, power) for power in (1, 2))
        if self.fixed:
            roots = second[: layout.unknowns]
            extra["fim"] = (
                np.maximum.outer(roots, roots) if np.isinf(roots).any() else np.diag(roots)
            )
            rounding = np.abs(_EPS * self.origin + np.zeros(layout.unknowns))
            extra["fim"] += np.outer(rounding, rounding)
            extra["crb"] = np.where(np.isinf(roots).any(), np.inf, 0.0)
        first = first[layout.unknowns :]
        if "bias" in fields:
            extra["bias"] = layout.joined_diagonal(first[: len(layout.truth)])[:, None]
            extra["bias_gradient"] = np.where(np.isinf(extra["bias"]), np.inf, 0.0)
            first = first[len(layout.truth) :]
        if "expectation" in fields:  # one that was zero in every draw is not known to be zero
            never = evidence.sums["statistic_size"].sum(axis=0) == 0
            extra["expectation"] = (first + never / _worth(totals)).reshape(self.statistic_shape)
        for name, more in extra.items():
            fields[name] = Estimate(fields[name].value, fields[name].error + more)
        return any(np.isinf(more).any() for more in extra.values())

    def _mark_singular(self, fields: Fields, totals: Sums, worth: float) -> bool:
        """Make the CRB infinite where the FIM is singular. True if that is in doubt."""
        _, solved = self._solved(totals)
        singular, blurred = (self.layout.joined_diagonal(rows) > 0 for rows in solved[1:])
        unsure = blurred | (singular & (worth < SURE_DRAWS))
        value, error = fields["crb"]
        error = np.where(singular[:, None] | singular, 0.0, error)
        error = np.where(unsure[:, None] | unsure, np.inf, error)
        fields["crb"] = Estimate(with_infinite(value, singular), error)
        return bool(unsure.any())

    def _shortfall(self, fields: Fields, totals: Sums) -> float:
        """A moment that may fairly be zero is judged against the size of what it averages."""
        count, sizes = totals["count"], dict[str, np.ndarray | float](log_probability=1.0)
        scores = np.sqrt(self._mean_squares(totals))
        if self.fixed:
            for name, floor in (("fim", 1e-10 * scores**2), ("crb", 0.0)):
                roots = np.sqrt(np.abs(np.diag(fields[name].value)) + floor)
                sizes[name] = np.outer(roots, roots)
        if "bias" in fields:
            sizes["bias"] = self.layout.joined_diagonal(totals["error_size"] / count)[:, None]
            sizes["bias_gradient"] = sizes["bias"] * scores
        if "expectation" in fields:
            sizes["expectation"] = (totals["statistic_size"] / count).reshape(self.statistic_shape)
        return max(relative(SPREAD * fields[name].error, size) for name, size in sizes.items())


def _worth(sums: Sums) -> float:
    """How many unweighted draws those in the cell are worth."""
    return float(sums["count"] ** 2 / (sums["count_squares"] or 1))


def _freedom(sums: Sums) -> np.ndarray:
    """The weight in the cell, less the one draw that its mean takes."""
    return sums["count"] * (1 - 1 / max(_worth(sums), 2))
