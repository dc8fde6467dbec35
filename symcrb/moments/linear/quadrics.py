"""The normal moments of a region bounded by quadrics, in two or three dimensions.

A quadric is a symmetric matrix F, and keeps the points z where `v' F v >= 0` for `v = (1, z)`.
The first coordinate is cut into slabs wherever the shape of the slices changes, so that what is
left to integrate is smooth but for square roots at the cuts. Most slabs are thin or light, so each
gets only the nodes that it needs.
"""

import math
from functools import cached_property
from itertools import combinations, permutations

import numpy as np

from symcrb.moments.linear.conics import SLACK, Pairs, Strips, corners, crossings, sections, strips
from symcrb.moments.linear.slices import REACH, gauss_rule, generic_rotation, lost, rotated
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, mixture, stacked, window

# At each stage of a slab, its planes and the nodes in each strip of a plane.
_STAGES = (
    (8, 18),
    (12, 24),
    (17, 28),
    (24, 34),
    (32, 42),
    (42, 50),
    (56, 60),
    (76, 76),
    (104, 104),
)
_FINEST_START = 4  # the stage that refinement starts from at the latest
_AGREEMENT = 1e-9  # of two stages of a slab, as a share of the region's moments
_PROBES = np.array([1e-4, 0.5, 1 - 1e-4])  # of a slab, where its corners are looked for
_SKETCH = 6  # nodes in a strip, to find the nearest point
_AT_ONCE = 2**15  # planes times nodes
_STARTS, _STEPS = 40, 40  # of Newton's method


