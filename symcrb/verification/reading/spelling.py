r"""One key for the many spellings of a name: `theta1`, `theta_1`, `\theta_{1}` and `θ₁`."""

import re
import unicodedata

FONTS = "mathrm|mathbf|mathit|mathsf|mathcal|boldsymbol|bm|operatorname|textrm|text|rm"
ACCENTS = "widehat|hat|overline|bar|widetilde|tilde|dot"
_PLAIN_ACCENTS = {"widehat": "hat", "overline": "bar", "widetilde": "tilde"}
_ARGUMENT = r"(?:\s*\{\s*([^{}]*?)\s*\}|\s*(\\[A-Za-z]+)|\s+(\w))"


def key_of(name: str) -> str:
    name = "".join(map(_spelled_out, unicodedata.normalize("NFKC", name)))
    name = re.sub(rf"\\(?:{FONTS})(?![A-Za-z]){_ARGUMENT}", _argument, name)
    name = re.sub(rf"\\({ACCENTS})(?![A-Za-z]){_ARGUMENT}", _accented, name)
    name = re.sub(r"(?<=\d)[_,]\s*(?=\d)", ".", name)  # so that a_1_12 is not a_11_2
    return re.sub(r"[\\{}_,\s]", "", name).replace("lamda", "lambda")


def _spelled_out(character: str) -> str:
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, ""))
    if not greek:
        return character
    return greek[2].lower() if greek[1] == "SMALL" else greek[2].capitalize()


def _argument(found: re.Match[str]) -> str:
    return next(group for group in found.groups()[-3:] if group is not None)


def _accented(found: re.Match[str]) -> str:
    return _argument(found) + _PLAIN_ACCENTS.get(found[1], found[1])
