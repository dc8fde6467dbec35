"""All of a problem's checks, run at its declaration and again on the values that it is given."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned, factors, nodes, pinned_to
from symcrb.compiler.kernels import Program, is_boxed, symbols_of
from symcrb.deadline import TimeLimit
from symcrb.errors import ModelError
from symcrb.model.alike import apart
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.observation import Constraint, Observation
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.alike import AlikeCheck
from symcrb.moments.declared.validation.covariance import CovarianceCheck, MatrixCheck
from symcrb.moments.declared.validation.density import DensityCheck
from symcrb.moments.declared.validation.entries import Entries, Needed, has_entries, with_plain_sum
from symcrb.moments.declared.validation.partition import PartitionCheck
from symcrb.moments.declared.validation.rows import MEMBER, Rows, given_rows, probe_rows
from symcrb.moments.formula.quadratic import degree
from symcrb.moments.quadrature.special_points import (
    Values,
    at_mask,
    nonzero,
    special_groups,
    with_the_rest,
)

_TOTAL_FUNCTIONS = (sp.Abs, sp.exp, sp.sin, sp.cos)


class Check(Protocol):
    symbols: list[sp.Symbol]
    every_point: bool  # or else a spread of a long sweep will do

    def faults(self, rows: Rows) -> dict[int, str]:
        """A message for each row that fails."""

    def is_hopeless(self, probes: Rows) -> bool:
        """Given that these rows all fail: whether any values would."""


class Checks:
    """Of some observations, and of the regions that should share out their space."""

    def __init__(
        self,
        observations: Sequence[Observation],
        regions: Mapping[str, Boolean],
        parameters: Collection[sp.Symbol] = (),
        laws: bool = True,
    ) -> None:
        self.observations, self.regions, self.parameters = observations, regions, parameters
        held = [o for o in observations if laws and isinstance(o.single, MatrixGaussian)]
        self._matrices = list(map(MatrixCheck, held))
        lifted = {o: Entries(o) for o in observations if laws and o not in held and has_entries(o)}
        self.laws = [o for o in observations if laws and o not in lifted]
        self._lifted = [(e, Checks([e.law], {}, parameters)) for e in lifted.values()]
        self.is_plain_partition = _is_plain_partition(list(regions.values()))
        self._alone, self._alike = apart(self.laws)
        self.constraints = [c for o in self._alone for c in o.constraints]
        self.constraints += _nonzero_divisors(regions.values(), observations)
        self.constraints += [c for o in self._alone for c in _off_the_edge(o.single, parameters)]
        self.constraints += [c for o in lifted if isinstance(o, Repeated) for c in o.of_size]
        for condition, message in self.constraints:
            if condition == sp.false:
                raise ModelError(f"an observation's parameters are out of range. {message}")
        self._passed: list[Check] = []  # those that need no values, once they have been made

    def check_declaration(self) -> "Checks":
        """Refuse a fault that no values could mend."""

        def search() -> None:
            for _, checks in self._lifted:
                checks.check_declaration()
            for matrices in self._matrices:
                matrices.check_declaration()
            for check in self._all:
                rows = probe_rows(check.symbols, self.constraints)
                always = rows.count and len(faults := check.faults(rows)) == rows.count
                if always and (not check.symbols or check.is_hopeless(rows)):
                    raise ModelError(faults[0])

        TimeLimit.DECLARATION_FAULTS.attempt(search)  # the rest is found when values are given
        return self

    def of_event(self, event: Boolean) -> "Checks":
        """It must be true or false wherever the observations can lie."""
        regions = {"it": event, "the rest": ~event}
        return Checks(self.observations, regions, laws=False).check_declaration()

    def require_normalised(self) -> None:
        """For a formula, which has no values to be judged at."""
        for _, checks in self._lifted:
            checks.require_normalised()
        if self._usual_fault is not None:
            raise ModelError(
                f"a formula needs a density for general values, but {self._usual_fault}"
            )

    def check_values(self, values: Values) -> None:
        divisors = set().union(*(observation.divisors for observation in self.laws))
        if groups := special_groups(nonzero(divisors), values):
            for more, mask in with_the_rest(groups, values):
                self._pinned(more).check_values(at_mask(values, mask))
            return
        self._check_constraints(values)
        for matrices in self._matrices:
            matrices.check_values(values)
        for entries, checks in self._lifted:
            for block in entries.blocks(values, checks._needed(entries.index)):
                checks.check_values(block)
        for check in self._all:
            if check in self._passed:
                continue
            for rows in given_rows(check.symbols, values, check.every_point):
                if faults := check.faults(rows):
                    raise ModelError(faults[min(faults)])
            self._passed += [] if check.symbols else [check]

    def _check_constraints(self, values: Values) -> None:
        known = [c for c in self.constraints if symbols_of(c.condition) <= values.keys()]
        if not (known := [c for c in known if c.condition.free_symbols]):
            return
        program = _program(tuple(condition for condition, _ in known))
        verdicts, _ = program.settle(*(values[symbol] for symbol in program.args))
        for (condition, message), holds in zip(known, verdicts, strict=True):
            if not holds.all():
                raise ModelError(
                    f"{condition} must hold, {_failure(condition, holds, values)}. {message}"
                )

    def _needed(self, index: sp.Symbol | None) -> Needed:
        conditions = [condition for condition, _ in self.constraints]
        symbols = symbols_of(*conditions).union(*(check.symbols for check in self._all))
        lines = (
            isinstance(c, sp.Gt | sp.Ge | sp.Lt | sp.Le) and degree(c.lhs - c.rhs, {index}) <= 1
            for c in conditions
            if c.has_xfree({index})
        )
        return Needed(symbols, not self._all and all(lines))

    def _pinned(self, pinned: Pinned) -> "Checks":
        if not pinned:
            return self
        regions = {label: pinned_to(region, pinned) for label, region in self.regions.items()}
        return Checks([o.pinned(pinned) for o in self.observations], regions, self.parameters)

    @cached_property
    def _all(self) -> list[Check]:
        if self.is_plain_partition and _is_defined_everywhere(self.regions.values()):
            return self._of_laws
        plain = with_plain_sum(self.regions, self.observations)
        # Failing that, each result checks that the cells' probabilities add up to 1.
        return [*self._of_laws, *([PartitionCheck(*plain)] if plain else [])]

    @cached_property
    def _of_laws(self) -> list[Check]:
        alone = (check for law in self._alone for check in _checks_of(law.single, self.parameters))
        return [*alone, *(AlikeCheck(law, members) for law, members in self._alike.items())]

    @cached_property
    def _usual_fault(self) -> str | None:
        densities = (check for check in self._of_laws if isinstance(check, DensityCheck))
        probed = ((check, probe_rows(check.symbols, self.constraints)) for check in densities)
        return next(filter(None, (c.usual_fault(rows) for c, rows in probed if rows.count)), None)


def _failure(condition: Boolean, holds: np.ndarray, values: Values) -> str:
    def first(symbol: sp.Symbol) -> str:
        fails, value = np.broadcast_arrays(~holds, values[symbol])
        return f"{value[fails][0]:.10g}" if symbol == MEMBER else f"{value[fails][0]:g}"

    symbols = sorted((s for s in symbols_of(condition) if not is_boxed(values[s])), key=str)
    named = ", ".join(f"{s} = {first(s)}" for s in symbols)
    member = f"for member {first(MEMBER)}, " if MEMBER in values and holds.ndim else ""
    return f"but {member}{named or 'it does not'}"


def _checks_of(law: Observation, parameters: Collection[sp.Symbol]) -> Iterator[Check]:
    if isinstance(law, Scalar) and law.handmade and not _is_plainly_a_law(law):
        yield DensityCheck(law, parameters)
    elif isinstance(law, Gaussian) and not isinstance(law, MatrixGaussian):
        blocks = dict.fromkeys(law.cov.extract(b, b) for b in law.cov.connected_components())
        doubtful = (block for block in blocks if block.rows > 1 or not block[0].is_positive)
        yield from (CovarianceCheck(law.name, block) for block in doubtful)


def _off_the_edge(law: Observation, parameters: Collection[sp.Symbol]) -> list[Constraint]:
    """A listed value that a parameter rules out would take its share of the information along."""
    if not isinstance(law, Scalar) or len(law.table) <= 2:
        return []
    edges = sp.ordered(set().union(*(factors(mass) for _, mass in law.table)))
    message = f"There a value of {law.symbol} becomes impossible, and the bound does not apply."
    return [Constraint(sp.Ne(edge, 0), message) for edge in edges if edge.has(*parameters)]


def _is_plainly_a_law(scalar: Scalar) -> bool:
    """Listed probabilities have their signs among the constraints."""
    return sp.Add(*(mass for _, mass in scalar.table)) == 1


def _nonzero_divisors(
    regions: Iterable[Boolean], observations: Sequence[Observation]
) -> list[Constraint]:
    observed = {symbol for observation in observations for symbol in observation.symbols}
    powers = sp.ordered({p for p in nodes(sp.Tuple(*regions)) if p.is_Pow and p.exp.is_negative})
    divisors = (p.base for p in powers if not p.has_xfree(observed))
    return [Constraint(sp.Ne(divisor, 0), "A region divides by it.") for divisor in divisors]


@lru_cache(maxsize=256)
def _program(conditions: tuple[Boolean, ...]) -> Program:
    return Program(conditions, sorted(symbols_of(*conditions), key=str))


def _is_plain_partition(regions: Sequence[Boolean]) -> bool:
    """Everything, or one region and its negation."""
    if len(regions) < 2:
        return all(region is sp.true for region in regions)
    return len(regions) == 2 and (regions[0] == ~regions[1] or regions[1] == ~regions[0])


def _is_defined_everywhere(regions: Iterable[Boolean]) -> bool:
    def is_total(node: sp.Basic) -> bool:
        if node.is_Pow:
            return bool(node.exp.is_integer or node.base.is_nonnegative)
        return not isinstance(node, sp.Function) or isinstance(node, _TOTAL_FUNCTIONS)

    return all(map(is_total, nodes(sp.Tuple(*regions))))
