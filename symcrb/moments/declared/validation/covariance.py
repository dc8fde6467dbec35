"""A covariance must be positive definite."""

from contextlib import suppress

import mpmath
import numpy as np
import sympy as sp

from symcrb.algebra.probe import readings
from symcrb.compiler.kernels import Program
from symcrb.moments.declared.validation.rows import Rows

_SINGULAR = 1e-25  # the least singular value of a correlation matrix whose floats have 30 digits


class CovarianceCheck:
    """For one diagonal block of a vector's covariance."""

    every_point = True

    def __init__(self, name: str, block: sp.ImmutableMatrix) -> None:
        self.name, self.block, self.symbols = name, block, sorted(block.free_symbols, key=str)
        entries = list(dict.fromkeys(block))
        places = {entry: index for index, entry in enumerate(entries)}
        self.places = np.reshape([places[entry] for entry in block], block.shape)
        self.program = Program(entries, self.symbols)

    def faults(self, rows: Rows) -> dict[int, str]:
        entries = np.stack(self.program.plain(*rows.arrays), axis=-1).reshape(rows.count, -1)
        block, size = entries[:, self.places], self.block.rows
        with np.errstate(all="ignore"):  # scaled, so that units alone never make it singular
            scale = np.sqrt(np.diagonal(block, axis1=1, axis2=2))
            correlation = np.nan_to_num(
                block / scale[:, None] / scale[..., None], posinf=0, neginf=0
            )
        margin = 2 * size * np.finfo(float).eps
        with suppress(np.linalg.LinAlgError):  # the quick way, if all are good
            np.linalg.cholesky(correlation - 2 * margin * np.eye(size))
            return {}
        return {
            row: f"the covariance of {self.name} is not positive definite{rows.describe(row)}"
            for row in np.flatnonzero(~(np.linalg.eigvalsh(correlation)[:, 0] > margin)).tolist()
        }

    def is_hopeless(self, probes: Rows) -> bool:
        """One symbol times numbers, a variance that is never positive, or singular throughout."""
        if any(variance.is_nonpositive for variance in self.block.diagonal()):
            return True
        scale = self.block[0].as_independent(*self.symbols, as_Add=False)[1]
        if not (self.block / scale).free_symbols:
            return bool(scale.is_positive)
        for found, *_ in readings(list(self.block)):
            with mpmath.workdps(60):
                matrix = np.array([entry.value for entry in found]).reshape(self.block.shape)
                units = np.array([mpmath.sqrt(abs(entry)) or 1 for entry in matrix.diagonal()])
                correlation = mpmath.matrix((matrix / np.outer(units, units)).tolist())
                if min(mpmath.svd(correlation, compute_uv=False)) > _SINGULAR:
                    return False
        return True
