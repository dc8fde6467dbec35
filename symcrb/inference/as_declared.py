"""A linear problem's data, for its general equivalent, which has what its own routes lack."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from symcrb.inference.declared import DeclaredAnalysis
from symcrb.model.constants import value_of
from symcrb.model.linear.column_space import pairs
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.equivalent import Equivalent

_equivalent = lru_cache(64)(Equivalent)


def as_declared(
    point: Points, support: Support, x: np.ndarray
) -> tuple[Equivalent, DeclaredAnalysis]:
    """For a batch that selects this support. The equivalent sees coordinates in the span of A."""
    model, design = point.model, point.design
    general = _equivalent(model, (support,), False)
    source, anywhere = (
        general.source,
        replace(point, given_theta=np.ones((1, design.size), x.dtype)),
    )
    unknowns = {symbol.name for symbol in source.model.params + source.model.nuisance}
    given = {name: array.item() for name, array in general.values(anywhere, source.names).items()}
    given |= {n: v for n, v in point.constants_at(0).items() if n not in given}
    vector, *rest = source.model.free
    slopes = sp.Matrix(vector.mean).jacobian(source.model.params)  # type: ignore[attr-defined]
    matrix = np.array([value_of(entry, given) for entry in slopes]).reshape(slopes.shape)
    # It is the triangular factor of A, perhaps in units of sigma, so it gives the same projections.
    scales = np.linalg.norm(matrix, axis=0)
    scales[scales == 0] = 1
    unit = np.sqrt(design.parts * np.sum(design.norms**2) / np.sum(matrix**2))
    projections = pairs((x.conj() @ design.matrix).conj()) / unit**2
    coordinates = np.linalg.lstsq((matrix / scales).T, (projections / scales).T)[0].T
    if design.parts == 2:
        real, imaginary = np.split(coordinates, 2, axis=1)
        coordinates = real + 1j * imaginary
    data = {name: value for name, value in given.items() if name not in unknowns}
    for sample in rest:  # of which only the sum of squares matters
        size = int(sample.size)  # type: ignore[attr-defined]
        lengths = np.linalg.norm(x - x @ design.basis.conj() @ design.basis.T, axis=1)
        data[sample.symbols[0].name] = np.outer(lengths, np.ones(size) / np.sqrt(size))
    return general, DeclaredAnalysis(source, data | {"x": coordinates}, general.real(support))
