"""Simulators made from others: of one cell, and for a target or under constraints."""

from dataclasses import replace

import numpy as np

from symcrb.errors import AccuracyError
from symcrb.model.selection import Support
from symcrb.moments.aim import free_directions
from symcrb.moments.sampling.simulator import Draws, Simulator

_PILOT_WORK, _BATCH_NUMBERS, _PILOT_HITS = 1 << 28, 1 << 21, 16
_PILOT_DRAWS = 256


def inside(draws: Draws, mask: np.ndarray) -> Draws:
    return _rows(draws, (draws.selected == mask).all(axis=1))


def _rows(draws: Draws, rows: np.ndarray | slice) -> Draws:
    parts = (
        part if part is None else part[rows] for part in draws._replace(weights=draws.weights.T)
    )
    taken = Draws(*parts)  # type: ignore[arg-type]
    return taken._replace(weights=taken.weights.T)


class InCell(Simulator):
    """The draws that select one support. There are about as many as are asked for."""

    def __init__(self, whole: Simulator, support: Support) -> None:
        self.whole, self.mask, self.width = whole, whole.layout.mask(support), whole.width
        self.layout = replace(whole.layout, may_miss=False)
        self.batch = 1 << (max(min(_BATCH_NUMBERS // whole.width, 1 << 15), 1).bit_length() - 1)
        generator, hits, tries = np.random.default_rng(0), 0, 0
        while hits < _PILOT_HITS:
            if tries * whole.cost > _PILOT_WORK:
                raise AccuracyError(
                    f"the cell is empty, or too rare to sample: it had {hits} of {tries:,} draws"
                )
            count = min(max(tries, _PILOT_DRAWS), self.batch)
            hits += len(inside(whole.draw(generator, count), self.mask).selected)
            tries += count
        self.tries = 1 << round(np.log2(tries / hits))  # for one draw
        self.cost = whole.cost * self.tries

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        self.whole.layout = self.layout  # which may have learnt that an estimate has no mean
        batch, found = min(count * self.tries, self.batch), list[Draws]()
        while len(found) * batch < count * self.tries or not any(len(d.selected) for d in found):
            found.append(inside(self.whole.draw(generator, batch), self.mask))
        columns = zip(*(d._replace(weights=d.weights.T) for d in found), strict=True)
        joined = Draws(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]
        return joined._replace(weights=joined.weights.T)


class Aimed(Simulator):
    """Its scores are along the directions that keep the constraints, whose gradients are `normals`.

    With a `target`'s gradient, each of its entries stands as a parameter that is always selected.
    """

    def __init__(self, plain: Simulator, target: np.ndarray | None, normals: np.ndarray) -> None:
        self.plain, self.width, self.cost, layout = plain, plain.width, plain.cost, plain.layout
        pilot = plain.draw(np.random.default_rng(0), _PILOT_DRAWS).scores
        sizes = np.where(pilot.any(axis=0), np.sqrt(np.mean(pilot**2, axis=0)), 1.0)
        self.basis, self.has_target = (
            free_directions(normals / sizes) / sizes[:, None],
            target is not None,
        )
        if target is None:
            target = np.eye(layout.parts * len(layout.true), layout.unknowns)
        else:
            everyone = tuple(range(len(target)))
            layout = replace(
                layout,
                truth=np.zeros(len(target)),
                true=everyone,
                parts=1,
                may_miss=False,
                certain=(),
            )
        gradient = target @ self.basis
        is_fixed = ~gradient.reshape(len(layout.true), -1).any(axis=1)  # so its error may be zero
        certain = (*layout.certain, *np.array(layout.true, int)[is_fixed].tolist())
        self.layout = replace(
            layout, unknowns=gradient.shape[1], gradient=gradient, certain=certain
        )

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        return self._changed(self.plain.draw(generator, count))

    @property
    def normals(self) -> int:
        return self.plain.normals

    def from_normals(self, normals: np.ndarray) -> Draws:
        return self._changed(self.plain.from_normals(normals))

    def _changed(self, draws: Draws) -> Draws:
        if self.has_target:
            draws = draws._replace(selected=np.ones((len(draws.scores), self.layout.size), bool))
        return draws._replace(scores=draws.scores @ self.basis)
