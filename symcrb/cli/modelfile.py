"""A model file: Python that defines `problem`, and perhaps `estimator`, `values`, `priors` and
`test_points`."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from symcrb.errors import ModelError

if TYPE_CHECKING:
    from symcrb.moments.bound import Bound
    from symcrb.moments.estimates import Estimator
    from symcrb.problem import Problem

MODULE = "symcrb_model"  # its `__name__`, so a main block does not run

model_argument = click.argument(
    "model", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)

also_option = click.option(
    "--also",
    multiple=True,
    metavar="NAME",
    help="Add the bound or risk that the model file keeps under this name. Repeatable.",
)


class ModelFile(NamedTuple):
    problem: "Problem"
    estimator: "Estimator | None"  # None if it defines none
    values: dict[str, Any]  # by name
    namespace: dict[str, Any]

    def more_bounds(self, names: Iterable[str] = ()) -> "list[Bound]":
        """Those that its `test_points` and `priors` call for, and those with these names."""
        from symcrb.problem import ErrorMatrix

        problem, curves = self.problem, []
        if (points := self.namespace.get("test_points")) is not None:
            curves.append(problem.barankin_bound(points))
        if (priors := self.namespace.get("priors")) is not None:
            curves.append(problem.bayesian_bound(priors))
            if self.estimator is not None:
                curves.append(problem.risk(self.estimator).average(priors))
        bounds = [curve.bound for curve in curves]
        for name in dict.fromkeys(names):
            curve = self.namespace.get(name)
            if not isinstance(curve, ErrorMatrix) or curve.source is not problem.source:
                raise ModelError(
                    f"the model file has no bound or risk of `problem` named {name}: add a line "
                    f"such as `{name} = problem.given(0).bound()`"
                )
            bounds.append(replace(curve.bound, alias=name))
        return bounds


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
