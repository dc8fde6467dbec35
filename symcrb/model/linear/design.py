"""The matrix A: read from whatever the user holds, and reduced to the span of its columns."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from scipy import sparse

from symcrb.errors import LimitError, ModelError
from symcrb.model.linear.column_space import EPS, ColumnSpace, lengths
from symcrb.model.selection import Support

MOST_MATRIX_ROWS = 4096  # of a full M x M result, or of a Gram matrix
_MOST_DENSE_ENTRIES = 10**8


def require_full_size(size: int, what: str, remedy: str) -> None:
    if size > MOST_MATRIX_ROWS:
        raise LimitError(
            f"{what} would be {size} x {size}, past the limit of {MOST_MATRIX_ROWS} rows. {remedy}"
        )


class Design:
    """A numeric design of `rows` x `size`. Each factorisation is made on first use, and kept.

    `parts` is the number of real numbers in an entry: 2 if the design is complex, else 1.
    """

    symbols: frozenset[sp.Symbol] = frozenset()

    def __init__(self, matrix: Any, exact: sp.ImmutableMatrix | None = None) -> None:
        self.matrix, self.exact = matrix, exact  # an array or a CSC array; as declared in sympy
        self.rows, self.size = matrix.shape
        self.parts = 2 if matrix.dtype.kind == "c" else 1
        self._spans: dict[Support, ColumnSpace] = {}
        self._lone_spans: dict[Support, ColumnSpace] = {}

    def at(self, values: Mapping[str, float]) -> "Design":
        return self

    @cached_property
    def norms(self) -> np.ndarray:
        norm = sparse.linalg.norm if sparse.issparse(self.matrix) else np.linalg.norm
        return norm(self.matrix, axis=0)

    @cached_property
    def orthogonal(self) -> bool:
        """Whether no column is zero and no two are correlated by more than rounding."""
        if self.size > self.rows or not self.norms.all():
            return False
        unit = self.matrix @ sparse.diags_array(1 / self.norms)
        # One product with a vector rules out most designs, whose Gram matrix may be huge.
        probe = np.cos(np.arange(self.size))
        if np.abs(unit.conj().T @ (unit @ probe) - probe).max() > 1e-8:
            return False
        if not sparse.issparse(unit) and 20 * np.count_nonzero(unit) < unit.size:
            unit = sparse.csc_array(unit)
        cosines = sparse.triu(sparse.coo_array(unit.conj().T @ unit), 1).data
        return bool(np.abs(cosines).max(initial=0) <= EPS * np.clip(4 * self.rows, 64, 4096))

    def columns(self, support: Any) -> np.ndarray:
        """These columns, dense."""
        require_full_size(
            len(support), "the Gram matrix", "Only orthogonal columns are handled past it"
        )
        chosen = self.matrix[:, list(support)]
        if not sparse.issparse(chosen):
            return chosen
        if self.rows * len(support) > _MOST_DENSE_ENTRIES:
            raise LimitError(
                f"{len(support)} columns of {self.rows} rows are past the limit of "
                f"{_MOST_DENSE_ENTRIES:.0e} entries for a dense factorisation"
            )
        return chosen.toarray()

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        columns = self.columns(range(self.size))
        scales = lengths(columns)
        basis, reduced = np.linalg.qr(columns / scales)
        span = ColumnSpace(reduced)
        if span.rank < len(reduced):
            basis, reduced = basis @ span.basis, span.basis.conj().T @ reduced
        return basis, reduced * scales

    @property
    def basis(self) -> np.ndarray:
        """Orthonormal columns, `rows` x `rank`, with `A = basis @ reduced`."""
        return self._factors[0]

    @property
    def reduced(self) -> np.ndarray:
        """The columns in the coordinates of `basis`: `rank` x `size`."""
        return self._factors[1]

    @property
    def rank(self) -> int:
        return self.size if self.orthogonal else len(self.reduced)

    @property
    def condition(self) -> float:
        """Of all the unit columns, which no subset of them exceeds."""
        if self.orthogonal:
            return 1.0
        return self.span(tuple(range(self.size))).condition if self.rank == self.size else np.inf

    @cached_property
    def gram(self) -> np.ndarray:
        """`A^H A`."""
        return self.reduced.conj().T @ self.reduced

    def span(self, support: Support) -> ColumnSpace:
        """Of these columns of `reduced`. It is kept, so this is not for countless supports."""
        if support not in self._spans:
            self._spans[support] = ColumnSpace(self.reduced[:, list(support)])
        return self._spans[support]

    def span_alone(self, support: Support) -> ColumnSpace:
        """Of these columns of A itself, for when the others need no factorising."""
        if support not in self._lone_spans:
            self._lone_spans[support] = ColumnSpace(self.columns(support))
        return self._lone_spans[support]


class SymbolicDesign:
    """A design that holds known constants. Their values make it a `Design`."""

    def __init__(self, exact: sp.ImmutableMatrix) -> None:
        self.exact, self.symbols = exact, frozenset(exact.free_symbols)
        self.rows, self.size = exact.shape
        self.parts = 2 if exact.has(sp.I) else 1

    def at(self, values: Mapping[str, float]) -> Design:
        rule = {symbol: sp.Rational(values[symbol.name]) for symbol in self.symbols}
        return Design(_evaluated(self.exact.xreplace(rule), self.parts))


def read_design(matrix: Any) -> Design | SymbolicDesign:
    if sparse.issparse(matrix):
        _require_shape(matrix.shape)
        matrix = sparse.csc_array(matrix).astype(complex if matrix.dtype.kind == "c" else float)
        matrix.sum_duplicates()
        _require_finite(matrix.data)
        return Design(matrix)
    if isinstance(matrix, sp.MatrixExpr) and not isinstance(matrix, sp.MatrixBase):
        raise ModelError("A must be an explicit matrix: write its entries as plain symbols")
    try:
        table = np.array(matrix.tolist() if isinstance(matrix, sp.MatrixBase) else matrix)
    except ValueError:
        raise ModelError("the rows of A differ in length") from None
    _require_shape(table.shape)
    if np.ma.is_masked(matrix):
        raise ModelError("A has masked entries: drop or fill those rows")
    if table.dtype.kind == "O" and any(isinstance(entry, sp.Basic) for entry in table.flat):
        return _read_exact(table)
    try:
        if table.dtype.kind not in "biufcO" or (table.dtype.kind == "O" and _has_text(table)):
            raise TypeError
        is_complex = table.dtype.kind == "c" or (
            table.dtype.kind == "O" and any(map(np.iscomplexobj, table.flat))
        )
        table = table.astype(complex if is_complex else float, copy=False)
    except (TypeError, ValueError):
        raise ModelError("A must hold only numbers, with none missing") from None
    _require_finite(table)
    return Design(table)


def _has_text(table: np.ndarray) -> bool:
    return any(isinstance(entry, str | bytes) for entry in table.flat)


def _read_exact(table: np.ndarray) -> Design | SymbolicDesign:
    try:
        exact = sp.ImmutableMatrix(*table.shape, [sp.sympify(e, strict=True) for e in table.flat])
    except sp.SympifyError:
        raise ModelError("A must hold only numbers and sympy expressions") from None
    if exact.has(sp.nan, sp.oo, -sp.oo, sp.zoo):
        raise ModelError("A holds NaN or an infinity")
    if exact.free_symbols:
        return SymbolicDesign(exact)
    return Design(_evaluated(exact, 2 if exact.has(sp.I) else 1), exact)


def _evaluated(exact: sp.ImmutableMatrix, parts: int) -> np.ndarray:
    table = np.array([complex(entry.evalf(20)) for entry in exact]).reshape(exact.shape)
    _require_finite(table)
    if parts == 1 and table.imag.any():
        raise ModelError("an entry of the real design A is complex at these values")
    return table if parts == 2 else table.real.copy()


def _require_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ModelError(
            f"A must be a matrix with a row for each observation and a column for each parameter, "
            f"not of shape {shape}. For one column, write A[:, None]"
        )


def _require_finite(entries: np.ndarray) -> None:
    if not np.isfinite(entries).all():
        raise ModelError("A holds NaN or an infinity: drop or fill those rows")
    if (largest := np.abs(entries).max(initial=0)) == 0:
        raise ModelError("A is all zeros, so the observations do not depend on the parameters")
    if not 1e-100 < largest < 1e100:
        raise ModelError(f"the entries of A reach {largest:g}, whose square is unsafe: rescale A")
