"""What a search must know of indexed samples: their sums taken apart, and each member's values."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy as sp

from symcrb.algebra.index_sums import index_sum
from symcrb.algebra.terms import terms
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, indexed

Sizes = Mapping[sp.Symbol, sp.Expr]  # by index


def with_own_indices(laws: Sequence[Observation]) -> tuple[list[Observation], Sizes]:
    """Samples of different sizes no longer share an index."""
    sizes: dict[sp.Symbol, sp.Expr] = {}

    def renamed(law: Observation) -> Observation:
        if not isinstance(law, Repeated) or law.index is None:
            return law
        if sizes.setdefault(law.index, law.size) == law.size:
            return law
        sizes[own := sp.Symbol(f"{law.index} of {law.symbols[0]}", integer=True)] = law.size
        return law.xreplace({law.index: own})

    return list(map(renamed, laws)), sizes


def expanded(formula: sp.Expr) -> sp.Expr:
    """With amplitudes, and whatever else is the same for all members, outside each indexed sum."""

    def apart(node: SampleSum) -> sp.Expr:
        _, size, symbols, index = node.args
        return sp.Add(
            *(
                scale
                * (
                    index_sum(weight, index, size)
                    if atom == 1
                    else SampleSum(atom * weight, size, symbols, index)
                )
                for atom, coefficient in terms(node.body, *symbols).items()
                for weight, scale in terms(coefficient, index).items()
            )
        )

    sums = (node for node in formula.atoms(SampleSum) if node.index is not None)
    return formula.xreplace({node: apart(node) for node in sums})


class MemberRows:
    """Rows of expressions. A row that holds an index stands for one for each member."""

    def __init__(self, rows: Sequence[Sequence[sp.Basic]], sizes: Sizes) -> None:
        def index_of(row: Sequence[sp.Basic]) -> sp.Symbol | None:
            return next((index for index in sizes if index in sp.Tuple(*row).free_symbols), None)

        self.width = len(rows[0]) if rows else 1
        self._groups = [
            (index, Expressions([sizes.get(index, 1)]), Expressions([e for r in group for e in r]))
            for index, group in sp.sift(rows, index_of).items()
        ]

    def each(self, batch: Batch) -> list[np.ndarray]:
        """Their entries in turn, each with the members on its second axis."""
        found = []
        for index, size, entries in self._groups:
            copies = 1 if index is None else round(size(batch)[0, 0])
            found += entries.each(indexed(batch, index, copies))
        return found

    def __call__(self, constants: Batch) -> np.ndarray:
        """(rows, width)."""
        entries = [entry.ravel() for entry in self.each(constants)]
        rows = (entries[k : k + self.width] for k in range(0, len(entries), self.width))
        return np.concatenate([np.zeros((0, self.width)), *map(np.column_stack, rows)])
