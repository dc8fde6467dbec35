"""A document as plain text, Markdown or LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symcrb.notation import Latex, Text, escape_latex
from symcrb.report.document import Display, Document, Heading

_COLUMNS = 92
# \fit scales down the rare line that is wider than the page and has no place to break.
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2.5cm]{geometry}
\usepackage{amsmath,amssymb,graphicx}
\allowdisplaybreaks
\sloppy
\setlength{\parindent}{0pt}
\newsavebox{\formula}
\newcommand{\fit}[1]{\sbox{\formula}{$\displaystyle{}#1$}%
  \ifdim\wd\formula>0.84\linewidth\resizebox{0.84\linewidth}{!}{\usebox{\formula}}%
  \else\usebox{\formula}\fi}"""
_SAFE_WIDTH = 62  # estimated characters that always fit


def as_text(document: Document) -> str:
    printer, chunks = Text(), [f"{document.title}\n{'=' * len(document.title)}"]
    for block in document.blocks:
        if isinstance(block, Display):
            chunks.append("\n".join(f"    {line}" for line in printer.display(block.equations)))
            continue
        prose = _sentence(block.parts, str, printer.doprint)
        is_heading = isinstance(block, Heading)
        chunks.append(
            f"{prose}\n{'-' * len(prose)}" if is_heading else textwrap.fill(prose, _COLUMNS)
        )
    return "\n\n".join(chunks) + "\n"


def as_markdown(document: Document) -> str:
    printer, chunks = Latex(document.symbols), [f"# {_escape_markdown(document.title)}"]
    for block in document.blocks:
        if isinstance(block, Display):
            chunks.append(f"$$\n{printer.aligned(block.equations)}\n$$")
        else:
            prose = _sentence(block.parts, _escape_markdown, lambda m: f"${printer.doprint(m)}$")
            chunks.append(f"## {prose}" if isinstance(block, Heading) else prose)
    return "\n\n".join(chunks) + "\n"


def as_latex(document: Document) -> str:
    printer = Latex(document.symbols)
    chunks = [_PREAMBLE, r"\begin{document}", rf"\section*{{{escape_latex(document.title)}}}"]
    for block in document.blocks:
        if isinstance(block, Display):
            rows = " \\\\\n".join(_latex_rows(printer, block))
            chunks.append(f"\\begin{{align*}}\n{rows}\n\\end{{align*}}")
        else:
            prose = _sentence(block.parts, escape_latex, lambda m: f"${printer.doprint(m)}$")
            chunks.append(rf"\subsection*{{{prose}}}" if isinstance(block, Heading) else prose)
    # A blank line before a display would start an empty paragraph.
    return "\n\n".join([*chunks, "\\end{document}\n"]).replace(
        "\n\n\\begin{align", "\n\\begin{align"
    )


def _latex_rows(printer: Latex, display: Display) -> Iterator[str]:
    for left, right, width in printer.rows(display.equations):
        yield f"{left} &{right}" if width <= _SAFE_WIDTH else rf"{left} &\fit{{{right}}}"


def _sentence(
    parts: Sequence[Any], prose: Callable[[str], str], maths: Callable[[Any], str]
) -> str:
    return "".join(prose(part) if isinstance(part, str) else maths(part) for part in parts)


def _escape_markdown(prose: str) -> str:
    return re.sub(r"[\\`*_{}\[\]<>#|$&~]", r"\\\g<0>", re.sub(r"\s+", " ", prose))


FORMATS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
