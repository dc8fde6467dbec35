"""`generate`: from expressions to checked source files."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import sympy as sp

from symcrb.codegen.check import Checker, Finding, Report
from symcrb.codegen.files import write
from symcrb.codegen.formula import traced
from symcrb.codegen.header import header
from symcrb.codegen.languages import LANGUAGES, Language
from symcrb.codegen.request import TOLERANCE, Request
from symcrb.codegen.tidy import size_of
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

    `language` is "python", "c", "matlab" or "julia". The code is first checked against the precise
    kernel, and refused if it would be wrong at ordinary points, or within `ranges` if those are
    given. `self_test` adds a program that holds reference values. A file that symcrb did not
    generate is replaced only with `overwrite`. The paths of the files are returned.
    """
    printer = printer_for(language)
    printer.require_name(name)
    code = checked(outputs, args, ranges)
    paths = write(code.sources(printer, name, self_test=self_test), directory, overwrite)
    if unreliable := code.unreliable():
        warnings.warn(
            f"{', '.join(unreliable)} of {name} is not reliable beyond the ordinary range of its "
            f"arguments: the header of {paths[0]} says where",
            stacklevel=2,
        )
    return paths


def printer_for(language: Any) -> type[Language]:
    if not isinstance(language, str) or language.lower() not in LANGUAGES:
        raise ModelError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    return LANGUAGES[language.lower()]


class Checked(NamedTuple):
    """A trace that has passed the check, and can be printed in any language."""

    request: Request
    block: Block
    reports: list[Report]

    def unreliable(self) -> list[str]:
        """The outputs that were found wrong somewhere beyond the ordinary range."""
        return self._outputs_with(lambda finding: finding.error > TOLERANCE)

    def disputed(self) -> list[str]:
        """Those that differ somewhere from a reference that may itself be the wrong one."""
        return self._outputs_with(lambda finding: finding.disputed > 0)

    def _outputs_with(self, fault: Callable[[Finding], bool]) -> list[str]:
        return [
            output.name
            for i, output in enumerate(self.request.outputs)
            if any(fault(report.findings[i]) for report in self.reports)
        ]

    def sources(
        self, printer: type[Language], name: str, *, self_test: bool = False, description: str = ""
    ) -> dict[str, str]:
        language = printer(name, self.request, self.block)
        sources = language.files(header(language, self.reports, description))
        if not self_test:
            return sources
        if not (samples := [sample for report in self.reports for sample in report.samples]):
            raise AccuracyError(f"{name} can have no self-test: no point gives all its outputs")
        return sources | language.self_test(samples)


def checked(outputs: Any, args: Any, ranges: Any = None) -> Checked:
    request = Request(outputs, args, ranges)
    block = traced(request)
    checker = Checker(request, size_of(block))
    plain = Checked(request, block, checker.reports(block))
    if names := plain.unreliable() + plain.disputed():
        spans = (span for output, span in request.spans() if output.name in names)
        guarded = traced(request, [k for span in spans for k in range(span.start, span.stop)])
        with suppress(AccuracyError):  # a guard that is too timid at ordinary points is left out
            return Checked(request, guarded, checker.reports(guarded))
    return plain
