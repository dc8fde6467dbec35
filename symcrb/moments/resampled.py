"""The sampling route of a cell's term, of targets and constraints, and of averages over priors."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from symcrb.moments.aim import Aim
from symcrb.moments.bound import Bound
from symcrb.moments.declared.priors import drawn
from symcrb.moments.named_values import Named
from symcrb.moments.request import Options, Request
from symcrb.moments.result import KINDS, Estimate, Field, Result
from symcrb.moments.sampled import Simulators, sampled_errors
from symcrb.moments.sampling.derived import Aimed, InCell
from symcrb.moments.sampling.question import SPREAD, average, relative
from symcrb.moments.sampling.simulator import Simulator

_REPLICATES, _POOL_NUMBERS = 8, 1 << 20
_FIRST, _MOST_EXACT, _MOST_SAMPLED = 16, 1 << 14, 1 << 8  # draws of the unknowns, in a replicate
_DRAWS_OF_A_RISK = 1 << 10  # of the observations, for each of those


def sampled_term(
    simulators: Simulators,
    shape: tuple[int, ...],
    request: Request,
    bound: Bound,
    aim: Aim,
    values: Named,
) -> Result:
    """As `sampled_errors`, but in the bound's one cell, for its target and under its constraints.

    The values broadcast to `shape`.
    """
    target, normals = (
        np.broadcast_to(aim.at(matrix, values), (*shape, *matrix.shape))
        for matrix in (aim.gradient, aim.normals)
    )

    def derived() -> Iterator[tuple[tuple[int, ...], Simulator]]:
        for places, simulator in simulators():
            at = np.unravel_index(places[0], shape)
            if bound.cell is not None:
                simulator = InCell(simulator, bound.cell.support)
            if bound.is_aimed:
                simulator = Aimed(simulator, target[at] if bound.target else None, normals[at])
            yield places, simulator

    asked = replace(bound, supports=None) if bound.target else bound
    return sampled_errors(derived, shape, request, asked)


Inner = Callable[[np.ndarray, Options], Result]  # at rows of values of the unknowns with priors


def sampled_average(
    points: Sequence[tuple[Inner, Any]], shape: tuple[int, ...], request: Request, is_risk: bool
) -> Result:
    """For each point of the sweep, a function to average and its priors' samplers."""
    runs = [_Replicates(inner, samplers, request, is_risk) for inner, samplers in points]
    if short := sum(not run.converged for run in runs):
        where = f" at {short} of {len(runs)} points" * bool(shape)
        warnings.warn(
            f"the average over the priors reached its cap on work before rtol = {request.rtol:g} "
            f"was met{where}. See .converged",
            stacklevel=2,
        )

    def stacked(parts: Sequence[Any]) -> Any:
        return np.reshape(parts, shape + np.shape(parts[0]))[()]

    def field(name: str) -> Estimate:
        return Estimate(*map(stacked, zip(*(run.mean(name) for run in runs), strict=True)))

    sums = (f"{kind}_{part}" for kind in KINDS for part in ("trace", "diagonal"))
    fields: dict[str, Field] = {name: field(name) for name in sums}
    fields |= {kind: partial(field, kind) for kind in KINDS}
    extras = {
        name: stacked([getattr(run, name) for run in runs]) for name in ("converged", "draws")
    }
    return Result(request.method, fields, **extras)


class _Replicates:
    """Independent sets of quasi-random draws from the priors, which grow until they agree."""

    def __init__(self, inner: Inner, samplers: Any, request: Request, is_risk: bool) -> None:
        self.inner, self.samplers, self.request, self.is_risk = inner, samplers, request, is_risk
        count, self.draws = _FIRST, 0
        while True:
            self.results = [self._replicate(count, number) for number in range(_REPLICATES)]
            self.draws += _REPLICATES * count
            value, error = np.transpose([self.mean(f"{kind}_trace") for kind in KINDS])
            shortfall = relative(SPREAD * error, value) / request.rtol
            is_sampled = self.results[0].method == "sampling"
            most = _MOST_SAMPLED if is_sampled else min(_MOST_EXACT, _POOL_NUMBERS // self._size)
            most = min(most, (request.max_draws or np.inf) // _REPLICATES)
            # Few draws of a heavy tail agree too well, so cheap ones are never stopped at so few.
            self.converged = shortfall <= 1 and (
                is_risk or all(np.all(getattr(r, "converged", True)) for r in self.results)
            )
            if shortfall <= 1 and (is_sampled or count > _FIRST) or 2 * count > most:
                return
            count *= 4 if 4 * count <= most and not (is_sampled and shortfall < 1.5) else 2

    @property
    def _size(self) -> int:
        return sum(len(members) for _, members in self.samplers)

    def _replicate(self, count: int, number: int) -> Result:
        from scipy.stats import qmc  # slow to import

        request, size = self.request, self._size
        generator = np.random.default_rng([request.seed, count, number])
        # Ranks in a sorted pool of draws stand in for quantiles, which few laws have.
        pool = np.sort(
            drawn(self.samplers, generator, max(_POOL_NUMBERS // 8 // size, 4 * count)), axis=0
        )
        ranks = (qmc.Sobol(size, rng=generator).random(count) * len(pool)).astype(int)
        most = _DRAWS_OF_A_RISK if self.is_risk else None
        options = Options(
            "auto", request.rtol, int(generator.integers(1 << 62)), request.executor, most
        )
        with warnings.catch_warnings():  # only the average has to meet rtol
            warnings.filterwarnings("ignore", "sampling reached its cap")
            return self.inner(np.take_along_axis(pool, ranks, axis=0), options)

    def mean(self, name: str) -> Estimate:
        values = np.array([getattr(result, name).mean(axis=0) for result in self.results])
        with np.errstate(invalid="ignore"):
            value, error = average(values)
        return Estimate(value, np.where(np.isinf(value), 0.0, error))
