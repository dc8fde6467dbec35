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
\usepackage[margin=2cm,footskip=1cm]{geometry}
\usepackage{amsmath,amssymb,graphicx}
\allowdisplaybreaks
\sloppy
\setlength{\parindent}{0pt}
\AtBeginDocument{\abovedisplayskip=3pt \belowdisplayskip=3pt}
\newcommand{\heading}[1]{\par\smallskip\textbf{#1.}}
\newsavebox{\formula}
\newcommand{\fit}[2][0.98]{\sbox{\formula}{$\displaystyle{}#2$}%
  \ifdim\wd\formula>#1\linewidth\resizebox{#1\linewidth}{!}{\usebox{\formula}}%
  \else\usebox{\formula}\fi}"""
_SAFE_WIDTH, _WHOLE_LINE, _GAP = 70, 168, 6  # estimated characters; the first always fit
_PAGE = 32  # lines of mathematics; a document with more has its equations side by side


def as_text(document: Document) -> str:
    printer, chunks = Text(document.first), [f"{document.title}\n{'=' * len(document.title)}"]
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
    printer, chunks = (
        Latex(document.symbols, document.first),
        [f"# {_escape_markdown(document.title)}"],
    )
    for block in document.blocks:
        if isinstance(block, Display):
            chunks.append(f"$$\n{printer.aligned(block.equations)}\n$$")
        else:
            prose = _sentence(block.parts, _escape_markdown, lambda m: f"${printer.doprint(m)}$")
            chunks.append(f"## {prose}" if isinstance(block, Heading) else prose)
    return "\n\n".join(chunks) + "\n"


def as_latex(document: Document) -> str:
    printer = Latex(document.symbols, document.first)
    chunks = [_PREAMBLE, r"\begin{document}", rf"\section*{{{escape_latex(document.title)}}}"]
    displays = [block for block in document.blocks if isinstance(block, Display)]
    is_long = sum(_height(row) for block in displays for row in _aligned(printer, block)) > _PAGE
    for block in document.blocks:
        if isinstance(block, Display):
            kind, lines = ("gather*", _side_by_side) if is_long else ("align*", _aligned)
            rows = " \\\\\n".join(lines(printer, block))
            chunks[-1] += f"\n\\begin{{{kind}}}\n{rows}\n\\end{{{kind}}}"
            continue
        prose = _sentence(block.parts, escape_latex, lambda m: f"${printer.doprint(m)}$")
        if isinstance(block, Heading):
            chunks.append(rf"\heading{{{prose}}}")
        else:  # a blank line would start a paragraph, and a short one wastes the page
            chunks[-1] += f"\n{prose}"
    return "\n\n".join([*chunks, "\\end{document}\n"])


def _height(row: str) -> float:
    return (1 + row.count("\\\\")) * (2 if re.search(r"\\(frac|sum|int)", row) else 1.2)


def _aligned(printer: Latex, display: Display) -> Iterator[str]:
    for left, right, width in printer.rows(display.equations):
        yield f"{left} &{right}" if width <= _SAFE_WIDTH else rf"{left} &\fit[0.84]{{{right}}}"


def _side_by_side(printer: Latex, display: Display) -> Iterator[str]:
    """As many equations on a line as fit. One that is broken keeps its own alignment."""
    groups: list[list[tuple[str, str, float]]] = []
    for left, right, width in printer.rows(display.equations):
        if left:
            groups.append([])
        elif right.startswith(r"\quad \text"):  # a remark stays beside the last entry
            left, entry, used = groups[-1].pop()
            right, width = f"{entry} {right}", used + width
        groups[-1].append((left, right, width))
    lines: list[tuple[list[str], float]] = []
    for group in groups:
        text = " ".join(group[0][:2])
        if group[1:]:
            rows = r" \\ ".join(f"{left} &{right}" for left, right, _ in group)
            text = rf"\begin{{aligned}} {rows} \end{{aligned}}"
        width = max(width for *_, width in group) + _GAP
        shares = lines and lines[-1][1] + width <= _WHOLE_LINE
        before, used = lines.pop() if shares else ([], 0.0)
        lines.append(([*before, text], used + width))
    for texts, used in lines:
        line = " \\qquad\n".join(texts)
        yield line if used <= _SAFE_WIDTH else rf"\fit{{{line}}}"


def _sentence(
    parts: Sequence[Any], prose: Callable[[str], str], maths: Callable[[Any], str]
) -> str:
    return "".join(prose(part) if isinstance(part, str) else maths(part) for part in parts)


def _escape_markdown(prose: str) -> str:
    return re.sub(r"[\\`*_{}\[\]<>#|$&~]", r"\\\g<0>", re.sub(r"\s+", " ", prose))


FORMATS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
