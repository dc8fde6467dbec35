"""`symcrb eval`."""

from pathlib import Path
from typing import Any

import click

from symcrb.cli.failures import BadInput, describe, reported
from symcrb.cli.modelfile import also_option, load, model_argument
from symcrb.errors import ModelError, SymcrbError

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("eval")
@model_argument
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="A number, a list such as [4,-3], linspace(0,3,61) or logspace(-2,1,31). "
    "It replaces the model file's value. Several sweeps form a grid. "
    "For an array constant, a list or a linspace is one value.",
)
@click.option("--csv", type=_FILE, help="Write every result, in full precision.")
@click.option("--plot", type=_FILE, help="Draw the first sweep, as .png, .pdf or .svg.")
@click.option("--db", is_flag=True, help="Plot in decibels.")
@click.option("--root", is_flag=True, help="Plot the square root, in the parameters' own units.")
@click.option(
    "--quantity",
    type=click.Choice(["mse", "msse"], case_sensitive=False),
    default="mse",
    show_default=True,
    help="For the table and the plot: the error of all parameters, or of the selected ones.",
)
@click.option(
    "--method",
    type=click.Choice(["auto", "formula", "quadrature", "sampling"]),
    default="auto",
    show_default=True,
)
@click.option("--rtol", type=float, help="The relative error to aim for.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For sampling.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Sample in N processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Sample on a Dask cluster.")
@also_option
def evaluate(
    model: Path,
    also: tuple[str, ...],
    settings: tuple[str, ...],
    csv: Path | None,
    plot: Path | None,
    db: bool,
    root: bool,
    quantity: str,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Evaluate the bounds, and the estimator's risk, over a grid."""
    from symcrb.bounds import reported as reported_bounds
    from symcrb.cli.settings import read_settings
    from symcrb.cli.workers import workers
    from symcrb.report import curves, figure, sweep, table

    with reported(model):
        if (db or root) and not plot:
            raise ModelError("--db and --root change only the plot: add --plot FILE")
        given = read_settings(settings)
        _require_writable(model, csv, plot)
        loaded = load(model)
        source, more = loaded.problem.source, loaded.more_bounds(also)
        arrays = sweep.arrays_of(source, *reported_bounds(loaded.estimator, more))
        grid = sweep.Grid(loaded.values | given, source.vector_names, arrays)
        panels = figure.Panels(grid, plot) if plot else None
        with workers(model, jobs, scheduler) as executor:
            columns, failures = sweep.compare(
                loaded.problem, loaded.estimator, grid, more, executor=executor, **options
            )
        reasons = {bound.heading: describe(error, model) for bound, error in failures.items()}
        if not columns:
            raise BadInput("\n".join(dict.fromkeys(reasons.values())))
        if csv:  # before the table, whose reader may close the pipe early
            table.write_csv(csv, grid, columns)
        if panels:
            panels.save(columns, curves.Scale(quantity, db=db, root=root))
        click.echo(table.readable(grid, columns, quantity))
        for title, reason in reasons.items():
            click.echo(f"The {title} is left out: {reason}", err=True)
        if any(
            isinstance(e, ModelError) or not isinstance(e, SymcrbError) for e in failures.values()
        ):
            raise click.exceptions.Exit(BadInput.exit_code)


def _require_writable(model: Path, *targets: Path | None) -> None:
    """Find out before the long computation, and leave every file as it is."""
    named = [target for target in targets if target is not None]
    if len({target.resolve() for target in named}) < len(named):
        raise ModelError(f"two outputs would both be written to {named[0]}: give each its own file")
    for target in named:
        existed = target.exists()
        if target.suffix == ".py" or (existed and target.samefile(model)):
            raise ModelError(f"refusing to write to {target}: a model file is never overwritten")
        if target.is_fifo():  # opening and closing it would end its reader
            continue
        try:
            target.open("a").close()
        except OSError as error:
            raise ModelError(f"cannot write {target}: {error.strerror}") from None
        if not existed:
            target.resolve().unlink()
