"""`symcrb fit`."""

from collections.abc import Mapping
from pathlib import Path

import click

from symcrb.cli.failures import reported
from symcrb.cli.modelfile import load, model_argument
from symcrb.errors import ModelError


@click.command()
@model_argument
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="Of the intervals.",
)
def fit(model: Path, level: float) -> None:
    """Apply the rule to the file's `data`: estimates, intervals and p-values after selection."""
    from symcrb.inference.reading import by_name

    with reported(model):
        loaded = load(model)
        data, source = loaded.namespace.get("data"), loaded.problem.source
        if not (isinstance(data, Mapping) or hasattr(data, "columns")):
            raise ModelError(
                f'{model} must define `data` by name, as in `data = {{"x": 5.6}}`, or as a data '
                "frame with a column for each observation"
            )
        # `values` serves the other commands too, so it may hold what a fit estimates.
        unknowns = {*map(str, [*source.params, *source.nuisance]), *source.vector_names}
        known = {name: value for name, value in loaded.values.items() if name not in unknowns}
        found = loaded.problem.fit(known | by_name(data, ()))
        if found.shape:
            raise ModelError(
                f"the data and the constants make a batch of shape {found.shape}, but the table is "
                "for one data set"
            )
        click.echo(found.table(level, loaded.estimator))
