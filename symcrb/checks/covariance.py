"""A covariance must be positive definite."""

import numpy as np

from symcrb.checks.rows import Rows
from symcrb.kernels import Program
from symcrb.model.gaussian import Gaussian


class CovarianceCheck:
    def __init__(self, vector: Gaussian) -> None:
        cov = vector.cov
        self.name, self.symbols = vector.name, sorted(cov.free_symbols, key=str)
        blocks = {cov.extract(block, block) for block in cov.connected_components()}
        self.blocks = [(block.rows, Program(list(block), self.symbols)) for block in blocks]

    def faults(self, rows: Rows) -> dict[int, str]:
        definite = np.ones(rows.count, dtype=bool)
        for size, program in self.blocks:
            block = np.stack(program.plain(*rows.arrays), axis=-1).reshape(-1, size, size)
            with np.errstate(all="ignore"):  # scaled, so that units alone never make it singular
                scale = np.sqrt(np.diagonal(block, axis1=1, axis2=2))
                correlation = np.nan_to_num(
                    block / scale[:, None] / scale[..., None], posinf=0, neginf=0
                )
            definite &= np.linalg.eigvalsh(correlation)[:, 0] > 2 * size * np.finfo(float).eps
        return {
            row: f"the covariance of {self.name} is not positive definite{rows.describe(row)}"
            for row in np.flatnonzero(~definite).tolist()
        }
