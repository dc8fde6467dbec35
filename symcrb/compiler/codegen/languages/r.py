"""Base R, vectorised."""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import starmap
from typing import Any, ClassVar

from symcrb.compiler.codegen.arguments import Argument
from symcrb.compiler.codegen.languages.code import Binding, Code, indented, listed
from symcrb.compiler.codegen.languages.language import MARK, Language, Samples
from symcrb.compiler.codegen.languages.r_helpers import SUPPORT
from symcrb.compiler.codegen.languages.vectorised import VectorisedBody, points_at_once
from symcrb.special.trace import TraceBlock, is_boolean

# R looks a function up apart from a variable, so an argument may be called c or gamma.
_KEYWORDS = """break else FALSE for function if in Inf NA NA_(integer|real|character|complex)_ NaN
next NULL repeat TRUE while"""
# What it would hide from the self-test, or from the next generated file that is read.
_NEEDED = """abs all aperm array baseenv c cat complex eval isTRUE lapply list local quote source
stop t toString unlist"""


class _RBody(VectorisedBody):
    def define(self, name: str, code: Code, boolean: bool = False) -> str:
        return f"{name} <- {code.text}"

    def several(self, items: Sequence[object]) -> str:
        return f"list({listed(items)})"

    def row(self, numbers: Sequence[float]) -> str:
        return f"c({self.language.constants(numbers)})"

    def unpacked(self, names: Sequence[str], call: str) -> list[str]:
        if len(names) == 1:
            return [f"{names[0]} <- {call}[[1]]"]
        return [f".all <- {call}", *(f"{name} <- .all[[{i}]]" for i, name in enumerate(names, 1))]

    def definition(self, name: str, params: Sequence[object], block: TraceBlock) -> list[str]:
        lines = self.statements(block)
        lines.append(self.several(self.passed(block.results)))
        return [f"{name} <- function({listed(params)}) {{", *indented(lines[not lines[0] :]), "}"]


def _from_case(argument: Argument, place: slice) -> str:
    flat = f".row[{place.start + 1}:{place.stop}]"
    if argument.is_complex:
        flat = f"complex(real = {flat}[c(TRUE, FALSE)], imaginary = {flat}[c(FALSE, TRUE)])"
    shape = argument.trial_shape
    return flat if len(shape) < 2 else f"aperm(array({flat}, c({listed(shape[::-1])})))"


class R(Language):
    title, comment, private, body = "R", "#", ".", _RBody
    reserved, reserved_functions = ("|".join(words.split()) for words in (_KEYWORDS, _NEEDED))
    words = Language.words | {"true": "TRUE", "false": "FALSE", "and": "&", "or": "|"}
    calls: ClassVar = {
        "select": "either_of", "minimum": "pmin.int", "maximum": "pmax.int", "ceil": "ceiling",
        "copysign": "with_sign", "isnan": "is.na", "polynomial": "by_horner",
        "branch": "in_branches", "loop": "until_done", "fold": "for_each_row",
        "sum": "sum_of_terms",
    }  # fmt: skip
    support: ClassVar = SUPPORT
    element = "{}[[1]][{} + 1]"
    array_note = (
        "An argument that is listed as an array is one value, shared by all the points. It may be "
        "a vector, a matrix, an array or a data frame."
    )

    def constant(self, value: Any) -> Code:
        """R may read a decimal as a neighbour of the nearest double, but hexadecimal exactly."""
        if is_boolean(value) or not 0 < value < math.inf:
            return super().constant(value)
        short = f"{value:.15g}"
        if Decimal(short) == Decimal(float(value)):
            return Code(short)
        digits, exponent = float(value).hex().split("p")
        return Code(f"{digits.rstrip('0').rstrip('.')}p{exponent}")

    def expression(self, op: str, args: Sequence[Code]) -> Code:
        if op == "power":
            return Code("^".join(arg.within(Binding.ATOM) for arg in args), Binding.PRODUCT)
        code = super().expression(op, args)
        return Code(f"surely({code.text})") if code.binding == Binding.COMPARISON else code

    def usage(self) -> list[str]:
        result = self.outputs[0] if len(self.outputs) == 1 else "outputs"
        return [
            f"{result} <- {self.name}({listed(self.args)})",
            f'Load it with source("{self.name}.R"); it needs no package. The arguments may be '
            "vectors of one length, or single numbers. A scalar or 1 x 1 output then has that "
            "length, and a matrix has one page, [, , k], for the k-th point. Several outputs come "
            "as a named list. Constants are in hexadecimal, which R reads exactly.",
        ]

    def _passed(self, name: str, argument: Argument) -> str:
        kind = f'{self.constant(argument.is_complex).text}, "{name}"'
        if argument.axes:
            return f"flat_by_rows({name}, {len(argument.axes)}, {kind})"
        numbers = f"as_numbers({name}, {kind})"
        return f"list(Re({numbers}), Im({numbers}))" if argument.is_complex else f"list({numbers})"

    def files(self, header: Sequence[str]) -> dict[str, str]:
        shapes = (
            f"{name} = c({listed(output.shape or [1])})"
            for name, output in zip(self.outputs, self.request.outputs, strict=True)
        )
        call = f"in_blocks({self.formula}, .args, .shapes, {points_at_once(self.block)})"
        lines = [
            f".args <- c({listed(starmap(self._passed, self.arguments))})",
            f".shapes <- list({listed(shapes)})",
            call + "[[1]]" * (len(self.outputs) == 1),
        ]
        entry = "\n".join(self.fitted([f"function({listed(self.args)}) {{", *indented(lines), "}"]))
        parts = [
            self.commented(header),
            "# The helpers stay out of your workspace, which cannot hide base R from them.\n"
            f"{self.name} <- local(envir = new.env(parent = baseenv()), {{",
            *self.helpers(entry),
            entry,
            "})",
        ]
        return {f"{self.name}.R": "\n\n".join(parts)}

    def self_test(self, samples: Samples) -> dict[str, str]:
        given, size = self.case_width(), len(self.request.entries)
        call = f"{self.name}({listed(starmap(_from_case, self.request.places()))})"
        outputs = call if len(self.outputs) > 1 else f"list({call})"
        rows = [f"c({self.constants(row)})," for row in samples]
        checks = [
            f".found <- unlist(lapply({outputs}, t))",
            f".expected <- .row[{given + 1}:{given + size}]",
            f".allowed <- .row[{given + size + 1}:{given + 2 * size}]",
            "if (!isTRUE(all(.found == .expected | abs(.found - .expected) <= .allowed))) {",
            f'    stop("{self.name} is wrong for ", toString(.row))',
            "}",
        ]
        lines = [
            f'source("{self.name}.R")',
            "",
            ".cases <- list(",
            *indented([*rows[:-1], rows[-1].rstrip(",")]),
            ")",
            "for (.row in .cases) {",
            *indented(checks),
            "}",
            f'cat("{self.name}: 0 wrong\\n")',
        ]
        top = self.commented([MARK, self.sample_note])
        return {f"{self.name}_test.R": "\n".join([top, *self.fitted(lines)])}
