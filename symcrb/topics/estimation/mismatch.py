"""The regret of MMSE estimation with a wrong gain, in the channel Y = a X + V."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.compiler.kernels import bind
from symcrb.errors import ModelError
from symcrb.model.names import Names, as_sympy, exact
from symcrb.model.observation import Constraint
from symcrb.moments.quadrature.numbers import Estimate, Wanted, numbers
from symcrb.moments.request import Request
from symcrb.moments.result import Field, Result
from symcrb.problem.derived import published
from symcrb.topics.estimation.channel import Channel
from symcrb.topics.estimation.variables import checks_of, evaluated, read_variable

_AVERAGES = [
    "mmse",
    "regret",
    "relative_regret",
    "curvature",
    "output_information",
    "conditional_information",
    "regret_scalar",
    "curvature_bound",
    "uncorrelated_bound",
    "local_relative_bound",
]


def _formula(name: str, meaning: str) -> Any:
    def derive(self: "Mismatch") -> sp.Expr:
        return published(name, self._names, lambda: self._derived(name))

    derive.__doc__ = meaning
    return cached_property(derive)


class Mismatch:
    """`Y = gain * source + V`, with V normal, and a receiver that takes the gain to be `assumed`.

    The source is any `sympy.stats` variable, and the gains are symbols. Functions of the output
    are in the symbol `.output`. Averages are under the true gain.
    """

    matched = _formula("matched", "E[X | y] under the true gain.")
    mismatched = _formula("mismatched", "E[X | y] under the assumed gain.")
    second_moment = _formula("second_moment", "E[X^2 | y] under the true gain.")
    divergence = _formula("divergence", "KL(assumed posterior || true posterior), given y.")
    posterior_information = _formula("posterior_information", "J(y), about the gain.")
    mmse = _formula("mmse", "The matched estimator's mean square error.")
    regret = _formula("regret", "What the mismatched estimator adds to that error.")
    relative_regret = _formula("relative_regret", "The regret, over both second moments given y.")
    curvature = _formula("curvature", "K, in regret = K (assumed - gain)^2 + ...")
    output_information = _formula("output_information", "Fisher information on the gain in Y.")
    conditional_information = _formula("conditional_information", "The mean of J(Y).")
    regret_scalar = _formula("regret_scalar", "The conditional over the output information.")
    curvature_bound = _formula("curvature_bound", "Above K, for an input of zero mean.")
    uncorrelated_bound = _formula("uncorrelated_bound", "That, if J(Y) and Y^2 were uncorrelated.")
    local_relative_bound = _formula("local_relative_bound", "Above the relative regret, locally.")

    def __init__(
        self, source: Any, gain: sp.Symbol, assumed: sp.Symbol, noise_variance: Any = 1
    ) -> None:
        if not (isinstance(gain, sp.Symbol) and isinstance(assumed, sp.Symbol)) or gain == assumed:
            raise ModelError("the true and the assumed gain must be two different sympy Symbols")
        noise = exact(as_sympy(noise_variance, "the noise variance"))
        if not isinstance(noise, sp.Expr) or noise.is_positive is False or noise.has(RandomSymbol):
            raise ModelError(f"the noise variance must be a positive constant, not {noise}")
        self.output = sp.Symbol("y", real=True)
        names = Names(observed={"y": self.output})
        names = names.including({gain, assumed} | noise.free_symbols, positive={noise})
        law, self._names = read_variable(source, "the source", names, sp.Dummy("x", real=True))
        a, b, noise = (part.xreplace(self._names.twins) for part in (gain, assumed, noise))
        if {a, b} & (law.inputs | noise.free_symbols):
            raise ModelError("neither the source nor the noise may depend on a gain")
        positive = Constraint(noise > 0, "The noise variance must be positive.")
        self._checks = checks_of([replace(law, constraints=(*law.constraints, positive))])
        # Derived for gains of any sign, since the one takes the other's place.
        true, wrong = sp.Dummy(real=True), sp.Dummy(real=True)
        self._gains = {true: a, wrong: b}
        self._channel = Channel(law, self.output, true, wrong, noise)

    def evaluate(self, values: Mapping[Any, Any], *, rtol: float | None = None) -> Result:
        """Every average over the output, by its name. Each is computed when it is read."""
        bound = bind((), values, optional=list(self._names.twins.values()))
        if not all(np.isfinite(array).all() for array in bound.values()):
            raise ModelError("the gains and the constants must be finite")
        self._checks.check_values(bound)
        bound = {symbol: array.copy() for symbol, array in bound.items()}

        def field(name: str, request: Request) -> Estimate:
            return numbers({name: Wanted(self._derived(name))}, bound, request.rtol)[name]

        def compute(request: Request) -> Result:
            fields: dict[str, Field] = {name: partial(field, name, request) for name in _AVERAGES}
            return Result(request.method, fields)

        return evaluated(False, compute, rtol)

    def _derived(self, name: str) -> sp.Expr:
        return getattr(self._channel, name).xreplace(self._gains)
