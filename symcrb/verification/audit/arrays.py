"""Evaluate a declared expression or condition on arrays, in plain float64.

Observations are (draws, 1), and the copies in a sample (draws, n).
"""

import operator
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, reduce
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from scipy import special
from sympy.logic.boolalg import BooleanAtom
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.stats.rv import RandomSymbol

from symcrb.compiler.kernels.binding import is_complex
from symcrb.model.sample import SampleSum
from symcrb.special import Phi, Primitive, phi
from symcrb.verification.audit.subject import Unauditable


class LogAbs(sp.Function):
    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 1 / self.args[0]


_FOLDS: dict[type, Callable[[Any, Any], Any]] = {
    sp.Add: operator.add, sp.Mul: operator.mul, sp.Max: np.maximum, sp.Min: np.minimum,
    sp.And: np.logical_and, sp.Or: np.logical_or, sp.Xor: np.logical_xor,
    sp.Equivalent: np.equal,
}  # fmt: skip
_CALLS: dict[type, Callable[..., Any]] = {
    sp.Pow: operator.pow, sp.Not: np.logical_not, sp.ITE: np.where, sp.Abs: np.abs,
    sp.re: np.real, sp.im: np.imag, sp.conjugate: np.conj,
    sp.Implies: lambda a, b: np.logical_not(a) | b,
    sp.loggamma: special.gammaln, sp.Mod: np.mod, sp.zeta: special.zeta,
    sp.Heaviside: np.heaviside, sp.DiracDelta: lambda x, *order: 0 * x,
    LogAbs: lambda x: np.log(np.abs(x)),
    Phi: special.ndtr, phi: lambda z: np.exp(-z * z / 2) / np.sqrt(2 * np.pi),
}  # fmt: skip
_RELATIONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_MOST_TERMS, _MOST_FIXED_TERMS = 60, 20_000
_TIE = 1e-14  # so that 7/10 >= 0.7


def evaluator(values: Mapping[str, Any]) -> Callable[[Any], Any]:
    """A function of expressions, which works out each shared part once."""

    @cache
    def value(node: Any) -> Any:
        if isinstance(node, sp.Symbol | RandomSymbol):
            if node.name not in values:
                raise Unauditable(f"the audit has no value for {node.name}")
            return np.asarray(values[node.name])
        if isinstance(node, sp.Indexed) and isinstance(node.base, RandomSymbol):  # a count
            return values[f"{node.base.name}_{node.indices[0]}"]
        if isinstance(node, sp.Indexed | MatrixElement):  # a branch not taken may reach outside
            array = np.asarray(values[node.args[0].name])
            places = (np.intp(value(index)) for index in node.args[1:])
            return array[
                tuple(np.clip(i, 0, n - 1) for i, n in zip(places, array.shape, strict=True))
            ]
        if isinstance(node, BooleanAtom):
            return np.bool_(bool(node))
        if node.is_Atom:
            return np.float64(node) if node.is_extended_real else np.complex128(node)
        if isinstance(node, SampleSum):
            shape = values[next(iter(node.args[2].free_symbols)).name].shape
            inner: Callable[[Any], Any] = value
            if node.index is not None:
                inner = evaluator(
                    {**values, node.index.name: np.arange(shape[1], dtype=float)[None]}
                )
            return np.broadcast_to(inner(node.body), shape).sum(axis=1, keepdims=True)
        if isinstance(node, sp.Piecewise):
            pieces = np.broadcast_arrays(*(value(part) for pair in node.args for part in pair.args))
            return np.select([mask.astype(bool) for mask in pieces[1::2]], pieces[::2], np.nan)
        if isinstance(node, sp.Sum) and len(node.limits) == 1:
            return _series(node, values, value)
        if isinstance(node, sp.Derivative | sp.Subs):  # of a special function, in a parameter
            point = {s: float(np.ravel(values[s.name])[0]) for s in node.free_symbols}
            if all(np.size(values[s.name]) == 1 for s in point):
                return np.float64(_derivative_at(node, point))
        if isinstance(node, sp.Contains):
            return value(node.args[1].as_relational(node.args[0]))
        if node.is_Relational:
            left, right = np.real(value(node.lhs)), np.real(value(node.rhs))
            tied = np.abs(left - right) <= _TIE * np.minimum(np.abs(left), np.abs(right))
            return _RELATIONS[node.rel_op](np.where(tied, right, left), right)
        if type(node) in _FOLDS:
            return reduce(_FOLDS[type(node)], map(value, node.args))
        if type(node) in _CALLS:
            return _CALLS[type(node)](*map(value, node.args))
        if isinstance(node, Primitive) and node.explicit() != node:
            return value(node.explicit())
        return _by_scipy(node, value)

    return value


