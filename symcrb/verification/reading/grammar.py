"""The one grammar, for plain text and LaTeX alike.

It only finds the structure. Whether `f (x)` in a row is a call or a product depends on what `f`
is, which the reader knows.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedToken
from lark.lexer import Lexer

from symcrb.errors import ModelError

_GRAMMAR = """
?either: both (_OR both)*
?both: chain (_AND chain)*
?chain: sum (RELATION sum)*
?sum: product (SIGN product)*
?product: signed (TIMES signed)*
?signed: SIGN signed | row
row: factor+
factor: atom (power | index | POSTFIX)*
power: _POWER SIGN? atom
index: _SUB atom
?atom: NUMBER -> number
     | NAME -> name
     | _OPEN items _CLOSE -> round
     | _OPEN_SQUARE items (_SEMICOLON items)* _CLOSE_SQUARE -> square
     | _OPEN_BRACE either _CLOSE_BRACE -> braces
     | OPEN_FENCE sum CLOSE_FENCE -> fenced
     | _FRAC atom atom -> fraction
     | _BINOM atom atom -> binomial
     | _SQRT atom -> root
     | _INTEGRAL index power sum DIFFERENTIAL -> integral
items: either (_COMMA either)*

%declare NUMBER NAME RELATION SIGN TIMES POSTFIX OPEN_FENCE CLOSE_FENCE DIFFERENTIAL
%declare _OR _AND _POWER _SUB _COMMA _SEMICOLON _FRAC _BINOM _SQRT _INTEGRAL
%declare _OPEN _CLOSE _OPEN_SQUARE _CLOSE_SQUARE _OPEN_BRACE _CLOSE_BRACE
"""


class _PreparedTokens(Lexer):
    """The tokens are made beforehand."""

    def __init__(self, configuration: Any) -> None:
        pass

    def lex(self, tokens: Any) -> Iterator[Token]:  # type: ignore[override]
        return iter(tokens)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="either", parser="lalr", lexer=_PreparedTokens)


def parse(tokens: list[Token]) -> Tree:
    parser = _parser().parse_interactive()
    for at, token in enumerate(tokens):
        try:
            parser.feed_token(token)
        except UnexpectedToken:
            before = " ".join(tokens[max(at - 6, 0) : at])
            place = f"after {before!r}" if before else "at the start"
            raise ModelError(
                f"cannot read the claim: {str(token)!r} is out of place {place}"
            ) from None
    try:
        return parser.feed_eof()
    except UnexpectedToken:
        raise ModelError("the claim stops short: is a bracket or a term missing?") from None
