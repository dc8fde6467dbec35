"""A fit as a table. What cannot be found is left out, with the reason below."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from tabulate import tabulate

from symcrb.errors import SymcrbError

_DIGITS, _MOST_DIGITS = 4, 15


def table(
    heading: str,
    names: Mapping[int, str],
    columns: Mapping[str, Callable[[int], Any]],
    method: Callable[[int], str],
) -> str:
    """A row for each of the named coordinates. A column gives it a number, or a pair of ends."""
    rows, notes = [], defaultdict[str, list[str]](list)
    for coordinate, name in names.items():
        cells, reasons = {}, dict[str, None]()
        for title, column in columns.items():
            try:
                cells[title] = column(coordinate)
            except SymcrbError as refusal:
                reasons[f"Left out: {refusal}."] = None
        with suppress(SymcrbError):
            reasons[f"The selective interval and p-value are {method(coordinate)}."] = None
        for reason in reasons:
            notes[reason].append(name)
        digits = max((_digits(*cell) for cell in cells.values() if np.ndim(cell)), default=_DIGITS)
        rows.append(
            [name, *(_shown(cells.get(t), 3 if t == "p-value" else digits) for t in columns)]
        )
    if not rows:
        return heading
    aligned = ["left", *["right"] * len(columns)]
    body = tabulate(rows, ["", *columns], disable_numparse=True, colalign=aligned)
    said = (
        note if len(own) == len(rows) else f"{', '.join(own)}: {note}"
        for note, own in notes.items()
    )
    return "\n".join([heading, "", body, "", *said])


def _digits(low: float, high: float) -> int:
    """Enough to show the width of a narrow interval that is far from zero."""
    if not 0 < high - low < np.inf:
        return _DIGITS
    lost = int(np.log10(max(abs(low), abs(high)) / (high - low)))
    return min(_DIGITS + max(lost, 0), _MOST_DIGITS)


def _shown(cell: Any, digits: int) -> str:
    if cell is None:
        return "-"
    return (
        f"({cell[0]:.{digits}g}, {cell[1]:.{digits}g})" if np.ndim(cell) else f"{cell:.{digits}g}"
    )
