"""Independent copies of one observation."""

from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.parts import parts
from symcrb.algebra.terms import terms
from symcrb.errors import ModelError
from symcrb.model.declaration import Declaration, declaration_of
from symcrb.model.families import plain_symbol
from symcrb.model.names import Names, as_sympy, exact
from symcrb.model.observation import Constraint, Observation
from symcrb.model.vectors import ComplexGaussianVector, GaussianVector


class SampleSum(sp.Expr):
    """`SampleSum(g, n, symbols)`: the sum of g over the n copies of those symbols."""

    is_commutative = True
    is_number = False

    def __new__(cls, body: Any, size: Any, symbols: Any) -> Any:
        # A complex symbol may have been replaced by an expression in its two parts.
        copied = dict.fromkeys(part for s in symbols for part in sp.ordered(s.free_symbols))
        return sp.Expr.__new__(cls, sp.sympify(body), sp.sympify(size), sp.Tuple(*copied))

    @property
    def body(self) -> sp.Expr:
        return self.args[0]

    def _eval_is_real(self) -> bool | None:
        return None if self.body.has(sp.I) or not all(s.is_real for s in self.args[2]) else True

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
        copies = {s: sp.Symbol(f"{{{sp.latex(s)}}}^{{(i)}}") for s in self.args[2].free_symbols}
        body = printer.parenthesize(self.body.xreplace(copies), 50, strict=True)
        return rf"\left(\sum_{{i=1}}^{{{printer._print(self.args[1])}}} {body}\right)"

    def _sympystr(self, printer: Any) -> str:
        return f"sum({printer._print(self.body)})"


def summed(body: sp.Expr, size: sp.Expr, symbols: Any) -> sp.Expr:
    """The sum in a standard form, with constants and other sums taken outside."""
    sums = {node: sp.Dummy(real=node.is_real) for node in body.atoms(SampleSum)}
    found = terms(body.xreplace(sums), *symbols).items()
    back = {dummy: node for node, dummy in sums.items()}
    return sp.Add(
        *(
            c.xreplace(back) * (size if a == 1 else SampleSum(a.xreplace(back), size, symbols))
            for a, c in found
        )
    )


class Sample:
    """`Sample(rv, n)`: n independent copies of a random variable or a Gaussian vector."""

    def __init__(self, rv: Any, n: Any) -> None:
        if not isinstance(rv, RandomSymbol | GaussianVector | ComplexGaussianVector):
            raise ModelError(f"a Sample copies a random variable or a Gaussian vector, not {rv!r}")
        self.rv, self.n = rv, exact(as_sympy(n, "the size of a Sample"))
        if self.n.is_integer is False or self.n.is_positive is False:
            raise ModelError(f"the size of a Sample must be a positive integer, not {n}")

    def sum(self, g: Any) -> Any:
        """The sum over the copies of an expression, or a matrix, in the random variable."""
        if isinstance(g, sp.MatrixBase):
            return sp.ImmutableMatrix(g).applyfunc(self.sum)
        body = as_sympy(g, "the term of a sum")
        if not isinstance(body, sp.Expr):
            raise ModelError(f"to count {g}, sum Piecewise((1, {g}), (0, True))")
        if not isinstance(self.rv, RandomSymbol):
            return SampleSum(body, self.n, list(self.rv))
        x = plain_symbol(self.rv)
        return summed(body.xreplace({self.rv: x, self.rv.symbol: x}), self.n, [x])

    @property
    def mean(self) -> Any:
        """The sample mean."""
        return self.sum(self.rv) / self.n

    @property
    def declaration(self) -> Declaration:
        return _Copies(declaration_of(self.rv), self.n)

    def __repr__(self) -> str:
        return f"Sample({self.rv.name}, {self.n})"


@dataclass(frozen=True)
class _Copies(Declaration):
    member: Declaration
    size: sp.Expr

    @property
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        return self.member.meanings

    @property
    def variables(self) -> dict[RandomSymbol, sp.Symbol]:
        return self.member.variables

    @property
    def inputs(self) -> set[sp.Symbol]:
        return self.member.inputs | self.size.free_symbols

    @property
    def positive(self) -> set[sp.Expr]:
        return self.member.positive | {self.size}

    def read(self, names: Names) -> Observation:
        return Repeated(self.member.read(names), self.size.xreplace(names.twins))


@dataclass(frozen=True)
class Repeated(Observation):
    """A sample, once read."""

    copy: Observation
    size: sp.Expr

    @property
    def symbols(self) -> tuple[sp.Symbol, ...]:  # type: ignore[override]
        return self.copy.symbols

    @property
    def single(self) -> Observation:
        return self.copy

    @property
    def inputs(self) -> set[sp.Symbol]:
        return self.copy.inputs | self.size.free_symbols

    @property
    def formulas(self) -> sp.Tuple:
        return sp.Tuple(*self.copy.formulas, self.size)

    @property
    def constraints(self) -> tuple[Constraint, ...]:  # type: ignore[override]
        whole = sp.Eq(self.size, sp.floor(self.size))
        message = "The size of a sample must be a positive integer."
        return (*self.copy.constraints, *(Constraint(c, message) for c in (self.size > 0, whole)))

    @property
    def log_density(self) -> sp.Expr:
        return self.sum(self.copy.log_density)

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        return self.sum(self.copy.score(parameter))

    def sum(self, body: sp.Expr) -> sp.Expr:
        return summed(body, self.size, self.symbols)
