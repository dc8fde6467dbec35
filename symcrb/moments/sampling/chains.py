"""Each cell's share of a bound, from a chain that walks inside it.

Inverting a chain's covariance errs high. Fitting on one half and scoring on the other errs low.
Both errors fall as the chain grows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.projection import Packing
from symcrb.moments.sampling.simulator import Chain, Simulator, StuckError
from symcrb.moments.sampling.tally import Tally

_SWEEPS_AT_ONCE, _NUMBERS_AT_ONCE = 1 << 12, 1 << 18


class _Stretches(NamedTuple):
    """A chain's sums in each half of each stretch, as `Packing` names them."""

    rows: np.ndarray  # those of the question that the sums hold
    second: np.ndarray
    cross: np.ndarray
    own: np.ndarray


@dataclass(frozen=True)
class Chains:
    """They have several `stretches`, each of so many `sweeps`.

    The sums are "short", the jackknife's estimate from a stretch and its two halves; "own", as in
    `Packing`; and with several stretches, "low" and "high" from the whole chain.
    """

    question: BoundQuestion
    point: int
    sweeps: int
    stretches: int

    @property
    def draws_each(self) -> int:
        return self.sweeps // 2 * 2 * self.stretches

    def tallies(
        self, simulator: Simulator, generator: np.random.Generator, count: int
    ) -> Iterator[Tally]:
        layout = self.question.layout
        chains = simulator.alone(self.point).chains(generator, layout.mask(self.question.counted))
        together = 1 + _NUMBERS_AT_ONCE // (self.stretches * self.question.width)
        for start in range(0, count, together):
            walked, tries = [], 0
            for chain in islice(chains, min(together, count - start)):
                walked.append(self._walked(chain))
                tries += chain.tries
            sums = self._shares([sums for sums in walked if sums is not None])
            sums |= {"mass": np.array(tries), "stuck": np.array(sum(w is None for w in walked))}
            yield Tally({name: total[None] for name, total in sums.items()})

    def _walked(self, chain: Chain) -> _Stretches | None:
        question, size = self.question, self.question.layout.unknowns + 1
        chosen = chain.selected[question.rows // question.layout.parts]
        rows = np.flatnonzero(chosen) if question.biased else np.arange(len(chosen))
        count, sweeps = 2 * self.stretches, self.sweeps // 2
        second = np.zeros((count, size, size))
        cross, own = np.zeros((count, len(rows), size)), np.zeros((count, len(rows)))
        origin, starts = None, range(0, sweeps, _SWEEPS_AT_ONCE)
        for half, start in product(range(count), starts):
            step = min(sweeps - start, _SWEEPS_AT_ONCE)
            try:
                scores, errors = chain.advance(step)
            except StuckError:
                return None
            # Far from 0, a thin cell's spread would be lost in the rounding of its squares.
            origin = scores[0] if origin is None else origin
            z = np.ones((step, size))
            z[:, 1:] = scores - origin
            second[half] += z.T @ z
            if errors is None:
                own[half] += step * chosen
            else:
                cross[half] += errors.T @ z
                own[half] += np.einsum("ij,ij->j", errors, errors)
        return _Stretches(rows, second, cross, own)

    def _shares(self, walked: list[_Stretches]) -> dict[str, np.ndarray]:
        """The chains are fitted together, padded to as many rows with an extra one of zeros."""
        question, size = self.question, len(self.question.rows)
        longest, unknowns = (
            max((len(w.rows) for w in walked), default=size),
            question.layout.unknowns,
        )
        packing = Packing(unknowns, longest, question.packing.gradient)
        rows = np.full((len(walked), longest), size)
        sums = np.zeros((len(walked), 2 * self.stretches, packing.width))
        for k, (places, second, cross, own) in enumerate(walked):
            rows[k, : len(places)] = places
            if missing := longest - len(places):
                cross, own = (
                    np.pad(cross, [(0, 0), (0, missing), (0, 0)]),
                    np.pad(own, [(0, 0), (0, missing)]),
                )
            sums[k] = packing.summed(second, cross, own)

        def gathered(values: np.ndarray) -> np.ndarray:
            """The sum over the chains, of (chains, rows) or of (chains, rows, rows)."""
            total = np.zeros((size + 1,) * (values.ndim - 1))
            np.add.at(
                total, rows if values.ndim == 2 else (rows[:, :, None], rows[:, None]), values
            )
            return total[(slice(size),) * total.ndim]

        def share(fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
            parts, flat = fitted.shape[1], scored.reshape(-1, packing.width)
            fit = packing.fit(fitted.reshape(-1, packing.width))
            values = (packing.matrices if question.full else packing.shares)(
                fit, flat / flat[:, :1]
            )
            return gathered(values.reshape(len(walked), parts, *values.shape[1:]).mean(axis=1))

        def joined(parts: int) -> np.ndarray:
            each = 2 * self.stretches // parts
            return sums.reshape(len(walked), parts, each, packing.width).sum(axis=2)

        whole, stretches = joined(1), joined(self.stretches)
        solved = packing.fit(whole[:, 0]).solved
        found = {
            "short": 2 * share(stretches, stretches) - share(sums, sums),
            "own": gathered(packing.own(whole[:, 0]) / self.draws_each),
            "singular": gathered(1.0 * (solved.singular | solved.blurred)),
        }
        if self.stretches > 1:
            halves = joined(2)
            found |= {"low": share(halves, halves[:, ::-1]), "high": share(whole, whole)}
        return found
