"""The points at which the user asks for an audit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from symcrb.errors import ModelError
from symcrb.verification.audit.subject import Subject, Values

_MOST_GIVEN = 3


def given_rows(subject: Subject, values: Mapping[Any, Any] | None) -> list[Values]:
    """A few points spread along the sweeps. Each sweep is walked by itself, whatever its shape."""
    if not isinstance(values, Mapping | None):
        raise ModelError(f"values must map symbols or names to numbers, not be {values!r}")
    vectors, columns = getattr(subject.problem, "vector_names", ()), {}
    for key, given in (values or {}).items():
        name, array = getattr(key, "name", str(key)), np.asarray(given)
        try:
            array = array.astype(complex if np.iscomplexobj(array) and name in vectors else float)
            columns[name] = array.reshape(-1, *array.shape[-1:] if name in vectors else ())
            columns[name][0]
        except (TypeError, ValueError, IndexError):
            raise ModelError(f"the value of {name} must be numbers, not {given!r}") from None
    count = min(max(map(len, columns.values()), default=1), _MOST_GIVEN)
    return [
        {name: column[len(column) * (2 * k + 1) // (2 * count)] for name, column in columns.items()}
        for k in range(count)
    ]


def is_complete(subject: Subject, row: Values) -> bool:
    return {*subject.symbols, *getattr(subject.problem, "vector_names", ())} <= set(row)
