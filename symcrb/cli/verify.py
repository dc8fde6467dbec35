"""`symcrb verify`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from symcrb.cli.failures import reported
from symcrb.cli.modelfile import also_option, load
from symcrb.errors import ModelError

_OF_A_CELL = {
    "probability": "the cell's probability",
    "log_probability": "its logarithm",
    "score": "the cell's conditional score",
    "fim": "the cell's selective FIM",
    "crb": "the cell's conditional CRB",
    "bias": "the bias of the model file's estimator, in the cell",
    "bias_gradient": "that bias's gradient",
}
_OF_THE_BOUND = {"msse": "the unbiased MSSE bound", "mse": "the unbiased MSE bound"}
_NOT_CONFIRMED = 1


def _claim_options(command: Any) -> Any:
    for name, meaning in reversed((_OF_A_CELL | _OF_THE_BOUND).items()):
        flag = "--" + name.replace("_", "-")
        option = click.option(flag, multiple=True, metavar="TEXT", help=f"A formula for {meaning}.")
        command = option(command)
    return command


@click.command()
@click.argument(
    "model", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@_claim_options
@click.option("--claim", multiple=True, metavar="TEXT", help="An equation, inequality or chain.")
@click.option(
    "--given",
    metavar="NAMES",
    help='The cell, by its parameters: "a,b", or "" for none. By default, the true support.',
)
@click.option("--define", multiple=True, metavar="NAME=TEXT", help="An intermediate quantity.")
@click.option("--range", "ranges", multiple=True, metavar="NAME=LOW,HIGH", help="Of one symbol.")
@click.option("--assume", multiple=True, metavar="TEXT", help='A condition, such as "c > theta".')
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@also_option
def verify(
    model: Path | None,
    also: tuple[str, ...],
    given: str | None,
    define: tuple[str, ...],
    ranges: tuple[str, ...],
    assume: tuple[str, ...],
    seed: int,
    **claims: tuple[str, ...],
) -> None:
    """Check formulas, in plain text or LaTeX, against the model.

    --claim needs no model: its letters, Latin or Greek, are then real symbols.
    With no formula, audit the model's own results against direct integration or sampling. The
    exit status is 1 unless everything is proved or agrees.
    """
    from symcrb.verification.claims import verify_among, verify_with_new_symbols

    if model is None and (also or given or {n for n in claims if claims[n]} != {"claim"}):
        raise click.UsageError("give a model file: only --claim can do without one")
    with reported(model or Path()):
        loaded, verdicts = model and load(model), []
        check = partial(verify_among, _symbols(loaded)) if loaded else verify_with_new_symbols
        definitions, ends = _pairs(define, "--define"), _pairs(ranges, "--range")
        limits = {name: _ends(text) for name, text in ends.items()}
        for name, texts in claims.items():
            for text in texts:
                truth = None if name == "claim" else _truth(name, loaded, given)
                verdicts.append(check(text, truth, limits, assume, definitions, seed))
                click.echo(f"{name}: {verdicts[-1]}")
        if loaded and not verdicts:
            if define or ranges or assume or given is not None:
                raise ModelError("there is no formula to check: give one, as with --fim")
            more = list(map(loaded.problem.errors, loaded.more_bounds(also)))
            verdicts.append(
                loaded.problem.check(loaded.values, estimator=loaded.estimator, bounds=more)
            )
            click.echo(verdicts[-1])
        if not all(verdicts):
            raise click.exceptions.Exit(_NOT_CONFIRMED)


def _pairs(settings: tuple[str, ...], flag: str) -> dict[str, str]:
    pairs = {}
    for setting in settings:
        name, _, text = map(str.strip, setting.partition("="))
        if not name or not text or name in pairs:
            raise ModelError(f"{flag} takes NAME=..., once for each name, not {setting!r}")
        pairs[name] = text
    return pairs


def _ends(text: str) -> list[str]:
    is_bracketed = text[0] in "([" and text[-1] in ")]"
    return (text[1:-1] if is_bracketed else text).split(",")


def _symbols(loaded: Any) -> list[Any]:
    """Those of the problem. A linear one may have millions, of which formulas hold only a few."""
    import sympy as sp

    from symcrb.bounds.selective import UnbiasedBound
    from symcrb.report.sweep import arrays_of
    from symcrb.verification.claims import MOST_SYMBOLS

    problem = loaded.problem
    listed = [*problem.params[:MOST_SYMBOLS], *problem.observations[:MOST_SYMBOLS]]
    arrays = arrays_of(problem.source, UnbiasedBound(loaded.estimator))
    constants = (sp.IndexedBase(s) if s.name in arrays else s for s in problem.names.twins)
    return [*listed, *constants]


def _truth(name: str, loaded: Any, given: str | None) -> Any:
    problem = loaded.problem
    if name in _OF_THE_BOUND:
        return getattr(problem.bound(), name)
    cell = problem.given(_support(problem, given))
    if not name.startswith("bias"):
        return getattr(cell, name)
    if loaded.estimator is None:
        raise ModelError("a bias needs an estimator: define `estimator` in the model file")
    return getattr(cell, name)(loaded.estimator)


def _support(problem: Any, given: str | None) -> list[Any]:
    if given is None:
        return list(problem.source.true)
    named = {symbol.name: symbol for symbol in problem.params}
    members = given.strip("{}()[] ").replace(",", " ").split()
    return [int(member) if member.isdecimal() else named.get(member, member) for member in members]
