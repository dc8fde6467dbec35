"""Generated code has no linear algebra library, so small matrix expressions are written out."""

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symcrb.compiler.kernels.integrand import replaced
from symcrb.compiler.kernels.matrices import entries
from symcrb.errors import ModelError

LARGEST_MATRIX = 16  # the code grows as the cube of this


def written_out(expr: sp.Basic, declared: dict[str, sp.Symbol]) -> sp.Basic:
    """With explicit matrices. A `MatrixSymbol` is an array, of the `declared` symbol if any."""

    def array(matrix: sp.MatrixSymbol) -> sp.IndexedBase:
        return sp.IndexedBase(declared.get(matrix.name, matrix.name), shape=matrix.shape)

    if not expr.has(sp.MatrixSymbol, sp.FunctionMatrix, sp.Identity, sp.OneMatrix):
        return expr
    expr = expr.as_immutable() if isinstance(expr, sp.MatrixBase) else expr
    picked = (e for e in expr.atoms(MatrixElement) if isinstance(e.parent, sp.MatrixSymbol))
    expr = expr.xreplace({entry: array(entry.parent)[entry.i, entry.j] for entry in picked})
    matrices = [m for m in expr.atoms(sp.MatrixExpr) if not isinstance(m, sp.MatrixBase)]
    for matrix in sorted(matrices, key=lambda matrix: (len(matrix.args), str(matrix.shape))):
        _require_small(matrix)
    forms: dict[sp.Basic, sp.Basic] = {}

    def explicit(node: sp.Basic) -> sp.Basic:
        if node not in forms:
            if isinstance(node, sp.MatrixSymbol):
                forms[node] = sp.ImmutableMatrix(*node.shape, lambda i, j: array(node)[i, j])
            else:
                own = replaced(node, {arg: explicit(arg) for arg in node.args})
                forms[node] = entries(own) if isinstance(own, sp.MatrixExpr) else own
        return forms[node]

    return explicit(expr)


def _require_small(matrix: sp.MatrixExpr) -> None:
    rows, columns = map(sp.S, matrix.shape)
    is_fixed = rows.is_Integer and columns.is_Integer
    if not is_fixed or rows * columns > LARGEST_MATRIX**2:
        raise ModelError(
            f"it holds a {rows} x {columns} matrix expression, and generated code writes those "
            f"out, which needs a fixed size of at most {LARGEST_MATRIX**2} entries: use sc.kernel"
        )
