"""A document, before it is given a format."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy as sp

from symcrb.notation import Equation


class Heading(NamedTuple):
    parts: Sequence[Any]  # prose as strings, and mathematics as sympy objects


class Paragraph(NamedTuple):
    parts: Sequence[Any]


class Display(NamedTuple):
    equations: Sequence[Equation]


Block = Heading | Paragraph | Display


class Document(NamedTuple):
    title: str
    blocks: Sequence[Block]
    symbols: set[sp.Symbol]  # the user's
    first: int  # what rows and columns are counted from


def listed(items: Sequence[Any]) -> list[Any]:
    """The items as the parts of a sentence, with commas between them."""
    return [part for item in items for part in (", ", item)][1:]
