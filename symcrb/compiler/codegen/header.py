"""The text at the top of a generated file: its use, its formula and its accuracy."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from inspect import getdoc
from typing import Any

import sympy as sp
from sympy.printing.str import StrPrinter

from symcrb.compiler.codegen.arguments import Argument
from symcrb.compiler.codegen.languages.language import MARK, Language
from symcrb.compiler.codegen.names import Identifiers, identifier, quoted
from symcrb.compiler.codegen.request import SMALL_LOG, SMALLEST, TOLERANCE, distinct_parts
from symcrb.compiler.kernels.arrays import symbols_of
from symcrb.compiler.kernels.binding import conditions
from symcrb.special import InverseTrace, Primitive

_WIDTH = 96
_MOST_FORMULA_LINES = 150


def header(language: Language, description: str) -> list[str]:
    call, notes = language.usage()
    lines = [MARK, "", *_filled(call, "    ", "        "), ""]
    if description:
        lines += [*_filled(quoted(description)[1:-1]), ""]
    lines += [*_filled(notes), "", "Arguments (outside these domains, every output is NaN)"]
    request = language.request
    names = dict(
        zip([*request.args, *request.lengths], language.args + language.lengths, strict=True)
    )
    for name, argument in zip(language.args, request.arguments, strict=True):
        lines.append(_entry(name, _kind(argument, names), argument.symbol.name))
    if request.lengths:
        lines += ["", "Read from the lengths of the arrays"]
        lines += [_entry(names[s], " ".join(conditions(s)), s.name) for s in request.lengths]
    if not request.is_plain:
        lines += ["", *_filled(language.array_note)]
    if any(argument.axes for argument in request.arguments):
        lines += _filled("In the formula below, the entries of an argument are counted from 0.")
    lines += ["", "Outputs"]
    for name, output in zip(language.outputs, language.request.outputs, strict=True):
        lines.append(_entry(name, " x ".join(map(str, output.shape)) or "scalar", output.name))
    return [*lines, "", "Formula", *_formula(language, names), "", *_accuracy(language)]


def _filled(text: str, first: str = "", rest: str | None = None) -> list[str]:
    indents: Any = {"initial_indent": first, "subsequent_indent": first if rest is None else rest}
    return textwrap.wrap(text, _WIDTH, break_on_hyphens=False, break_long_words=False, **indents)


def _kind(argument: Argument, names: dict[sp.Basic, str]) -> str:
    words = "complex" if argument.is_complex else " ".join(conditions(argument.symbol))
    printer = _FormulaPrinter(names, set())
    lengths = [
        f"(at least {max(axis.least, 1)})" if axis.length is None else printer.doprint(axis.length)
        for axis in argument.axes
    ]
    if len(lengths) == 1:
        return f"{words} array of length {lengths[0].strip('()')}"
    return f"{words} array, {' x '.join(lengths)}" if lengths else words


def _entry(name: str, kind: str, original: str) -> str:
    return f"    {name:<17} {kind}" + (
        "" if name == original else f"; stands for {quoted(original)}"
    )


class _FormulaPrinter(StrPrinter):
    """With a name in place of each symbol, and of each long part that comes twice."""

    def __init__(self, names: dict[sp.Basic, str], shared: set[sp.Basic]) -> None:
        super().__init__({"order": "none", "full_prec": False})
        self.names, self.shared, self.definitions = names, shared, list[str]()
        self.scope = Identifiers(set(names.values()).__contains__)

    def _print(self, expr: Any, **options: Any) -> str:
        if not isinstance(expr, sp.Basic):
            return super()._print(expr, **options)
        if expr not in self.names:
            if isinstance(expr, sp.Symbol):  # a variable of integration
                self.names[expr] = self.scope.name(identifier(expr.name))
            elif len(text := super()._print(expr, **options)) < 24 or expr not in self.shared:
                return text
            else:
                self.names[expr] = self.scope.name()
                self.definitions.append(f"{self.names[expr]} = {text}")
        return self.names[expr]

    def _print_InverseForm(self, expr: sp.Expr) -> str:
        return f"{type(expr).__name__}({', '.join(map(self._print, expr.args))})"

    def _print_MatrixBase(self, matrix: sp.MatrixBase) -> str:
        return self._print(matrix.tolist())


def _formula(language: Language, names: dict[sp.Basic, str]) -> list[str]:
    request = language.request
    parts = list(distinct_parts(sp.Tuple(*request.entries)))
    uses = Counter(arg for part in parts for arg in part.args)
    arguments = set(names)
    shared = {
        part
        for part, count in uses.items()
        if count > 1
        and (part.is_Matrix or part.is_Function or part.is_Add or hasattr(part, "limits"))
        if symbols_of(part) <= arguments
    }
    printer = _FormulaPrinter(dict(names), shared)
    printer.scope.taken.update(language.outputs)
    equations = []
    for name, output in zip(language.outputs, request.outputs, strict=True):
        for index, entry in zip(output.indices(), output.entries, strict=True):
            place = str([i + 1 for i in index]) if len(output.entries) > 1 else ""
            equations.append(f"{name}{place} = {printer.doprint(entry)}")
    kinds = dict.fromkeys(type(p) for p in parts if isinstance(p, Primitive | InverseTrace))
    meanings = [f"{kind.__name__}: {' '.join((getdoc(kind) or '').split())}" for kind in kinds]
    lines = _listing(equations) + ["  where"] * bool(printer.definitions)
    lines += _listing(printer.definitions)
    if len(lines) > _MOST_FORMULA_LINES:
        lines[_MOST_FORMULA_LINES:] = [f"    ... and {len(lines) - _MOST_FORMULA_LINES} more lines"]
    return lines + [""] * bool(meanings) + _listing(meanings)


def _listing(items: Sequence[str]) -> list[str]:
    return [line for item in items for line in _filled(item, "    ", "        ")]


def _accuracy(language: Language) -> list[str]:
    request = language.request
    text = (
        "Accuracy: the code bounds its own error as it runs. At any argument, an entry is within "
        f"{TOLERANCE:g} of its true size, or it and the truth are below {SMALLEST:g}, or it is NaN."
    )
    if request.diagonals:
        text += " An entry off the diagonal may be judged against the root of the product of its "
        text += "two diagonal entries."
    if any(request.floors):
        text += f" The log of a sum or an integral is judged against at least {SMALL_LOG:g}."
    return _filled(text)
