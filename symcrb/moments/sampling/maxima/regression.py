"""Likelihoods that are concave in a few linear forms: one climb finds the global maximum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError, NoFormulaError
from symcrb.model.observation import Observation
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    MemberExpressions,
    along_members,
    count_of,
    indexed,
    nulls_in,
    rows_of,
)
from symcrb.moments.sampling.maxima.concave import FINE, ascend
from symcrb.moments.sampling.maxima.predictors import LOG_DISPERSION, Derivatives, Predicted

_PILOT_DRAWS, _TESTED_MEMBERS = 8, 64
_REACHES = np.geomspace(0.03, 1e4, 48)  # from the true predictor, in a member's own deviations
_LADDER = np.r_[-_REACHES[::-1], 0, _REACHES]
_SURE_REACH = 20  # further out, a slope may overflow
_CHUNK = 1 << 17  # numbers: they stay in the cache, and spread Python's overhead thin
_COLLINEAR, _EXACT_FIT = 1e-13, -25
_STEPS = 3


class RegressionFit(NamedTuple):
    values: np.ndarray  # (n, unknowns): infinite if it runs off, and NaN if it is not unique
    heights: np.ndarray  # (n,), less a term that is the same for every support
    doubts: np.ndarray  # (n,), of the heights


class _Group:
    """A sample, or lone observations of one kind, which then stand as the members of one."""

    def __init__(self, alike: Sequence[Predicted]) -> None:
        self.member, self.sources = alike[0], list(zip(*(a.symbols for a in alike), strict=True))
        self._coefficients = MemberExpressions(
            [c for each in alike for form in each.forms for c in form], self.member.index
        )

    def design(self, known: Batch, copies: int, unknowns: int) -> np.ndarray:
        """(predictors, members, unknowns). `known` must hold the index."""
        alike, predictors = len(self.sources[0]), len(self.member.forms)
        columns = [along_members(c, copies // alike) for c in self._coefficients.each(known)]
        table = np.reshape(columns, (alike, predictors, unknowns, copies // alike))
        return table.transpose(1, 0, 3, 2).reshape(predictors, copies, unknowns)


def _responses(groups: Sequence[_Group], batch: Batch) -> Batch:
    """With all the members of a group under the symbols of its first."""
    lists = (source for group in groups for source in group.sources if source[1:])
    return {**batch, **{source[0]: np.hstack([batch[s] for s in source]) for source in lists}}


class Regression:
    """In `unknowns`. It raises NoFormulaError for a likelihood of another kind.

    One positive nuisance parameter may be a dispersion, on which the others' fit does not depend.
    """

    def __init__(
        self,
        laws: Sequence[Observation],
        params: Sequence[sp.Symbol],
        nuisance: Sequence[sp.Symbol],
    ) -> None:
        scales = [symbol for symbol in nuisance if symbol.is_positive]
        self.dispersion = scales[0] if len(scales) == 1 else None
        self.unknowns = [*params, *(symbol for symbol in nuisance if symbol != self.dispersion)]
        observed = {symbol for law in laws for symbol in law.symbols}
        parts = (law.single for law in laws if not law.is_whole)
        if any(law.log_likelihood.has_xfree(observed - {*law.symbols}) for law in parts):
            raise NoFormulaError("one observation's likelihood mentions another")
        telling = (law for law in laws if law.inputs.intersection([*params, *nuisance]))
        members = [Predicted(law, self.unknowns, self.dispersion) for law in telling]
        self.groups = list(map(_Group, sp.sift(members, lambda member: member.kind).values()))
        signed = any(symbol.is_nonnegative or symbol.is_nonpositive for symbol in self.unknowns)
        if signed and not all(member.is_parabola for member in members):
            raise NoFormulaError("only least squares ignores the sign of a parameter")

    @np.errstate(all="ignore")
    def at(self, pilot: Batch) -> Fitter | None:
        """For one point of a sweep, if the likelihood is concave there."""
        pilot = rows_of(pilot, np.arange(min(count_of(pilot), _PILOT_DRAWS)))
        constants = {symbol: value for symbol, value in pilot.items() if not value.ndim}
        if self.dispersion is not None:
            constants[LOG_DISPERSION] = np.log(pilot[self.dispersion])[...]
        truth = np.array([float(pilot[symbol]) for symbol in self.unknowns])
        pilot = _responses(self.groups, pilot)
        blocks = [_Block.of(group, constants, pilot, truth) for group in self.groups]
        concave = all(block.is_concave(pilot, truth) for block in blocks)
        if not concave or (self.dispersion is not None and not _disperses(blocks, pilot, truth)):
            return None
        return Fitter(blocks, truth, nulls_in(pilot, self.unknowns), self.dispersion)


@dataclass(frozen=True)
class _Block:
    """One observation, or a sample, at one point of a sweep."""

    group: _Group
    known: Batch  # the constants and the index
    design: np.ndarray  # (predictors, members, unknowns)
    roots: np.ndarray  # (predictors, members): of the information at the truth

    @property
    def member(self) -> Predicted:
        return self.group.member

    @classmethod
    def of(cls, group: _Group, constants: Batch, pilot: Batch, truth: np.ndarray) -> _Block:
        member, copies = group.member, pilot[group.member.symbols[0]].shape[1]
        design = group.design(known := indexed(constants, member.index, copies), copies, len(truth))
        block = cls(group, known, design, np.zeros(0))
        bends = member.in_predictors(block.batch(pilot, slice(None), (design @ truth)[:, None]))[2]
        own = (b for b, (i, j) in zip(bends, member.in_predictors.pairs, strict=True) if i == j)
        roots = np.sqrt([np.abs(np.atleast_2d(b)).mean(axis=0) + np.zeros(copies) for b in own])
        roots = np.nan_to_num(roots, posinf=0).reshape(len(design), copies)
        floor = 1e-6 * roots.max(axis=1, keepdims=True)
        return cls(group, known, design, np.maximum(roots, np.where(floor > 0, floor, 1.0)))

    def batch(self, data: Batch, rows: np.ndarray | slice, predictors: np.ndarray) -> dict:
        responses = (data[symbol][rows] for symbol in self.member.symbols)
        names = *self.member.responses, *self.member.predictors
        return {**self.known, **dict(zip(names, (*responses, *predictors), strict=True))}

    def trials(self, pilot: Batch, truth: np.ndarray) -> tuple[dict, np.ndarray]:
        """Some members of some draws in one row, and their deviations (predictors, trials)."""
        copies, count = self.design.shape[1], count_of(pilot)
        members = np.linspace(0, copies - 1, _TESTED_MEMBERS).astype(int)
        rows = np.arange(_TESTED_MEMBERS) % count
        data = {symbol: pilot[symbol][rows, members][None] for symbol in self.member.symbols}
        batch = self.batch(data, slice(None), (self.design @ truth)[:, None, members])
        batch |= {} if self.member.index is None else {self.member.index: 1.0 * members[None]}
        return batch, 1 / self.roots[:, members]

    def is_concave(self, pilot: Batch, truth: np.ndarray) -> bool:
        """Along lines through the truth the slope must fall, and the law must be valid."""
        batch, widths = self.trials(pilot, truth)
        if not (predictors := self.member.predictors):
            return True
        directions = np.random.default_rng(0).standard_normal(widths.shape)
        moves = widths * directions / np.linalg.norm(directions, axis=0)
        for predictor, move in zip(predictors, moves, strict=True):
            batch[predictor] = batch[predictor] + _LADDER[:, None] * move
        slopes = self.member.in_predictors(batch)[1]
        valid = not any((margin < -1e-12).any() for margin in self.member.margins.each(batch))
        return valid and _falls(
            np.sum(np.broadcast_arrays(*map(np.multiply, slopes, moves)), axis=0)
        )

    def chunks(self, count: int) -> Iterator[slice]:
        step = max(_CHUNK // self.design.shape[1], 1)
        return (slice(start, start + step) for start in range(0, count, step))


def _falls(slopes: np.ndarray) -> bool:
    """Down the ladder, which is the first axis."""
    slopes = np.broadcast_to(slopes, (len(_LADDER), _TESTED_MEMBERS))
    if np.isnan(slopes[np.abs(_LADDER) < _SURE_REACH]).any():
        return False
    return not (np.diff(slopes, axis=0) > 1e-9 * (1 + np.abs(slopes[1:]))).any()


def _disperses(blocks: Sequence[_Block], pilot: Batch, truth: np.ndarray) -> bool:
    """It scales every slope alike, and the likelihood is concave in its logarithm."""
    ratios = []
    for block in blocks:
        batch, member = block.trials(pilot, truth)[0], block.member
        before, after = (
            member.in_predictors(batch | {LOG_DISPERSION: batch[LOG_DISPERSION] + shift})[1]
            for shift in (np.zeros(()), np.ones(()))
        )
        ratios += [np.ravel(a / b) for a, b in zip(after, before, strict=True)]
        batch[LOG_DISPERSION] = batch[LOG_DISPERSION] + np.clip(_LADDER[:, None], -8, 8)
        if not _falls(member.in_dispersion(batch)[1][0]):
            return False
    found = np.concatenate([[np.nan], *ratios])
    found = found[~np.isnan(found)]
    return bool(found.size and np.ptp(found) < 1e-9 * found.min())


class _Chart(NamedTuple):
    """For one support: coordinates in which the information at the truth is about the identity."""

    offsets: list[np.ndarray]  # for each block, its predictors (predictors, 1, members) at zero
    bases: list[np.ndarray]  # (predictors, coordinates, members)
    weights: list[list[np.ndarray]]  # that sum a block's derivatives into these coordinates
    origin: np.ndarray  # the unknowns at zero
    back: np.ndarray  # (unknowns, coordinates)
    tied: np.ndarray  # the unknowns that other columns can stand in for


class Fitter:
    def __init__(
        self,
        blocks: Sequence[_Block],
        truth: np.ndarray,
        nulls: np.ndarray,
        dispersion: sp.Symbol | None,
    ) -> None:
        self.blocks, self.truth, self.nulls, self.dispersion = blocks, truth, nulls, dispersion
        weighted = (block.design * block.roots[..., None] for block in blocks)
        whole = np.concatenate([part.reshape(-1, len(truth)) for part in weighted])
        norms = np.linalg.norm(whole, axis=0)
        self.norms = np.where(norms > 0, norms, 1.0)
        self.root = np.asarray(np.linalg.qr(whole / self.norms, mode="r"))
        self.cost = _STEPS * sum(block.roots.size for block in blocks) * (1 + bool(dispersion))
        self._charts: dict[bytes, _Chart] = {}

    @np.errstate(all="ignore")
    def __call__(self, data: Batch, selected: np.ndarray, near: float = FINE) -> RegressionFit:
        """With these parameters and the nuisance ones free, and the others null."""
        free = np.r_[selected, np.ones(len(self.truth) - len(selected), bool)]
        if (chart := self._charts.get(free.tobytes())) is None:
            chart = self._charts[free.tobytes()] = self._chart(free)
        data = _responses([block.group for block in self.blocks], data)
        local = partial(self._local, chart, data)
        start = np.zeros((chart.back.shape[1], 1))
        # A dispersion rescales the height, and so what is near the peak.
        near = near if self.dispersion is None else FINE
        points, heights, escapes, doubts = ascend(local, start, count_of(data), near)
        if self.dispersion is not None:
            heights, doubts = self._dispersed(chart, data, points), 0 * doubts
        values, drift = chart.origin + points.T @ chart.back.T, escapes.T @ chart.back.T
        sizes = np.abs(drift) * self.norms
        runs_off = sizes > 1e-4 * sizes.max(axis=1, keepdims=True, initial=0)
        values = np.where(runs_off, np.inf, np.where(chart.tied, np.nan, values))
        return RegressionFit(values[:, : len(selected)], heights, doubts)

    def _chart(self, free: np.ndarray) -> _Chart:
        """The truth gives a near start, on which a concave maximum cannot depend."""
        left, sizes, right = np.linalg.svd(self.root[:, free], full_matrices=False)
        kept = sizes > _COLLINEAR
        back, tied = np.zeros((len(free), kept.sum())), np.zeros(len(free), bool)
        back[free] = right[kept].T / sizes[kept] / self.norms[free, None]
        tied[free] = np.square(right[kept]).sum(axis=0) < 1 - 1e-9
        origin = np.where(free, self.truth, self.nulls)
        origin += back @ left[:, kept].T @ self.root @ (self.norms * (self.truth - origin))
        offsets = [(block.design @ origin)[:, None] for block in self.blocks]
        bases = [np.ascontiguousarray((block.design @ back).mT) for block in self.blocks]
        weights = [
            _weights(b.member.in_predictors, basis)
            for b, basis in zip(self.blocks, bases, strict=True)
        ]
        return _Chart(offsets, bases, weights, origin, back, tied)

    def _local(
        self, chart: _Chart, data: Batch, rows: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        count, size, everyone = len(rows), len(points), count_of(data)
        heights, slopes = np.zeros(count), np.zeros((count, size))
        curvatures = np.zeros((count, size * size))
        parts = zip(self.blocks, chart.offsets, chart.bases, chart.weights, strict=True)
        for block, offset, basis, weights in parts:
            for chunk in block.chunks(count):
                here = points if points.shape[1] == 1 else points[:, chunk]
                predictors = here.T @ basis
                predictors += offset
                batch = block.batch(data, chunk if count == everyone else rows[chunk], predictors)
                height, *rest = block.member.in_predictors.summed(batch, weights)
                heights[chunk] += height[:, 0]
                slopes[chunk] += sum(rest[: len(basis)])
                curvatures[chunk] += sum(rest[len(basis) :])
        return heights, slopes.T, curvatures.T.reshape(size, size, count)

    def _dispersed(self, chart: _Chart, data: Batch, points: np.ndarray) -> np.ndarray:
        """The heights, with the dispersion at its best."""

        def local(
            rows: np.ndarray, shifts: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            sums, shifts = np.zeros((3, len(rows))), np.broadcast_to(shifts[0], len(rows))
            for block, offset, basis in zip(self.blocks, chart.offsets, chart.bases, strict=True):
                for chunk in block.chunks(len(rows)):
                    batch = block.batch(data, rows[chunk], points.T[rows[chunk]] @ basis + offset)
                    batch[LOG_DISPERSION] = batch[LOG_DISPERSION] + shifts[chunk, None]
                    ones = [np.ones((basis.shape[2], 1))] * len(sums)
                    found = block.member.in_dispersion.summed(batch, ones)
                    for total, part in zip(sums, found, strict=True):
                        total[chunk] += part[:, 0]
            return sums[0], sums[None, 1], sums[None, None, 2]

        shifts, heights, *_ = ascend(local, np.zeros((1, 1)), points.shape[1], FINE)
        if (shifts < _EXACT_FIT).any():
            raise exact_fit(self.dispersion)
        return heights


def exact_fit(scale: sp.Symbol | None) -> AccuracyError:
    return AccuracyError(
        f"a candidate fits the data exactly, so its likelihood in {scale} has no maximum. With a "
        "scale unknown, each candidate needs a residual"
    )


def _weights(derivatives: Derivatives, basis: np.ndarray) -> list[np.ndarray]:
    """What a member's height, slopes and curvatures multiply: each (members, entries)."""
    products = ((basis[a][:, None] * basis[b], a != b) for a, b in derivatives.pairs)
    squares = (part + part.swapaxes(0, 1) if mixed else part for part, mixed in products)
    copies = basis.shape[2]
    return [part.reshape(-1, copies).T for part in (np.ones(copies), *basis, *squares)]
