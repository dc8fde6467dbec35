"""Simulators made from others: of one cell, and for a target or under constraints."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from symcrb.moments.aim import free_directions
from symcrb.moments.sampling.run import power_of_two
from symcrb.moments.sampling.simulator import Chain, Draws, Simulator

_BATCH_NUMBERS, _LARGEST_BATCH = 1 << 21, 1 << 15
_PILOT_DRAWS = 256


def batch_of(simulator: Simulator) -> int:
    """How many draws to hold in memory at once."""
    return power_of_two(min(_BATCH_NUMBERS // simulator.width, _LARGEST_BATCH))


def inside(draws: Draws, mask: np.ndarray) -> Draws:
    rows = (draws.selected == mask).all(axis=1)
    parts = (
        part if part is None else part[rows] for part in draws._replace(weights=draws.weights.T)
    )
    taken = Draws(*parts)  # type: ignore[arg-type]
    return taken._replace(weights=taken.weights.T)


class InCell(Simulator):
    """The draws that select one support, by rejection: about as many as are asked for.

    It takes about `tries` draws, a power of two, to find one.
    """

    def __init__(self, whole: Simulator, mask: np.ndarray, tries: int) -> None:
        self.whole, self.mask, self.tries, self.layout = whole, mask, tries, whole.layout
        self.width, self.cost, self.batch = whole.width, whole.cost * tries, batch_of(whole)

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
        self._plain, self.width, self.cost, layout = plain, plain.width, plain.cost, plain.layout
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
    def plain(self) -> Simulator:
        return self._plain

    @cached_property
    def sweep_cost(self) -> int | None:
        return None if self.has_target else self.plain.sweep_cost

    def chains(self, generator: np.random.Generator, wanted: np.ndarray) -> Iterator[Chain]:
        for chain in self.plain.chains(generator, wanted):
            yield chain._replace(advance=partial(self._advanced, chain.advance))

    def _advanced(
        self, advance: Callable[[int], tuple[np.ndarray, np.ndarray | None]], sweeps: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        scores, errors = advance(sweeps)
        return scores @ self.basis, errors

    @property
    def normals(self) -> int:
        return self.plain.normals

    def from_normals(self, normals: np.ndarray) -> Draws:
        return self._changed(self.plain.from_normals(normals))

    def _changed(self, draws: Draws) -> Draws:
        if self.has_target:
            draws = draws._replace(selected=np.ones((len(draws.scores), self.layout.size), bool))
        return draws._replace(scores=draws.scores @ self.basis)
