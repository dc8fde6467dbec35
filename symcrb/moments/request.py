"""The choice among formula, quadrature and sampling."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from numbers import Real

from symcrb.deadline import Expiries, noting
from symcrb.errors import ModelError, NoFormulaError
from symcrb.moments.result import Result

DEFAULT_RTOL = {"formula": 1e-10, "quadrature": 1e-8, "sampling": 0.03}
_FINEST_RTOL = 1e-15


@dataclass(frozen=True)
class Request:
    """One method's turn. It declines by raising NoFormulaError with its reason."""

    method: str
    rtol: float
    seed: int
    executor: Executor | None


def first_that_applies(
    routes: Mapping[str, Callable[[Request], Result]],
    method: str,
    rtol: float | None,
    seed: int,
    executor: Executor | None,
) -> Result:
    if method != "auto" and method not in DEFAULT_RTOL:
        raise ModelError(f"method must be auto, {', '.join(DEFAULT_RTOL)}, not {method!r}")
    if rtol is not None and not (isinstance(rtol, Real) and _FINEST_RTOL <= rtol < 1):
        raise ModelError(f"rtol must be a number from {_FINEST_RTOL:g} up to 1, not {rtol!r}")
    reasons: dict[str, str] = {}
    expired: Expiries = {}
    for name, route in routes.items():
        if method in ("auto", name):
            try:
                request = Request(name, rtol or DEFAULT_RTOL[name], seed, executor)
                result = noting(expired, partial(route, request))
                result.expired = tuple(expired)
                return result
            except NoFormulaError as reason:
                reasons.setdefault(str(reason), name)
    said = "; ".join(f"{name}: {reason}" for reason, name in reasons.items())
    raise NoFormulaError(f"method={method!r} does not apply here. {said}")
