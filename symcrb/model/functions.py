"""Users' Python functions of batches, called with their constants and checked."""

import inspect
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from symcrb.compiler.kernels import is_boxed, unboxed
from symcrb.errors import ModelError, MovingRegionError

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_BATCHES = {"rule": ("observations",), "estimator": ("observations", "mask")}


def constants_of(function: Callable[..., Any], role: str) -> dict[str, bool]:
    """The arguments that a rule or an estimator names after its batches, and if each is needed."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return {}
    try:
        taken = signature.bind_partial(*_BATCHES[role]).arguments
    except TypeError:
        raise ModelError(
            f"the {role} {_name(function)} must take ({', '.join(_BATCHES[role])}) first"
        ) from None
    named = (p for p in signature.parameters.values() if p.kind in _NAMED and p.name not in taken)
    return {p.name: p.default is p.empty for p in named}


def _name(function: Any) -> str:
    return getattr(function, "__name__", None) or repr(function)


def _given(value: Any) -> float | np.ndarray:
    return unboxed(value) if is_boxed(value) else float(value)


class BatchFunction:
    """A rule or an estimator at one point of a sweep. Both give a row of `size` for each draw."""

    def __init__(
        self, function: Callable[..., Any], role: str, constants: Mapping[str, Any], size: int
    ) -> None:
        self.function, self.size, self.title = function, size, f"the {role} {_name(function)}"
        named = constants_of(function, role)
        if missing := [name for name, needed in named.items() if needed and name not in constants]:
            raise ModelError(
                f"no value is given for {', '.join(missing)}, which {self.title} names"
            )
        self.constants = {name: _given(constants[name]) for name in named if name in constants}

    def select(self, observations: np.ndarray) -> np.ndarray:
        mask = self._call(observations)
        if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
            found = "NaN" if np.isnan(mask).any() else "numbers other than 0 and 1"
            raise ModelError(f"{self.title} returned {found}, where a Boolean mask is needed")
        return mask.astype(bool)

    def estimate(self, observations: np.ndarray, mask: np.ndarray, is_complex: bool) -> np.ndarray:
        """Zero where not selected, whatever the function says there: estimators are coherent."""
        estimates = np.where(mask, self._call(observations, mask), 0.0)
        if not np.isfinite(estimates).all():
            raise ModelError(f"{self.title} returned NaN or an infinity for a selected parameter")
        if not is_complex and estimates.imag.any():
            raise ModelError(f"{self.title} returned complex estimates of real parameters")
        return estimates.astype(complex) if is_complex else estimates.real

    def _call(self, *batches: np.ndarray) -> np.ndarray:
        try:  # on copies, since it may well write in them
            result = np.asarray(self.function(*(b.copy() for b in batches), **self.constants))
        except Exception as reason:
            raise ModelError(f"{self.title} raised {type(reason).__name__}: {reason}") from reason
        if result.shape != (shape := (len(batches[0]), self.size)):
            raise ModelError(
                f"{self.title} returned shape {result.shape} for observations of shape "
                f"{batches[0].shape}. It must return {shape}: a column for each parameter"
            )
        if result.dtype.kind not in "biufc":
            raise ModelError(f"{self.title} returned an array of {result.dtype}, not of numbers")
        return result


def require_known(function: Callable[..., Any], role: str, unknowns: Container[str]) -> None:
    for name in (name for name in constants_of(function, role) if name in unknowns):
        raise (MovingRegionError if role == "rule" else ModelError)(
            f"the {role} {_name(function)} names the unknown parameter {name}, but it may use "
            "only observations and known constants"
        )
