"""The command line. Commands import the library when they run, so that `--help` is quick."""

import click

from symcrb.cli.derive import derive
from symcrb.cli.evaluate import evaluate
from symcrb.cli.generate import generate
from symcrb.cli.verify import verify


@click.group(
    commands=[derive, evaluate, verify, generate],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="symcrb")
def main() -> None:
    """Cramér-Rao bounds after model selection.

    Each command reads a model file: a Python file that defines `problem`, and optionally
    `estimator` and default `values`.
    """
