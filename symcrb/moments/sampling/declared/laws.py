"""Draw observations from their declared laws."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from symcrb.model.censored import Censored
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.multinomial import Counts
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    Expressions,
    MemberExpressions,
    indexed,
)
from symcrb.moments.sampling.declared.matrices import matrix_transform
from symcrb.moments.sampling.declared.tables import Quantiles, Tabulator
from symcrb.moments.sampling.declared.varied import (
    Sampler,
    Transform,
    VariedLaw,
    normal_moments,
    normal_transform,
)


class ObservationSampler:
    """An observation's law, compiled once for all the points of a sweep."""

    def __init__(self, observation: Observation, is_seen: bool = True) -> None:
        self.observation, self.is_seen = observation, is_seen
        self.index = getattr(observation, "index", None)
        self.copy: Any = getattr(observation, "copy", observation)
        self._size = Expressions([observation.size if isinstance(observation, Repeated) else 1])

    def __reduce__(self) -> tuple[Any, ...]:
        return ObservationSampler, (self.observation, self.is_seen)

    def copies(self, values: Batch) -> int:
        return round(float(self._size(values)[0, 0]))

    def members(self, batch: Batch) -> Batch:
        """With the index, if there is one."""
        return batch if self.index is None else indexed(batch, self.index, self.copies(batch))

    def seen(self, batch: Batch) -> np.ndarray:
        """(n, copies, entries)."""
        if isinstance(self.observation, Counts):
            return self._counts(batch)[:, None]
        if isinstance(self.copy, Censored):
            (values,) = self._seen.each(self.members(batch))
            return np.broadcast_to(values, batch[self.copy.symbol].shape)[..., None]
        if len(self.copy.symbols) == 1:
            return batch[self.copy.symbols[0]][..., None]
        block = np.stack([batch[symbol] for symbol in self.copy.symbols], axis=-1)
        if getattr(self.copy, "circular", False):
            real, imaginary = np.split(block, 2, axis=-1)
            return real + 1j * imaginary
        return block

    @cached_property
    def _counts(self) -> Expressions:
        assert isinstance(self.observation, Counts)
        return Expressions(self.observation.counts)

    @cached_property
    def _seen(self) -> MemberExpressions:
        return MemberExpressions([self.copy.seen], self.index)

    @cached_property
    def _varied(self) -> VariedLaw:
        return VariedLaw(self.copy, self.index)

    @cached_property
    def _normal(self) -> Expressions | None:
        """The mean, then the covariance."""
        if isinstance(law := self.copy, Gaussian):
            return Expressions([*law.mean, *law.cov])
        return normal_moments(getattr(law, "latent", law))

    @cached_property
    def _listed(self) -> Expressions:
        return Expressions([part for pair in self.copy.table for part in pair])

    @cached_property
    def _tabulator(self) -> Tabulator:
        return Tabulator(getattr(self.copy, "latent", self.copy))

    @cached_property
    def _varies(self) -> bool:
        return self.index is not None and self.index in self.copy.formulas.free_symbols

    @cached_property
    def is_normal(self) -> bool:
        return isinstance(self.copy, Gaussian | MatrixGaussian) or (
            not self._varies and self._normal is not None
        )

    def transform(self, values: Batch) -> Transform:
        if isinstance(self.copy, MatrixGaussian):
            return matrix_transform(self.copy, self.members(values))
        if self._varies:
            return self._varied.transform(self.members(values))
        if self._normal is not None:
            size, numbers = len(self.copy.symbols), self._normal(values)[:1]
            return normal_transform(numbers[:, :size], numbers[:, size:])
        if self.copy.table:
            return Quantiles.listed(*self._listed(values)[0].reshape(-1, 2).T).at
        return self._tabulator.quantiles(values).at

    def sampler(self, values: Batch) -> Sampler:
        """Quicker than `transform`, for a law that is not normal."""
        if self.is_normal:
            transform, size = self.transform(values), len(self.copy.symbols)
            return lambda generator, shape: transform(generator.standard_normal((*shape, size)))
        if self._varies:
            return self._varied.sampler(self.members(values))
        if self.copy.table:
            points, masses = self._listed(values)[0].reshape(-1, 2).T
            masses = masses / masses.sum()
            return lambda generator, shape: generator.choice(points, (*shape, 1), p=masses)
        return self._tabulator.table(values).draw


def as_rows(laws: Sequence[ObservationSampler], batch: Batch) -> np.ndarray:
    """(n, L): what is seen, in order, with a Sample's copies one after another."""
    blocks = [law.seen(batch) for law in laws if law.is_seen]
    rows = [block.reshape(len(block), -1) for block in blocks]
    return rows[0] if len(rows) == 1 else np.hstack(rows)
