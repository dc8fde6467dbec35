"""Random variables that are not observations: priors, inputs, and those of conditional laws."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.deadline import TimeLimit
from symcrb.errors import ModelError
from symcrb.model.families import read_scalar
from symcrb.model.names import Names
from symcrb.model.sample import SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.formula.scalar import scalar_law
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.request import Request, first_that_applies
from symcrb.moments.result import Result
from symcrb.topics.estimation.atoms import Spiked, with_atoms

_LONGEST_LISTED = 32


def read_variable(
    variable: Any, what: str, names: Names, symbol: sp.Symbol
) -> tuple[Scalar, Names]:
    """Its law, as that of `symbol`, and the names with its constants added."""
    if not isinstance(variable, RandomSymbol):
        raise ModelError(f"{what} must be a sympy.stats random variable, not {variable!r}")
    law = with_atoms(read_scalar(variable), what)
    demands = [c.canonical for c, _ in law.constraints if c.is_Relational]
    positive = {d.lhs for d in demands if isinstance(d, sp.Gt) and d.rhs == 0}
    names = names.including(law.inputs, positive)
    return _listed(law.xreplace({**names.twins, law.symbol: symbol})), names


def _listed(law: Scalar) -> Scalar:
    """A few integers as a table, whose sums are written out."""
    count = law.hi - law.lo + 1
    if law.table or not (law.discrete and count.is_Integer and count <= _LONGEST_LISTED):
        return law
    values = (law.lo + k for k in range(count))
    return replace(law, table=tuple((v, law.density.xreplace({law.symbol: v})) for v in values))


def checks_of(laws: Sequence[Scalar]) -> Checks:
    """The checks that observations get, for laws with no unknown parameter."""
    laws = [_rescaled_slab(law) if isinstance(law, Spiked) else law for law in laws]
    return Checks(laws, {}).check_declaration()


def _rescaled_slab(law: Spiked) -> Scalar:
    """Its name tells the reader of a message which density it is that must integrate to one."""
    name = f"{law.symbol.name} (less its atoms, over the probability that they leave)"
    return law.slab.xreplace({law.symbol: sp.Symbol(name, real=True)})


def mean_over(variable: RandomSymbol, g: sp.Expr) -> sp.Expr:
    law, symbol = read_scalar(variable), sp.Dummy(variable.name, real=True)
    mine = law.xreplace({law.symbol: symbol})
    return scalar_law(mine, sp.true, True).mean(g.xreplace({variable: symbol}))


def one_member(statistic: sp.Expr) -> sp.Expr:
    """What one member of each sample adds to a statistic."""
    return statistic.xreplace({node: node.body for node in statistic.atoms(SampleSum)})


def shortened(formula: sp.Expr) -> sp.Expr:
    """Factored, if it is algebraic and that is shorter."""
    sums = {node: sp.Dummy() for node in formula.atoms(SampleSum)}
    plain = formula.xreplace(sums)
    if not is_closed(plain) or plain.has(sp.Function, sp.Integral, sp.Sum, sp.MatrixBase):
        return formula
    if (factored := TimeLimit.FACTORING.attempt(lambda: sp.factor(plain))) is None:
        return formula
    return min(factored, plain, key=sp.count_ops).xreplace({d: node for node, d in sums.items()})


def evaluated(closed: bool, compute: Callable[[Request], Result], rtol: float | None) -> Result:
    """By formula if everything wanted has one, and otherwise by quadrature."""
    return first_that_applies(
        {"formula" if closed else "quadrature": compute}, "auto", rtol, 0, None
    )


def signed_symbol(law: Scalar) -> sp.Dummy:
    """A stand-in for the variable that knows its sign, which closed forms need."""
    sign = "real" if not law.lo.is_nonnegative else "nonnegative" if law.discrete else "positive"
    return sp.Dummy(law.symbol.name, **{sign: True})
