"""The translation between users' symbols and the real ones that derivations use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from typing import Any

import sympy as sp
from numpy.typing import ArrayLike
from sympy.logic.boolalg import Boolean
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.parts import is_nothing, may_be_complex, parts
from symcrb.compiler.kernels import symbols_of
from symcrb.compiler.kernels.binding import is_complex
from symcrb.compiler.kernels.integrand import replaced
from symcrb.errors import ModelError
from symcrb.model.observation import Observation

Given = Mapping[Any, ArrayLike | sp.Expr]  # values, by symbol or by name
_SHORT = 5  # significant digits; longer decimals would make huge exact powers
# For longer ones. Derivations round at this, and a 0/0 that is missed by one ulp magnifies that.
_DIGITS, _DIGITS_SHOWN = 100, 30
_MOST_COMPARED = 12  # symbols in an inequality that sympy may try to decide, which is slow


def exact(expr: Any) -> Any:
    """With short decimals as the fractions that they stand for, and long ones as typed."""

    def read(number: sp.Float) -> sp.Expr:
        if not 1e-300 < abs(number) < 1e300:  # as exp(t - 1000.5) leaves outside
            return sp.Float(number, _DIGITS) if number else sp.S.Zero
        text = repr(float(number)) if number._prec <= 53 else str(number)
        decimal = Decimal(text).normalize()
        if len(decimal.as_tuple().digits) <= _SHORT or decimal == decimal.to_integral_value():
            return sp.Rational(text)
        return sp.Float(text, max(_DIGITS, len(text)))

    if isinstance(expr, sp.logic.boolalg.BooleanFunction) and expr.has(sp.Float):
        return expr.func(*map(exact, expr.args))
    if isinstance(expr, sp.Rel) and len(expr.free_symbols) > _MOST_COMPARED:
        return expr.func(*map(exact, expr.args), evaluate=False)
    return expr.xreplace({number: read(number) for number in expr.atoms(sp.Float)})


def shortened(expr: Any) -> Any:
    """With fewer digits in its decimals, unless one is in a sum that it divides by."""
    if not (numbers := expr.atoms(sp.Float)):
        return expr
    divisors = (power.base for power in expr.atoms(sp.Pow) if power.exp.is_negative)
    if any(divisor.is_Add and divisor.has(sp.Float) for divisor in divisors):
        return expr
    return expr.xreplace({number: sp.Float(number, _DIGITS_SHOWN) for number in numbers})


def as_sympy(value: Any, what: str) -> Any:
    try:
        converted = sp.sympify(value, strict=True)
    except sp.SympifyError:
        raise ModelError(f"{what} must be a number or a sympy object, not {value!r}") from None
    if converted.has(sp.nan):
        raise ModelError(f"{what} holds NaN")
    return converted


@dataclass(frozen=True)
class Names:
    """Each user's symbol has a twin of the same name, which is known to be real."""

    twins: Mapping[sp.Symbol, sp.Symbol] = field(default_factory=dict)
    # Random variables and observations' names, to expressions in real observation symbols.
    observed: Mapping[Any, sp.Expr] = field(default_factory=dict)
    parts: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)  # of complex observations
    laws: Iterable[Observation] = ()  # which give the symbols their range

    def including(self, symbols: Iterable[sp.Symbol], positive: Any = ()) -> "Names":
        """An array, as `t[k]` or a MatrixSymbol, is known by a symbol of its name."""
        twins, symbols = dict(self.twins), list(symbols)
        whole = [symbol for symbol in symbols if not isinstance(symbol, sp.Indexed)]
        taken = {symbol.name: symbol for symbol in twins}
        as_given = {s.name for s in symbols if isinstance(s, sp.MatrixSymbol)}  # maybe complex
        as_given |= {s.base.name for s in symbols if isinstance(s, sp.Indexed) and is_complex(s)}
        for symbol in sorted(symbols_of(*whole) - set(twins), key=sp.default_sort_key):
            if not isinstance(symbol, sp.Symbol):
                raise ModelError(f"{symbol} is not a plain Symbol: give each constant its own")
            if symbol.name in taken or symbol.name in self.observed:
                raise ModelError(
                    f"two different symbols are named {symbol.name}, as happens when their "
                    "assumptions differ. Make one Symbol and use it everywhere"
                )
            taken[symbol.name] = symbol
            if symbol.name in as_given:
                twins[symbol] = symbol
                continue
            if symbol.is_real is False or is_complex(symbol):
                raise ModelError(
                    f"{symbol} is declared as complex, but parameters and constants must be real. "
                    f"Write it as {symbol}_re + I*{symbol}_im, in two real symbols"
                )
            sign = {"positive": True} if symbol in positive and symbol.is_positive is None else {}
            twins[symbol] = sp.Symbol(symbol.name, **{**symbol.assumptions0, "real": True, **sign})
        return replace(self, twins=twins)

    def covering(self, exprs: Iterable[sp.Basic]) -> "Names":
        """Also knowing the constants that appear only in these expressions."""
        symbols = {symbol for expr in exprs for symbol in expr.free_symbols}
        for stranger in symbols - set(self.observed):
            if isinstance(stranger, RandomSymbol):
                raise ModelError(
                    f"{stranger} is not among the observations. A random variable of the same "
                    "name but with other parameters is a different one"
                )
        return self.including(s for s in symbols if getattr(s, "name", s) not in self.observed)

    def inward(self, expr: Any) -> Any:
        observed = {s: self.observed[s.name] for s in expr.free_symbols if s.name in self.observed}
        return exact(_real(expr, {**self.twins, **observed}))

    def outward(self, expr: Any) -> Any:
        changed = {twin: symbol for symbol, twin in self.twins.items() if twin != symbol}
        rule = {**changed, **self.parts}

        @cache  # unlike xreplace, it visits a shared matrix only once
        def restored(node: Any) -> Any:
            args = tuple(map(restored, node.args))
            return rule.get(node, node) if args == node.args else node.func(*args)

        if not rule:
            return expr
        return expr.applyfunc(restored) if isinstance(expr, sp.MatrixBase) else restored(expr)


