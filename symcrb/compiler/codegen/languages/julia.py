"""Julia, with no package. A module keeps the helpers of two generated files apart."""

from collections.abc import Sequence
from typing import ClassVar

from symcrb.compiler.codegen.languages.code import Code, indented, listed
from symcrb.compiler.codegen.languages.language import MARK, Language, Samples
from symcrb.compiler.codegen.languages.scalar import ScalarBody
from symcrb.special.trace import TraceBlock

_RESERVED = """abstract baremodule begin break catch ccall cglobal const continue do else elseif end
export false finally for function global if import in isa let local macro module mutable outer
primitive public quote return struct true try type using where while Inf NaN Float64 Real abs sqrt
exp expm1 log log1p sin cos tan atan floor ceil copysign min max ifelse isnan isinf permutedims
reshape all error println"""


class _JuliaBody(ScalarBody):
    begin_if, otherwise, begin_count, end, stop = "if {}", "else", "for {} in 1:{}", "end", ""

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

    def usage(self) -> list[str]:
        return [
            f"{listed(self.outputs)} = {self.name}({listed(self.args)})",
            f'Load it with include("{self.name}.jl"); it needs no package. The arguments are '
            "numbers, so broadcast with a dot. Several outputs come as a tuple.",
        ]

    def files(self, header: Sequence[str]) -> dict[str, str]:
        entries = self.entry_scope.name("entries")
        lines = [f"{entries} = {self.formula}({listed(map('Float64({})'.format, self.args))})"]
        for name, (output, span) in zip(self.outputs, self.request.spans(), strict=True):
            own = [f"{entries}[{i + 1}]" for i in range(span.start, span.stop)]
            if not output.shape:
                lines.append(f"{name} = {own[0]}")
            else:
                rows, columns = output.shape
                by_columns = [place for j in range(columns) for place in own[j::columns]]
                lines.append(f"{name} = reshape([{listed(by_columns)}], {rows}, {columns})")
        lines.append(f"return {_JuliaBody(self).several(self.outputs)}")
        signature = f"function {self.name}({listed(map('{}::Real'.format, self.args))})"
        module = f"Symcrb_{self.name}"
        parts = [
            self.commented(header),
            f"module {module}",
            *self.helpers(),
            "\n".join(self.fitted([signature, *indented(lines), "end"])),
            "end # module",
            "# A second include replaces this method, where it would not replace an import.\n"
            f"{self.name}(args::Real...) = {module}.{self.name}(args...)",
        ]
        return {f"{self.name}.jl": "\n\n".join(parts)}

    def self_test(self, samples: Samples) -> dict[str, str]:
        given, size = len(self.args), len(self.request.entries)
        cases, row, found, expected = map(self.entry_scope.name, ("cases", "row", "found", "truth"))
        rows = [
            f"permutedims({name})..." if output.shape else name
            for name, output in zip(self.outputs, self.request.outputs, strict=True)
        ]
        allowed = f"{row}[{given + size + 1}:end]"
        lines = [
            *_JuliaBody(self).table(cases, samples),
            f"for {row} in {cases}",
            f"    {_JuliaBody(self).several(self.outputs)} = {self.name}({row}[1:{given}]...)",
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
