"""A published formula carries the range of its model's parameters, for `verify` to read.

The range belongs to that very object. An equal expression, or the same symbol in another
formula, may come from another model, so neither can be the key.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.deadline import TimeLimit, kept
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.model.scalar import Scalar

_LARGEST_RATIONAL_BLOCK, _LARGEST_OTHER_BLOCK = 32, 3


class _Arguments(tuple):
    """A formula's `args`, which is the one place where sympy lets an object hold more."""

    twins: Mapping[sp.Symbol, sp.Symbol]
    laws: Iterable[Observation]

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def with_range(formula: Any, names: Names) -> Any:
    """An equal formula of the same type. It is a copy, since sympy shares equal objects."""
    if isinstance(formula, sp.MatrixBase):
        return formula.applyfunc(partial(with_range, names=names))
    if not isinstance(formula, sp.Expr) or formula.is_Atom:
        return formula
    state: Any = object.__getstate__(formula)
    copy: Any = object.__new__(type(formula))
    for name, value in {**(state[0] or {}), **state[1]}.items():
        object.__setattr__(copy, name, value)
    copy._args = _Arguments(formula.args)
    copy._args.twins, copy._args.laws = names.twins, names.laws
    return copy


def range_of(formula: sp.Basic) -> list[Boolean]:
    """What its model demands of the user's symbols. Nothing, if it is not a published formula."""
    if not isinstance(source := formula.args, _Arguments):
        return []
    own = {twin: symbol for symbol, twin in source.twins.items()}
    signs = [symbol > 0 for twin, symbol in own.items() if twin.is_positive]
    indices = [law.index for law in source.laws if isinstance(law, Repeated) and law.varies]
    demands = (_interior(c).xreplace(own) for law in source.laws for c in _demands(law))
    return [c for c in (*signs, *demands) if c.free_symbols and not c.has(sp.Indexed, *indices)]


def _demands(observation: Observation) -> Iterator[Boolean]:
    yield from (condition for condition, _ in observation.constraints)
    law = observation.single
    if isinstance(law, Scalar) and not law.table:
        yield law.lo < law.hi
    if isinstance(law, Gaussian) and (not isinstance(law, MatrixGaussian) or law.is_brief):
        yield from _definite(law.cov if law.complex_cov is None else law.complex_cov)


def _interior(condition: Boolean) -> Boolean:
    """At an end of its range, as at p = 1, a family is degenerate and has no FIM."""
    if isinstance(condition, sp.Ge | sp.Le) and not (condition.lhs - condition.rhs).is_integer:
        return condition.strict
    return condition


@partial(kept, size=64)
def _definite(cov: sp.ImmutableMatrix) -> list[Boolean]:
    """Sylvester's criterion, so far as the minors can be had quickly."""
    blocks = {cov.extract(block, block) for block in cov.connected_components()}

    def minors() -> Iterator[sp.Expr]:
        for block in (block for block in sp.ordered(blocks) if block.free_symbols):
            if all(entry.is_rational_function() for entry in block):
                exact = sp.nsimplify(block, rational=True).to_DM()
                sizes = range(2, min(block.rows, _LARGEST_RATIONAL_BLOCK) + 1)
                yield from (exact.domain.to_sympy(exact[:k, :k].det()) for k in sizes)
            elif not block.has(sp.I):
                sizes = range(2, min(block.rows, _LARGEST_OTHER_BLOCK) + 1)
                yield from (block[:k, :k].det(method="berkowitz") for k in sizes)

    factored = TimeLimit.MINORS.attempt(lambda: list(map(sp.factor, minors()))) or []
    margins = {*cov.diagonal(), *map(_of_same_sign, factored)}
    return [margin > 0 for margin in margins if not margin.has(sp.I)]


def _of_same_sign(product: sp.Expr) -> sp.Expr:
    powers = (f.as_base_exp() for f in sp.Mul.make_args(product) if not f.is_positive)
    return sp.Mul(*(base ** (1 if k.is_odd else k) for base, k in powers if not k.is_even))
