"""How a command ends when something goes wrong: a message and a status, never a traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from symcrb.errors import SymcrbError

_INTERRUPTED = 130  # the shell's own status for Ctrl-C; 1 would mean a refuted claim


class BadInput(click.ClickException):
    exit_code = 2


@contextmanager
def reported(model: Path) -> Iterator[None]:
    """Wrap a command's whole work in this."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        raise click.exceptions.Exit(_INTERRUPTED) from None
    except Exception as error:
        raise BadInput(describe(error, model)) from None


def describe(error: BaseException, model: Path) -> str:
    """The error, after the last line of the model file that led to it."""
    if isinstance(error, SyntaxError) and error.filename == str(model):
        return f"{model}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    message = str(error) if isinstance(error, SymcrbError) else f"{type(error).__name__}: {error}"
    cause: BaseException | None = error
    while cause is not None:
        frames = traceback.extract_tb(cause.__traceback__)
        if lines := [frame.lineno for frame in frames if frame.filename == str(model)]:
            return f"{model}, line {lines[-1]}: {message}"
        cause = cause.__cause__ or cause.__context__
    return message
