"""Progress bars, for a person who is watching: never in a log."""

import sys
from typing import Any

from tqdm import tqdm


def progress(*args: Any, **options: Any) -> tqdm:
    """As `tqdm`, which shows nothing unless standard error is a terminal or a notebook."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return tqdm(*args, disable=False if in_notebook else None, **options)
