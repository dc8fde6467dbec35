"""The functions and constants that a claim may name without declaring them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import sympy as sp

from symcrb import special
from symcrb.special import MarcumQ, Phi, phi
from symcrb.verification.reading.derivatives import OPERATOR
from symcrb.verification.reading.latex import key_of
from symcrb.verification.size_limits import build

Forms = dict[int | None, Callable[..., Any]]  # by the number of arguments; None for any number

CONSTANTS = {"pi": sp.pi, "e": sp.E, "True": sp.true} | dict.fromkeys(("oo", "inf", "infty"), sp.oo)
CONSTANTS |= dict.fromkeys(("EulerGamma", "eulergamma", "gammaE"), sp.EulerGamma)
CONSTANTS |= {"TRUE": sp.true, "FALSE": sp.false, "False": sp.false}
BINDERS = {"Integral": sp.Integral, "Sum": sp.Sum}
TRANSPOSES = ("T", "top", "intercal")


def _quantile(p: sp.Expr) -> sp.Expr:
    return sp.sqrt(2) * sp.erfinv(2 * p - 1)


def _polygamma(order: sp.Expr | int, x: sp.Expr) -> sp.Expr:
    return build(sp.polygamma, sp.sympify(order), x)


def _pnorm(q: Any, mean: Any = 0, sd: Any = 1, lowertail: Any = True, logp: Any = False) -> sp.Expr:
    chance = Phi((q - mean) / sd if lowertail else (mean - q) / sd)
    return sp.log(chance) if logp else chance


def _dnorm(x: Any, mean: Any = 0, sd: Any = 1, log: Any = False) -> sp.Expr:
    density = phi((x - mean) / sd) / sd
    return sp.log(density) if log else density


def _qnorm(p: Any, mean: Any = 0, sd: Any = 1, lowertail: Any = True) -> sp.Expr:
    return mean + sd * (_quantile(p) if lowertail else -_quantile(p))


def _guarded(function: Any) -> Forms:
    counts = function.nargs if function.nargs.is_finite_set else [None]
    return {count and int(count): partial(build, function) for count in counts}


_SYMPY = (
    "exp log sin cos tan cot sec csc asin acos atan atan2 sinh cosh tanh coth asinh acosh atanh "
    "erf erfc erfinv erfcinv gamma loggamma lowergamma uppergamma polygamma factorial binomial "
    "besseli besselj besselk zeta Abs sign floor ceiling re im conjugate Heaviside"
)
_OURS = [
    f for f in vars(special).values() if isinstance(f, type) and issubclass(f, special.Primitive)
]
FUNCTIONS: dict[str, Forms] = {
    **{name: _guarded(getattr(sp, name)) for name in _SYMPY.split()},
    **{f.__name__: _guarded(f) for f in _OURS if f.nargs.is_finite_set},
    **{f"arc{name}": _guarded(getattr(sp, f"a{name}")) for name in ("sin", "cos", "tan")},
    **{name: {None: getattr(sp, name.title())} for name in ("max", "min", "Max", "Min")},
    "ln": {1: sp.log},
    "log10": {1: lambda x: sp.log(x, 10)},
    "log2": {1: lambda x: sp.log(x, 2)},
    "sqrt": {1: lambda x: build(sp.Pow, x, sp.S.Half)},
    "abs": {1: sp.Abs},
    "sgn": {1: sp.sign},
    "ceil": {1: sp.ceiling},
    **{name: {1: partial(_polygamma, 0), 2: _polygamma} for name in ("psi", "Psi")},
    "digamma": {1: partial(_polygamma, 0)},
    "trigamma": {1: partial(_polygamma, 1)},
    "psigamma": {2: lambda x, order: _polygamma(order, x)},
    **{name: _guarded(sp.loggamma) for name in ("lgamma", "gammaln")},
    **{name: _guarded(sp.binomial) for name in ("choose", "nchoosek")},
    **{name: dict.fromkeys((1, 2, 3), _pnorm) for name in ("pnorm", "normcdf")},
    **{name: dict.fromkeys((1, 2, 3), _dnorm) for name in ("dnorm", "normpdf")},
    **{name: dict.fromkeys((1, 2, 3), _qnorm) for name in ("qnorm", "norminv", "normppf")},
    "normsf": dict.fromkeys((1, 2, 3), partial(_pnorm, lowertail=False)),
    "qfunc": {1: lambda z: Phi(-z)},
    "marcumq": {2: partial(MarcumQ, 1), 3: lambda a, b, order: MarcumQ(order, a, b)},
    "Gamma": {1: partial(build, sp.gamma), 2: partial(build, sp.uppergamma)},
    "beta": {2: partial(build, sp.beta)},
    "varphi": {1: phi},
    "Q": {1: lambda z: Phi(-z), 2: partial(MarcumQ, 1), 3: MarcumQ},
    "Piecewise": {None: sp.Piecewise},
    "Eq": {2: sp.Eq},
    "Ne": {2: sp.Ne},
    "diff": {2: sp.diff},
    "diag": {None: lambda *entries: sp.ImmutableMatrix(sp.diag(*entries))},
}
OF_MATRICES: dict[str, Forms] = {
    "Matrix": {1: lambda m: m},
    "det": {1: lambda m: sp.Determinant(m) if m.rows > 3 else m.det(method="laplace")},
    "tr": {1: sp.trace},
    "trace": {1: sp.trace},
}
TAKE_KEYWORDS = ("pnorm", "dnorm", "qnorm")  # those of R
# The subscript is the first argument.
WITH_SUBSCRIPT: dict[str, Forms] = {
    "Q": {3: MarcumQ},
    "I": {2: sp.besseli},
    "log": {2: lambda base, x: sp.log(x, base)},
    "psi": {2: _polygamma},
    "sum": {},
}
INVERSES: dict[str, Forms] = {"Phi": {1: _quantile}, "Q": {1: lambda p: -_quantile(p)}}


def forms_of(name: str) -> Forms:
    if name == r"\gamma":  # in a paper, never the gamma function
        return {2: partial(build, sp.lowergamma)}
    return FUNCTIONS.get(key_of(name)) or OF_MATRICES.get(key_of(name), {})


def is_built_in(name: str) -> bool:
    return bool(forms_of(name)) or key_of(name) in (*CONSTANTS, *BINDERS, OPERATOR)
