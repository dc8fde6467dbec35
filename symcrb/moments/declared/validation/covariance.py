"""A covariance must be symmetric and positive definite."""

from contextlib import suppress

import mpmath
import numpy as np
import sympy as sp

from symcrb.algebra.probe import readings
from symcrb.compiler.kernels import Program, is_boxed
from symcrb.compiler.kernels.arrays import holds_arrays, may_be_complex
from symcrb.compiler.matrices.evaluation import MatrixEvaluation
from symcrb.compiler.matrices.expressions import inputs_of, inverses_in, is_diagonal
from symcrb.compiler.matrices.node import evaluations
from symcrb.errors import ModelError
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated
from symcrb.moments.declared.validation.rows import Rows, probe_rows
from symcrb.moments.quadrature.special_points import Values

_SINGULAR = 1e-25  # the least singular value of a correlation matrix whose floats have 30 digits
_ASYMMETRY, _ASYMMETRY_AFTER_INVERSE = 1e-10, 1e-5  # in a correlation, that rounding may explain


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
        return {
            row: f"the covariance of {self.name} is not positive definite{rows.describe(row)}"
            for row in np.flatnonzero(_indefinite(entries[:, self.places])).tolist()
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


class MatrixCheck:
    """For a vector whose law is kept as matrices, or for a sample of them."""

    def __init__(self, observation: Observation) -> None:
        law = observation.single
        assert isinstance(law, MatrixGaussian)
        self.law, self.observation = law, observation
        # An inverse is as definite as what it inverts, which has less rounding in it.
        self.spread = min(law.covariance, law.precision, key=inverses_in)
        self.tolerance = _ASYMMETRY_AFTER_INVERSE if inverses_in(self.spread) else _ASYMMETRY
        self.matrices = [self.spread]
        if not law.circular and may_be_complex(law.location):
            self.matrices.append(law.location)
        self.symbols = sorted(frozenset().union(*map(inputs_of, self.matrices)), key=str)

    def check_declaration(self) -> None:
        """Values could make it definite, but what is lopsided at every probe is a slip."""
        if not any(map(holds_arrays, self.matrices)):
            rows = probe_rows(self.symbols, ())
            faults = self._all_faults(dict(zip(rows.symbols, rows.arrays, strict=True)))
            if all(faults) and not (self.symbols and any("definite" in fault for fault in faults)):
                raise ModelError(faults[0])

    def check_values(self, values: Values) -> None:
        values = self._with_index(values)
        if not values.keys() >= {*self.symbols}:
            return
        arrays = [a.ravel() for a in np.broadcast_arrays(*(values[s] for s in self.symbols))]
        points = dict(zip(self.symbols, arrays, strict=True))
        same = {symbol: values[symbol] for symbol in points if values[symbol].size == 1}
        faults = self._all_faults(points | same) if all(map(len, arrays)) else np.array([], str)
        for row in np.flatnonzero(faults)[:1]:
            named = (f"{s} = {a[row]:.12g}" for s, a in points.items() if not is_boxed(a))
            raise ModelError(" when ".join(filter(None, [faults[row], ", ".join(named)])))

    def _with_index(self, values: Values) -> Values:
        """On a last axis, if the members differ in what is checked."""
        sample = self.observation
        if not isinstance(sample, Repeated) or sample.index not in self.symbols:
            return values
        if not values.keys() >= set(counted := sorted(sample.size.free_symbols, key=str)):
            return values
        (size,) = Program([sample.size], counted).plain(*(values[s] for s in counted))
        index = np.minimum(np.arange(size.max()), size[..., None] - 1)
        return {symbol: a[..., None] for symbol, a in values.items()} | {sample.index: index}

    def _all_faults(self, values: Values) -> np.ndarray:
        named = {symbol.name: array for symbol, array in values.items()}
        return np.concatenate([self._faults(each) for each in evaluations(self.matrices, named)])

    def _faults(self, evaluation: MatrixEvaluation) -> np.ndarray:
        """For each point, its fault or an empty string."""
        name, circular = self.law.name, self.law.circular
        cov, *mean = (evaluation.value(matrix).data[0] for matrix in self.matrices)
        if is_diagonal(self.spread):
            skew = (np.abs(cov.imag) > _ASYMMETRY * np.abs(cov)).any(axis=(1, 2))
            indefinite = ~((cov.real > 0) & np.isfinite(cov)).all(axis=(1, 2))
        else:
            scale = np.sqrt(np.abs(np.diagonal(cov, axis1=1, axis2=2)))
            allowed = self.tolerance * scale[:, None] * scale[..., None]
            skew = (np.abs(cov - cov.conj().mT) > allowed).any(axis=(1, 2))
            indefinite = _indefinite(cov)
        imaginary = [
            np.abs(part.imag).max(axis=(1, 2)) > _ASYMMETRY * np.abs(part).max(axis=(1, 2))
            for part in (() if circular else (cov, *mean))
        ]
        faults = [
            *[f"the law of {name} is complex: declare it with ComplexGaussianVector"]
            * len(imaginary),
            f"the covariance of {name} is not {'Hermitian' if circular else 'symmetric'}",
            f"the covariance of {name} is not positive definite",
        ]
        return np.select([*imaginary, skew, indefinite], faults, "")


def _indefinite(stack: np.ndarray) -> np.ndarray:
    size = stack.shape[-1]
    with np.errstate(all="ignore"):  # scaled, so that units alone never make it singular
        scale = np.sqrt(np.diagonal(stack.real, axis1=1, axis2=2))
        correlation = np.nan_to_num(stack / scale[:, None] / scale[..., None], posinf=0, neginf=0)
    margin = 2 * size * np.finfo(float).eps
    with suppress(np.linalg.LinAlgError):  # the quick way, if all are good
        np.linalg.cholesky(correlation - 2 * margin * np.eye(size))
        return np.zeros(len(stack), bool)
    return ~(np.linalg.eigvalsh(correlation)[:, 0] > margin)
