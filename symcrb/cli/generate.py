"""`symcrb generate`."""

from pathlib import Path

import click

from symcrb.cli.failures import reported
from symcrb.cli.modelfile import load, model_argument
from symcrb.errors import AccuracyError, ModelError, NoFormulaError


@click.command()
@model_argument
@click.option(
    "--language",
    type=click.Choice(["python", "c", "matlab", "julia", "r"], case_sensitive=False),
    required=True,
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option(
    "--only",
    multiple=True,
    metavar="PART",
    help="bound, oracle, risk, biased_bound, barankin, bayesian, average_risk, cells, one cell "
    "such as cell_theta, or the name of a bound in the model file. Repeatable.",
)
@click.option(
    "--range",
    "ranges",
    multiple=True,
    type=(str, float, float),
    metavar="NAME LOW HIGH",
    help="Where the code must give numbers. It is refused if it would often be NaN there.",
)
@click.option("--self-test", is_flag=True, help="Add programs that hold reference values.")
@click.option("--overwrite", is_flag=True, help="Replace files that symcrb did not generate, too.")
def generate(
    model: Path,
    language: str,
    out: Path,
    only: tuple[str, ...],
    ranges: tuple[tuple[str, float, float], ...],
    self_test: bool,
    overwrite: bool,
) -> None:
    """Write each cell, bound and risk that has a formula as a function that stands alone."""
    from symcrb.cli.exports import arguments, formulas
    from symcrb.compiler.codegen import checked, identifier, printer_for, write

    with reported(model):
        printer, loaded = printer_for(language), load(model)
        ends = {name: (low, high) for name, low, high in ranges}
        exports, left_out = formulas(loaded, only)
        for title, reason in left_out.items():
            click.echo(f"Left out {title}: {reason}", err=True)
        if not exports:
            raise NoFormulaError("nothing that was asked for has a formula: use `symcrb eval`")
        args, shapes = arguments(loaded.problem, exports, loaded.values)
        sources: dict[str, str] = {}
        for export in exports:
            name = f"{identifier(model.stem)[:24].rstrip('_')}_{export.part}"
            printer.require_name(name)
            try:
                code = checked(export.outputs, args, ends, shapes)
            except (ModelError, AccuracyError) as error:
                hint = f"Nothing is written. --only can leave {export.part} out"
                raise type(error)(f"in {export.title}, {error}. {hint}") from None
            sources |= code.sources(printer, name, self_test=self_test, description=export.summary)
        if any(Path(out, name).resolve() == model.resolve() for name in sources):
            raise ModelError(f"refusing to write to {model}: a model file is never overwritten")
        for path in write(sources, out, overwrite):
            click.echo(path)
