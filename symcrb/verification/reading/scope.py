"""The names that a claim may use: declared symbols, and a draft's definitions."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import sympy as sp
from sympy.core.function import AppliedUndef

from symcrb.compiler.kernels.binding import by_name
from symcrb.errors import ModelError, SymcrbError
from symcrb.verification.exact_form import (
    Numerals,
    RoundedDecimal,
    entry_symbol,
    read_number,
    standard,
)
from symcrb.verification.reading.functions import CONSTANTS, FUNCTIONS
from symcrb.verification.reading.grammar import parse
from symcrb.verification.reading.labels import without_labels
from symcrb.verification.reading.latex import key_of
from symcrb.verification.reading.reader import ClaimReader, RelationChain, UnknownNameError
from symcrb.verification.reading.tokens import require_short, tokens_of
from symcrb.verification.size_limits import require_modest_size, substituted

T = TypeVar("T")
_SIGNATURE = re.compile(r"\s*(.+?)\s*(?:\((.+)\))?\s*", re.DOTALL)
_IN_PROGRESS = object()


class Namespace:
    """A name in `ranges` that is otherwise unknown declares a real symbol."""

    def __init__(
        self,
        symbols: Iterable[sp.Symbol],
        ranged: Iterable[Any],
        definitions: Mapping[Any, Any],
        arrays: Iterable[sp.IndexedBase] = (),
        number: Numerals = read_number,
    ) -> None:
        self.number = number
        self._arrays = {array.label: array for array in arrays}
        self._symbols = by_name(s for s in set(symbols) if not isinstance(s, RoundedDecimal))
        self._definitions: dict[str, tuple[list[str], Any]] = {}
        self._defined: dict[str, Any] = {}
        self._spellings: dict[str, set[str]] = {}
        for name in self._symbols:
            self._spellings.setdefault(key_of(name), set()).add(name)
        for head, body in definitions.items():
            self._define(head, body)
        self._only_ranged = {n for n in ranged if isinstance(n, str) and not self.is_declared(n)}
        for name in self._only_ranged:
            self._symbols[name] = sp.Symbol(name, real=True)
            self._spellings.setdefault(key_of(name), set()).add(name)

    def _define(self, head: Any, body: Any) -> None:
        signature = _SIGNATURE.fullmatch(str(head))
        if not signature or (key_of(signature[1]) == "pi" and "pi" not in self._symbols):
            raise ModelError(f"{head!r} cannot name a definition: pick a name such as p or pi_1")
        name = self._spelling(signature[1]) if self.is_declared(signature[1]) else signature[1]
        if name in self._definitions:
            raise ModelError(f"{name} is defined twice")
        self._definitions[name] = (signature[2].split(",") if signature[2] else []), body
        self._spellings.setdefault(key_of(name), set()).add(name)

    def is_declared(self, name: str) -> bool:
        return key_of(name) in self._spellings

    def is_array(self, name: str) -> bool:
        return self.is_declared(name) and self._symbols.get(self._spelling(name)) in self._arrays

    def array(self, name: str) -> sp.IndexedBase:
        """A symbol is an array once it has an index."""
        if not isinstance(label := self.meaning(name), sp.Symbol):
            raise ModelError(f"{name} is not an array, so it takes no index")
        return self._arrays.setdefault(label, sp.IndexedBase(label))

    def symbol(self, key: Any) -> sp.Symbol:
        """The symbol that a key of `ranges` stands for."""
        if isinstance(key, sp.Indexed):  # one entry, or all of them
            key = entry_symbol(key) if all(i.is_Integer for i in key.indices) else key.base
        name = self._spelling(getattr(key, "name", str(key)))
        if name in self._definitions:
            raise ModelError(
                f"{name} is a definition, so has no range: put a condition in `assume`"
            )
        if name in self._only_ranged:
            raise ModelError(
                f"`ranges` names {name}, which the claim does not hold{self._hint(name)}"
            )
        return self._symbols[name]

    def meaning(self, name: str) -> Any:
        if not self.is_declared(name) and key_of(name) in CONSTANTS:
            return CONSTANTS[key_of(name)]
        name = self._spelling(name)
        self._only_ranged.discard(name)
        return self._definition(name) if name in self._definitions else self._symbols[name]

    def value(self, given: Any, what: str) -> Any:
        """Text or an object, with the definitions written out."""
        if isinstance(given, str):
            return self._read(given, ClaimReader(self).read)
        if isinstance(given, sp.Lambda):
            return sp.Lambda(
                given.variables, self._expanded(standard(given.expr, what, self.number))
            )
        return self._expanded(standard(given, what, self.number))

    def chains(self, text: str, labelled: bool) -> list[RelationChain]:
        """If `labelled`, it may open with a name for the result, as in `J = ...`."""

        def chains(tree: Any) -> list[RelationChain]:
            parts = tree.children if tree.data == "both" else [tree]
            found = [ClaimReader(self).chain(part) for part in parts]
            require_modest_size(sp.Tuple(*(m for chain in found for m in chain.members)))
            return found

        require_short(text)
        bare = without_labels(text, self.is_declared)
        try:
            return self._read(bare if labelled else text, chains)
        except ModelError as reason:
            if labelled or bare == text:
                raise
            advice = "If the left side only names a quantity, give that quantity as the truth"
            reason.args = (f"{reason}. {advice}",)
            raise

    def _read(self, text: str, read: Callable[[Any], T]) -> T:
        tree = parse(tokens_of(text, self.is_declared))
        try:
            return read(tree)
        except SymcrbError:
            raise
        except (TypeError, ValueError, AttributeError, ArithmeticError) as reason:
            raise ModelError(f"cannot make sense of {text[:60]!r}: {reason}") from None

    def _expanded(self, value: Any) -> Any:
        for call in value.atoms(AppliedUndef):
            if isinstance(meaning := self._definition(call.name), sp.Lambda):
                value = value.replace(call.func, meaning)
        defined = [s for s in value.free_symbols if getattr(s, "name", "") in self._definitions]
        value = substituted(value, {symbol: self._definition(symbol.name) for symbol in defined})
        require_modest_size(value)
        return value

    def _definition(self, name: str) -> Any:
        if name in self._definitions and name not in self._defined:
            self._defined[name] = _IN_PROGRESS
            self._defined[name] = self._body(name, *self._definitions[name])
            require_modest_size(self._defined[name])
        if self._defined.get(name) is _IN_PROGRESS:
            raise ModelError(f"the definition of {name} leads back to {name}")
        return self._defined.get(name)

    def _body(self, name: str, parameters: list[str], body: Any) -> Any:
        if not parameters:
            return self.value(body, f"the definition of {name}")
        variables = {key_of(p): sp.Dummy(key_of(p), real=True) for p in parameters}
        if isinstance(body, str):
            body = self._read(body, ClaimReader(self, variables).read)
        else:
            body = self.value(body, f"the definition of {name}")
            body = substituted(
                body, {s: variables.get(key_of(s.name), s) for s in body.free_symbols}
            )
        return sp.Lambda(tuple(variables.values()), body)

    def _spelling(self, name: str) -> str:
        spellings = self._spellings.get(key_of(name), set())
        if not spellings:
            raise UnknownNameError(
                f"the name {name} is not known{self._hint(name)}. "
                "Give a new name a definition, or a range to make it a symbol",
                name,
            )
        if len(spellings) > 1 and name not in spellings:
            raise ModelError(f"{name} could be any of {', '.join(sorted(spellings))}")
        return name if name in spellings else next(iter(spellings))

    def _hint(self, name: str) -> str:
        known = sorted({*self._symbols, *self._definitions} - {name})
        if close := difflib.get_close_matches(key_of(name), [*known, *FUNCTIONS], 1, 0.7):
            return f" (did you mean {close[0]}?)"
        return f" (the names are {', '.join(known[:20])})" if known else ""
