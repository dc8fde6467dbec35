"""Where a line meets a cell of the real Lasso, whatever the signs."""

import numpy as np

from symcrb.errors import AccuracyError, NoFormulaError
from symcrb.model.linear.design import Design
from symcrb.model.linear.rules import lines
from symcrb.model.linear.rules.lasso_solvers import follow_paths


def on_line(
    design: Design, penalty: float, line: np.ndarray, length: float, selected: np.ndarray
) -> np.ndarray:
    """`line` holds the projections of the point, and of a direction of that length.

    In the cell, the solution is that of the selected columns alone. So only their path is
    followed, which has few pieces, and the others need only stay below the penalty.
    """
    support, norms = np.flatnonzero(selected), design.norms
    rows, own = design.gram[support], np.ascontiguousarray(line[:, support])
    gram = np.ascontiguousarray(rows[:, support])
    cosines = gram / np.outer(norms[support], norms[support])
    slack = lines.TIE * penalty + 1e-13 * np.abs(own[0]).max()

    def probe(t: float) -> tuple[np.ndarray, np.ndarray]:
        signs = np.zeros((1, len(support)), np.int8)
        if not follow_paths(gram, own[:1] + t * own[1:], penalty, signs):
            raise AccuracyError("the Lasso did not settle along a line through the data")
        active = np.flatnonzero(signs[0])
        sides, scales = signs[0, active], norms[support[active]]
        targets = (own[:, active] - np.outer([penalty, 0], sides)) / scales
        theta = np.linalg.solve(cosines[np.ix_(active, active)], targets.T).T
        theta[1] = lines.denoised(theta[1], length)
        left, rates = line - theta / scales @ rows[active]
        rates = lines.denoised(rates, length * norms)
        tied = (rates == 0) & (np.abs(np.abs(left) - penalty) <= slack)

        def beyond(columns: np.ndarray) -> list[np.ndarray]:
            columns = columns[~tied[columns]]
            return [
                lines.negative(penalty + s * left[columns], s * rates[columns]) for s in (1, -1)
            ]

        changes = [lines.negative(*(theta * sides)), *beyond(support[signs[0] == 0])]
        stretch = lines.nearest(lines.without(*changes), t)
        if len(active) < len(support):
            return stretch, lines.NOWHERE
        inside = lines.without(*changes, *beyond(np.flatnonzero(~selected)))
        for m in np.flatnonzero(tied & ~selected) if len(inside) else ():
            if (np.abs(rows[:, m]) < (1 - lines.TIE) * norms[support] * norms[m]).all():
                raise NoFormulaError("the Lasso has more than one solution, as columns depend")
        return stretch, inside

    return lines.covered(probe, np.abs(own[0] / norms[support]).max() / length)
