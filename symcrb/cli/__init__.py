"""The command line. Commands import the library when they run, so that `--help` is quick."""

import sys
from typing import Any

import click

from symcrb.cli.derive import derive
from symcrb.cli.evaluate import evaluate
from symcrb.cli.fit import fit
from symcrb.cli.generate import generate
from symcrb.cli.verify import verify


class _Utf8Group(click.Group):
    """Writes UTF-8 in any locale, since names are often Greek."""

    def main(self, *args: Any, **options: Any) -> Any:
        for stream in sys.stdout, sys.stderr:
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        return super().main(*args, **options)


@click.group(
    cls=_Utf8Group,
    commands=[derive, evaluate, fit, verify, generate],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="symcrb")
def main() -> None:
    """Cramér-Rao bounds after model selection.

    Each command reads a model file: a Python file that defines `problem`, and optionally
    `estimator`, default `values` and observed `data`.
    """
