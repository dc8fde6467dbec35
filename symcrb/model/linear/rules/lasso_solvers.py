"""The Lasso's support, for one observation after another."""

import numpy as np
from numba import njit

_MOST_STEPS, _MOST_SWEEPS, _PLAIN_SWEEPS = 20_000, 100_000, 4
_IN_STEP = 1e-9


@njit(cache=True, nogil=True, error_model="numpy")
def follow_paths(
    gram: np.ndarray, projections: np.ndarray, penalty: float, signs: np.ndarray
) -> bool:
    """Lower the penalty from where nothing is selected. A real solution is piecewise linear in it.

    It fills `signs`, which start as zeros, and is false if a path did not end.
    """
    size = len(gram)
    support, lower = np.zeros(size, np.int64), np.zeros((size, size))
    # `left` holds the projections of the residual. `theta` and `rise` follow `support`.
    left, fall, joins = np.zeros(size), np.zeros(size), np.zeros(size)
    theta, rise = np.zeros(size), np.zeros(size)
    for row in range(len(projections)):
        active, count, factored, level, column = signs[row], 0, 0, 0.0, 0
        for m in range(size):
            left[m] = projections[row, m]
            if abs(left[m]) > level:
                level, column = abs(left[m]), m
        if level <= penalty:
            continue
        place = -1  # in the support, of a column that leaves it
        for _ in range(_MOST_STEPS):
            if place < 0:
                active[column], support[count], theta[count] = np.sign(left[column]), column, 0.0
                count += 1
            else:
                active[support[place]], count, factored = 0, count - 1, place
                for i in range(place, count):
                    support[i], theta[i] = support[i + 1], theta[i + 1]
            for i in range(count):
                rise[i] = np.sign(left[support[i]])
            _solve(gram, support, count, lower, factored, rise)
            factored, fall[:] = count, 0.0
            for i in range(count):
                slope, other = rise[i], gram[support[i]]
                for m in range(size):
                    fall[m] += slope * other[m]
            for m in range(size):
                # A column that moves in step with the level depends on the active ones.
                side = 1.0 if left[m] > level * fall[m] else -1.0
                closing = 1 - side * fall[m]
                join = abs(level - side * left[m]) / closing
                joins[m] = np.inf if active[m] or closing < _IN_STEP else join
            step, column, place = level - penalty, -1, -1
            if _least(joins) < step:
                step, column = _least(joins), 0
                while joins[column] > step:
                    column += 1
            for i in range(count):
                if theta[i] * rise[i] < 0 and -theta[i] / rise[i] < step:
                    step, place = -theta[i] / rise[i], i
            if column < 0 and place < 0:
                break
            level -= step
            for i in range(count):
                theta[i] += step * rise[i]
            for m in range(size):
                left[m] -= step * fall[m]
        else:
            return False
    return True


@njit(cache=True, nogil=True)
def _least(sizes: np.ndarray) -> float:
    """Floats that are not negative are ordered as their bits are, and that search vectorises."""
    bits = sizes.view(np.int64)
    least = bits[0]
    for m in range(len(bits)):
        least = min(least, bits[m])
    return np.int64(least).view(np.float64)


@njit(cache=True, nogil=True, error_model="numpy")
def _solve(
    gram: np.ndarray,
    support: np.ndarray,
    count: int,
    lower: np.ndarray,
    factored: int,
    values: np.ndarray,
) -> None:
    """In place, by a Cholesky factor of the support's Gram matrix whose first rows are known."""
    for i in range(factored, count):
        for j in range(i + 1):
            rest = gram[support[i], support[j]]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            floor = 1e-16 * gram[support[i], support[i]]
            lower[i, j] = rest / lower[j, j] if j < i else np.sqrt(max(rest, floor))
    for i in range(count):
        for k in range(i):
            values[i] -= lower[i, k] * values[k]
        values[i] /= lower[i, i]
    for i in range(count - 1, -1, -1):
        values[i] /= lower[i, i]
        for k in range(i):
            values[k] -= lower[i, k] * values[i]


@njit(cache=True, nogil=True, error_model="numpy")
def descend(gram: np.ndarray, projections: np.ndarray, penalty: float, masks: np.ndarray) -> bool:
    """The same by coordinate descent, since a complex path is not piecewise linear.

    Nearly dependent columns make it creep, so each sweep starts with the last one's momentum.
    """
    size = len(gram)
    for row in range(len(projections)):
        left, theta, level, age = projections[row].copy(), np.zeros(size, gram.dtype), penalty, 0
        last_left, last_theta, pull = left.copy(), theta.copy(), theta.copy()
        for m in range(size):
            level = max(level, abs(left[m]))
        for _ in range(_MOST_SWEEPS):
            # A penalty that falls by degrees keeps out the columns that would only leave again.
            level, moved, pull[:] = max(0.6 * level, penalty), 0.0, 0
            for turn in range(2 * size):  # there and back, or the momentum would not be stable
                m = min(turn, 2 * size - 1 - turn)
                if theta[m] == 0 and left[m].real ** 2 + left[m].imag ** 2 <= level**2:
                    continue
                square, other = gram[m, m].real, gram[m]
                free = left[m] + square * theta[m]
                new = free * ((1 - level / max(abs(free), level)) / square)
                change, theta[m] = new - theta[m], new
                moved = max(moved, abs(change) * square - 1e-14 * abs(free))
                pull[m] += change * square
                for j in range(size):
                    left[j] -= change * other[j].conjugate()
            if level == penalty and moved < 1e-8 * penalty:
                break
            onward = 0.0
            for m in range(size):
                onward += (pull[m].conjugate() * (theta[m] - last_theta[m])).real
            age = age + 1 if onward > 0 and level == penalty else 0
            push = max(age - _PLAIN_SWEEPS, 0) / (age + 3)
            for m in range(size):
                theta[m], last_theta[m] = theta[m] + push * (theta[m] - last_theta[m]), theta[m]
                left[m], last_left[m] = left[m] + push * (left[m] - last_left[m]), left[m]
        else:
            return False
        for m in range(size):
            masks[row, m] = theta[m] != 0
    return True
