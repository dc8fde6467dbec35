"""What a reducer returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.moments.formula.independent import Variable
from symcrb.moments.formula.law import Law


@dataclass(frozen=True)
class Reduction:
    """Some observations as independent scalar variables, and the law of the rest given those."""

    variables: Sequence[Variable]
    residuals: Sequence[Law] = ()
    rewrite: Callable[[Any], Any] = lambda expr: (
        expr
    )  # puts a condition or statistic in these terms
    definitions: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)
    provisos: Collection[Boolean] = ()  # what it assumes of the parameters and the constants
