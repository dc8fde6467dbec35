"""`generate`: from expressions to checked source files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sympy as sp

from symcrb.compiler.codegen.check import Checker
from symcrb.compiler.codegen.files import write
from symcrb.compiler.codegen.formula import traced
from symcrb.compiler.codegen.header import header
from symcrb.compiler.codegen.languages import LANGUAGES, Language
from symcrb.compiler.codegen.request import Request
from symcrb.errors import AccuracyError, ModelError
from symcrb.special.trace import Block


def generate(
    outputs: Mapping[str, Any],
    language: str,
    *,
    name: str,
    args: Sequence[sp.Symbol | str],
    directory: str | os.PathLike,
    ranges: Mapping[Any, tuple[float, float]] | None = None,
    self_test: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write a function of `args` that computes `{output name: expression or matrix}`.

    `language` is "python", "c", "matlab" or "julia". At any argument, the code is right to 1e-8
    or gives NaN. It is refused if it would nearly always be NaN, or often within `ranges` if those
    are given. `self_test` adds a program that holds reference values. A file that symcrb did not
    generate is replaced only with `overwrite`. The paths of the files are returned.
    """
    printer = printer_for(language)
    printer.require_name(name)
    code = checked(outputs, args, ranges)
    return write(code.sources(printer, name, self_test=self_test), directory, overwrite)


def printer_for(language: Any) -> type[Language]:
    if not isinstance(language, str) or language.lower() not in LANGUAGES:
        raise ModelError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    return LANGUAGES[language.lower()]


class Checked(NamedTuple):
    """A trace that has passed the check, and can be printed in any language."""

    request: Request
    block: Block
    samples: list[list[float]]  # for a self-test

    def sources(
        self, printer: type[Language], name: str, *, self_test: bool = False, description: str = ""
    ) -> dict[str, str]:
        language = printer(name, self.request, self.block)
        sources = language.files(header(language, description))
        if not self_test:
            return sources
        if not self.samples:
            raise AccuracyError(f"{name} can have no self-test: no point gives all its outputs")
        return sources | language.self_test(self.samples)


def checked(outputs: Any, args: Any, ranges: Any = None) -> Checked:
    request = Request(outputs, args, ranges)
    block = traced(request)
    return Checked(request, block, Checker(request, block).samples())
