r"""The left side of a pasted formula that only names it, as in `\mathbb{E}[Z \mid Z > c] = ...`."""

import re
from collections.abc import Callable

from symcrb.verification.reading.functions import CONSTANTS, is_built_in
from symcrb.verification.reading.latex import ACCENTS, FONTS, is_latex, key_of, without_layout

_MOMENTS = {"E", "P", "Pr", "Prob", "V", "Var", "var", "Cov", "cov"}
_EQUALS = re.compile(r":=|(?<![<>!])==?|\\(?:triangleq|equiv|coloneqq)(?![A-Za-z])")
_INNERMOST = re.compile(r"\([^()\[\]{}]*\)|\[[^()\[\]{}]*\]|\{[^()\[\]{}]*\}")
_NAME = rf"(?:\\(?:{FONTS}|{ACCENTS}|mathbb)(?![A-Za-z])\s*\{{?)*\s*\\?[^\W\d_][^\W_]*\s*\}}*"
_SCRIPT = r"\s*[_^]\s*(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\?[^\W_]+|\*)"
_HEAD = re.compile(rf"({_NAME})((?:{_SCRIPT})*)\s*")
_ENTRY = re.compile(r"\[(.*)\]\s*_\s*(?:\{[^{}]*\}|\w+)", re.DOTALL)


def without_labels(text: str, is_declared: Callable[[str], bool]) -> str:
    """Several may stand in a row, as in `J = E[s^2] = ...`."""
    bare = rest = without_layout(text) if is_latex(text) else text
    while (sign := _first_equals(rest)) and _is_label(rest[: sign.start()].strip(), is_declared):
        rest = rest[sign.end() :]
    return text if rest == bare else "$" * is_latex(text) + rest  # still to be read as LaTeX


def _first_equals(text: str) -> re.Match[str] | None:
    depth = 0
    for found in re.finditer(rf"[(\[{{]|[)\]}}]|{_EQUALS.pattern}", text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if not depth and _EQUALS.fullmatch(found[0]):
            return found
    return None


def _is_label(side: str, is_declared: Callable[[str], bool]) -> bool:
    """It holds an expectation or a probability, or is a new name with its scripts and arguments."""
    for head in _HEAD.finditer(side):
        name, is_applied = head[1].replace(r"\mathbb", ""), side[head.end() :][:1] in ("(", "[")
        is_free = name != head[1] or not (is_declared(name) or is_declared(name + head[2]))
        if key_of(name) in _MOMENTS and is_applied and is_free:
            return True
    if entry := _ENTRY.fullmatch(side):
        return _is_label(entry[1].strip(), is_declared)
    if not (first := _HEAD.match(side)):
        return False
    name, arguments = first[1], side[first.end() :]
    subscripted = name + first[2].partition("^")[0]
    if is_declared(subscripted) or (is_declared(name) and not arguments):
        return False
    if key_of(name) in CONSTANTS.keys() - {"pi"} and not arguments:
        return False
    if arguments and (is_declared(name) or is_built_in(name)):
        return False
    while _INNERMOST.search(arguments):
        arguments = _INNERMOST.sub("\0", arguments)
    return arguments in ("", "\0")
