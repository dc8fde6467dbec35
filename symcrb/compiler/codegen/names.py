"""Users' names are text. Here they become identifiers, or quotations that no comment can end."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import chain, count

_LONGEST = 48  # MATLAB keeps 63 characters, and suffixes need room


def identifier(text: str) -> str:
    """ASCII letters, digits and single underscores, starting with a letter."""
    spelled = "".join(map(_spelled, unicodedata.normalize("NFKD", text)))
    word = "_".join(re.findall(r"[A-Za-z0-9]+", spelled))[:_LONGEST].rstrip("_")
    return word if word[:1].isalpha() else f"x{word}"


def _spelled(character: str) -> str:
    greek = re.fullmatch(r"GREEK (\w+) LETTER (\w+)", unicodedata.name(character, ""))
    if greek is None:
        return {"'": "_prime"}.get(character, character)
    letter = greek[2].lower().replace("lamda", "lambda")
    return letter.capitalize() if greek[1] == "CAPITAL" else letter


def quoted(text: str) -> str:
    """In ASCII, on one line, and with no C comment mark or trigraph."""
    return json.dumps(text).replace("*", r"\u002a").replace("?", r"\u003f")


class Identifiers:
    """Hands out distinct identifiers."""

    def __init__(self, is_reserved: Callable[[str], bool]) -> None:
        self.is_reserved, self.taken = is_reserved, set[str]()
        self._numbers = count(1)

    def name(self, wish: str = "") -> str:
        if wish:
            word = identifier(wish)
            choices = chain([word, f"{word}_"], (f"x_{word}_{k}" for k in count(2)))
            if not self.is_reserved(word) and not self.is_reserved(f"{word}_2"):
                choices = chain([word], (f"{word}_{k}" for k in count(2)))
        else:
            choices = chain(f"t{k}" for k in self._numbers)
        found = next(c for c in choices if c not in self.taken and not self.is_reserved(c))
        self.taken.add(found)
        return found

    def names(self, wishes: Sequence[str]) -> list[str]:
        """A wish that is valid as it stands comes before one that only looks like it."""
        order = sorted(range(len(wishes)), key=lambda i: identifier(wishes[i]) != wishes[i])
        found = {i: self.name(wishes[i] or "x") for i in order}
        return [found[i] for i in range(len(wishes))]
