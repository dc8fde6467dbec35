"""A bound from chains, for when cells are seldom met twice.

Long chains are costly, and cells differ, so the sum has three parts. Plain draws say how often
each parameter is selected. Many short chains give the cells' shares, with some bias. A few long
chains say how much.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.chains import Chains
from symcrb.moments.sampling.inverse import SURE_DRAWS
from symcrb.moments.sampling.question import FOLDS, SPREAD, Answer, pseudo_folds
from symcrb.moments.sampling.run import Folds, Outcome, Run

Sums = Mapping[str, np.ndarray]
_STRETCHES, _FIRST_SWEEPS = 16, 8  # of a long chain; of a stretch, for each unknown
_GAP_AIM, _GAP_SHARE, _MOST_GAP = 0.35, 0.55, 0.75  # of rtol: sought, accepted, and borne later
_MOST_WORK = 8  # times the usual cap
_FIRST_WORK, _CHAIN_COST = 1 << 25, 1 << 16  # of each kind of chain; to set one up
_MOST_STUCK = 1e-3
_FEWEST_LONG = 32  # fewer often miss the slow cells, and then understate their own error
_SHORT_EACH = 4  # for each long chain, at the least


class WalkedBound:
    """One point of a run, whose plain draws it goes on with."""

    def __init__(self, run: Run, point: int, sweep_cost: int) -> None:
        self.run = run = copy(run)
        self.point, self.sweep_cost, self.work, self.swept = point, sweep_cost, 0.0, 0
        assert isinstance(run.question, BoundQuestion)
        run.question = replace(run.question, cell_index=None)
        run.affordable *= _MOST_WORK
        run.folds = run.folds.changed(BoundQuestion.pooled)
        self.sweeps = _FIRST_SWEEPS * (run.question.layout.unknowns + 2)
        self.first_draws = run.draws
        self.parts = {"plain": run.folds, "short": Folds(), "long": Folds()}

    @property
    def question(self) -> BoundQuestion:
        assert isinstance(self.run.question, BoundQuestion)
        return self.run.question

    def finish(self, answer: Answer) -> Outcome:
        """The chains' answer, unless that of the plain draws alone is a higher bound."""
        rtol, walked = self.run.request.rtol, None
        while self._grow("long", self._fewest("long")):
            walked = self._answer()
            if walked.gap <= _GAP_SHARE * rtol and not self._is_short(walked := self._refined()):
                break
            more = max((self._answer("long").doubts.max() / rtol) ** 2 / _STRETCHES, 1)
            if self._is_out_of_reach(more * walked.gap / (_GAP_SHARE * rtol)):
                break
            if self._is_singular() and not self._grow("plain", SURE_DRAWS - self.run.draws):
                break
            # The gap falls as the reciprocal of the length, once the chains are long enough.
            growth = np.clip(walked.gap / (_GAP_AIM * rtol), 2, 8 if walked.gap > 0.5 else 4)
            self.sweeps = int(self.sweeps * growth)
            self.parts |= {"short": Folds(), "long": Folds()}
        if walked is not None:
            answer = _better(answer, walked, rtol)
        return Outcome(answer, self.run.draws + self.swept, answer.shortfall <= rtol)

    def _is_short(self, answer: Answer) -> bool:
        """Whether the gap leaves too little room for the errors. One slow chain may widen it."""
        wide = np.fmin(answer.gaps, 1) - answer.doubts / 4 > _MOST_GAP * self.run.request.rtol
        return bool(wide.any() or answer.gap == np.inf) and answer.shortfall > self.run.request.rtol

    def _refined(self) -> Answer:
        """Add to the part that most lowers the error for its cost, while the gap leaves room."""
        rtol = self.run.request.rtol
        if (lacking := _FEWEST_LONG - self.parts["long"].count) > 0:
            self._grow("long", lacking)
        self._grow("short", max(_SHORT_EACH * self.parts["long"].count, self._fewest("short")))
        while (answer := self._answer()).shortfall > rtol and not self._is_short(answer):
            self.run.watch(self.run, answer)
            worst = np.argmax(answer.gaps + answer.doubts)
            room = rtol - min(answer.gaps[worst], _GAP_SHARE * rtol)
            doubts = {name: self._answer(name).doubts[worst] for name in self.parts}
            works = {name: folds.count * self._cost(name) for name, folds in self.parts.items()}
            part = max(doubts, key=lambda name: doubts[name] ** 2 / works[name])
            # This is the least work that would do, if it is shared among the parts at best.
            needed = (sum(doubts[name] * np.sqrt(works[name]) for name in works) / room) ** 2
            if self._is_out_of_reach(needed / sum(works.values()) / 2):
                break
            if not self._grow(part, self.parts[part].count // 2):
                break
        return answer

    def _is_out_of_reach(self, growth: float) -> bool:
        """Whether to stop with a fair estimate, since so many times the work is past the cap."""
        work = self.work + (self.run.draws - self.first_draws) * self.run.cost
        return work > self.run.most_work / 8 and work * growth > _MOST_WORK * self.run.most_work

    def _chains(self, part: str) -> Chains:
        return Chains(self.question, self.point, self.sweeps, _STRETCHES if part == "long" else 1)

    def _cost(self, part: str) -> int:
        if part == "plain":
            return self.run.cost
        return self._chains(part).draws_each * self.sweep_cost + _CHAIN_COST

    def _fewest(self, part: str) -> int:
        """The scatter of a few chains is a poor guide to their error, so cheap ones are many."""
        return max(_FIRST_WORK // self._cost(part), FOLDS)

    def _grow(self, part: str, count: int) -> bool:
        """False if that is past a cap."""
        run, count = self.run, -(-count // FOLDS) * FOLDS
        if part == "plain":
            before = run.draws
            if count > 0 and before < run.cap:
                run.extend(before + count)
            return run.draws > before
        chains, work = self._chains(part), count * self._cost(part)
        if self.work + work > _MOST_WORK * run.most_work or count * chains.draws_each > run.allowed:
            return False
        run.deal(chains, self.parts[part], count, self._cost(part))
        self.work, self.swept = self.work + work, self.swept + count * chains.draws_each
        return True

    def _total(self, name: str) -> np.ndarray:
        chains = (self.parts[part] for part in ("short", "long"))
        return np.sum([folds.at(0)[name].sum(axis=0) for folds in chains if folds.count], axis=0)

    def _is_singular(self) -> bool:
        infinite = self.question.buckets(self.run.evidence(self.point)).infinite_rows()
        return bool(self._total("singular")[~infinite].any())

    def _answer(self, only: str | None = None) -> Answer:
        """With `only`, its errors are those of that part."""
        question, evidence = self.question, self.run.evidence(self.point)
        own = question.packing.own(evidence.sums["buckets"].sum(axis=1))
        if (explained := evidence.sums.get("explained")) is not None:
            own = own + (np.einsum("fii->fi", explained) if question.full else explained)
        parts = {name: folds.at(0) for name, folds in self.parts.items() if folds.count}
        parts["plain"] = {"own": own, **{name: evidence.sums[name] for name in ("mass", "excess")}}
        sums = {
            f"{part} {name}": folds if only in (None, part) else folds * 0 + folds.mean(axis=0)
            for part, named in parts.items()
            for name, folds in named.items()
        }
        folds = pseudo_folds(self._estimates, sums)
        low, high = (
            question.fields({"msse": folds[side], "mse": folds[side] + folds["excess"]})
            for side in ("low", "high")
        )
        chains = sum(self.parts[part].count for part in ("short", "long"))
        lost = (self._total("singular") > 0) | (self._total("stuck") > _MOST_STUCK * chains)
        # A parameter that only the plain draws have selected has their bound, and no more is known.
        unseen = (parts["long"]["own"].sum(axis=0) == 0) & self._is_true & own.any(axis=0)
        doubt = np.where(unseen, question.merged_diagonal(evidence), 0.0) if unseen.any() else 0.0
        answer = question.bracketed(
            low,
            high,
            evidence,
            question.buckets(evidence).infinite_rows(),
            np.where(lost, np.inf, 0.0),
            doubt,
            only in (None, "plain"),
        )
        if np.isfinite(answer.fields["msse_trace"].error):
            answer.obstacle = "the bound may be up to its .plug_in, as its chains are too short"
        return answer

    @property
    def _is_true(self) -> np.ndarray:
        layout = self.question.layout
        return layout.mask(layout.true)[self.question.rows // layout.parts]

    def _estimates(self, totals: Sums) -> dict[str, np.ndarray]:
        own = totals["plain own"] / totals["plain mass"]

        def mean(values: np.ndarray, *parts: str) -> np.ndarray:
            """Allowing for how much more often these chains selected a row than the plain draws."""
            seen, mass = (sum(totals[f"{p} {name}"] for p in parts) for name in ("own", "mass"))
            diagonal, null = np.diag(values) if values.ndim == 2 else values, ~self._is_true
            top = np.where(null, diagonal[null].sum(), diagonal)
            bottom = np.where(null, np.sum(seen * null), seen)
            shift = (own - seen / mass) * top / np.where(bottom > 0, bottom, np.inf)
            return values / mass + (np.diag(shift) if values.ndim == 2 else shift)

        parts = [part for part in ("short", "long") if self.parts[part].count]
        short = mean(sum(totals[f"{part} short"] for part in parts), *parts)  # type: ignore[arg-type]
        return {
            side: short + mean(totals[f"long {side}"] - totals["long short"], "long")
            for side in ("low", "high")
        } | {"excess": totals["plain excess"] / totals["plain mass"]}


def _better(plain: Answer, walked: Answer, rtol: float) -> Answer:
    """Plain draws are many, so they may have met rare cells that hold much, and no chain has."""
    (floor, doubt), (top, error) = plain.fields["msse_trace"], walked.plug_in["msse_trace"]
    if floor > top + 4 * np.hypot(doubt, error):
        return plain
    value, error = walked.fields["msse_trace"]
    if walked.shortfall <= rtol or value - SPREAD * error > floor:
        return replace(walked, covered=plain.covered)
    return replace(plain, plug_in=walked.plug_in, obstacle=walked.obstacle)
