"""The points at which the user asks for an audit."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from symcrb.compiler.kernels.binding import as_numbers, bind, name_of
from symcrb.errors import ModelError
from symcrb.verification.audit.subject import Subject, Values

_MOST_GIVEN = 3


def given_rows(subject: Subject, values: Mapping[Any, Any] | None) -> list[Values]:
    """A few points spread along the sweeps. Each sweep is walked by itself, whatever its shape."""
    if not isinstance(values, Mapping | None):
        raise ModelError(f"values must map symbols or names to numbers, not be {values!r}")
    vectors, columns = subject.problem.source.vector_names, {}
    for key, given in (values or {}).items():
        if (name := name_of(key)) in subject.arrays:
            symbol, shapes = sp.Symbol(name, complex=True), {name: subject.arrays[name]}
            columns[name] = bind([symbol], {name: given}, arrays=shapes)[symbol].reshape(-1)
            continue
        if not (array := as_numbers(name, given, True, name in vectors)).size:
            raise ModelError(f"the value of {name} must be numbers, not {given!r}")
        columns[name] = array.reshape(-1, *array.shape[-1:] if name in vectors else ())
    count = min(max(map(len, columns.values()), default=1), _MOST_GIVEN)
    return [
        subject.read(
            {n: column[len(column) * (2 * k + 1) // (2 * count)] for n, column in columns.items()}
        )
        for k in range(count)
    ]


def is_complete(subject: Subject, row: Values) -> bool:
    return {*subject.symbols, *subject.problem.source.vector_names} <= set(row)
