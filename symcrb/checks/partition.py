"""Selection regions must be defined everywhere, and must neither overlap nor leave a gap."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.checks.rows import Rows
from symcrb.kernels import Program
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.numeric.cuts import Cuts
from symcrb.symbolic.unsolved import Measure

_TRIALS = 4096  # for several variables, shared among the rows


class PartitionCheck:
    """For one variable it tries a point between every two thresholds; for more, random mixes."""

    def __init__(self, regions: Mapping[str, Boolean], observations: Sequence[Observation]) -> None:
        self.labels, whole = list(regions), sp.Tuple(*regions.values())
        # A sample is tried as `count` copies of one point and the rest of another.
        self.draws: dict[sp.Symbol, Observation] = {}
        self.counts: dict[sp.Symbol, sp.Expr] = {}
        self.shown: dict[sp.Expr, sp.Expr] = {}
        for observation in observations:
            if used := [symbol for symbol in observation.symbols if whole.has(symbol)]:
                self._add(observation, used, whole)
        whole = whole.xreplace(self.shown)
        scalars = {x: o for x, o in self.draws.items() if isinstance(o, Scalar)}
        ends = [sp.Tuple(o.lo, o.hi, *(value for value, _ in o.table)) for o in scalars.values()]
        variables = [*self.draws, *self.counts]
        inputs = sp.Tuple(whole, *ends, *self.counts.values()).free_symbols
        self.symbols = sorted(inputs - set(variables), key=str)
        self.cuts = {x: self._cuts(x, o, whole, set(variables)) for x, o in self.draws.items()}
        self.sizes = Program(list(self.counts.values()), self.symbols) if self.counts else None
        sides = sp.Tuple(*(test.lhs - test.rhs for test in whole.atoms(sp.Rel)))
        self.program = Program([*whole, *sides], [*self.symbols, *variables])
        self.witness = Program(list(self.shown.values()), [*self.symbols, *variables])

    def _add(self, observation: Observation, used: Sequence[sp.Symbol], whole: sp.Tuple) -> None:
        if not isinstance(observation, Repeated):
            self.draws |= dict.fromkeys(used, observation)
            self.shown |= {symbol: symbol for symbol in used}
            return
        count, others = sp.Dummy(real=True), {symbol: sp.Dummy(real=True) for symbol in used}
        self.draws |= dict.fromkeys([*used, *others.values()], observation.copy)
        self.counts[count] = observation.size

        def total(node: SampleSum) -> sp.Expr:
            sums = {inner: total(inner) for inner in node.body.atoms(SampleSum)}
            first, second = node.body.xreplace(sums), node.body.xreplace(sums | others)
            return count * first + (observation.size - count) * second

        self.shown |= {n: total(n) for n in whole.atoms(SampleSum) if n.args[2].has(*used)}

    def _cuts(
        self, x: sp.Symbol, law: Observation, whole: sp.Tuple, variables: set[sp.Symbol]
    ) -> Cuts:
        own = [test for test in whole.atoms(sp.Rel) if test.free_symbols & variables == {x}]
        lo, hi, discrete = (
            (law.lo, law.hi, law.discrete) if isinstance(law, Scalar) else (-sp.oo, sp.oo, False)
        )
        # A steep weight stands in for the density, which only tells where to stop looking.
        measure = Measure(x, -sp.Abs(x), sp.true, lo, hi, sp.sympify(discrete))
        return Cuts(measure, own, self.symbols)

    def faults(self, rows: Rows) -> dict[int, str]:
        generator, trials = np.random.default_rng(0), max(64, _TRIALS // rows.count)
        with np.errstate(all="ignore"):
            points = [self._points(x, rows, trials, generator) for x in self.draws]
        for size in self.sizes.plain(*rows.arrays) if self.sizes else []:
            points.append(np.floor((np.reshape(size, (-1, 1)) + 1) * generator.random(trials)))
        inputs = [*(array[:, None] for array in rows.arrays), *points]
        shape = np.broadcast_shapes((rows.count, 1), *(array.shape for array in inputs))
        values, errors = (
            [np.broadcast_to(a, shape) for a in part] for part in self.program.estimate(*inputs)
        )
        inside = np.array(values[: len(self.labels)])
        undefined = self._undefined(
            np.isnan(values[len(self.labels) :]).any(axis=0) & np.ones(shape, bool), inputs
        )
        wrong = (
            (inside.sum(axis=0) != 1) & (np.sum(errors[: len(self.labels)], axis=0) == 0)
        ) | undefined
        faults = {}
        for row in np.flatnonzero(wrong.any(axis=1)):
            at = row, int(np.argmax(wrong[row]))
            faults[row] = self._message(
                inputs, shape, at, inside[:, *at], undefined[at]
            ) + rows.describe(row)
        return faults

    def _points(
        self, x: sp.Symbol, rows: Rows, trials: int, generator: np.random.Generator
    ) -> np.ndarray:
        """One in each stretch between two cuts; for several variables, many at random."""
        law, alone = self.draws[x], len(self.draws) == 1
        if isinstance(law, Scalar) and law.table:
            listed = Program([value for value, _ in law.table], self.symbols).plain(*rows.arrays)
            options = np.stack([np.broadcast_to(value, rows.count) for value in listed], axis=1)
            return options if alone else generator.choice(options, trials, axis=1)
        cells = self.cuts[x](rows.arrays, rows.count, careful=False)
        used = cells.lo <= cells.hi
        picks = np.arange(used.shape[1]) if alone else generator.integers(2**30, size=trials)
        chosen = np.take_along_axis(
            np.argsort(~used, kind="stable"), picks % used.sum(axis=1, keepdims=True), 1
        )
        lo, hi, inside = (np.take_along_axis(part, chosen, 1) for part in cells[:3])
        if alone:
            return inside
        reach = generator.exponential(size=trials) * 10 ** generator.uniform(-1, 1.5, trials)
        open_ended = np.where(
            np.isfinite(lo),
            lo + reach,
            np.where(np.isfinite(hi), hi - reach, reach * generator.choice([-1, 1], trials)),
        )
        places = np.where(
            np.isfinite(hi - lo), lo + (hi - lo) * generator.random(trials), open_ended
        )
        return np.round(places) if isinstance(law, Scalar) and law.discrete else places

    def _undefined(self, lost: np.ndarray, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """NaN in float64 may be only overflow or rounding, so a few such points go to mpmath."""
        undefined = np.zeros_like(lost)
        for row in np.flatnonzero(lost.any(axis=1))[:32]:
            at = row, int(np.argmax(lost[row]))
            values, _ = self.program.settle(*(np.broadcast_to(a, lost.shape)[at] for a in inputs))
            undefined[at] = np.isnan(values[len(self.labels) :]).any()
        return undefined

    def _message(
        self,
        inputs: Sequence[np.ndarray],
        shape: tuple[int, ...],
        at: tuple[int, int],
        inside: np.ndarray,
        undefined: bool,
    ) -> str:
        values = self.witness.plain(*(np.broadcast_to(array, shape)[at] for array in inputs))
        point = ", ".join(
            f"{name} = {value:.12g}" for name, value in zip(self.shown, values, strict=True)
        )
        if undefined:
            return f"a region's condition has no real value at {point}"
        if not inside.any():
            return f"the regions leave a gap (use `otherwise` for what is left): none holds {point}"
        first, second = (self.labels[i] for i in np.flatnonzero(inside)[:2])
        return f"the regions of {first} and {second} overlap: both hold {point}"
