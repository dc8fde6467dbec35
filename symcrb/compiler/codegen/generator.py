"""`generate`: from expressions to checked source files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import sympy as sp

from symcrb.compiler.codegen.check import Checker
from symcrb.compiler.codegen.formula import traced
from symcrb.compiler.codegen.header import header
from symcrb.compiler.codegen.languages import LANGUAGES, Language
from symcrb.compiler.codegen.languages.language import MARK
from symcrb.compiler.codegen.request import Specification
from symcrb.compiler.kernels.arrays import Shapes
from symcrb.compiler.kernels.frontend import Expression
from symcrb.errors import AccuracyError, ModelError
from symcrb.special.trace import TraceBlock

Named: TypeAlias = sp.Symbol | sp.IndexedBase | sp.MatrixSymbol | str
Ranges = Mapping[Named, tuple[float, float]]


def generate(
    outputs: Mapping[str, Expression],
    language: str,
    *,
    name: str,
    args: Sequence[Named],
    directory: str | os.PathLike[str],
    ranges: Ranges | None = None,
    self_test: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write a function of `args` that computes `{output name: expression or matrix}`.

    `language` is "python", "c", "matlab", "julia" or "r". At any argument, the code is right to
    1e-8 or gives NaN. It is refused if it would nearly always be NaN, or often within `ranges` if
    those are given. `self_test` adds a program that holds reference values. A file that symcrb did
    not generate is replaced only with `overwrite`. The paths of the files are returned.

    `args` may list random variables and arrays. A length that it leaves out is read from those.
    """
    printer = printer_for(language)
    printer.require_name(name)
    code = checked(outputs, args, ranges)
    return write(code.sources(printer, name, self_test=self_test), directory, overwrite)


def printer_for(language: str) -> type[Language]:
    if not isinstance(language, str) or language.lower() not in LANGUAGES:
        raise ModelError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    return LANGUAGES[language.lower()]


class Checked(NamedTuple):
    """A trace that has passed the check, and can be printed in any language."""

    request: Specification
    block: TraceBlock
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


def checked(
    outputs: Mapping[str, Expression],
    args: Sequence[Named],
    ranges: Ranges | None = None,
    shapes: Shapes | None = None,
) -> Checked:
    request = Specification(outputs, args, ranges, shapes)
    block = traced(request)
    return Checked(request, block, Checker(request, block).samples())


def write(
    sources: Mapping[str, str], directory: str | os.PathLike[str], overwrite: bool
) -> list[Path]:
    """All of the files or none, and never over someone's own work."""
    targets = {Path(directory, name): text for name, text in sources.items()}
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in targets}
    try:
        for path in targets:
            if path.is_dir():
                raise ModelError(f"cannot write {path}: it is a directory. Choose another name")
            if os.path.lexists(path) and not overwrite and not _is_generated(path):
                raise ModelError(
                    f"{path} exists, and symcrb did not generate it. Choose another name or "
                    "directory, or ask to overwrite it"
                )
        Path(directory).mkdir(parents=True, exist_ok=True)
        try:
            for path, draft in drafts.items():
                draft.write_text(targets[path] + "\n", encoding="ascii", newline="\n")
            for path, draft in drafts.items():
                if path.exists():  # Python's cache, Octave and make may tell files apart by seconds
                    later = max(draft.stat().st_mtime, path.stat().st_mtime + 1)
                    os.utime(draft, (later, later))
                draft.replace(path)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"cannot write in {directory}: {error.strerror}") from None
    return list(targets)


def _is_generated(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(200).rstrip().endswith(MARK.encode())
