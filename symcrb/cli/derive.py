"""`symcrb derive`."""

from pathlib import Path

import click

from symcrb.cli.failures import reported
from symcrb.cli.modelfile import also_option, load, model_argument


@click.command()
@model_argument
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "latex", "markdown"], case_sensitive=False),
    default="text",
    show_default=True,
    help="latex is a whole document, for pdflatex.",
)
@also_option
def derive(model: Path, style: str, also: tuple[str, ...]) -> None:
    """Print the derivation of the bounds, step by step."""
    from symcrb.report import FORMATS, derivation

    with reported(model):
        loaded = load(model)
        document = derivation(
            loaded.problem, loaded.estimator, name=model.stem, more=loaded.more_bounds(also)
        )
        click.echo(FORMATS[style](document), nl=False)
