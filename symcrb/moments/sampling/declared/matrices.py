"""Draws and scores of a normal vector whose law is kept as matrices."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import TypeVar

import numpy as np
import sympy as sp

from symcrb.compiler.matrices.expressions import is_diagonal
from symcrb.compiler.matrices.node import merged, stack_of
from symcrb.model.matrix_gaussian import MatrixGaussian, compact
from symcrb.model.model import Model

AnyModel = TypeVar("AnyModel", bound=Model)


def compacted(model: AnyModel) -> AnyModel:
    """With scores that are evaluated by linear algebra, however few the entries."""
    if not any(isinstance(law.single, MatrixGaussian) for law in model.observations):
        return model
    quick = copy(model)
    quick.free, quick.observations = (
        tuple(map(compact, laws)) for laws in (model.free, model.observations)
    )
    if not getattr(model, "has_telling", False):  # whose score belongs to its cell
        vars(quick).pop("score", None)
        quick.score = tuple(merged(quick.score))
    return quick


def matrix_transform(
    law: MatrixGaussian, values: Mapping[sp.Symbol, np.ndarray]
) -> Callable[[np.ndarray], np.ndarray]:
    """At one point. A sample's index may be among the values, with an entry for each member."""
    named = {symbol.name: array for symbol, array in values.items()}
    means, spreads = (stack_of(matrix, named) for matrix in law.formulas)
    independent, size = is_diagonal(law.covariance), len(law.entries)
    spreads = spreads / 2 if law.circular else spreads.real
    roots = np.sqrt(spreads[..., 0].real) if independent else np.linalg.cholesky(spreads).mT

    def transform(noise: np.ndarray) -> np.ndarray:
        noise = np.ascontiguousarray(noise).view(complex) if law.circular else noise
        if independent:
            noise = noise * roots
        elif len(roots) == 1:
            noise = (noise.reshape(-1, size) @ roots[0]).reshape(noise.shape)
        else:
            noise = (noise.swapaxes(0, 1) @ roots).swapaxes(0, 1)
        drawn = means[..., 0] + noise
        return np.concatenate([drawn.real, drawn.imag], axis=-1) if law.circular else drawn.real

    return transform
