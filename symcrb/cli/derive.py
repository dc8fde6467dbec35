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
@click.option(
    "--only",
    multiple=True,
    metavar="PARTS",
    help="With commas between: model, cells, region, probability, score, fim, estimate, bias, "
    "covariance, bound, biased_bound, risk, oracle, or the name of any other bound.",
)
@also_option
def derive(model: Path, style: str, only: tuple[str, ...], also: tuple[str, ...]) -> None:
    """Print the derivation of the bounds, step by step."""
    from symcrb.problem import ErrorMatrix
    from symcrb.report import FORMATS, derivation

    parts = [part for text in only for part in text.replace(",", " ").split()]
    if only and not parts:
        raise click.BadParameter("name at least one part", param_hint="--only")
    with reported(model):
        loaded = load(model)
        own = [part for part in parts if isinstance(loaded.namespace.get(part), ErrorMatrix)]
        parts = [part if part in own else part.lower() for part in parts]
        more = loaded.more_bounds(dict.fromkeys([*also, *own]))
        only = (*parts, *also) if parts else ()
        document = derivation(
            loaded.problem, loaded.estimator, name=model.stem, more=more, only=only
        )
        click.echo(FORMATS[style](document), nl=False)
