"""Julia, with no package. A module keeps the helpers of two generated files apart."""

from collections.abc import Sequence
from itertools import starmap
from typing import ClassVar

from symcrb.compiler.codegen.arguments import Argument
from symcrb.compiler.codegen.languages.code import Code, indented, listed
from symcrb.compiler.codegen.languages.language import MARK, Language, Samples
from symcrb.compiler.codegen.languages.scalar import LOST_IN_ADDING, ScalarBody
from symcrb.special.trace import TraceBlock

_RESERVED = """abstract baremodule begin break catch ccall cglobal const continue do else elseif end
export false finally for function global if import in isa let local macro module mutable outer
primitive public quote return struct true try type using where while Inf NaN Float64 Real abs sqrt
exp expm1 log log1p sin cos tan atan floor ceil copysign min max ifelse isnan isinf permutedims
reshape all error println"""


class _JuliaBody(ScalarBody):
    begin_if, otherwise, begin_count, end, stop = "if {}", "else", "for {} in 1:{}", "end", ""
    begin_range = "for {} in {}:{}"

    def table(self, name: str, rows: Sequence[Sequence[float]]) -> list[str]:
        lines = [f"({self.language.constants(row)}{',' * (len(row) == 1)})," for row in rows]
        return [f"{name} = (", *indented(lines), ")"]

    def cell(self, table: str, row: str, column: int) -> Code:
        return Code(f"{table}[{row}][{column + 1}]")

    def function(self, name: str, block: TraceBlock) -> list[str]:
        params, lines = self.parameters(block.params), self.statements(block)
        lines.append(f"return {self.several(list(map(self.code, block.results)))}")
        return [f"function {name}({listed(params)})", *indented(lines), "end"]


_THROWS_WHEN = {
    "sqrt": "x < 0", "log": "x < 0", "log1p": "x < -1",
    "sin": "isinf(x)", "cos": "isinf(x)", "tan": "isinf(x)",
}  # fmt: skip
_FLAT_BY_ROWS = """
# An array's doubles, row by row, with each imaginary part after its real part; and its lengths.
function flat_by_rows(kind, array)
    turned = permutedims(Base.collect(kind, array), Base.ndims(array):-1:1)
    return (Base.collect(Base.reinterpret(Float64, turned[:])), Float64.(Base.size(array))...)
end
"""


def _type_of(argument: Argument) -> str:
    number = "Number" if argument.is_complex else "Real"
    return f"AbstractArray{{<:{number},{len(argument.axes)}}}" if argument.axes else number


def _passed(name: str, argument: Argument) -> str:
    if argument.axes:
        return f"flat_by_rows({'ComplexF64' if argument.is_complex else 'Float64'}, {name})..."
    parts = [f"real({name})", f"imag({name})"] if argument.is_complex else [name]
    return listed(map("Float64({})".format, parts))


def _from_case(row: str, argument: Argument, place: slice) -> str:
    flat = f"collect({row}[{place.start + 1}:{place.stop}])"
    if argument.is_complex:
        parts = (f"collect({row}[{place.start + i}:2:{place.stop}])" for i in (1, 2))
        flat = f"complex.({listed(parts)})"
    if not (shape := argument.trial_shape):
        return f"{flat}[1]"
    return f"permutedims(reshape({flat}, {listed(shape[::-1])}), {len(shape)}:-1:1)"


class Julia(Language):
    title, comment, body = "Julia", "#", _JuliaBody
    reserved = "|".join(_RESERVED.split())
    reserved_functions = "eval|include|Base|Core|Main"
    calls: ClassVar = {"select": "ifelse", "minimum": "min", "maximum": "max"} | {
        op: f"{op}_or_nan" for op in (*_THROWS_WHEN, "power")
    }
    support: ClassVar = {
        f"{op}_or_nan": f"{op}_or_nan(x) = {test} ? NaN : {op}(x)"
        for op, test in _THROWS_WHEN.items()
    } | {"power_or_nan": "power_or_nan(x, p) = x < 0 && p != floor(p) ? NaN : x^p"}
    support |= {
        "lost_in_adding": f"lost_in_adding(a, b) = {LOST_IN_ADDING}",
        "flat_by_rows": _FLAT_BY_ROWS,
    }
    element = "{}[Int({}) + 1]"
    reserved_with_arrays = "Int ComplexF64 Number AbstractArray complex real imag size collect"
    array_note = "To broadcast over the other arguments, wrap an array in Ref."

    def usage(self) -> list[str]:
        return [
            f"{listed(self.outputs)} = {self.name}({listed(self.args)})",
            f'Load it with include("{self.name}.jl"); it needs no package. The arguments are '
            f"numbers{' or arrays' * (not self.request.is_plain)}, so broadcast with a dot. "
            "Several outputs come as a tuple.",
        ]

    def files(self, header: Sequence[str]) -> dict[str, str]:
        entries = self.entry_scope.name("entries")
        lines = [f"{entries} = {self.formula}({listed(starmap(_passed, self.arguments))})"]
        for name, (output, span) in zip(self.outputs, self.request.spans(), strict=True):
            own = [f"{entries}[{i + 1}]" for i in range(span.start, span.stop)]
            if not output.shape:
                lines.append(f"{name} = {own[0]}")
            else:
                rows, columns = output.shape
                by_columns = [place for j in range(columns) for place in own[j::columns]]
                lines.append(f"{name} = reshape([{listed(by_columns)}], {rows}, {columns})")
        lines.append(f"return {_JuliaBody(self).several(self.outputs)}")
        typed = (f"{name}::{_type_of(argument)}" for name, argument in self.arguments)
        signature = f"function {self.name}({listed(typed)})"
        entry = "\n".join(self.fitted([signature, *indented(lines), "end"]))
        kind = "Real" if self.request.is_plain else "Union{Number,AbstractArray}"
        module = f"Symcrb_{self.name}"
        parts = [
            self.commented(header),
            f"module {module}",
            *self.helpers(entry),
            entry,
            "end # module",
            "# A second include replaces this method, where it would not replace an import.\n"
            f"{self.name}(args::{kind}...) = {module}.{self.name}(args...)",
        ]
        return {f"{self.name}.jl": "\n\n".join(parts)}

    def self_test(self, samples: Samples) -> dict[str, str]:
        given, size = self.case_width(), len(self.request.entries)
        cases, row, found, expected = map(self.entry_scope.name, ("cases", "row", "found", "truth"))
        rows = [
            f"permutedims({name})..." if output.shape else name
            for name, output in zip(self.outputs, self.request.outputs, strict=True)
        ]
        allowed = f"{row}[{given + size + 1}:end]"
        args = listed(_from_case(row, *pair) for pair in self.request.places())
        args = f"{row}[1:{given}]..." if self.request.is_plain else args
        lines = [
            *_JuliaBody(self).table(cases, samples),
            f"for {row} in {cases}",
            f"    {_JuliaBody(self).several(self.outputs)} = {self.name}({args})",
            f"    {found} = [{listed(rows)}]",
            f"    {expected} = {row}[{given + 1}:{given + size}]",
            f"    all(({found} .== {expected}) .| (abs.({found} .- {expected}) .<= {allowed})) ||",
            f'        error("{self.name} is wrong for ", {row})',
            "end",
            f'println("{self.name}: 0 wrong")',
        ]
        code = self.fitted([f'include("{self.name}.jl")', "", "let", *indented(lines), "end"])
        return {
            f"{self.name}_test.jl": "\n".join([self.commented([MARK, self.sample_note]), *code])
        }
