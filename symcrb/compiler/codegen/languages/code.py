"""Pieces of source text: expressions that know how tightly they bind, and lines."""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

WIDTH = 100


class Binding(IntEnum):
    CHOICE = 0
    LOGIC = 1
    COMPARISON = 2
    SUM = 3
    PRODUCT = 4
    PREFIX = 5
    ATOM = 6


class Code(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def within(self, least: int) -> str:
        return self.text if self.binding >= least else f"({self.text})"

    def mentions(self, name: str) -> bool:
        return re.search(rf"\b{name}\b", self.text) is not None


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def listed(items: Iterable[object]) -> str:
    return ", ".join(item.text if isinstance(item, Code) else str(item) for item in items)


def wrapped(line: str, continuation: str) -> list[str]:
    """Long lines break after a comma, or after C's `||`."""
    if len(line) <= WIDTH:
        return [line]
    margin = " " * (len(line) - len(line.lstrip()) + 4)
    first, *pieces = re.split(r"(?:(?<=,)|(?<=\|\|)) ", line)
    lines = [first]
    for piece in pieces:
        if len(lines[-1]) + 1 + len(piece) + len(continuation) <= WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines[-1] += continuation
            lines.append(margin + piece)
    return lines
