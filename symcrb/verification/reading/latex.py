"""Strip LaTeX of what only sets its look: spacing, fonts, accents and environments."""

import re
import unicodedata
from typing import Any

from sympy.core.alphabets import greeks

from symcrb.errors import ModelError

_END = r"(?![A-Za-z])"
_SIZES = rf"\\(?:left|right|[bB]igg?[lrm]?){_END}"
_SCRIPT = r"(?:\{[^{}]*\}|\\[A-Za-z]+|\w)"


def _primes(found: re.Match[str]) -> str:
    return "'" * found[0].count("prime")


_REWRITES: list[tuple[str, Any]] = [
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
    (rf"\^\s*(?:\\prime{_END}|\{{(?:\s*\\prime)+\s*\}})", _primes),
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
FONTS = "mathrm|mathbf|mathit|mathsf|mathcal|boldsymbol|bm|operatorname|textrm|text|rm"
ACCENTS = "widehat|hat|overline|bar|widetilde|tilde|dot"
_PLAIN_ACCENTS = {"widehat": "hat", "overline": "bar", "widetilde": "tilde"}
_ARGUMENT = r"(?:\s*\{\s*([^{}]*?)\s*\}|\s*(\\[A-Za-z]+)|\s+(\w))"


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


def key_of(name: str) -> str:
    r"""One key for the many spellings of a name: `theta1`, `theta_1`, `\theta_{1}` and `θ₁`."""
    name = "".join(map(_spelled_out, unicodedata.normalize("NFKC", name)))
    name = re.sub(rf"\\(?:{FONTS}){_END}{_ARGUMENT}", _argument, name)
    name = re.sub(rf"\\({ACCENTS}){_END}{_ARGUMENT}", _accented, name)
    name = re.sub(r"(?<=\d)[_,]\s*(?=\d)", ".", name)  # so that a_1_12 is not a_11_2
    return re.sub(r"[\\{}_,\s]", "", name).replace("lamda", "lambda")


def plain_letter(name: str) -> str:
    r"""`theta_1` for `\theta_{1}`. It is empty for a word, which may be a slip or a product."""
    base, _, subscript = name.partition("_")
    letter = re.sub(rf"(?:{ACCENTS}|\d+)$", "", key_of(base))
    is_letter = len(letter) == 1 or letter.lower().removeprefix("var") in greeks
    return "_".join(filter(None, map(key_of, (base, subscript)))) if is_letter else ""


def _spelled_out(character: str) -> str:
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if not greek:
        return character
    return greek[2].lower() if greek[1] == "SMALL" else greek[2].capitalize()


def _argument(found: re.Match[str]) -> str:
    return next(group for group in found.groups()[-3:] if group is not None)


def _accented(found: re.Match[str]) -> str:
    return _argument(found) + _PLAIN_ACCENTS.get(found[1], found[1])
