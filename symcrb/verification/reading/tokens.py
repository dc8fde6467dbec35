"""Cut a claim into the grammar's tokens. The declared names decide where a name ends."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lark import Token

from symcrb.errors import LimitError, ModelError
from symcrb.verification.reading.derivatives import with_derivatives_as_calls
from symcrb.verification.reading.functions import WITH_SUBSCRIPT, is_built_in
from symcrb.verification.reading.latex import ACCENTS, FONTS, is_latex, key_of, without_layout

MOST_CHARACTERS = 20_000
MOST_NESTING = 40

_SPELLINGS = {
    "==": r"= == \equiv \triangleq \coloneqq :=",
    "!=": r"!= \ne \neq",
    "<": r"< \lt \prec",
    ">": r"> \gt \succ",
    "<=": r"<= \le \leq \leqslant \preceq",
    ">=": r">= \ge \geq \geqslant \succeq",
}
RELATIONS = {text: relation for relation, texts in _SPELLINGS.items() for text in texts.split()}
_KINDS = {
    "RELATION": " ".join(RELATIONS),
    "SIGN": "+ -",
    "TIMES": r"* / \cdot \times",
    "_POWER": "^ **",
    "POSTFIX": "! '",
    "_AND": r"& and \land \wedge",
    "_OR": r"or \lor \vee",
    "_COMMA": ",",
    "_SEMICOLON": ";",
    "_SUB": "_",
    "_FRAC": r"\frac",
    "_BINOM": r"\binom",
    "_SQRT": r"\sqrt",
    "_INTEGRAL": r"\int",
    "_OPEN": "(",
    "_CLOSE": ")",
    "_OPEN_SQUARE": "[",
    "_CLOSE_SQUARE": "]",
    "_OPEN_BRACE": "{",
    "_CLOSE_BRACE": "}",
    "OPEN_FENCE": r"\lvert \lfloor \lceil",
    "CLOSE_FENCE": r"\rvert \rfloor \rceil",
    "BAR": r"| \vert",
}
_KIND_OF = {text: kind for kind, texts in _KINDS.items() for text in texts.split()}
_LOOKALIKES = {"−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "²": "^2 ", "³": "^3 "}
_LOOKALIKES |= {"′": "'", "’": "'", "″": "''"}
_DOTTED = re.compile(r"\b(lower|log|norm)\.(tail|p|cdf|pdf|sf|ppf)\b")  # as R and SciPy spell them
_NUMERAL = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SYMBOL = re.compile(r"\*\*|[<>=!:]=|\\[A-Za-z]+|(?:and|or)\b|.", re.DOTALL)
_WORD = re.compile(r"[^\W\d_]\w*")
_BRACED = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_DRESSED = rf"\\(?:{FONTS}|{ACCENTS})(?![A-Za-z])\s*(?:{_BRACED}|\\[A-Za-z]+|\w)"
_BASE = re.compile(rf"{_DRESSED}|\\[A-Za-z]+|[A-Za-z]+[0-9]*|[^\W\d_]")
_SUBSCRIPT = re.compile(rf"\s*_\s*(?:{_BRACED}|{_DRESSED}|\\[A-Za-z]+|[0-9]+|\w)")
_DIFFERENTIAL = re.compile(
    r"(?:d|\\(?:mathrm|text|rm)\{d\})\s*(\\[A-Za-z]+|[A-Za-z])(_\w|_\{\w+\})?"
)
_ENDS_OPERAND = ("NAME", "NUMBER", "POSTFIX", "_CLOSE", "CLOSE_FENCE", "DIFFERENTIAL")
_STARTS_OPERAND = ("NAME", "NUMBER", "_OPEN", "_FRAC", "_SQRT", "_BINOM")


def require_short(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise LimitError(f"a claim may have at most {MOST_CHARACTERS:,} characters")


def tokens_of(text: str, is_declared: Callable[[str], bool]) -> list[Token]:
    require_short(text)
    if found := re.search(r"[\x00-\x08\x0b\x0c]|\r(?!\n)|\t(?=heta|au|imes|ext)", text):
        raise ModelError(
            f"the claim holds the control character {found[0]!r}, as Python makes of \\f or \\t: "
            "put LaTeX in a raw string, r'...'"
        )
    latex = is_latex(text)
    text = text.translate(str.maketrans(_LOOKALIKES))
    text = (without_layout(text) if latex else text).strip().rstrip(".,;")
    text = with_derivatives_as_calls(_DOTTED.sub(r"\1\2", text), latex, is_declared)
    return _with_bars_paired(list(_scan(text, latex, is_declared)))


def _scan(text: str, latex: bool, is_declared: Callable[[str], bool]) -> Iterator[Token]:
    at, integrals = 0, 0
    while at < len(text):
        if text[at].isspace():
            at += 1
            continue
        symbol = _SYMBOL.match(text, at)
        assert symbol is not None
        if numeral := _NUMERAL.match(text, at):
            kind, piece = "NUMBER", numeral[0]
            if latex and len(piece) > 1 and text[:at].rstrip().endswith("^"):
                raise ModelError(f"^{piece} is ambiguous in LaTeX: write ^{{{piece}}}")
            if latex and "e" in piece and text[numeral.end() :].startswith("^"):
                raise ModelError(f"{piece}^ is ambiguous: put a space or \\cdot before e")
        elif symbol[0] in _KIND_OF:
            kind, piece = _KIND_OF[symbol[0]], symbol[0]
        elif integrals and (differential := _DIFFERENTIAL.match(text, at)):
            integrals, at = integrals - 1, differential.end()
            yield Token("DIFFERENTIAL", differential[1] + (differential[2] or ""))
            continue
        elif name := (_latex_name if latex else _plain_name)(text, at, is_declared):
            kind, piece = "NAME", name
        else:
            raise ModelError(f"cannot read {text[at : at + 20]!r} in the claim")
        integrals, at = integrals + (kind == "_INTEGRAL"), at + len(piece)
        yield Token(kind, piece)


def _plain_name(text: str, at: int, is_declared: Callable[[str], bool]) -> str:
    word = found[0] if (found := _WORD.match(text, at)) else ""
    base = word.partition("_")[0]
    return base if base in WITH_SUBSCRIPT and not is_declared(word) else word


def _latex_name(text: str, at: int, is_declared: Callable[[str], bool]) -> str:
    if not (found := _BASE.match(text, at)):
        return ""
    base, index = found[0], _SUBSCRIPT.match(text, found.end())
    whole = base + (index[0] if index else "")
    if len(base) > 1 and base.isascii() and base.isalnum():
        letters = [*base[:-1], whole[len(base) - 1 :]]
        is_product = all(is_declared(letter) or letter == "e" for letter in letters)
        is_word = is_declared(whole) or is_built_in(base)
        if is_word and is_product:
            raise ModelError(
                f"{base} could be one name or a product: write \\mathrm{{{base}}}, or *"
            )
        if not is_word and (is_product or len(base) == 2):
            return base[0]
    return base if key_of(base) in WITH_SUBSCRIPT and not is_declared(whole) else whole


@dataclass
class _Level:
    """What lies inside one pair of brackets."""

    by_bar: bool = False
    operand_after_bar: bool = False


def _with_bars_paired(tokens: list[Token]) -> list[Token]:
    """A bar closes if it can. In |a|b|c| it could open too, which is refused."""
    levels, run = [_Level()], 0
    for at, token in enumerate(tokens):
        if token.type == "BAR":
            after_operand = at > 0 and tokens[at - 1].type.startswith(_ENDS_OPERAND)
            closes = after_operand and levels[-1].by_bar
            if after_operand and not closes and levels[-1].operand_after_bar:
                raise ModelError(
                    "the bars could pair in two ways: write abs(...) or \\left|...\\right|"
                )
            tokens[at] = Token(_KIND_OF[bar := r"\rvert" if closes else r"\lvert"], bar)
        if "OPEN" in tokens[at].type or token.type == "_INTEGRAL":
            levels.append(_Level(by_bar=token.type == "BAR"))
        elif ("CLOSE" in tokens[at].type or token.type == "DIFFERENTIAL") and len(levels) > 1:
            following = tokens[at + 1].type if at + 1 < len(tokens) else ""
            if levels.pop().by_bar and following.startswith(_STARTS_OPERAND):
                levels[-1].operand_after_bar = True
        run = run + 1 if token.type in ("SIGN", "_SQRT", "_FRAC", "_BINOM") else 0
        if len(levels) + run > MOST_NESTING + 1:
            raise LimitError(f"a claim may be nested at most {MOST_NESTING} deep")
    return tokens