def _series(node: sp.Sum, values: Mapping[str, Any], value: Callable[[Any], Any]) -> Any:
    """An endless one is cut short. In a density, the total probability shows if that mattered."""
    ((index, first, last),) = node.limits
    total: Any = 0.0
    count = value(last) - value(first) + 1
    is_fixed = np.size(count) == 1 and np.isfinite(count).all()
    if is_fixed and count > _MOST_FIXED_TERMS:
        raise Unauditable(f"the audit adds at most {_MOST_FIXED_TERMS} terms of a sum")
    for offset in range(int(count.item()) if is_fixed else _MOST_TERMS):
        term = evaluator({**values, index.name: value(first) + offset})(node.function)
        total = total + np.where(value(first) + offset <= value(last), np.nan_to_num(term), 0)
    return total


def _derivative_at(node: sp.Expr, point: Mapping[sp.Symbol, float]) -> Any:
    inner = node.expr if isinstance(node, sp.Subs) else node
    if isinstance(node, sp.Subs):
        point = {
            v: float(at.xreplace(point)) for v, at in zip(node.variables, node.point, strict=True)
        } | dict(point)
    orders = [inner.variables.count(symbol) for symbol in point]
    function = sp.lambdify(list(point), inner.expr, "mpmath")
    with mpmath.workprec(53):
        return mpmath.diff(function, list(point.values()), orders)


def _by_scipy(node: sp.Basic, value: Callable[[Any], Any]) -> Any:
    if isinstance(node, sp.Function) and all(isinstance(arg, sp.Expr) for arg in node.args):
        args = list(map(value, node.args))
        try:
            return np.asarray(_lambdified(node.func, len(args))(*args)) + 0.0
        except (NameError, TypeError, ValueError, NotImplementedError):
            pass
    raise Unauditable(f"the audit cannot evaluate {type(node).__name__}")


@lru_cache(maxsize=128)
def _lambdified(function: Any, count: int) -> Callable[..., Any]:
    args = sp.symbols(f"a:{count}")
    return sp.lambdify(args, function(*args), ["scipy", "numpy"])


def logarithm(expr: sp.Expr) -> sp.Expr:
    """log |expr|, taken apart so that it does not overflow."""
    if expr.is_Mul:
        return sp.Add(*map(logarithm, expr.args))
    if isinstance(expr, sp.exp):
        return expr.exp
    if expr.is_Pow:
        return expr.exp * logarithm(expr.base)
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((logarithm(piece), where) for piece, where in expr.args))
    if isinstance(expr, sp.Abs):
        return logarithm(*expr.args)
    if isinstance(expr, sp.gamma):
        return sp.loggamma(*expr.args, evaluate=False)
    if isinstance(expr, sp.binomial) and expr.args[0].is_Integer:  # whose factorial may be vast
        n, k = sp.Float(expr.args[0], 30), expr.args[1]
        return sp.loggamma(n + 1) - sp.loggamma(k + 1) - sp.loggamma(n - k + 1)
    if isinstance(expr, sp.factorial | sp.binomial | sp.beta):
        as_gamma = expr.rewrite(sp.gamma, piecewise=False)
        return LogAbs(expr) if as_gamma.has(type(expr)) else logarithm(as_gamma)
    return LogAbs(expr)


def in_real_symbols(expr: Any) -> Any:
    """But for those that are declared complex."""
    plain = (s for s in expr.free_symbols if isinstance(s, sp.Symbol) and not is_complex(s))
    return expr.xreplace({s: sp.Symbol(s.name, real=True) for s in plain})
