"""ObservedData as people hold it, checked, and what is estimated from it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from symcrb.errors import ModelError

FEWEST_VALUES = 30  # signals, or pairs of columns


@dataclass(frozen=True)
class Sparsity:
    """`share` of the values are taken for zeros: those of a size up to `threshold`.

    A fit gives its `resolution`: an atom nearer to zero than that counts, in part, as zero.
    The methods that use a Toeplitz matrix give its `order`.
    """

    share: float
    threshold: float
    resolution: float | None = None
    order: int | None = None


def threshold_for(share: float, values: np.ndarray) -> float:
    """The largest of the floor(share * count) smallest sizes."""
    count = int(share * values.size + 1e-9)
    return float(np.partition(np.abs(values), count - 1)[count - 1]) if count else 0.0


def read_numbers(data: Any) -> np.ndarray:
    """From a list, an array, a masked array, a series or a data frame."""
    try:
        array = data.toarray() if hasattr(data, "toarray") else np.ma.asarray(data)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"they are of type {array.dtype}")
        numbers = np.ma.filled(array.astype(float), np.nan)
    except (TypeError, ValueError) as reason:
        raise ModelError(f"the data must be real numbers, none of them missing: {reason}") from None
    if (bad := np.argwhere(~np.isfinite(np.atleast_1d(numbers)))).size:
        row, *column = bad[0]
        place = f"row {row}" + (f" of column {column_name(data, column[0])}" if column else "")
        raise ModelError(
            f"the data hold NaN, masked or infinite values: {len(bad)} in all, the first in "
            f"{place}. Drop them or fill them in"
        )
    return np.asarray(numbers)


def column_name(data: Any, position: int) -> str:
    return repr(list(data.columns)[position]) if hasattr(data, "columns") else str(position)


def require_method(method: str, known: Collection[str]) -> None:
    if not isinstance(method, str) or method not in known:
        raise ModelError(f"method must be one of {', '.join(known)}, not {method!r}")
