"""A coarse look along each ray, to learn where an integrand lives before integrating it."""

from functools import cached_property

import numpy as np

from symcrb.compiler.integration.rays import Nodes, Rays

# Logs of offsets. The top stops where the fourth power of an offset still fits in a double.
_LOG_OFFSETS = np.array(
    [-690, -500, -330, -200, -120, -80, -56, *range(-42, 43, 6), 56, 80, 120, 168]
)
_INTEGER_OFFSETS = np.array([0.0, *2.0 ** np.arange(240)])
_STEEP = 25.0  # a fall in the log weight that one panel's rule can still follow
_NARROW = 2e-3  # of a stretch in t
_MOST_ROUNDS = 64  # enough to halve any stretch down to rounding
_NEGLIGIBLE = 42.0  # e^-42 is far below the rounding of a sum
_LEVEL = 1e-13  # a rate of decay that rounding cannot tell from 0
_REMOTE_OFFSETS = np.array([330.0, 500.0, 690.0])  # logs, on to the end of the doubles


class Scan:
    """Edges along the rays, sorted, and close enough that no peak or cliff hides between two."""

    def __init__(self, rays: Rays) -> None:
        self.rays = rays
        self.ray, self.t = _first_edges(rays)
        self.nodes = rays.evaluate(self.ray, self.t)
        self._drop_overflow()
        for _ in range(_MOST_ROUNDS):
            if not (split := np.flatnonzero(self._too_coarse())).size:
                break
            self._bisect(split)

    @property
    def rows(self) -> np.ndarray:
        return self.rays.rows[self.ray]

    @property
    def joined(self) -> np.ndarray:
        """For each edge but the last, whether the next one is on the same ray."""
        return self.ray[1:] == self.ray[:-1]

    @cached_property
    def log_mass(self) -> np.ndarray:
        """The log weight for a unit step in the log of the offset."""
        return self.nodes.log_weight + (np.log1p(self.t) if self.rays.discrete else 0.0)

    @cached_property
    def log_sizes(self) -> np.ndarray:
        return self.log_mass + np.log(np.abs(self.nodes.values))

    @cached_property
    def depth(self) -> np.ndarray:
        """How far each edge lies below the top of its row, in the column where it counts most."""
        rows, depth = self.rows, np.full(self.t.size, np.inf)
        for log_size in (self.log_mass, *self.log_sizes):
            depth = np.fmin(depth, row_maximum(log_size, rows, self.rays.count)[rows] - log_size)
        return depth

    def panels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ray, start and stop of each stretch that counts.

        Where the integrand is smooth up to the anchor, one panel that starts at -inf covers that.
        """
        first = np.flatnonzero(self.joined & _either_end(self.depth < _NEGLIGIBLE))
        ray, start, stop = self.ray[first], self.t[first], self.t[first + 1]
        if self.rays.discrete:
            return ray, start, stop
        merged = stop <= self._smooth_reach(first)[ray]
        reach = row_maximum(stop[merged], ray[merged], self.rays.rows.size)
        near, rest = np.flatnonzero(np.isfinite(reach)), ~merged
        return (
            np.r_[near, ray[rest]],
            np.r_[np.full(near.size, -np.inf), start[rest]],
            np.r_[reach[near], stop[rest]],
        )

    def _smooth_reach(self, first: np.ndarray) -> np.ndarray:
        """For each ray, the t within which its steepest slope would change the integrand little."""
        log_weight, values, log_error, errors = self.nodes
        ends = np.array([first, first + 1])
        shift = np.abs(np.diff((log_weight - self.t)[ends], axis=0)[0]) - log_error[ends].sum(
            axis=0
        )
        moves = np.abs(values[:, first + 1] - values[:, first]) - errors[:, ends].sum(axis=1)
        moves /= np.abs(values[:, ends]).max(axis=1)
        change = np.fmax(shift, np.fmax.reduce(moves, axis=0)) - 1e-13
        reach = self.t[first + 1] + np.log(4 / np.maximum(change, 0.0))
        reach[~np.isfinite(shift) | (self.t[first] == _LOG_OFFSETS[0])] = -np.inf
        return -row_maximum(-reach, self.ray[first], self.rays.rows.size)

    def hidden(self) -> np.ndarray:
        """For each row, the share of its integral that lost edges may hide."""
        lost = np.isinf(self.nodes.log_weight_error)
        # A lost stretch is taken to go on like the edge beside it, falling 5% for each unit of t.
        share = 20 * np.exp(-np.minimum(self.depth[1:], self.depth[:-1]))
        beside = self.joined & _either_end(lost)
        rays = self.rays
        unseen = np.isinf(row_maximum(self.log_mass, self.ray, rays.rows.size))
        # Two cuts that differ only by rounding leave a sliver, which cannot count beside the rest.
        sliver = (rays.length < 1e-14 * np.abs(rays.anchor)) & (not rays.discrete)
        unseen &= ~(
            sliver & np.isfinite(row_maximum(self.log_mass, self.rows, rays.count))[rays.rows]
        )
        hidden = np.fmax(row_maximum(share[beside], self.rows[:-1][beside], rays.count), 0.0)
        hidden[self.rows[lost & unseen[self.ray]]] = np.inf
        return hidden

    def narrow_peaks(self) -> np.ndarray:
        """For each piece, a peak so far from both ends that its nodes would be placed coarsely."""
        rays, peaks = self.rays, np.full(self.rays.pieces.rows.size, np.nan)
        if not rays.discrete:
            close = self.joined & (np.diff(self.t) < _NARROW)
            edges = 1 + np.flatnonzero(close[:-1] & close[1:] & (self.depth[1:-1] < _STEEP))
            edges = edges[np.argsort(self.log_mass[edges])]  # the highest is written last
            ray = self.ray[edges]
            peaks[rays.piece[ray]] = rays.anchor[ray] + rays.offset(ray, self.t[edges])
        return peaks

    def slivers(self) -> tuple[np.ndarray, np.ndarray]:
        """Edges near ends that are inexact, and the log of the weight within each end's error."""
        reach = np.log(self.rays.blur)[self.ray]
        last = np.r_[~self.joined, True]
        (edge,) = np.nonzero(((self.t > reach - 3) | last) & (self.t < reach + 9))
        return edge, (self.nodes.log_weight - self.t + reach)[edge]

    def _drop_overflow(self) -> None:
        """A pole overflows at the nearest edges. The power law from further out covers them."""
        usable = np.isfinite(self.nodes.log_weight_error)
        nearest = -row_maximum(-self.t[usable], self.ray[usable], self.rays.rows.size)[self.ray]
        keep = (self.t >= nearest) | (nearest > -100)
        self.ray, self.t = self.ray[keep], self.t[keep]
        self.nodes = Nodes(*(field[..., keep] for field in self.nodes))

    def _too_coarse(self) -> np.ndarray:
        level, joined = self.nodes.log_weight, self.joined
        noise = np.nan_to_num(self.nodes.log_weight_error, posinf=0.0)
        rise = np.where(joined, np.diff(level), 0.0)
        steep = np.abs(rise) > _STEEP + 2 * (noise[1:] + noise[:-1])
        # A summit seen from afar may be far higher than it looks.
        summit = (np.r_[0.0, rise] >= 0) & (np.r_[rise, 0.0] <= 0) & np.isfinite(level)
        summit &= np.r_[False, steep] | np.r_[steep, False]
        slope = np.where(np.isfinite(rise), rise, 0.0)
        summit &= self.depth < _NEGLIGIBLE + 4 * np.maximum(np.r_[0.0, slope], -np.r_[slope, 0.0])
        wanted = _either_end(summit) | (steep & _either_end(self.depth < _NEGLIGIBLE))
        finest = np.fmax(float(self.rays.discrete), 1e-13 * (1 + np.abs(self.t[1:])))
        return joined & wanted & (np.diff(self.t) > finest)

    def _bisect(self, first: np.ndarray) -> None:
        middle = (self.t[first] + self.t[first + 1]) / 2
        fresh = self.rays.evaluate(self.ray[first], middle)
        self.nodes = Nodes(
            *(np.insert(a, first + 1, b, axis=-1) for a, b in zip(self.nodes, fresh, strict=True))
        )
        self.ray = np.insert(self.ray, first + 1, self.ray[first])
        self.t = np.insert(self.t, first + 1, middle)
        for stale in ("log_mass", "log_sizes", "depth"):
            self.__dict__.pop(stale, None)

    def remainders(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What lies past the open ends, continued as a power law.

        Returns those edges, the remainders in units of each edge's mass, and their errors.
        """
        last = np.flatnonzero(np.r_[~self.joined, True])
        far = last[np.isinf(self.rays.length[self.ray[last]])]
        near = np.flatnonzero(np.r_[True, ~self.joined] & (not self.rays.discrete))
        edge = np.r_[far, near]
        inward = np.r_[-np.ones_like(far), np.ones_like(near)]
        counts = self.depth[edge] < _NEGLIGIBLE
        edge, inward = edge[counts], inward[counts]
        position = np.log1p(self.t) if self.rays.discrete else self.t

        # From each end inward: four edges, and the rate of decay over the stretches between them.
        steps = edge + inward * np.arange(4)[:, None]
        on_ray = np.r_[self.ray, -1, -1, -1][steps] == self.ray[edge]
        steps = np.clip(steps, 0, self.t.size - 1)
        lengths = np.abs(np.diff(position[steps], axis=0))
        rates = np.diff(self.log_sizes[:, steps], axis=1) / lengths
        # A ray too short to show a rate is taken as flat, with all of its remainder in doubt.
        rate, earlier = (np.where(on_ray[2], rates[:, k], 1.0 + k) for k in range(2))
        grows = (rate < _LEVEL) & (earlier < _LEVEL)
        steady = ~(rate - earlier > _LEVEL)
        diverges = grows & (steady | (on_ray[3] & (_final_rate(rates, position[steps]) < _LEVEL)))
        if (outer := np.flatnonzero(diverges.any(axis=0) & (inward < 0))).size:
            diverges[:, outer] &= ~self._falls_further_out(edge[outer])
        value = self.nodes.values[:, edge]
        remainder = value / np.where(diverges, 0.0, np.where(grows, 1.0, np.abs(rate)))
        error = np.where(grows, np.inf, np.abs(remainder * (earlier / rate - 1)))
        empty = value == 0
        return edge, np.where(empty, 0.0, remainder), np.where(diverges | empty, 0.0, error)

    def _falls_further_out(self, edge: np.ndarray) -> np.ndarray:
        """For each column, whether a tail turns down past its last edge, as exp(-t/1e100) does."""
        top = self.log_sizes[:, edge]
        falls = np.zeros(top.shape, bool)
        for log_offset in _REMOTE_OFFSETS:
            t = np.full(edge.size, np.exp(log_offset) if self.rays.discrete else log_offset)
            log_weight, values, log_error, errors = self.rays.evaluate(self.ray[edge], t)
            log_mass = log_weight + log_offset * self.rays.discrete
            most = log_mass + log_error + np.log(np.abs(values) + errors)
            falls |= np.isfinite(most) & (most < top - 1e-6)  # an overflow shows nothing
            top = np.fmax(top, log_mass - log_error + np.log(np.abs(values) - errors))
        return falls


def _final_rate(rates: np.ndarray, position: np.ndarray) -> np.ndarray:
    """The most that a rising rate of decay may reach, in a tail like log(x)^p / x^(1 + rate).

    Each two neighbouring stretches give an estimate, and their difference shows the error.
    """
    pull = np.diff(np.log(np.abs(position)), axis=0) / np.diff(np.abs(position), axis=0)
    limits = rates[:, :-1] - pull[:-1] * np.diff(rates, axis=1) / np.diff(pull, axis=0)
    return limits[:, 0] + 4 * np.abs(limits[:, 0] - limits[:, 1])


def row_maximum(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    top = np.full(count, -np.inf)
    np.maximum.at(top, rows, values)
    return top


def _either_end(flag: np.ndarray) -> np.ndarray:
    return flag[1:] | flag[:-1]


def _first_edges(rays: Rays) -> tuple[np.ndarray, np.ndarray]:
    """The standard edges, up to the first that reaches each ray's end."""
    grid = _INTEGER_OFFSETS if rays.discrete else _LOG_OFFSETS.astype(float)
    end = (rays.length + 1 if rays.discrete else np.log(rays.length))[:, None]
    ray, step = np.nonzero(np.r_[-np.inf, grid[:-1]] < end)
    # On the integers every panel keeps a length that is a power of two.
    return ray, grid[step] if rays.discrete else np.minimum(grid[step], end[ray, 0])
