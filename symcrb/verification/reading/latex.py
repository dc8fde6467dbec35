"""Strip LaTeX of its layout, and write its environments in brackets."""

import re

from symcrb.errors import ModelError

_END = r"(?![A-Za-z])"
_SIZES = rf"\\(?:left|right|[bB]igg?[lrm]?){_END}"
_SCRIPT = r"(?:\{[^{}]*\}|\\[A-Za-z]+|\w)"
_REWRITES = [
    (r"\\\\(?:\[[\d.]+[a-z]{2}\])?", "\x01"),  # a line break, before `\\ ` can pass for a space
    (r"(?m)%.*$", ""),
    (
        rf"\\(?:label|tag)\{{[^{{}}]*\}}|\\(?:nonumber|notag|limits|(?:display|text)style){_END}",
        " ",
    ),
    (r"\\(?:begin|end)\{(?:equation|align|aligned|split|multline|eqnarray|gather)\*?\}", " "),
    (rf"\$|\\[\[\]()]|\\[,;:! ]|~|\\q?quad{_END}", " "),
    (r"\\(?:left|[bB]igg?l)\s*\|", r"\\lvert "),
    (r"\\(?:right|[bB]igg?r)\s*\|", r"\\rvert "),
    (rf"{_SIZES}\s*\.?", " "),
    (r"\\\{", "("),
    (r"\\\}", ")"),
    (rf"\\[dtc]frac{_END}", r"\\frac"),
    (r"\\(frac|binom)\s*(\d)\s*(\d)", r"\\\1{\2}{\3}"),
    (r"\\(frac|sqrt)\s*(\d)", r"\\\1{\2}"),
    (r"\\text\{\s*(?:if|for|when)\s*\}", " "),
    (r"\\text\{\s*(?:otherwise|else)[\s.,]*\}", r"\\True "),
    (r"\\text\{\s*(and|or)\s*\}", r"\\l\1 "),
    (rf"(\^\s*{_SCRIPT})\s*(_\s*{_SCRIPT})", r"\2\1"),  # the subscript belongs to the name
]
_INNERMOST = re.compile(r"\\begin\{(\w+)\}((?:(?!\\begin\{).)*?)\\end\{\1\}", re.DOTALL)
_MATRICES = ("matrix", "bmatrix", "pmatrix", "smallmatrix", "array")
_CONTINUES = re.compile(r"[\s&{}]*(?:$|[-+=<>]|\\(?:le|ge|times|cdot|succ|prec)(?!ft))")


def is_latex(text: str) -> bool:
    return bool(re.search(r"[\\{$]", text))


def without_layout(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    while found := _INNERMOST.search(text):
        text = text[: found.start()] + _environment(found[1], found[2]) + text[found.end() :]
    if not all(map(_CONTINUES.match, text.split("\x01")[1:])):
        raise ModelError(
            "a new line must start with a sign or a relation: give one chain at a time"
        )
    return re.sub(r"[\x01&]|\{\s*\}", " ", text)


def _environment(name: str, body: str) -> str:
    if name == "array":
        body = re.sub(r"^\s*\{[lcr| ]*\}", "", body)
    rows = [[cell.strip(" \n,.") for cell in row.split("&")] for row in body.split("\x01")]
    listed = [",".join(row) for row in rows if any(row)]
    if name in _MATRICES:
        return "[[" + "],[".join(listed) + "]]"
    if name in ("cases", "dcases"):
        return r" \Piecewise((" + "),(".join(listed) + "))"
    raise ModelError(f"the environment {name} is not understood")