class QuadricRegion:
    """Only the part inside a ball about the mean counts, sized to hold all but a trace of it.

    The region's own features lie within about `extent` of the origin. Its algebra is done there,
    where it is well conditioned however far away the mean is. A region in two dimensions is the
    single plane where the first of three coordinates is zero.
    """

    def __init__(self, quadrics: np.ndarray, mean: np.ndarray, extent: float) -> None:
        self.size, self._extent = len(mean), extent
        self.rotation, turn = generic_rotation(self.size), np.zeros((self.size + 1, 4))
        turn[0, 0], turn[1:, -self.size :] = 1, self.rotation
        self._given, self._mean = turn.T @ quadrics @ turn, mean @ turn[1:, 1:]
        balls = [(self._mean, REACH + 0.5), *((np.zeros(3), k * extent) for k in (3, 100, 10**4))]
        nearest = next((d for ball in balls if (d := self._try(*ball)) < np.inf), np.inf)
        self.empty = nearest == np.inf
        for _ in range(0 if self.empty else 30):
            if self._centre is self._mean and -5 < self._radius**2 - nearest**2 - REACH**2 < 20:
                break
            nearest = min(nearest, self._try(self._mean, np.hypot(nearest, REACH)))
        self._nearest = nearest
        self._known: dict[tuple[int, int], BlockMoments] = {}

    def _try(self, centre: np.ndarray, radius: float) -> float:
        """Take this ball, and return the distance from the mean to the nearest point found."""
        lift = np.c_[-centre, np.eye(3)]
        ball = np.diag([radius**2, *0 * centre]) - lift.T @ lift
        self._centre, self._radius = centre, radius
        self._quadrics = np.concatenate([self._given, ball[None]])
        self._cuts = self._outer_cuts() if self.size == 3 else np.zeros(2)
        # The same pairs of quadrics make the corners all through a slab.
        count, slabs = len(self._quadrics), np.arange(max(len(self._cuts) - 1, 0))
        self._meeting = np.triu(np.ones((len(slabs), count, count), bool))
        owners, x, _ = self._planes(slabs, (_PROBES, _PROBES))
        met, parts = self._strips(owners, x, _SKETCH)
        self._meeting[:] = False
        self._meeting[owners[met.plane], met.first, met.second] = True
        self._slabs, found = slabs[self._meeting.any(axis=(1, 2))], np.inf
        self._meeting |= np.eye(count, dtype=bool)  # a turn may pass a corner anywhere
        for part in parts:
            squares = (
                (x[part.plane] - self._mean[0]) ** 2 + part.y**2 + np.clip(0, part.lo, part.hi) ** 2
            )
            found = min(found, np.sqrt(squares.min(where=part.lo < part.hi, initial=np.inf)))
        return found

    def moments(self, level: int) -> BlockMoments:
        if not len(self._slabs):
            return lost(self._nearest, self.size)
        log, mean, cov, across = mixture(self._at(self._slabs, self._first_stages + level))
        if not log > -np.inf:
            return lost(self._nearest, self.size)
        own = slice(-self.size, None)
        return rotated(BlockMoments(log, mean[own], cov[own, own], across), self.rotation)

    @cached_property
    def _first_stages(self) -> np.ndarray:
        """For each slab, the first stage that agrees with the next."""
        stages = np.full(len(self._slabs), 0 if self.size == 3 else _FINEST_START)
        for _ in range(_FINEST_START):
            coarse, fine = (self._at(self._slabs, stages + k) for k in (0, 1))
            whole = mixture(fine)
            apart = (np.abs(_shares(coarse, whole) - _shares(fine, whole)) > _AGREEMENT).any(axis=1)
            stages += apart & (stages < _FINEST_START)
        return stages

    def _at(self, slabs: np.ndarray, stages: np.ndarray) -> BlockMoments:
        keys = list(zip(slabs.tolist(), stages.tolist(), strict=True))
        for stage in set(stages.tolist()):
            new = [slab for slab, its in keys if its == stage and (slab, its) not in self._known]
            step = max(1, _AT_ONCE // math.prod(_STAGES[stage]))
            for start in range(0, len(new), step):
                self._integrate(np.array(new[start : start + step]), stage)
        return stacked([self._known[key] for key in keys])

    def _integrate(self, slabs: np.ndarray, stage: int) -> None:
        planes, nodes = _STAGES[stage]
        owners, x, logs = self._planes(slabs, gauss_rule(planes, rounded=True))
        found = self._strips(owners, x, nodes)[1]
        parts = [_strip_moments(part, x - self._mean[0], logs) for part in found]
        table = BlockMoments(*map(np.concatenate, zip(*parts, strict=True)))
        owners = owners[np.concatenate([part.plane for part in found])]
        for slab in slabs.tolist():
            self._known[slab, stage] = mixture(table.take(owners == slab))

    def _planes(
        self, slabs: np.ndarray, rule: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, ...]:
        """Each one's slab, its first coordinate, and its log weight with the density there."""
        if self.size == 2:
            return slabs, 0.0 * slabs, 0.0 * slabs
        (unit, weights), widths = rule, np.diff(self._cuts)[slabs, None]
        x = self._cuts[slabs, None] + widths * unit
        logs = np.log(widths * weights) - ((x - self._mean[0]) ** 2 + np.log(2 * np.pi)) / 2
        return np.repeat(slabs, len(unit)), x.ravel(), logs.ravel()

    def _strips(self, owners: np.ndarray, x: np.ndarray, nodes: int) -> tuple[Pairs, list[Strips]]:
        """The pairs that make the planes' corners, and their strips, measured from the mean."""
        conics, (_, y, z) = sections(self._quadrics, x), self._mean
        # Cones shrink to a tip.
        scales = np.minimum(np.abs(x), self._extent) if self.size == 3 else x + self._extent
        pairs = Pairs(*np.nonzero(self._meeting[owners]))
        pairs, cuts = corners(conics, pairs, self._centre[1], self._radius, scales)
        found = strips(conics, pairs.plane, cuts, gauss_rule(nodes, rounded=True))
        return pairs, [
            part._replace(y=part.y - y, lo=part.lo - z, hi=part.hi - z) for part in found
        ]

    def _outer_cuts(self) -> np.ndarray:
        """Where a surface or an edge turns back in the first coordinate, or three surfaces meet."""
        quadrics, one = self._quadrics, np.eye(4)[0]
        flats = [(np.outer(one, f[2]), np.outer(one, f[3])) for f in quadrics]
        systems = [(f, *flat) for f, flat in zip(quadrics, flats, strict=True)]
        systems += [
            (f, g, np.outer(f[2], g[3]) - np.outer(f[3], g[2]))
            for f, g in combinations(quadrics, 2)
        ]
        systems += combinations(quadrics, 3)
        # A pair of crossing planes has a crease, which ends on another surface.
        creased = np.linalg.matrix_rank(quadrics, rtol=1e-10) == 2
        systems += [
            (quadrics[j], *flats[i]) for i, j in permutations(range(len(quadrics)), 2) if creased[i]
        ]
        draws = np.random.default_rng(0).standard_normal((_STARTS, 3))
        starts = np.r_[self._centre + self._radius * draws[::2], self._extent * draws[1::2]]
        forms = np.array(systems) + np.array(systems).mT
        starts = np.broadcast_to(starts, (len(forms), *starts.shape))
        points = _solutions(forms, np.hstack([starts, _centred_solutions(forms)]))
        points = np.r_[points, np.zeros((1, 3))]  # cones have their tips here, which are singular
        cuts = np.unique(points[_admits(quadrics, points).all(axis=-1), 0])
        return cuts[np.diff(cuts, prepend=-np.inf) > 1e-9]


def _shares(slabs: BlockMoments, whole: BlockMoments) -> np.ndarray:
    """What each slab adds to the probability, the means and the variances, in their own units."""
    variances = np.diag(whole.cov)
    apart = (slabs.mean - whole.mean) / np.sqrt(variances)
    terms = np.c_[
        np.ones(len(apart)), apart, apart**2 + np.einsum("sii->si", slabs.cov) / variances
    ]
    return np.exp(slabs.log_probability - whole.log_probability)[:, None] * terms


def _strip_moments(part: Strips, x: np.ndarray, log_weights: np.ndarray) -> BlockMoments:
    """Of each strip, given its plane's first coordinate and log weight."""
    is_wide = part.lo < part.hi
    inner = window(np.where(is_wide, part.lo, 0), np.where(is_wide, part.hi, 1), False)
    logs = np.where(is_wide, inner.log_probability - part.y**2 / 2, -np.inf)
    top = logs.max(axis=0)
    weights = np.exp(logs - top) * part.weight
    total = weights.sum(axis=0)
    weights /= total
    mean, cov = np.empty((len(top), 3)), np.zeros((len(top), 3, 3))
    nodes = np.array([part.y, inner.mean[..., 0]])
    centre = np.einsum("ns,ins->is", weights, nodes)
    nodes -= centre[:, None]
    mean[:, 0], mean[:, 1:] = x[part.plane], centre.T
    cov[:, 1:, 1:] = np.einsum("ins,jns->ijs", weights * nodes, nodes).T
    cov[:, 2, 2] += np.einsum("ns,ns->s", weights, inner.cov[..., 0, 0])
    logs = np.where(top == -np.inf, top, top + np.log(total / np.sqrt(2 * np.pi)))
    return BlockMoments(logs + log_weights[part.plane], mean, cov, mean[:, :0])


def _centred_solutions(systems: np.ndarray) -> np.ndarray:
    """Where three quadrics meet, if all are centred at the origin: (systems, 8, 3), or NaN.

    Two of their combinations are cones, whose common lines pass through the points.
    """
    constants = systems[..., 0, 0]
    largest, *others = np.moveaxis(np.linalg.svd(constants[:, None])[2], 1, 0)
    scaled, *cones = (np.einsum("sf,sfij->sij", mix, systems) for mix in (largest, *others))
    first, second = (sections(cone, np.ones(1))[..., 0] for cone in cones)
    y, z = crossings(first, second, np.ones(len(systems)))
    lines = np.stack([np.ones_like(y), y, z]).T
    heights = np.einsum("sli,sij,slj->sl", lines, scaled[:, 1:, 1:], lines)
    points = lines * np.sqrt(-scaled[:, :1, 0] / heights)[..., None]
    return np.hstack([points, -points])


def _solutions(systems: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The isolated points where three quadrics meet, by Newton's method from each one's starts."""
    forms = np.repeat(np.moveaxis(systems, 0, -1), starts.shape[1], axis=-1)
    points, found = np.insert(starts.reshape(-1, 3).T, 0, 1.0, axis=0).copy(), []
    going = np.ones(points.shape[1], bool)
    for _ in range(_STEPS):
        slopes = np.einsum("fijs,js->fis", forms, points)
        values, slopes = np.einsum("fis,is->fs", slopes, points) / 2, slopes[:, 1:]
        sizes = np.einsum("fis,fis->fs", slopes, slopes).prod(axis=0)
        # By Cramer's rule.
        minors = np.empty_like(slopes)
        for i, j in np.ndindex(3, 3):
            minors[i, j] = (
                slopes[i - 2, j - 2] * slopes[i - 1, j - 1]
                - slopes[i - 2, j - 1] * slopes[i - 1, j - 2]
            )
        determinant = np.einsum("is,is->s", minors[0], slopes[0])
        going &= determinant**2 > 1e-18 * sizes
        step = np.einsum("fis,fs->is", minors, values) / determinant
        points[1:] -= step
        done = going & (np.abs(step).max(axis=0) < 1e-10 * (1 + np.abs(points).max(axis=0)))
        found.append(points[1:, done].T)
        going &= ~done
        if going.sum() < 0.7 * len(going):
            forms, points, going = (
                forms.compress(going, -1),
                points.compress(going, -1),
                going[going],
            )
    return np.concatenate(found)


def _admits(quadrics: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether each point is on the kept side of each quadric, or nearly: (points, quadrics)."""
    lifted = np.c_[np.ones(len(points)), points]
    slopes = (quadrics @ lifted[:, None, :, None])[..., 0]
    values = (slopes * lifted[:, None]).sum(axis=-1)
    return values > -SLACK * (np.linalg.norm(slopes[..., 1:], axis=-1) + SLACK)
