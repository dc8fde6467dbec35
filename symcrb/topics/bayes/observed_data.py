"""Observed data, as values for the symbols of a log likelihood."""

from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program
from symcrb.errors import LimitError, ModelError
from symcrb.model.gaussian import Gaussian
from symcrb.model.names import Given
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.topics.bayes.joint_law import JointLaw

_FAR = 100  # from zero, in the data's own spread
_MOST_MEMBERS = 200  # of a sample that has no sufficient sums, and so is written out


class ObservedData:
    """A vector's entries lie on the last axis, and a sample's members on the axis before them."""

    def __init__(self, joint: JointLaw, values: Given) -> None:
        self.joint, self.log_likelihood = joint, joint.log_likelihood
        rest = {getattr(key, "name", key): value for key, value in values.items()}
        columns = {o: _columns(o, rest) for o in joint.model.observations}
        for sample in (o for o in columns if isinstance(o, Repeated) and o.size.is_Symbol):
            rest.setdefault(sample.size.name, columns[sample][0].shape[-1])
        self.values = joint.bind(rest)
        for observation, arrays in columns.items():
            own = dict(zip(observation.symbols, arrays, strict=True))
            if isinstance(observation, Repeated):
                self._add_sample(observation, own)
            else:
                self._check_domain(observation, own, ...)
                self.values |= {joint.stand_ins.get(s, s): array for s, array in own.items()}
        try:
            np.broadcast_shapes(*(array.shape for array in self.values.values()))
        except ValueError:
            raise ModelError(
                "the batch axes of the data and the constants do not broadcast"
            ) from None

    def _add_sample(self, sample: Repeated, own: dict[sp.Symbol, np.ndarray]) -> None:
        count, name = own[sample.symbols[0]].shape[-1], _name(sample)
        if (self._value(sample.size, {}, ...) != count).any():
            raise ModelError(
                f"the data for {name} hold {count} members, but its size is {sample.size}"
            )
        self._check_domain(sample.copy, own, (..., None))
        sums = {
            node.body: dummy
            for node, dummy in self.joint.stand_ins.items()
            if isinstance(node, SampleSum) and node.has(*own)
        }
        terms = {body: self._value(body, own, (..., None)) for body in sums}
        self.values |= {sums[body]: array.sum(axis=-1) for body, array in terms.items()}
        for f, g in combinations_with_replacement(sums, 2):
            if f * g in sums and (_is_far(terms[f]) or _is_far(terms[g])):
                # A rounded sum of squares would have lost the scatter, so that is kept apart.
                scatter = sp.Dummy("scatter", **{"nonnegative" if f == g else "real": True})
                deviations = (terms[h] - terms[h].mean(axis=-1, keepdims=True) for h in (f, g))
                self.values[scatter] = np.multiply(*deviations).sum(axis=-1)
                whole = {sums[f * g]: sums[f] * sums[g] / sample.size + scatter}
                self.log_likelihood = self.log_likelihood.xreplace(whole)
        tied = [node for node in self.log_likelihood.atoms(SampleSum) if node.has(*own)]
        if not tied:
            return
        if count > _MOST_MEMBERS:
            raise LimitError(f"{name} has no sufficient sums, so at most {_MOST_MEMBERS} members")
        members = [{s: sp.Dummy(s.name, real=True) for s in own} for _ in range(count)]
        self.values |= {m[s]: own[s][..., i] for i, m in enumerate(members) for s in own}
        written = {node: sp.Add(*(node.body.xreplace(m) for m in members)) for node in tied}
        self.log_likelihood = self.log_likelihood.xreplace(written)

    def _value(self, expr: sp.Basic, own: Mapping[sp.Symbol, np.ndarray], axes: Any) -> np.ndarray:
        known = {symbol: array[axes] for symbol, array in self.values.items()} | dict(own)
        args = sorted(expr.free_symbols, key=str)
        if missing := [symbol.name for symbol in args if symbol not in known]:
            raise ModelError(f"no value is given for {', '.join(missing)}")
        return np.asarray(Program([expr], args).settle(*(known[symbol] for symbol in args))[0][0])

    def _check_domain(self, law: Observation, own: dict[sp.Symbol, np.ndarray], axes: Any) -> None:
        if not isinstance(law, Scalar):
            return
        x = law.symbol
        listed = sp.Or(*(sp.Eq(x, value) for value, _ in law.table))
        inside = self._value(listed if law.table else (x >= law.lo) & (x <= law.hi), own, axes)
        if not inside.all() or (law.discrete and not law.table and (own[x] % 1).any()):
            raise ModelError(f"the data for {x} hold a value that {x} cannot take")


def _is_far(members: np.ndarray) -> bool:
    return bool((np.abs(members[..., 0]) > _FAR * np.ptp(members, axis=-1)).any())


def _name(observation: Observation) -> str:
    law = observation.single
    return law.name if isinstance(law, Gaussian) else law.symbols[0].name


def _columns(observation: Observation, values: dict[Any, Any]) -> list[np.ndarray]:
    """An array for each of the observation's symbols. Its entry leaves `values`."""
    law, name = observation.single, _name(observation)
    if name not in values:
        raise ModelError(f"no data are given for {name}")
    array = np.asarray(values.pop(name))
    circular = getattr(law, "circular", False)
    if array.dtype.kind not in "biuf" + "c" * circular or not np.isfinite(array).all():
        raise ModelError(f"the data for {name} must be finite {'' if circular else 'real '}numbers")
    if not isinstance(law, Gaussian):
        array = array[..., None]
    elif circular and array.ndim:
        array = np.concatenate([array.real, array.imag], axis=-1)
    if array.ndim < 1 + isinstance(observation, Repeated) or array.shape[-1] != len(law.symbols):
        raise ModelError(
            f"the data for {name} have the wrong shape: a sample's members come after any batch "
            "axes, and a vector's entries last"
        )
    return list(np.moveaxis(array.astype(float), -1, 0))
