"""A model file: Python that defines `problem`, and optionally `estimator` and `values`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from symcrb.errors import ModelError

if TYPE_CHECKING:
    from symcrb.moments.estimates import Estimator
    from symcrb.problem import Problem

MODULE = "symcrb_model"  # its `__name__`, so a main block does not run

model_argument = click.argument(
    "model", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)


class ModelFile(NamedTuple):
    problem: "Problem"
    estimator: "Estimator | None"  # None if it defines none
    values: dict[str, Any]  # by name
    namespace: dict[str, Any]


def load(path: Path) -> ModelFile:
    """Run the file. As with a script, it may import the modules beside it."""
    from symcrb.compiler.kernels.binding import name_of
    from symcrb.estimators import optional_estimator
    from symcrb.problem import Problem

    spec = ModuleSpec(MODULE, SourceFileLoader(MODULE, str(path)))
    module = sys.modules[MODULE] = module_from_spec(spec)  # so that its functions can be pickled
    module.__file__ = str(path)
    sys.path.append(str(path.resolve().parent))
    namespace = vars(module)
    try:
        with redirect_stdout(sys.stderr):  # its prints must not land inside a document
            exec(compile(path.read_bytes(), str(path), "exec"), namespace)
    except SystemExit as stop:
        raise ModelError("a model file must not exit") from stop
    if "problem" not in namespace:
        raise ModelError(f"{path} defines no `problem`: add `problem = sc.Problem(...)`")
    if not isinstance(problem := namespace["problem"], Problem):
        raise ModelError(
            f"`problem` in {path} must come from sc.Problem or sc.linear_problem, "
            f"but is of type {type(problem).__name__}"
        )
    if not isinstance(values := namespace.get("values", {}), Mapping):
        raise ModelError(f"`values` in {path} must be a dictionary from names to numbers")
    named = {name_of(key): value for key, value in values.items()}
    if len(named) < len(values):
        raise ModelError(f"`values` in {path} gives one name twice: give each once")
    return ModelFile(problem, optional_estimator(namespace.get("estimator")), named, namespace)
