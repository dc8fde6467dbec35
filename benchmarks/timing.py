"""Time rivals side by side, and print the results."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tabulate import tabulate


def best_times(rivals: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, float]:
    """The least CPU seconds that each call took. Taking turns spreads a busy spell over all."""
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, work in rivals.items():
            start = time.process_time()
            work()
            best[name] = min(best[name], time.process_time() - start)
    return best


def print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """In Markdown, ready for the docs."""
    cells = [[_short(cell) if isinstance(cell, float) else cell for cell in row] for row in rows]
    print(f"\n{title}\n\n{tabulate(cells, headers, tablefmt='github', disable_numparse=True)}")


def _short(number: float) -> str:
    return f"{number:,.0f}" if 100 <= abs(number) < 1e9 else f"{number:.3g}"
