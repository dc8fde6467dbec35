"""Users' names and numbers as they are printed. A name is only ever text, never a command."""

import re
import unicodedata
from functools import lru_cache

import sympy as sp

_SMALL = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_CAPITAL = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_GREEK = {
    unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}"): name
    for case, names in (("SMALL", _SMALL), ("CAPITAL", _CAPITAL))
    for name in names.split()
}
_COMMANDS = {*_GREEK.values(), "varepsilon", "vartheta", "varphi", "varrho", "ell"}
_LONGEST_FRACTION = 8  # characters
_ACCENTS = "hat|bar|tilde|dot"
_FONTS = "mathbf|mathrm|mathcal|mathit|boldsymbol"
_PARTS = re.compile(r"(?P<base>[^_^]+?)(?P<digits>\d*)(?:_(?P<sub>[^^]+))?(?:\^(?P<sup>[^_^]+))?")
_IN_MATH = {
    **{char: f"\\{char}" for char in "%&#$_{} "},
    **{char: f"{{{char}}}" for char in "+-=<>,.:;!?()[]/@"},
    "\\": r"{\backslash}",
    "|": r"{\vert}",
    "*": r"{\ast}",
    "~": r"{\sim}",
    "^": r"{\wedge}",
    "'": r"{\prime}",
}


def stem(name: str) -> str:
    """The letter that a reader sees in it: alpha, for `alpha_1`, `\\alpha` and `α2`."""
    plain = re.sub(rf"\\({_FONTS})", "", _normal(name))
    plain = "".join(_GREEK.get(char, char) for char in plain)
    if accented := re.match(rf"\\({_ACCENTS})\W*([A-Za-z]+)", plain):
        return accented[2] + accented[1]
    letters = re.search("[A-Za-z]+", plain)
    return letters[0].replace("lamda", "lambda") if letters else name


@lru_cache(maxsize=4096)
def latex_name(name: str) -> str:
    """As mathematics if it is a letter or a word with accents and indices; else as it was typed."""
    parts = _PARTS.fullmatch(_normal(name).removesuffix("'"))
    if name == "pi" or not parts or parts["base"][0].isdigit():
        return literal(name)
    base = _piece(parts["base"])
    below, above = (
        [_piece(index) for index in re.split("[_,]", _unbraced(text))] if text else []
        for text in (parts["sub"], parts["sup"])
    )
    below = [parts["digits"], *below] if parts["digits"] else below
    if not all((base, *below, *above)):
        return literal(name)
    above += [r"\prime"] * name.endswith("'")
    scripts = (f"{mark}{{{','.join(s)}}}" for mark, s in (("_", below), ("^", above)) if s)
    return base + "".join(scripts)


def literal(name: str) -> str:
    """Character by character, underlined so that it reads as one symbol."""
    return rf"\underline{{\mathtt{{{''.join(map(_character, name))}}}}}"


def escape_latex(prose: str) -> str:
    """For a paragraph. Words too long for a line may break."""

    def character(char: str) -> str:
        plain = char.isascii() and (char.isalnum() or char in ".,:;()[]'-+=/?!")
        return char if plain else f"${_character(char)}$"

    def word(text: str) -> str:
        joint = r"\allowbreak{}" if len(text) > 20 else ""
        return joint.join(map(character, text))

    return re.sub(r"\S+", lambda found: word(found[0]), re.sub(r"\s+", " ", prose))


def decimal(number: sp.Float) -> str:
    """The shortest decimal that gives the same double, which is how it was typed."""
    return repr(float(number)) if number == 0 or 1e-300 < abs(number) < 1e300 else str(number.n(17))


def with_decimals(expr: sp.Basic) -> sp.Basic:
    """0.000100001 for 100001/1000000000, as it was typed. Plainer fractions stay."""
    long = (n for n in expr.atoms(sp.Rational) if _LONGEST_FRACTION < len(str(abs(n))) < 300)
    texts = {number: repr(float(number)) for number in long}
    exact = (n for n, text in texts.items() if sp.Rational(text) == n and len(text) < len(str(n)))
    return expr.xreplace({number: sp.Float(texts[number]) for number in exact})


def _normal(name: str) -> str:
    """Subscript digits become digits; a superscript must not, as it would then be an index."""
    return name if re.search("[²³¹⁰-ⁿ]", name) else unicodedata.normalize("NFKC", name)


def _unbraced(text: str) -> str:
    return text[1:-1] if text.startswith("{") and text.endswith("}") else text


def _piece(text: str) -> str:
    """A letter, a word or a number, with any accents. Empty if it is none of them."""
    text = _GREEK.get(text, text).replace("lamda", "lambda")
    if text.removeprefix("\\") in _COMMANDS:
        return "\\" + text.removeprefix("\\")
    if found := re.fullmatch(rf"\\({_ACCENTS}|{_FONTS})(\{{.+\}}|\\\w+| \w)", text):
        inner = _piece(_unbraced(found[2]).strip())
        return inner and rf"\{found[1]}{{{inner}}}"
    found = re.fullmatch(f"(.+)({_ACCENTS})", text)
    if found and (inner := _piece(found[1])) and not inner.startswith(r"\mathrm"):
        return rf"\{found[2]}{{{inner}}}"
    if not (text.isascii() and text.isalnum()):
        return ""
    return text if len(text) == 1 or text.isdigit() else rf"\mathrm{{{text}}}"


def _character(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    if char in _GREEK:
        return f"{{\\{_GREEK[char]}}}"
    return _IN_MATH.get(char, rf"\langle\mathrm{{U{ord(char):04X}}}\rangle ")
