"""Independent members that share one law, which may vary with their index."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.index_sums import constant_factor, index_sum
from symcrb.algebra.parts import may_be_complex, parts
from symcrb.algebra.terms import terms
from symcrb.compiler.kernels import symbols_of
from symcrb.compiler.kernels.arrays import Shapes, array_shapes
from symcrb.errors import ModelError
from symcrb.model.censored import Censored
from symcrb.model.declaration import Declaration, declaration_of
from symcrb.model.families import arguments
from symcrb.model.names import Names, as_sympy, exact
from symcrb.model.observation import Constraint, Observation

_INDEX_NAMES = ("i", "j", "k", "n")


class SampleSum(sp.Expr):
    """`SampleSum(g, n, symbols)`: the sum of g over the n copies of those symbols.

    That of an indexed sample has the index as a fourth argument, and binds it.
    """

    is_commutative = True
    is_number = False

    def __new__(cls, body: Any, size: Any, symbols: Any, index: sp.Symbol | None = None) -> Any:
        # A complex symbol may have been replaced by an expression in its two parts.
        copied = dict.fromkeys(part for s in symbols for part in sp.ordered(s.free_symbols))
        bound = () if index is None else (index,)
        return sp.Expr.__new__(cls, sp.sympify(body), sp.sympify(size), sp.Tuple(*copied), *bound)

    @property
    def body(self) -> sp.Expr:
        return self.args[0]

    @property
    def symbols(self) -> sp.Tuple:
        return self.args[2]

    @property
    def index(self) -> sp.Symbol | None:
        return self.args[3] if self.args[3:] else None

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return super().free_symbols - {self.index}

    def _eval_is_real(self) -> bool | None:
        return (
            None if may_be_complex(self.body) or not all(s.is_real for s in self.args[2]) else True
        )

    def _eval_is_nonnegative(self) -> bool | None:
        return True if self.body.is_nonnegative else None

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return summed(self.body.diff(symbol), *self.args[1:])

    def _eval_conjugate(self) -> sp.Expr:
        return summed(self.body.conjugate(), *self.args[1:])

    def as_real_imag(self, deep: bool = True, **hints: Any) -> tuple[sp.Expr, ...]:
        halves = (
            parts(self.body) if all(s.is_real for s in self.args[2]) else self.body.as_real_imag()
        )
        return tuple(summed(half, *self.args[1:]) for half in halves)

    def _latex(self, printer: Any) -> str:
        i, first = ("i", 1) if self.index is None else (sp.latex(self.index), 0)
        copies = {s: sp.Symbol(f"{{{sp.latex(s)}}}^{{({i})}}") for s in self.args[2].free_symbols}
        body = printer.parenthesize(self.body.xreplace(copies), 50, strict=True)
        last = printer._print(self.args[1] + first - 1)
        return rf"\left(\sum_{{{i}={first}}}^{{{last}}} {body}\right)"

    def _sympystr(self, printer: Any) -> str:
        return f"sum({printer._print(self.body)})"


def summed(body: sp.Expr, size: sp.Expr, symbols: Any, index: sp.Symbol | None = None) -> sp.Expr:
    """The sum in a standard form, with constants and other sums taken outside.

    An indexed term stays whole, since its parts would be large sums that cancel.
    """
    sums = {node: sp.Dummy(real=node.is_real) for node in body.atoms(SampleSum)}
    body, back = body.xreplace(sums), {dummy: node for node, dummy in sums.items()}
    if index is None:
        found = [(c, atom) for atom, c in terms(body, *symbols).items()]
    else:
        pieces = terms(body, *back).items()
        found = [constant_factor(atom * c, [*symbols, index]) for atom, c in pieces]

    def total(term: sp.Expr) -> sp.Expr:
        if not term.has_xfree({*symbols, *back}):
            return index_sum(term, index, size)
        return SampleSum(term.xreplace(back), size, symbols, index)

    return sp.Add(*(c.xreplace(back) * total(term) for c, term in found))


class Sample:
    """`Sample(rv, n)`: n independent copies of a random variable or a Gaussian vector.

    With `index=k`, they are the members k = 0..n-1, whose law may mention k and arrays, as `t[k]`.
    """

    def __init__(self, rv: Any, n: Any, index: sp.Symbol | None = None) -> None:
        if isinstance(rv, Sample):
            raise ModelError("a Sample cannot hold a Sample: use one index for all the members")
        try:
            self._member = declaration_of(rv)
        except ModelError as error:
            raise ModelError(
                f"a Sample copies a random variable or a Gaussian vector, but {error}"
            ) from None
        self.rv, self.n, self.index = rv, exact(as_sympy(n, "the size of a Sample")), index
        if self.n.is_integer is False or self.n.is_positive is False:
            raise ModelError(f"the size of a Sample must be a positive integer, not {n}")
        if index is None:
            inputs = self._member.inputs
            _refuse_indices([*_subscripts(inputs), *self._named_as_indices(inputs)])
        elif not (isinstance(index, sp.Symbol) and index.is_integer) or index.is_zero is not None:
            raise ModelError(
                "the index of a Sample runs from 0 to n - 1, so it must be a "
                f'sp.Symbol("k", integer=True) that may be zero, not {index!r}'
            )
        elif index in self.n.free_symbols:
            raise ModelError(f"the size of a Sample cannot depend on its index, {index}")

    def _named_as_indices(self, inputs: set[sp.Symbol]) -> list[sp.Symbol]:
        """A count that a family takes as it is, as Binomial does, is plainly a constant."""
        given = (a for variable in self._member.variables for a in arguments(variable))
        counts = (a.free_symbols for a in given if isinstance(a, sp.Symbol | sp.Lambda | sp.Set))
        others = inputs.difference(self.n.free_symbols, *counts)
        return [s for s in others if s.name in _INDEX_NAMES and s.is_integer and not s.is_positive]

    def sum(self, g: Any) -> Any:
        """The sum over the members of an expression, or a matrix, in the random variable."""
        if isinstance(g, sp.MatrixBase):
            return sp.ImmutableMatrix(g).applyfunc(self.sum)
        body = as_sympy(g, "the term of a sum")
        if not isinstance(body, sp.Expr):
            raise ModelError(f"to count {g}, sum Piecewise((1, {g}), (0, True))")
        if self.index is None:
            _refuse_indices(_subscripts(body.free_symbols))
        symbols, variables = list(self._member.meanings), self._member.variables
        if not variables:
            return SampleSum(body, self.n, symbols, self.index)
        plain = {
            name: x for variable, x in variables.items() for name in (variable, variable.symbol)
        }
        return summed(body.xreplace(plain), self.n, symbols, self.index)

    @property
    def mean(self) -> Any:
        """The sample mean."""
        return self.sum(self.rv) / self.n

    @property
    def declaration(self) -> Declaration:
        return _Copies(self._member, self.n, self.index)

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"Sample({getattr(self.rv, 'name', self.rv)}, {self.n}{index})"


def _subscripts(symbols: set[sp.Basic]) -> set[sp.Symbol]:
    entries = (entry for entry in symbols if isinstance(entry, sp.Indexed))
    # A sum's own index is not among the free symbols, though the entries that it picks are.
    return {s for entry in entries for s in sp.Tuple(*entry.indices).free_symbols if s in symbols}


def _refuse_indices(symbols: Iterable[sp.Symbol]) -> None:
    for symbol in sp.ordered(symbols):
        raise ModelError(
            f"{symbol} looks like an index, but this Sample has none, so its members would all be "
            f"alike. Write Sample(rv, n, index={symbol}). If it is one constant for all of them, "
            "give it another name or declare it positive"
        )


@dataclass(frozen=True)
class _Copies(Declaration):
    member: Declaration
    size: sp.Expr
    index: sp.Symbol | None

    @property
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        return self.member.meanings

    @property
    def variables(self) -> dict[RandomSymbol, sp.Symbol]:
        return self.member.variables

    @property
    def inputs(self) -> set[sp.Symbol]:
        return (self.member.inputs - {self.index}) | self.size.free_symbols

    @property
    def positive(self) -> set[sp.Expr]:
        return self.member.positive | {self.size}

    def read(self, names: Names) -> Observation:
        if self.index is not None and self.index.name in {s.name for s in names.twins}:
            raise ModelError(
                f"{self.index} is the index of a Sample, and also a parameter or a constant. Use "
                "one Symbol for the index, and only in samples that have it as their `index=`"
            )
        return Repeated(self.member.read(names), self.size.xreplace(names.twins), self.index)


@dataclass(frozen=True)
class Repeated(Observation):
    """A sample, once read. `copy` is its generic member."""

    copy: Observation
    size: sp.Expr
    index: sp.Symbol | None = None
    own: tuple[sp.Expr, ...] = ()  # real unknowns, of which each member has its own

    @property
    def symbols(self) -> tuple[sp.Symbol, ...]:  # type: ignore[override]
        return self.copy.symbols

    @property
    def single(self) -> Observation:
        return self.copy

    @property
    def inputs(self) -> set[sp.Symbol]:
        whole = (symbol for symbol in self.copy.inputs if not isinstance(symbol, sp.Indexed))
        return symbols_of(*whole, self.size) - {self.index}

    @cached_property
    def divisors(self) -> set[sp.Expr]:
        """Those that all its members share."""
        return {d for d in self.copy.divisors if self.index not in d.free_symbols}

    @property
    def varies(self) -> bool:
        """Whether its members differ in law."""
        return self.index in _declared(self.copy).free_symbols

    @property
    def formulas(self) -> sp.Tuple:
        return sp.Tuple(*self.copy.formulas, self.size)

    @property
    def constraints(self) -> tuple[Constraint, ...]:  # type: ignore[override]
        return (*self.copy.constraints, *self.of_size)

    @property
    def of_size(self) -> list[Constraint]:
        whole = sp.Eq(self.size, sp.floor(self.size))
        message = "The size of a sample must be a positive integer."
        return [Constraint(condition, message) for condition in (self.size > 0, whole)]

    @property
    def log_density(self) -> sp.Expr:
        return self.sum(self.copy.log_density)

    @property
    def log_likelihood(self) -> sp.Expr:
        return self.sum(self.copy.log_likelihood)

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        return self.sum(self.copy.score(parameter))

    def sum(self, body: sp.Expr) -> sp.Expr:
        return summed(body, self.size, self.symbols, self.index)


def _declared(law: Observation) -> sp.Tuple:
    return sp.Tuple(law.formulas, *([law.seen] if isinstance(law, Censored) else []))


def arrays_in(observations: Iterable[Observation], *exprs: sp.Basic) -> Shapes:
    """The shapes of the arrays in these laws, and in these regions, statistics or estimates."""
    return _arrays_in(tuple(observations), exprs)


@lru_cache(maxsize=64)
def _arrays_in(observations: tuple[Observation, ...], exprs: tuple[sp.Basic, ...]) -> Shapes:
    def ranged(node: sp.Basic, index: sp.Symbol, size: sp.Expr) -> list[sp.Basic]:
        return [sp.Sum(entry, (index, 0, size - 1)) for entry in node.atoms(sp.Indexed)]

    found = [*exprs]
    for law in observations:
        found.append(formulas := _declared(law.single))
        if isinstance(law, Repeated) and law.index is not None:
            found += ranged(formulas, law.index, law.size)
    for node in sp.Tuple(*exprs).atoms(SampleSum):
        found += [] if node.index is None else ranged(node, node.index, node.args[1])
    return array_shapes(found)
