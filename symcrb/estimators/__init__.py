"""The estimators, one to a file."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.estimators.cml import CML
from symcrb.estimators.formulas import FormulaEstimator
from symcrb.estimators.function import FunctionEstimator
from symcrb.estimators.msl import MSL
from symcrb.moments.estimates import Estimator

__all__ = ["CML", "MSL", "EstimatorLike", "optional_estimator", "read_estimator"]

EstimatorLike = Estimator | type[Estimator] | Mapping[Any, Any] | Callable[..., np.ndarray]


def optional_estimator(declared: object) -> Estimator | None:
    return None if declared is None else read_estimator(declared)


def read_estimator(declared: object) -> Estimator:
    if isinstance(declared, type) and issubclass(declared, Estimator):
        declared = declared()
    if isinstance(declared, Estimator):
        return declared
    if isinstance(declared, Mapping):
        return FormulaEstimator(declared)
    if callable(declared) and not isinstance(declared, sp.Basic):
        return FunctionEstimator(declared)
    raise ModelError(
        "an estimator is {parameter: expression}, {support: {parameter: expression}}, MSL, CML "
        f"or a function of batches, not {declared!r}"
    )
