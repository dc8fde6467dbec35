"""What `evaluate` is asked, and the choice among formula, quadrature and sampling."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from math import inf
from numbers import Real
from typing import Literal, NamedTuple, TypeVar

from symcrb.deadline import HURRIED, Expiries, noting
from symcrb.errors import ModelError, NoFormulaError
from symcrb.moments.result import Result

T = TypeVar("T")
Method = Literal["auto", "formula", "quadrature", "sampling"]
DEFAULT_RTOL = {"formula": 1e-10, "quadrature": 1e-8, "sampling": 0.03}
FEWEST_DRAWS = 256
_FINEST_RTOL = 1e-15
_FINEST_SAMPLED = 1e-3  # the least rtol for which sampling is a quick way out


class Options(NamedTuple):
    """As the user gave them."""

    method: str = "auto"
    rtol: float | None = None
    seed: int = 0
    executor: Executor | None = None
    max_draws: int | None = None


class Request(NamedTuple):
    """One method's turn. It declines by raising NoFormulaError with its reason."""

    method: str
    rtol: float
    seed: int
    executor: Executor | None
    max_draws: int | None

    def require(self, method: Method, what: str) -> None:
        if self.method != method:
            raise NoFormulaError(f"{what} is found by {method}")


def first_that_applies(
    routes: Mapping[str, Callable[[Request], Result]], options: Options
) -> Result:
    method, rtol, seed, executor, max_draws = options
    if method != "auto" and method not in DEFAULT_RTOL:
        raise ModelError(f"method must be auto, {', '.join(DEFAULT_RTOL)}, not {method!r}")
    if rtol is not None and not (isinstance(rtol, Real) and _FINEST_RTOL <= rtol < 1):
        raise ModelError(f"rtol must be a number from {_FINEST_RTOL:g} up to 1, not {rtol!r}")
    if max_draws is not None and not (
        isinstance(max_draws, Real) and FEWEST_DRAWS <= max_draws < inf and max_draws % 1 == 0
    ):
        raise ModelError(
            f"max_draws must be a whole number, {FEWEST_DRAWS} or more, not {max_draws!r}"
        )
    can_sample = "sampling" in routes and (rtol or 1) >= _FINEST_SAMPLED
    reasons: dict[str, str] = {}
    expired: Expiries = {}
    for name, route in routes.items():
        if method in ("auto", name):
            # A forced method may be one turn of an outer choice, whose haste it keeps.
            token = HURRIED.set(
                name != "sampling" and (can_sample if method == "auto" else HURRIED.get())
            )
            try:
                request = Request(name, rtol or DEFAULT_RTOL[name], seed, executor, max_draws)
                result = noting(expired, partial(route, request))
                result.expired = tuple(expired)
                return result
            except NoFormulaError as reason:
                reasons.setdefault(str(reason), name)
            finally:
                HURRIED.reset(token)
    said = "; ".join(f"{name}: {reason}" for reason, name in reasons.items())
    raise NoFormulaError(f"method={method!r} does not apply here. {said}")


def first_willing(attempts: Iterable[Callable[[], T]]) -> T:
    """Within one method, the first attempt that does not decline."""
    reasons = []
    for attempt in attempts:
        try:
            return attempt()
        except NoFormulaError as reason:
            reasons.append(str(reason))
    raise NoFormulaError(", and ".join(dict.fromkeys(reasons)))
