"""The problem `x = A theta + sigma w`, as declared."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError, MovingRegionError, RegularityError
from symcrb.model.linear.design import read_design
from symcrb.model.linear.points import Points, read_constant, value_of
from symcrb.model.linear.symbols import Numbered
from symcrb.model.names import Names
from symcrb.model.selection import Support, read_condition, require_nested
from symcrb.moments.linear.general import General
from symcrb.moments.linear.results import LinearCell, LinearErrors
from symcrb.moments.linear.rules import Everything, FunctionRule, Rule
from symcrb.problem import Problem

_MOST_NAMED = 12  # members of a support, or candidates, in a message


def linear_problem(
    A: Any, sigma: Any, select: Any = None, *, true_support: Any = None, nuisance: Any = ()
) -> "LinearProblem":
    """The problem `x = A theta + sigma w`, with w standard normal, or circular if A is complex.

    `select` is a named rule, or a function from a batch of observations to a Boolean mask.
    `true_support` lists the positions of the true parameters, or is "all". `nuisance` may hold
    sigma. In `evaluate`, "theta" is the whole vector, on the last axis.
    """
    return LinearProblem(A, sigma, select, true_support, nuisance)


class LinearProblem(Problem):
    """It shares the calls of `Problem`, but makes a symbolic model only where one is needed."""

    vector_names = frozenset({"theta"})
    params: Any
    observations: Any

    def __init__(self, A: Any, sigma: Any, select: Any, true_support: Any, nuisance: Any) -> None:
        self.design = design = read_design(A)
        self.params = Numbered("theta", design.size, design.parts == 2)
        self.observations = Numbered("x", design.rows, design.parts == 2)
        self.sigma = read_constant(sigma, "sigma")
        if self.sigma.is_positive is False:
            raise ModelError(f"sigma must be positive, not {self.sigma}")
        self.nuisance = self._read_nuisance(nuisance)
        self.support_is_stated = true_support is not None
        everyone = true_support is None or (isinstance(true_support, str) and true_support == "all")
        self.true = self.params.support(
            range(design.size) if everyone else true_support, "true_support"
        )
        self.is_true = np.zeros(design.size, bool)
        self.is_true[list(self.true)] = True
        self.rule = _read_rule(select).fitted(
            self.params, design.rows, self.sigma, not self.nuisance
        )
        self._check_constants()
        self.engines: dict[Any, Any] = {}
        self._generals: dict[Any, General] = {}

    @cached_property
    def names(self) -> Names:  # type: ignore[override]
        """The known constants and sigma. The parameters are not listed, for there may be 1e6."""
        return Names().including(self.design.symbols | self.sigma.free_symbols | self.rule.symbols)

    def general(self, supports: tuple[Support, ...], observed: bool) -> General:
        """The equivalent general problem, made on first use."""
        if (supports, observed) not in self._generals:
            self._generals[supports, observed] = General(self, supports, observed)
        return self._generals[supports, observed]

    def noise_rate(self, points: Points) -> np.ndarray:
        """The derivative of log sigma in the nuisance parameter."""
        (symbol,) = self.nuisance
        real = self.names.twins[symbol]
        rate = value_of(self.sigma.xreplace({symbol: real}).diff(real), points.constants)
        if not rate.all():
            raise RegularityError(f"sigma does not change with {symbol} at these values")
        return rate / points.sigma

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "engines": {}, "_generals": {}}  # these hold closures

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def given(self, *support: Any) -> Any:
        """The cell that selects these parameters or positions; `given()` selects none."""
        members = support[0] if len(support) == 1 and isinstance(support[0], Iterable) else support
        return LinearCell(self, self._candidate(members))

    def where(self, condition: Any) -> Any:
        """The cell of any event in `observations`, with every parameter selected."""
        everything = tuple(range(self.design.size))
        return LinearCell(self, everything, read_condition(condition, "the event"))

    def bound(self, estimator: Any = None, *, supports: Iterable[Any] | None = None) -> Any:
        """The selective CRB: for selectively unbiased estimators, or for this estimator's bias.

        With `supports`, only those cells are summed, which gives a lower bound still.
        """
        chosen = None if supports is None else list(dict.fromkeys(map(self._candidate, supports)))
        return LinearErrors(self, "bound", estimator, chosen)

    def risk(self, estimator: Any) -> Any:
        """The estimator's actual error."""
        if estimator is None:
            raise ModelError("a risk needs an estimator")
        return LinearErrors(self, "risk", estimator)

    def oracle_bound(self) -> Any:
        """The ordinary CRB of one who knows the true support."""
        return LinearErrors(self, "oracle")

    def sms_bound(self) -> Any:
        """The Sando-Mitra-Stoica bound, for nested candidates. It ignores underfitting."""
        # A chain has at most M + 1 members, and the rules with more show a clash among the first.
        listed = self.rule.count() if self.rule.count() <= self.design.size + 1 else 0
        require_nested(islice(self.rule.candidates(), listed or self.design.size + 2), self.label)
        return LinearErrors(self, "sms")

    def inclusion_bound(self) -> Any:
        """A weaker bound on the diagonal, that needs one event for each true parameter."""
        return LinearErrors(self, "inclusion")

    def check(self, values: Any = None, *, estimator: Any = None) -> Any:
        """A verdict on this problem's results, against direct sampling of the model."""
        from symcrb.verification.audit import Linear, audit

        return audit(lambda: Linear(self, estimator), values)

    def label(self, support: Support) -> str:
        names = [self.params[position].name for position in support[:_MOST_NAMED]]
        return "{" + ", ".join(names + ["..."] * (len(support) > _MOST_NAMED)) + "}"

    def _candidate(self, members: Any) -> Support:
        support = self.params.support(members)
        if not self.rule.allows(support):
            known = [self.label(s) for s in islice(self.rule.candidates(), _MOST_NAMED)]
            more = ", ..." * (self.rule.count() > _MOST_NAMED)
            listed = ", ".join(known) + more
            raise ModelError(f"{self.label(support)} is not a candidate support; they are {listed}")
        return support

    def _read_nuisance(self, nuisance: Any) -> tuple[sp.Symbol, ...]:
        listed = tuple(nuisance) if np.iterable(nuisance) else (nuisance,)
        if listed and (len(listed) > 1 or self.sigma.free_symbols != {listed[0]}):
            raise ModelError(
                "the one nuisance parameter of a linear problem is the symbol in sigma, here "
                f"{self.sigma}, not {nuisance!r}. For others, declare a Problem"
            )
        return listed

    def _check_constants(self) -> None:
        for symbol in self.names.twins:
            if symbol.name == "theta" or symbol in self.params or symbol in self.observations:
                raise ModelError(
                    f"the name {symbol} is taken by the problem's own parameters or observations, "
                    "so A, sigma and the rule cannot use it"
                )
        for symbol in self.nuisance:
            if symbol in self.rule.symbols:
                raise MovingRegionError(
                    f"{self.rule!r} depends on the unknown parameter {symbol}, which a selection "
                    "rule cannot see. Use a known constant"
                )
            if symbol in self.design.symbols:
                raise ModelError(f"A depends on the nuisance parameter {symbol}, so is not known")

    def __repr__(self) -> str:
        return f"<linear Problem, {self.design.rows} x {self.design.size}, with {self.rule!r}>"


def _read_rule(select: Any) -> Rule:
    if select is None:
        return Everything()
    if isinstance(select, Rule):
        return select
    if isinstance(select, type) or not callable(select):
        raise ModelError(
            "select must be a rule such as Threshold(c) or AIC(supports), or a function of "
            f"batches, not {select!r}. For regions written as conditions, declare a Problem"
        )
    return FunctionRule(select)
