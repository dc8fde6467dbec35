"""One relation between two expressions or matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from symcrb.compiler.kernels.arrays import symbols_of
from symcrb.errors import LimitError, ModelError
from symcrb.verification.exact_form import RoundedDecimal
from symcrb.verification.size_limits import substituted

MOST_ENTRIES = 2_500
_LATEX = {"=": "=", "<": "<", ">": ">", "<=": r"\le", ">=": r"\ge"}
_LATEX_ORDER = {"=": "=", "<": r"\prec", ">": r"\succ", "<=": r"\preceq", ">=": r"\succeq"}


@dataclass(frozen=True)
class ClaimStep:
    """Both sides are matrices, 1 x 1 for a scalar. Larger ones are in the semidefinite order."""

    left: sp.ImmutableMatrix
    relation: str
    right: sp.ImmutableMatrix
    against_truth: bool = False  # if so, the truth is on the right

    @classmethod
    def between(
        cls, left: Any, relation: str, right: Any, against_truth: bool = False
    ) -> "ClaimStep":
        relation = "=" if relation == "==" else relation
        if relation not in _LATEX:
            raise ModelError(f"a claim may use =, <, <=, > and >=, but not {relation}")
        left, right = _as_matrix(left, like=right), _as_matrix(right, like=left)
        if len(left) > MOST_ENTRIES:
            raise LimitError(f"a matrix in a claim may have at most {MOST_ENTRIES:,} entries")
        if right.shape not in (left.shape, left.shape[::-1]) or not len(left):
            raise ModelError(
                f"one side is {left.rows} x {left.cols} and the other {right.rows} x {right.cols}: "
                "give the whole matrix, or compare one entry with one entry"
            )
        if relation != "=" and not left.is_square:
            raise ModelError("only square matrices have an order: compare the entries one by one")
        return cls(left, relation, right, against_truth)

    @property
    def is_scalar(self) -> bool:
        return self.left.shape == (1, 1)

    @property
    def is_strict(self) -> bool:
        return self.relation in ("<", ">")

    @property
    def sign(self) -> int:
        """Times `left - right`, it gives what an inequality says is positive."""
        return -1 if self.relation.startswith("<") else 1

    @property
    def entries(self) -> sp.Tuple:
        return sp.Tuple(*self.left, *self.right)

    @property
    def symbols(self) -> set[sp.Symbol]:
        return {s for s in symbols_of(self.entries) if not isinstance(s, RoundedDecimal)}

    @cached_property
    def has_integrals(self) -> bool:
        """Or infinite sums: these are slow to evaluate, and never exact."""
        series = any(total.has(sp.oo, -sp.oo) for total in self.entries.atoms(sp.Sum))
        return series or self.entries.has(sp.Integral)

    def substituted(self, rule: Any) -> "ClaimStep":
        left, right = substituted(self.left, rule), substituted(self.right, rule)
        return ClaimStep(left, self.relation, right, self.against_truth)

    def text(self) -> tuple[str, str]:
        left, right = (str(s[0] if self.is_scalar else s.tolist()) for s in (self.left, self.right))
        return left.replace("**", "^"), right.replace("**", "^")

    def latex(self) -> tuple[str, str, str]:
        left, right = (sp.latex(s[0] if self.is_scalar else s) for s in (self.left, self.right))
        return left, (_LATEX if self.is_scalar else _LATEX_ORDER)[self.relation], right


def _as_matrix(side: Any, like: Any) -> sp.ImmutableMatrix:
    if isinstance(side, sp.MatrixBase):
        return sp.ImmutableMatrix(side)
    if not isinstance(side, sp.Expr):
        raise ModelError(f"each side of a claim must be an expression or a matrix, not {side}")
    if side == 0 and isinstance(like, sp.MatrixBase):
        return sp.ImmutableMatrix.zeros(*like.shape)
    return sp.ImmutableMatrix([[side]])
