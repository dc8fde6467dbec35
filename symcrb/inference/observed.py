"""The data of a declared problem, checked against its laws and laid out as a batch of draws."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import is_boxed, symbols_of
from symcrb.errors import ModelError
from symcrb.inference import reading
from symcrb.inference.pivot import alike
from symcrb.inference.unseen import preimages
from symcrb.model.censored import Censored
from symcrb.model.gaussian import Gaussian
from symcrb.model.multinomial import Counts
from symcrb.model.names import Names
from symcrb.model.observation import Constraint, Observation
from symcrb.model.sample import Repeated, SampleSum, arrays_in
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.named_values import program_of
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    Expressions,
    Statistics,
    count_of,
    indexed,
    null_key,
)


@lru_cache(maxsize=256)
def compiled(*outputs: sp.Basic) -> Expressions:
    return Expressions(outputs)


@lru_cache(maxsize=256)
def precise(*outputs: sp.Basic) -> Callable[[Batch], np.ndarray]:
    """Expanded squares cancel far from the origin. A sample is centred, and the rest is guarded."""
    whole = sp.Tuple(*outputs)
    if whole.has(SampleSum, sp.Indexed) or not is_closed(whole):
        return Statistics(outputs)
    args = (program := program_of(*outputs)).args

    def evaluate(batch: Batch) -> np.ndarray:
        if missing := [symbol.name for symbol in args if symbol not in batch]:
            raise ModelError(f"no value is given for {', '.join(missing)}")
        columns = program.settle(*(batch[symbol] for symbol in args), rtol=1e-13)[0]
        return np.hstack([np.broadcast_to(column, (count_of(batch), 1)) for column in columns])

    return evaluate


class ObservedBatch:
    """n data sets, with the constants among `names`. Other values are left for an estimator.

    A constant that differs between them is a column, as an observation is.
    """

    def __init__(
        self,
        source: DeclaredSource,
        values: Mapping[str, Any],
        names: Names,
        needs: Iterable[Constraint] = (),
        written: Collection[sp.Basic] = (),
    ) -> None:
        self.model, rest = source.model, dict(values)
        used = symbols_of(*(event for _, event in source.cells))
        hidden = [law for law in self.model.observations if self.model.hidden & {*law.symbols}]
        for law in (law for law in hidden if used & {*law.symbols}):
            if (name := self._name(law)) not in rest:
                raise ModelError(
                    f"the rule used the hidden {name}, so give its value with the data. It only "
                    "says what was selected: intervals and estimates do not use it"
                )
        self.laws = [law for law in self.model.free if law not in hidden]
        self.laws += [law for law in hidden if used & {*law.symbols}]
        arrays = {law: self._take(law, rest) for law in self.laws}
        for law, array in arrays.items():
            if isinstance(law, Repeated) and law.size.is_Symbol:
                rest.setdefault(law.size.name, array.shape[-2])
        whole = [values[self._name(law)] for law, array in arrays.items() if array.ndim == 2]
        tables = arrays_in(self.model.observations, *(e for _, e in source.cells), *written)
        known = {s.name: rest[s.name] for s in names.twins if s.name in rest}
        known |= reading.constants(known, known.keys() - tables.keys(), whole)
        constants = source.bind(known, names, list(needs), written)
        shapes = [(self._name(law), array.shape[:-2]) for law, array in arrays.items()]
        self.shape = reading.batch_shape(shapes + [(s.name, a.shape) for s, a in constants.items()])
        self.size = int(np.prod(self.shape))
        self._shared = {s: a.reshape(()) for s, a in constants.items() if a.size == 1}
        # Each varying constant, with the place of its value for each data set.
        self._varying = {
            s: (a.ravel(), reading.flat(np.arange(a.size).reshape(a.shape), self.shape))
            for s, a in constants.items()
            if a.size > 1
        }
        self._columns: dict[sp.Symbol, np.ndarray] = {}
        for law, array in arrays.items():
            columns = np.moveaxis(reading.flat(array, self.shape, 2), -1, 0)
            self._columns.update(zip(law.symbols, columns, strict=True))
        for law in self.model.inner_first(self.laws)[::-1]:
            for rows, batch in self.parts(np.arange(self.size)):
                self._settle(law, rows, batch)

    def parts(
        self, rows: np.ndarray, fixed: Collection[sp.Symbol] | None = ()
    ) -> Iterator[tuple[np.ndarray, dict[sp.Symbol, np.ndarray]]]:
        """Places among these rows, and their batch. In each, arrays and `fixed` have one value.

        None stands for all the constants.
        """
        held = [
            s for s, (a, _) in self._varying.items() if fixed is None or s in fixed or is_boxed(a)
        ]
        keys = np.array([self._varying[s][1][rows] for s in held]).reshape(len(held), len(rows))
        for places in alike(keys.T):
            own, batch = rows[places], dict(self._shared)
            for symbol, (array, at) in self._varying.items():
                batch[symbol] = array[at[own[0]], ...] if symbol in held else array[at[own], None]
            yield places, batch | {symbol: a[own] for symbol, a in self._columns.items()}

    def nulls(self, batch: Batch) -> np.ndarray:
        """(n or 1, M)."""
        return compiled(*self.model.nulls.values())(batch).astype(float)

    def with_nulls(self, batch: Batch) -> dict[sp.Symbol, np.ndarray]:
        """For a batch whose constants have one value."""
        nulls = map(np.asarray, self.nulls(batch)[0])
        return {**batch, **dict(zip(map(null_key, self.model.params), nulls, strict=True))}

    def _name(self, law: Observation) -> str:
        if isinstance(law.single, Gaussian):
            return law.single.name
        name = law.symbols[0].name  # a quantiser's integer takes the place of its variable
        return name if name in self.model.names.observed else name.removesuffix("_bin")

    def _take(self, law: Observation, values: dict[str, Any]) -> np.ndarray:
        """(..., members, symbols)."""
        name, single, is_sample = self._name(law), law.single, isinstance(law, Repeated)
        circular = getattr(single, "circular", False)
        entries = len(single.symbols) // (1 + circular)
        # A complex scalar is a Gaussian too, but has no axis for its entries.
        is_vector = isinstance(single, Gaussian) and name not in self.model.names.observed
        array = reading.take(values, name, circular, is_sample + is_vector)
        if isinstance(law, Counts):
            return _members(reading.with_length(array, len(law.counts), name, "the counts"), name)
        if not is_vector:
            array = array[..., None]
        elif array.shape[-1:] != (entries,) or not is_sample:
            array = reading.with_length(array, entries, name, "the vector's entries")
        if not isinstance(law, Repeated):
            array = array[..., None, :]
        elif law.size.is_Integer and array.shape == (law.size, 1, 1):
            array = array[:, 0]
        elif array.ndim < 2:
            raise ModelError(
                f"the data for {name} have the wrong shape: a sample needs an axis for its members"
            )
        return np.concatenate([array.real, array.imag], axis=-1) if circular else array

    def _settle(self, law: Observation, rows: np.ndarray, batch: Batch) -> None:
        """Check its data. What is partly seen becomes a value that would have looked the same."""
        single, name, count = law.single, self._name(law), batch[law.symbols[0]].shape[1]
        if isinstance(law, Repeated):
            if (wrong := (sizes := compiled(law.size)(batch)) != count).any():
                raise ModelError(
                    f"the data for {name} have the wrong shape: they hold {count} members, but the "
                    f"size of its sample is {sizes[wrong][0]:g}"
                )
            batch = indexed(batch, law.index, count)
        if not isinstance(single, Scalar):
            return
        seen = batch[single.symbol]
        inside = possible(single, self.model.params + self.model.nuisance)
        if isinstance(single, Censored):
            values = preimages(single, inside, batch)
            column = self._columns[single.symbol] = self._columns[single.symbol].copy()
            column[rows], good = values, ~np.isnan(values)
        else:
            good = np.broadcast_to(compiled(inside).each(batch)[0], seen.shape).astype(bool)
        if not good.all():
            what = single.seen if isinstance(single, Censored) else name
            raise ModelError(
                f"the data for {name} hold {seen[~good][0]:.12g}, which is outside the domain of "
                f"its law: {what} cannot take that value" + _domain(single)
            )


def possible(law: Scalar, unknowns: Collection[sp.Symbol]) -> sp.Basic:
    """What a value must obey, whatever the parameters."""
    x = law.symbol
    if law.table:
        tests = [sp.Or(*(sp.Eq(x, value) for value, _ in law.table))]
    else:
        tests = [x >= law.lo, x <= law.hi, law.occurs]
        tests += [sp.Eq(x, sp.floor(x))] * law.discrete
    return sp.And(*(test for test in tests if not test.has(*unknowns)))


def _domain(law: Scalar) -> str:
    if isinstance(law, Censored):
        return ""
    if law.table:
        return f". Its values are {', '.join(str(value) for value, _ in law.table[:12])}"
    return f". It runs{' over the integers' * law.discrete} from {law.lo} to {law.hi}"


def _members(counts: np.ndarray, name: str) -> np.ndarray:
    """A sample of categories that has these counts."""
    totals = counts.sum(axis=-1)
    if (counts < 0).any() or (counts % 1).any() or np.ptp(totals) or not totals.all():
        raise ModelError(
            f"the data for {name} are outside the domain of its law: they must be whole counts, "
            "not negative, with one positive total"
        )
    categories = np.broadcast_to(np.arange(float(counts.shape[-1])), counts.shape)
    return np.repeat(categories, counts.astype(int).ravel()).reshape(*totals.shape, -1, 1)
