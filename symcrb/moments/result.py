"""What `evaluate` returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symcrb.deadline import Expiries, noting
from symcrb.errors import SymcrbError


class Estimate(NamedTuple):
    """Batch axes come first."""

    value: np.ndarray
    error: np.ndarray


Field = Estimate | Callable[[], Estimate]
Fields = Mapping[str, Field]
KINDS = ("msse", "mse")
METHODS = ("formula", "quadrature", "sampling")
_IF_EXACT = {"converged": True, "draws": 0, "covered": 1.0}  # what sampling reports beside a result
_MOST_NAMED = 12


class Result:
    """Arrays by name, with the batch axes first. `.error` has the same names.

    A field given as a function is computed when first read. `extras` become plain attributes.
    """

    expired: tuple[str, ...] = ()  # a sentence for each time limit that was reached on the way

    rows: Sequence[Any] = ()  # what the rows of its unbiased bound are about
    positions: Sequence[int] = ()  # among those, of the rows of `crb`

    def __init__(self, method: str, fields: Fields, **extras: Any) -> None:
        self.method, self._fields = method, dict(fields)
        self.__dict__.update(extras)

    @property
    def error(self) -> "_Errors":
        return _Errors(self)

    @property
    def unidentified(self) -> tuple[Any, ...]:
        """The parameters, or the targets, whose bound is infinite at some point."""
        if not len(self.rows):
            return ()
        is_cell = "crb" in self._fields
        lost = np.isinf(np.einsum("...ii->...i", self.crb) if is_cell else self.msse_diagonal)
        places = np.flatnonzero(lost.any(axis=tuple(range(lost.ndim - 1)))).tolist()
        return tuple(self.rows[self.positions[m] if is_cell else m] for m in places)

    def mapped(self, change: Callable[[str, Estimate], Estimate]) -> "Result":
        """With each field changed, as late as it would have been computed."""

        def changed(name: str) -> Estimate:
            return change(name, self._estimate(name))

        fields: Fields = {
            name: partial(changed, name) if callable(field) else changed(name)
            for name, field in self._fields.items()
        }
        extras = {name: value for name, value in vars(self).items() if name != "_fields"}
        if "plug_in" in extras:
            extras["plug_in"] = extras["plug_in"].mapped(change)
        return Result(fields=fields, **extras)

    def _estimate(self, name: str) -> Estimate:
        if name.startswith("_") or name not in self._fields:
            known = "" if name.startswith("_") else f"; it has {', '.join(self._fields)}"
            raise AttributeError(f"this result has no {name}{known}")
        if callable(field := self._fields[name]):
            expired: Expiries = {}
            field = self._fields[name] = noting(expired, field)
            self.expired += tuple(sentence for sentence in expired if sentence not in self.expired)
        return field

    def __getattr__(self, name: str) -> Any:
        return self._estimate(name).value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._fields]

    def __getstate__(self) -> dict[str, Any]:
        fields = {}
        for name in self._fields:
            with suppress(SymcrbError):
                fields[name] = self._estimate(name)
        return {**self.__dict__, "_fields": fields}

    def __repr__(self) -> str:
        lines = [f"method: {self.method}"]
        for name, field in self._fields.items():
            shown = (
                "(on demand)"
                if callable(field)
                else np.array2string(np.asarray(field.value), threshold=12)
            )
            lines.append(f"{name}: {shown}")
        if not callable(self._fields.get("crb")) and self.unidentified:
            lines.append(f"not identified: {listing(self.unidentified)}")
        return "\n".join(lines + [f"expired: {sentence}" for sentence in self.expired])


def listing(things: Sequence[Any]) -> str:
    more = f" and {len(things) - _MOST_NAMED} more" * (len(things) > _MOST_NAMED)
    return ", ".join(map(str, things[:_MOST_NAMED])) + more


def with_traces(fields: Fields) -> Fields:
    """Each diagonal comes after its sum."""
    traced: dict[str, Field] = {}
    for kind in KINDS:
        if isinstance(diagonal := fields.get(f"{kind}_diagonal"), Estimate):
            trace = Estimate(*(part.sum(axis=-1) for part in diagonal))
            traced |= {f"{kind}_trace": trace, f"{kind}_diagonal": diagonal}
    return {**traced, **fields}


def joined(parts: Sequence[tuple[np.ndarray, Result]]) -> Result:
    """One sweep's results, each for the points of its mask. The roughest method names it."""

    def scattered(columns: Sequence[Any]) -> np.ndarray:
        table = np.empty(parts[0][0].shape + np.shape(columns[0])[1:], np.result_type(*columns))
        for (mask, _), column in zip(parts, columns, strict=True):
            table[mask] = column
        return table

    def field(name: str) -> Estimate:
        estimates = (result._estimate(name) for _, result in parts)
        return Estimate(*map(scattered, zip(*estimates, strict=True)))

    fields: dict[str, Field] = {
        name: partial(field, name)
        if any(callable(r._fields[name]) for _, r in parts)
        else field(name)
        for name in parts[0][1]._fields
    }
    roughest = max((result for _, result in parts), key=lambda r: METHODS.index(r.method))
    extras: dict[str, Any] = {
        name: scattered([vars(r).get(name, np.full(mask.sum(), exact)) for mask, r in parts])
        for name, exact in _IF_EXACT.items()
        if name in vars(roughest)
    }
    if "plug_in" in vars(roughest):
        plug_ins = ((mask, vars(r).get("plug_in", r)) for mask, r in parts)
        extras["plug_in"] = joined([(mask, Result(r.method, r._fields)) for mask, r in plug_ins])
    expired = tuple(dict.fromkeys(sentence for _, r in parts for sentence in r.expired))
    return Result(roughest.method, fields, expired=expired, **extras)


def added(first: Result, second: Result) -> Result:
    """Field by field. What is infinite or undefined in the first stays so."""
    combine = np.hypot if first.method == second.method == "sampling" else np.add

    def field(name: str) -> Estimate:
        one, other = first._estimate(name), second._estimate(name)
        known = np.isfinite(one.value)
        value, error = (np.where(known, part, 0.0) for part in other)
        return Estimate((one.value + value)[()], combine(one.error, error)[()])

    fields: dict[str, Field] = {
        name: partial(field, name) if name in KINDS else field(name) for name in first._fields
    }
    both, method = (first, second), max(first.method, second.method, key=METHODS.index)
    extras: dict[str, Any] = {"expired": tuple(dict.fromkeys(first.expired + second.expired))}
    if method == "sampling":
        for name, join in zip(_IF_EXACT, (np.logical_and, np.add, np.minimum), strict=True):
            extras[name] = join(*(vars(each).get(name, _IF_EXACT[name]) for each in both))
        if any("plug_in" in vars(each) for each in both):
            uppers = (vars(each).get("plug_in", each) for each in both)
            extras["plug_in"] = Result(method, added(*uppers)._fields)
    return Result(method, fields, **extras)


def of_matrices(method: str, whole: Callable[[], Estimate], diagonal: Estimate) -> Result:
    """With the same errors for both kinds."""
    fields: dict[str, Field] = {f"{kind}_diagonal": diagonal for kind in KINDS}
    return Result(method, with_traces(fields | dict.fromkeys(KINDS, whole)))


class _Errors:
    def __init__(self, result: Result) -> None:
        self._result = result

    def __getattr__(self, name: str) -> Any:
        return (
            self._result._estimate(name).error
            if not name.startswith("_")
            else object.__getattribute__(self, name)
        )

    def __dir__(self) -> list[str]:
        return list(self._result._fields)
