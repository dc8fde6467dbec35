"""All of a problem's checks, run at its declaration and again on the values that it is given."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Protocol

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.checks.covariance import CovarianceCheck
from symcrb.checks.density import DensityCheck
from symcrb.checks.partition import PartitionCheck
from symcrb.checks.regularity import check_regular
from symcrb.checks.rows import Rows, Values, given_rows, probe_rows
from symcrb.errors import ModelError
from symcrb.kernels import Program
from symcrb.model.gaussian import Gaussian
from symcrb.model.model import Model
from symcrb.model.observation import Constraint
from symcrb.model.scalar import Scalar


class Check(Protocol):
    symbols: list[sp.Symbol]

    def faults(self, rows: Rows) -> dict[int, str]:
        """A message for each row that fails."""


class Checks:
    """Making one checks the declaration."""

    def __init__(self, model: Model, regions: Mapping[str, Boolean]) -> None:
        self.constraints = [c for o in model.observations for c in o.constraints]
        self.constraints += _nonzero_divisors(regions.values(), model)
        for condition, message in self.constraints:
            if condition == sp.false:
                raise ModelError(f"an observation's parameters are out of range. {message}")
        for observation in model.free:
            if isinstance(law := observation.single, Scalar):
                check_regular(law, model.params + model.nuisance)
        self.observations = model.observations
        self.checks: list[Check] = []
        for observation in model.observations:
            law = observation.single
            if isinstance(law, Scalar) and law.handmade:
                self.checks.append(DensityCheck(law))
            elif isinstance(law, Gaussian):
                self.checks.append(CovarianceCheck(law))
        if not _plainly_a_partition(list(regions.values())):
            self.checks.append(PartitionCheck(regions, model.observations))
        for check in self.checks:
            self._probe(check)

    def check_event(self, event: Boolean) -> None:
        """It must be true or false wherever the observations can lie."""
        if not _plainly_a_partition([event, ~event]):
            self._probe(PartitionCheck({"it": event, "the rest": ~event}, self.observations))

    def _probe(self, check: Check) -> None:
        # Far out, a density that lacks its constant may come close to one by itself.
        wide = not isinstance(check, DensityCheck)
        rows = probe_rows(check.symbols, self.constraints, wide)
        if rows.count and len(faults := check.faults(rows)) == rows.count:
            raise ModelError(faults[0])

    def check_values(self, values: Values) -> None:
        for condition, message in self.constraints:
            symbols = sorted(condition.free_symbols, key=str)
            if symbols and all(symbol in values for symbol in symbols):
                (holds,), _ = _program(condition).settle(*(values[symbol] for symbol in symbols))
                if not holds.all():
                    shown = (
                        f"{s} = {np.broadcast_to(values[s], holds.shape)[~holds][0]:g}"
                        for s in symbols
                    )
                    raise ModelError(f"{condition} must hold, but {', '.join(shown)}. {message}")
        for check in self.checks:
            if (rows := given_rows(check.symbols, values)) and (faults := check.faults(rows)):
                raise ModelError(faults[min(faults)])


def _nonzero_divisors(regions: Iterable[Boolean], model: Model) -> list[Constraint]:
    observed = {symbol for observation in model.observations for symbol in observation.symbols}
    powers = sp.ordered(sp.Tuple(*regions).atoms(sp.Pow))
    divisors = (p.base for p in powers if p.exp.is_negative and not p.has_xfree(observed))
    return [Constraint(sp.Ne(divisor, 0), "A region divides by it.") for divisor in divisors]


@lru_cache(maxsize=256)
def _program(condition: Boolean) -> Program:
    return Program([condition], sorted(condition.free_symbols, key=str))


def _plainly_a_partition(regions: Iterable[Boolean]) -> bool:
    """One region and its negation, made of nothing that could be undefined."""
    whole = sp.Tuple(*regions)
    if len(whole) < 2:
        return all(region is sp.true for region in whole)
    total = all(power.exp.is_integer for power in whole.atoms(sp.Pow))
    total &= all(isinstance(node, sp.Abs | sp.exp) for node in whole.atoms(sp.Function))
    return total and len(whole) == 2 and (whole[0] == ~whole[1] or whole[1] == ~whole[0])
