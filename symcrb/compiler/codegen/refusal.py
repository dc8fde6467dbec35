"""The part of an expression that generated code cannot express."""

import textwrap

import sympy as sp

from symcrb.errors import ModelError


class Inexpressible(ModelError):
    def __init__(self, part: sp.Basic, reason: str) -> None:
        super().__init__(part, reason)

    def __str__(self) -> str:
        part, reason = self.args
        text = textwrap.shorten(str(part), 120, placeholder=" ...")
        return f"it holds {type(part).__name__}, as {text}, and {reason}"