def _real(expr: Any, rule: Mapping[Any, sp.Expr]) -> Any:
    """Substitute. Where that brings in the imaginary unit, keep the real part if that is all."""
    if isinstance(expr, sp.MatrixBase):
        return expr.applyfunc(lambda entry: _real(entry, rule))
    if isinstance(expr, sp.Rel | sp.logic.boolalg.BooleanFunction):
        args = [_real(part, rule) for part in expr.args]
        long = expr.is_Relational and len(sp.Tuple(*args).free_symbols) > _MOST_COMPARED
        return expr.func(*args, evaluate=False) if long else expr.func(*args)
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(
            *((_real(value, rule), _real(where, rule)) for value, where in expr.args)
        )
    complex_ = any(rule.get(symbol, symbol).has(sp.I) for symbol in expr.free_symbols)
    # sympy would take minutes over the modulus of a long complex sum.
    expr = replaced(expr, dict(rule)) if complex_ and not expr.is_Atom else expr.xreplace(rule)
    if not (isinstance(expr, sp.Expr) and may_be_complex(expr)):
        return expr
    real, imaginary = parts(expr)
    if not is_nothing(imaginary):
        raise ModelError(f"{expr} is complex, where a real quantity is needed: use re, im or abs")
    return real


def as_statistic(g: Any) -> Any:
    """An expression or a matrix. A condition becomes its indicator."""
    g = (
        sp.ImmutableMatrix(g)
        if isinstance(g, sp.MatrixBase | list | tuple)
        else as_sympy(g, "an expectation's argument")
    )
    if isinstance(g, Boolean) and not g.is_Symbol:
        g = sp.Piecewise((1, g), (0, True))
    if not isinstance(g, sp.Expr):
        raise ModelError(f"an expectation needs an expression or a matrix, not {g!r}")
    return g
