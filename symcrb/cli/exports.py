"""The formulas of a model that `symcrb generate` writes, and their common arguments."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.bounds import reported
from symcrb.cli.modelfile import ModelFile
from symcrb.compiler.codegen import identifier
from symcrb.compiler.codegen.members import may_be_complex
from symcrb.compiler.kernels.arrays import Shapes, array_shapes, symbols_of
from symcrb.compiler.kernels.binding import length_symbols
from symcrb.errors import LimitError, ModelError, NoFormulaError, RegularityError
from symcrb.moments.result import KINDS
from symcrb.problem import Cell, ErrorMatrix, Problem

_MOST_CELLS = 32
_CELL = ("probability", "log_probability", "fim")


class Export(NamedTuple):
    part: str  # in the function's name
    title: str
    summary: str
    outputs: dict[str, Any]


class _Source(NamedTuple):
    title: str
    make: Callable[[], Any]
    fields: tuple[str, ...]


def formulas(loaded: ModelFile, only: Sequence[str]) -> tuple[list[Export], dict[str, str]]:
    """What has formulas; and by title, why each of the rest has none."""
    problem, left_out = loaded.problem, dict[str, str]()
    more = loaded.more_bounds(p for p in only if isinstance(loaded.namespace.get(p), ErrorMatrix))
    try:
        cells = dict(_cells(problem))
    except NoFormulaError as error:
        cells = {}
        if not only or "cells" in only:
            left_out["the cells"] = str(error)
    sources = cells | {
        bound.function_name: _Source(f"the {bound.heading}", partial(problem.errors, bound), KINDS)
        for bound in reported(loaded.estimator, more)
    }
    if unknown := [part for part in only if part not in (*sources, "cells")]:
        raise ModelError(f"this model has no part {unknown[0]}; it has {', '.join(sources)}")
    exports = []
    for part, (title, make, fields) in sources.items():
        if only and part not in only and not (part in cells and "cells" in only):
            continue
        outputs: dict[str, Any] = {}
        try:
            holder = make()
            for field in fields:
                outputs |= _real_outputs(field, getattr(holder, field))
        except (NoFormulaError, RegularityError, LimitError) as error:
            left_out[f"the {field} of {title}" if outputs else title] = str(error)
        if outputs:
            exports.append(Export(part, title, _summary(title, fields), outputs))
    return exports, left_out


def _summary(title: str, fields: tuple[str, ...]) -> str:
    if fields == _CELL:
        return f"For {title}. The fim is over the true parameters, and then the nuisance ones."
    return f"For {title}. The msse counts the errors of the selected parameters, the mse of all."


def _cells(problem: Problem) -> Iterator[tuple[str, _Source]]:
    if problem.source.count > _MOST_CELLS:
        raise NoFormulaError(f"there are over {_MOST_CELLS}; pass those you need to sc.generate")
    if not problem.source.count:
        raise NoFormulaError("the selection rule is a Python function")
    taken = set()
    supports = Counter(cell.support for cell in problem.cells)
    for number, cell in enumerate(problem.cells):
        support = cell.support
        members = "_".join(identifier(problem.params[m].name) for m in support) or "none"
        part = f"cell_{members if len(members) < 25 and members not in taken else number}"
        taken.add(members)
        title = f"the cell that selects {problem.label(support)}"
        if supports[support] > 1:  # numbered as `symcrb derive` does
            part, title = f"cell_{members[:20]}_{number + 1}", f"{title} as cell {number + 1}"
        yield part, _Source(title, partial(_itself, cell), _CELL)


def _itself(cell: Cell) -> Cell:
    return cell


def _real_outputs(name: str, formula: Any) -> dict[str, Any]:
    if not isinstance(formula, sp.MatrixBase):
        return {name: formula}
    if name == "fim" or not may_be_complex(formula.as_immutable()):
        return {name: formula} if formula.rows else {}
    parts = {"re": sp.re, "im": sp.im}
    return {
        f"{name}_{tag}": formula.applyfunc(partial(part, evaluate=False))
        for tag, part in parts.items()
    }


def arguments(
    problem: Problem, exports: Sequence[Export], values: Mapping[str, Any]
) -> tuple[list[sp.Symbol], Shapes]:
    """The parameters in their order, and then the other symbols by name; and the arrays' shapes.

    A length is read from the arrays. A matrix is complex if its value in the model file is.
    """
    held = [formula for export in exports for formula in export.outputs.values()]
    shapes = array_shapes(held)
    by_name = {symbol.name: symbol for symbol in symbols_of(*held) - length_symbols(shapes)}
    for name, shape in shapes.items():
        if shape.is_matrix and np.iscomplexobj(values.get(name, 0)):
            by_name[name] = sp.Symbol(name, complex=True)
    first = [by_name.pop(param.name) for param in problem.params if param.name in by_name]
    return first + [by_name[name] for name in sorted(by_name)], shapes
