"""Cramér-Rao bounds after model selection."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `symcrb --help` does not pay for sympy.
_HOMES = {
    "errors": "SymcrbError ModelError RegularityError NoFormulaError AccuracyError LimitError",
    "special": "Phi phi MarcumQ explicit",
    "kernels": "kernel",
    "codegen": "generate",
    "model": "otherwise MSL CML Sample GaussianVector ComplexGaussianVector",
    "problem": "Problem",
    "report": "plot",
    "linear": "linear_problem Threshold GIC AIC MDL Largest Lasso OMP",
    "intervals": "ConfidenceInterval worst_risk",
    "sparsity": "signal_sparsity correlation_sparsity",
    "estimation": "Classical Bayes Mismatch",
    "verification": "verify assert_verified",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'symcrb' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"symcrb.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
