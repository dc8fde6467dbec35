"""The mean over priors of a result that has no formula: from its values at many points."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from symcrb.deadline import HURRIED, TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.moments.declared.averand import Averand, exactly
from symcrb.moments.declared.priors import Priors, drawn
from symcrb.moments.declared.turns import edges_of_turns
from symcrb.moments.named_values import table_of
from symcrb.moments.request import FEWEST_DRAWS, Options, Request, first_willing
from symcrb.moments.result import KINDS, Estimate, Field, Result
from symcrb.moments.sampling.question import SPREAD, average, relative

_REPLICATES, _POOL_NUMBERS, _PILOT_DRAWS = 16, 1 << 17, 1024
_FIRST, _MOST_CHEAP, _MOST_COSTLY = 8, 1 << 13, 1 << 7  # draws of the unknowns, in a replicate
_DRAWS_OF_A_RISK = 1 << 11  # of the observations, for each of those
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_MOST_NODES = 4000
_FARTHEST, _NEGLIGIBLE = 40, 1e-14  # in `asinh` of the prior's widths; a panel's probability
_AROUND_NULL = np.array([0, -(64.0**-1), 64.0**-1, -(64.0**-2), 64.0**-2])  # in its widths


def averaged_values(
    priors: Priors, points: Sequence[Averand], shape: tuple[int, ...], request: Request
) -> Result:
    """By quadrature over one prior, or by sampling any."""
    if request.method == "formula":
        raise NoFormulaError("the average has no closed form")
    runs: Sequence[_Panels | _Replicates]
    extras: tuple[str, ...]
    if request.method == "quadrature":
        runs, extras = [_Panels(priors, point, request) for point in points], ()
    else:
        runs = [_Replicates(point, priors.samplers(point.constants), request) for point in points]
        extras = ("converged", "draws")
    if short := sum(not run.converged for run in runs):
        where = f" at {short} of {len(runs)} points" * bool(shape)
        warnings.warn(
            f"the average over the priors reached its cap on work before rtol = {request.rtol:g} "
            f"was met{where}, and it may be infinite. See .converged",
            stacklevel=2,
        )

    def stacked(parts: Sequence[Any]) -> Any:
        return np.reshape(parts, shape + np.shape(parts[0]))[()]

    def field(name: str) -> Estimate:
        return Estimate(*map(stacked, zip(*(run.mean(name) for run in runs), strict=True)))

    sums = (f"{kind}_{part}" for kind in KINDS for part in ("trace", "diagonal"))
    fields: dict[str, Field] = {name: field(name) for name in sums}
    fields |= {kind: partial(field, kind) for kind in KINDS}
    status = {name: stacked([getattr(run, name) for run in runs]) for name in extras}
    return Result(request.method, fields, **status)


class _Panels:
    """Gauss's rule in `asinh` of the unknown, on panels that are halved until they settle."""

    converged = True

    def __init__(self, priors: Priors, point: Averand, request: Request) -> None:
        self.law, self.point, self.request = priors.laws[0], point, request
        if len(priors.laws) > 1 or self.law.discrete or hasattr(self.law, "atoms"):
            raise NoFormulaError("values are averaged by quadrature over one continuous prior only")
        self.named = {symbol.name: value for symbol, value in point.constants.items()}
        pool = drawn(priors.samplers(point.constants), np.random.default_rng(0), _PILOT_DRAWS)
        low, self.centre, high = np.quantile(pool, [0.25, 0.5, 0.75])
        self.width, self.kept = high - low, list[tuple[Result, np.ndarray]]()
        panels = self._first_panels()
        if HURRIED.get():  # sampling may be far quicker
            middle = panels[np.argsort(np.abs(panels.sum(axis=1)))[:2]]
            TimeLimit.DOUBLE_INTEGRAL.require(lambda: self._sums(middle), seconds=point.patience)
        turns = TimeLimit.TURNS.require(partial(edges_of_turns, self._log_probabilities, panels))
        panels = self._between(np.r_[panels.ravel(), turns])
        coarse, total, self.gap, nodes = self._sums(panels)[2], 0.0, 0.0, 0
        while len(panels):
            if (nodes := nodes + 2 * panels.shape[0] * len(_NODES)) > _MOST_NODES:
                raise NoFormulaError("quadrature over the prior does not settle")
            middles = panels.mean(axis=1)
            halves = np.column_stack([panels[:, 0], middles, middles, panels[:, 1]]).reshape(-1, 2)
            result, weights, fine = self._sums(halves)
            both = fine[::2] + fine[1::2]
            with np.errstate(invalid="ignore"):
                gaps = np.nan_to_num(np.abs(both - coarse) / (total + both.sum(axis=0))).max(axis=1)
            is_done = gaps <= request.rtol / 4
            self.kept.append((result, (weights * np.repeat(is_done, 2)[:, None]).ravel()))
            total, self.gap = total + both[is_done].sum(axis=0), self.gap + gaps[is_done].sum()
            panels, coarse = halves[np.repeat(~is_done, 2)], fine[np.repeat(~is_done, 2)]
        if not abs(sum(weights.sum() for _, weights in self.kept) - 1) <= 10 * request.rtol:
            raise NoFormulaError("quadrature misses some of the prior's probability")

    def _first_panels(self) -> np.ndarray:
        ends = [
            float(end) if end.is_infinite else table_of([end], self.named)[0]
            for end in (self.law.lo, self.law.hi)
        ]
        places = np.arcsinh(
            (np.r_[ends, self.point.null + self.width * _AROUND_NULL] - self.centre) / self.width
        )
        edges = np.r_[places, -_FARTHEST : _FARTHEST + 1]
        return self._between(np.clip(edges, *np.clip(places[:2], -_FARTHEST, _FARTHEST)))

    def _between(self, edges: np.ndarray) -> np.ndarray:
        edges = np.unique(edges)
        panels = np.column_stack([edges[:-1], edges[1:]])
        return panels[self._nodes(panels)[1].sum(axis=1) > _NEGLIGIBLE]

    def _places(self, u: np.ndarray) -> np.ndarray:
        return self.centre + self.width * np.sinh(u)

    def _log_probabilities(self, u: np.ndarray) -> np.ndarray:
        return self.point.log_probabilities(self._places(u)[:, None])

    def _nodes(self, panels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        half = np.diff(panels) / 2
        u = panels[:, :1] + half * (1 + _NODES)
        places = self._places(u)
        density = table_of([self.law.density], {**self.named, self.law.symbol.name: places})[..., 0]
        return places, density * self.width * np.cosh(u) * half * _WEIGHTS

    def _sums(self, panels: np.ndarray) -> tuple[Result, np.ndarray, np.ndarray]:
        """The nodes' values and weights, and each panel's share of the diagonals and of 1."""
        places, weights = self._nodes(panels)
        result = exactly(partial(self.point.at, places.reshape(-1, 1)), self.request.rtol)
        table = np.column_stack([result.msse_diagonal, result.mse_diagonal, np.ones(places.size)])
        return result, weights, np.einsum("pn,pnj->pj", weights, table.reshape(*places.shape, -1))

    def mean(self, name: str) -> Estimate:
        value, error = (
            sum(
                np.tensordot(w[w > 0], getattr(part(result), name)[w > 0], 1)
                for result, w in self.kept
            )
            for part in (lambda result: result, lambda result: result.error)
        )
        return Estimate(
            np.asarray(value), error + self.gap * np.where(np.isinf(value), 0.0, np.abs(value))
        )


class _Replicates:
    """Independent sets of quasi-random draws from the priors, which grow until they agree."""

    def __init__(self, point: Averand, samplers: Any, request: Request) -> None:
        self.point, self.samplers, self.request = point, samplers, request
        count, self.draws, self.is_cheap = _FIRST, 0, False
        self.whole: Result | None = None  # the MSE's diagonal, if misses are sampled apart
        worst = point.worst_misses(drawn(samplers, np.random.default_rng(0), _PILOT_DRAWS))
        while True:
            self.results = [self._replicate(count, number) for number in range(_REPLICATES)]
            self.draws += _REPLICATES * count
            # A miss that none of these draws comes near could still outweigh all the rest.
            hidden = relative(worst / (_REPLICATES * count), self.mean("mse_diagonal").value)
            kinds = KINDS[:1] if (is_blind := hidden > request.rtol) else KINDS
            value, error = np.transpose([self.mean(f"{kind}_trace") for kind in kinds])
            shortfall = relative(SPREAD * error, value) / request.rtol
            if point.bound.estimator:  # a miss biases the others, so the MSSE is as blind to it
                shortfall = max(shortfall, hidden / request.rtol)
            every = [result for replicate in self.results for result in replicate]
            self.is_cheap = is_cheap = all(result.method == "formula" for result in every)
            most = min(_MOST_CHEAP, 8 * _POOL_NUMBERS // self._size) if is_cheap else _MOST_COSTLY
            most = min(most, (request.max_draws or _REPLICATES * most) // _REPLICATES)
            # Few draws of a heavy tail agree too well, so cheap ones never stop at so few.
            if 2 * count > most or (shortfall <= 1 and (count > 4 * _FIRST or not is_cheap)):
                break
            count *= 4 if 4 * count <= most and (is_cheap or shortfall > 1.5) else 2
        settled = all(np.all(vars(r).get("converged", True)) for r in every)
        self.converged = shortfall <= 1 and (settled or point.bound.is_risk)
        if is_blind:
            with _only_the_average_warns():
                self.whole = point.with_misses(self.mean("msse_diagonal").value, request)
            self.converged &= bool(self.whole.converged)
            self.draws += int(self.whole.draws)

    @property
    def _size(self) -> int:
        return sum(len(members) for _, members in self.samplers)

    def _replicate(self, count: int, number: int) -> list[Result]:
        from scipy.stats import qmc  # slow to import

        request, size = self.request, self._size
        generator = np.random.default_rng([request.seed, count, number])
        # Ranks in a sorted pool of draws stand in for quantiles, which few laws have.
        pool = np.sort(
            drawn(self.samplers, generator, max(_POOL_NUMBERS // size, 4 * count)), axis=0
        )
        ranks = (qmc.Sobol(size, rng=generator).random(count) * len(pool)).astype(int)
        rows = np.take_along_axis(pool, ranks, axis=0)
        # The points of one sweep share their draws, so a long one would gain nothing.
        parts = np.split(rows, 1 if self.is_cheap else count // _FIRST)
        return [self._evaluate(part, int(generator.integers(1 << 62))) for part in parts]

    def _evaluate(self, rows: np.ndarray, seed: int) -> Result:
        request = self.request
        # A few draws give a risk with no bias, and cost less than its quadrature.
        share = request.max_draws and max(request.max_draws // (_REPLICATES * _FIRST), FEWEST_DRAWS)
        slowly = ("sampling", _DRAWS_OF_A_RISK) if self.point.bound.is_risk else ("auto", share)
        attempts = (
            partial(
                self.point.at, rows, Options(method, request.rtol, seed, request.executor, most)
            )
            for method, most in (("formula", None), slowly)
        )
        with _only_the_average_warns():
            return first_willing(attempts)

    def mean(self, name: str) -> Estimate:
        if self.whole is None or name.startswith("msse"):
            return self._of_values(name)
        msse, own = self._of_values("msse_diagonal"), self._of_values("mse_diagonal")
        value, error = self.whole.mse_diagonal, np.hypot(msse.error, self.whole.error.mse_diagonal)
        if name != "mse" or self.point.bound.diagonal_only:
            if name == "mse_trace":
                return Estimate(value.sum(), error.sum())
            return Estimate(*(part[:, None] if name == "mse" else part for part in (value, error)))
        # What the values passed by on the diagonal limits what they passed by off it.
        matrix, doubt = self._of_values(name)
        with np.errstate(invalid="ignore"):
            unseen = np.sqrt(np.nan_to_num(np.abs(value - own.value), posinf=0.0))
        doubt = doubt + np.outer(unseen, unseen)
        np.fill_diagonal(matrix, value)
        np.fill_diagonal(doubt, error)
        return Estimate(matrix, doubt)

    def _of_values(self, name: str) -> Estimate:
        values = np.array(
            [np.mean([getattr(r, name) for r in each], axis=(0, 1)) for each in self.results]
        )
        with np.errstate(invalid="ignore"):
            value, error = average(values)
        return Estimate(value, np.where(np.isinf(value), 0.0, error))


@contextmanager
def _only_the_average_warns() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "sampling reached its cap")
        yield
