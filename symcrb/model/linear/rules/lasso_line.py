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
    others, level = np.flatnonzero(~selected), np.array([[penalty], [0]])

    def margins(columns: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far below the penalty these columns are, on each side; and those that stay on it."""
        left = line[:, columns] - fitted
        left[1] = lines.denoised(left[1], length * norms[columns])
        tied = (left[1] == 0) & (np.abs(np.abs(left[0]) - penalty) <= slack)
        left = left[:, ~tied]
        return np.concatenate([level + left, level - left], axis=1), columns[tied]

    def probe(t: float) -> tuple[np.ndarray, np.ndarray]:
        signs = np.zeros((1, len(support)), np.int8)
        if not follow_paths(gram, own[:1] + t * own[1:], penalty, signs):
            raise AccuracyError("the Lasso did not settle along a line through the data")
        active = signs[0] != 0
        sides, scales = signs[0, active], norms[support[active]]
        targets = (own[:, active] - level * sides) / scales
        theta = np.linalg.solve(cosines[active][:, active], targets.T).T
        theta[1] = lines.denoised(theta[1], length)
        dropped = margins(support[~active], (theta / scales @ gram[active])[:, ~active])[0]
        changes = lines.negative(*np.concatenate([theta * sides, dropped], axis=1))
        stretch = lines.nearest(lines.without(changes), t)
        if not active.all():
            return stretch, lines.NOWHERE
        room, tied = margins(others, (theta / scales @ rows)[:, others])
        inside = lines.without(changes, lines.negative(*room))
        for m in tied if len(inside) else ():
            if (np.abs(rows[:, m]) < (1 - lines.TIE) * norms[support] * norms[m]).all():
                raise NoFormulaError("the Lasso has more than one solution, as columns depend")
        return stretch, inside

    return lines.covered(probe, np.abs(own[0] / norms[support]).max() / length)
