"""The family's demands on many variables that are alike, tested for all of them at once."""

from collections.abc import Sequence

import numpy as np
import sympy as sp

from symcrb.compiler.kernels import Program, symbols_of
from symcrb.compiler.matrices.listed import without_slots
from symcrb.model.alike import Alike, SharedLaw
from symcrb.moments.declared.validation.rows import Rows


class AlikeCheck:
    every_point = True

    def __init__(self, law: SharedLaw, members: Sequence[Alike]) -> None:
        self.law, self.members = law, members
        conditions = [condition for condition, _ in law.generic.constraints]
        self.symbols = sorted(without_slots(symbols_of(*conditions)), key=str)
        self.program = Program(conditions or [sp.true], [*self.symbols, *law.members.slots])

    def faults(self, rows: Rows) -> dict[int, str]:
        numbers = self.law.members.floats[[member.row for member in self.members]]
        verdicts, _ = self.program.settle(*(array[:, None] for array in rows.arrays), *numbers.T)
        shape, found = (rows.count, len(numbers)), {}
        for position, holds in enumerate(verdicts):
            failing = ~np.broadcast_to(holds, shape)
            for row in np.flatnonzero(failing.any(axis=1)).tolist():
                member = self.members[failing[row].argmax()]
                condition, message = self.law.generic.constraints[position]
                found[row] = (
                    f"{member.own(condition)} must hold for {member.symbol}, "
                    f"but does not{rows.describe(row)}. {message}"
                )
        return found

    def is_hopeless(self, probes: Rows) -> bool:
        return False
