"""Results over a grid: a table to read, and a CSV file in full precision."""

import csv
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from tabulate import tabulate

from symcrb.moments.bound import Bound
from symcrb.moments.result import Result, listing
from symcrb.report.sweep import Grid

_MOST_ROWS = 1000
_MOST_DIGITS = 8


def readable(grid: Grid, results: Mapping[Bound, Result], quantity: str) -> str:
    """The traces of one quantity, and under them what each column is and how it was found."""
    rows = np.linspace(0, grid.size - 1, min(grid.size, _MOST_ROWS)).round().astype(int)
    columns = [(name, list(map(_short, points))) for name, points in grid.swept(rows).items()]
    for bound, result in results.items():
        value, error = (grid.flat(getattr(r, f"{quantity}_trace")) for r in (result, result.error))
        show = _sampled if result.method == "sampling" else _exact
        columns.append(
            (textwrap.fill(bound.heading, 13), list(map(show, value[rows], error[rows])))
        )
    headers, cells = zip(*columns, strict=True)
    table = tabulate(zip(*cells, strict=True), headers, disable_numparse=True, stralign="right")
    fixed = ", ".join(
        f"{name} = {grid.summary(name) or _short(value)}" for name, value in grid.fixed.items()
    )
    notes = [line for bound, result in results.items() for line in _notes(bound, result)]
    if grid.size > _MOST_ROWS:
        notes.append(f"These are {_MOST_ROWS} of the {grid.size} rows; --csv writes them all.")
    heading = f"Trace of the {quantity.upper()}{fixed and ' at '}{fixed}"
    return "\n\n".join((heading, table, "\n".join(notes)))


def write_csv(path: Path, grid: Grid, results: Mapping[Bound, Result]) -> None:
    """One row a point. Numbers are written so that they read back as the same doubles."""
    columns = list(grid.swept(np.arange(grid.size)).items())
    columns += [(name, grid.flat(value)) for name, value in grid.fixed.items() if not value.ndim]
    for bound, result in results.items():
        fields = {}
        for quantity in ("mse", "msse"):
            fields[quantity] = getattr(result, f"{quantity}_trace")
            fields[f"{quantity}_error"] = getattr(result.error, f"{quantity}_trace")
            if hasattr(result, "plug_in"):
                fields[f"{quantity}_plug_in"] = getattr(result.plug_in, f"{quantity}_trace")
        extras = (name for name in ("method", "covered", "converged") if hasattr(result, name))
        fields |= {name: getattr(result, name) for name in extras}
        columns += [(f"{bound.prefix}_{name}", grid.flat(v)) for name, v in fields.items()]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(_as_text(name) for name, _ in columns)
        writer.writerows(zip(*(column.tolist() for _, column in columns), strict=True))


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _short(value: np.ndarray) -> str:
    if not value.ndim:
        return f"{value:.10g}"
    entries = [*map(_short, value[:8]), *["..."] * (len(value) > 8)]
    return f"[{', '.join(entries)}]"


def _exact(value: float, error: float) -> str:
    """Only the digits that its error leaves."""
    if not (0 < error < abs(value) < np.inf):
        return f"{value:.{_MOST_DIGITS}g}"
    digits = np.log10(abs(value)) - np.log10(error)
    return f"{value:.{int(np.clip(digits, 1, _MOST_DIGITS))}g}"


def _sampled(value: float, error: float) -> str:
    return f"{_exact(value, error / 100)} +/- {error:.2g}"


def _notes(bound: Bound, result: Result) -> Iterator[str]:
    whom = bound.audience
    yield f"{bound.heading}{whom and ', '}{whom}: by {result.method}"
    yield from (f"    Out of time: {sentence}." for sentence in result.expired)
    if lost := result.unidentified:
        yield f"    Not identified, so the bound is infinite: {listing(lost)}."
    if result.method != "sampling":
        return
    yield "    +/- is one standard error." + " A sampled bound errs low on purpose." * (
        not bound.is_risk
    )
    if (covered := np.min(getattr(result, "covered", 1.0))) < 0.9995:
        yield f"    The cells that it uses hold as little as {covered:.1%} of the probability."
    if not np.all(result.converged):
        yield "    NOT CONVERGED: sampling reached its cap on work before it met rtol."
