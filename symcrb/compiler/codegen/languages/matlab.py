"""MATLAB with no toolbox, which Octave runs too."""

from collections.abc import Sequence
from typing import ClassVar

from symcrb.compiler.codegen.arguments import Argument
from symcrb.compiler.codegen.languages.code import Code, indented, listed
from symcrb.compiler.codegen.languages.language import MARK, Language, Samples
from symcrb.compiler.codegen.languages.scalar import LOST_IN_ADDING, ScalarBody
from symcrb.special.trace import TraceBlock

_RESERVED = r"""arguments break case catch classdef continue do else elseif end end_\w+[a-z]
end(arguments|classdef|enumeration|events|for|function|if|methods|parfor|properties|spmd|switch|while)
enumeration events for function global if methods otherwise parfor persistent properties return spmd
switch try until unwind_protect unwind_protect_cleanup while varargin varargout nargin nargout ans
true false Inf NaN abs sqrt exp expm1 log log1p sin cos tan atan floor ceil isnan isreal double
zeros size numel reshape error all fprintf"""


class _MatlabBody(ScalarBody):
    begin_if, otherwise, begin_count, end, stop = "if {}", "else", "for {} = 1:{}", "end", ";"
    begin_range = "for {} = {}:{}"

    def several(self, names: Sequence[object]) -> str:
        return listed(names) if len(names) == 1 else f"[{listed(names)}]"

    def table(self, name: str, rows: Sequence[Sequence[float]]) -> list[str]:
        return [f"{name} = [", *indented(map(self.language.constants, rows)), "];"]

    def cell(self, table: str, row: str, column: int) -> Code:
        return Code(f"{table}({row}, {column + 1})")

    def function(self, name: str, block: TraceBlock) -> list[str]:
        params, lines, places = self.parameters(block.params), self.statements(block), list[str]()
        for result in block.results:
            code = self.code(result)
            if code.text in self.scope.taken and code.text not in places:
                places.append(code.text)
            else:
                places.append(self.scope.name(getattr(result, "name", "") or "result"))
                lines.append(self.assign(places[-1], code))
        return [
            f"function {self.several(places)} = {name}({listed(params)})",
            *indented(lines),
            "end",
        ]


def _choosing(name: str, params: str, test: str, yes: str, no: str, note: str = "") -> str:
    lines = [f"if {test}", f"    y = {yes};", "else", f"    y = {no};", "end"]
    head = [f"% {note}"] * bool(note)
    return "\n".join([*head, f"function y = {name}({params})", *indented(lines), "end"])


_REAL = "NaN where the built-in function would turn complex."
_KEEPS_NAN = "Unlike the built-in function, this passes a NaN on."
_FLAT_BY_ROWS = """
% An array's doubles, row by row, with each imaginary part after its real part; and its lengths.
function [flat, lengths] = flat_by_rows(array, count, is_complex, name)
    if ~is_complex && ~isreal(array)
        error('%s must be real', name);
    end
    if count == 1 && isvector(array)
        array = array(:);
    end
    lengths = [size(array), ones(1, count)];
    if ~isempty(array) && any(lengths(count + 1:end) ~= 1)
        error('%s must have %d axes', name, count);
    end
    flat = reshape(permute(double(full(array)), max(count, 2):-1:1), 1, []);
    if is_complex
        flat = reshape([real(flat); imag(flat)], 1, []);
    end
    lengths = lengths(1:count) * ~isempty(array);
end
"""


def _from_case(row: str, argument: Argument, place: slice) -> str:
    """`row` is a template for some columns of the case."""
    if argument.is_plain:
        return row.format(place.stop)
    flat = row.format(f"{place.start + 1}:{place.stop}")
    if argument.is_complex:
        flat = f"complex({listed(row.format(f'{place.start + i}:2:{place.stop}') for i in (1, 2))})"
    if len(shape := argument.trial_shape) < 2:
        return flat
    return f"permute(reshape({flat}, {listed(shape[::-1])}), {len(shape)}:-1:1)"


class Matlab(Language):
    title, comment, continuation, body = "MATLAB", "%", " ...", _MatlabBody
    reserved = "|".join(_RESERVED.split())
    words = Language.words | {"not": "~"}
    calls: ClassVar = {
        "select": "choose", "minimum": "lesser", "maximum": "greater", "copysign": "with_sign",
        "sqrt": "real_sqrt", "log": "real_log", "log1p": "real_log1p", "power": "real_power",
    }  # fmt: skip
    support: ClassVar = {
        name: _choosing(name, *parts)
        for name, parts in {
            "choose": ("test, a, b", "test", "a", "b"),
            "lesser": ("a, b", "a < b || isnan(a)", "a", "b", _KEEPS_NAN),
            "greater": ("a, b", "a > b || isnan(a)", "a", "b", _KEEPS_NAN),
            "with_sign": ("a, b", "b < 0 || 1 / b < 0", "-abs(a)", "abs(a)"),
            "real_sqrt": ("x", "x < 0", "NaN", "sqrt(x)", _REAL),
            "real_log": ("x", "x < 0", "NaN", "log(x)", _REAL),
            "real_log1p": ("x", "x < -1", "NaN", "log1p(x)", _REAL),
            "real_power": ("x, p", "x < 0", "(-x) ^ p * alternating(p)", "x ^ p", _REAL),
            "alternating": ("p", "p == floor(p)", "1 - 4 * (p / 2 - floor(p / 2))", "NaN"),
        }.items()
    } | {
        "lost_in_adding": f"function y = lost_in_adding(a, b)\n    y = {LOST_IN_ADDING};\nend",
        "flat_by_rows": _FLAT_BY_ROWS,
    }
    element, reserved_with_arrays = "{}({} + 1)", "real imag complex permute"
    array_note = (
        "An argument that is listed as an array is one value, shared by all the elements of the "
        "others. One with a single axis may be a row or a column."
    )

    def _signature(self) -> str:
        return f"{_MatlabBody(self).several(self.outputs)} = {self.name}({listed(self.args)})"

    def usage(self) -> list[str]:
        return [
            self._signature(),
            "The arguments may be arrays of compatible sizes. A scalar or 1 x 1 output then has "
            "their common size, and a matrix has one page, (:, :, k), for their k-th element. "
            f"A running script keeps the version that it first read, until `clear {self.name}`.",
        ]

    def files(self, header: Sequence[str]) -> dict[str, str]:
        zero, k = self.entry_scope.name("zero"), self.entry_scope.name("k")
        lines = [f"{zero} = 0;"]
        given = []
        for arg, argument in self.arguments:
            if argument.axes:
                lengths, count = self.entry_scope.name(f"{arg}_size"), len(argument.axes)
                kind = listed([count, self.constant(argument.is_complex), f"'{self.name}: {arg}'"])
                lines.append(f"[{arg}, {lengths}] = flat_by_rows({arg}, {kind});")
                given += [arg, *(f"{lengths}({axis + 1})" for axis in range(count))]
                continue
            if argument.is_complex:
                given += [f"real({arg}({k}))", f"imag({arg}({k}))"]
            else:
                given.append(f"{arg}({k})")
                lines += [
                    f"if ~isreal({arg})",
                    f"    error('{self.name}: {arg} must be real');",
                    "end",
                ]
            lines.append(f"{zero} = {zero} + zeros(size({arg}));")
        lines += [f"{arg} = double({arg}) + {zero};" for arg, a in self.arguments if not a.axes]
        places = []
        for name, output in zip(self.outputs, self.request.outputs, strict=True):
            if len(output.entries) == 1:
                lines.append(f"{name} = {zero};")
                places.append(f"{name}({k})")
            else:
                lines.append(f"{name} = zeros({listed(output.shape)}, numel({zero}));")
                places += [f"{name}({i + 1}, {j + 1}, {k})" for i, j in output.indices()]
        call = f"{self.formula}({listed(given)})"
        lines += [
            f"for {k} = 1:numel({zero})",
            f"    {_MatlabBody(self).several(places)} = {call};",
            "end",
        ]
        entry = "\n".join(self.fitted([f"function {self._signature()}", *indented(lines), "end"]))
        parts = [f"{self.commented(header)}\n{entry}", *reversed(self.helpers(entry))]
        return {f"{self.name}.m": "\n\n".join(parts)}

    def self_test(self, samples: Samples) -> dict[str, str]:
        given, size = self.case_width(), len(self.request.entries)
        cases, i, found, expected = map(self.entry_scope.name, ("cases", "i", "found", "expected"))
        args = listed(_from_case(f"{cases}({i}, {{}})", *pair) for pair in self.request.places())
        rows = listed(f"reshape({name}.', 1, [])" for name in self.outputs)
        allowed = f"{cases}({i}, {given + size + 1}:end)"
        lines = [
            *_MatlabBody(self).table(cases, samples),
            f"for {i} = 1:size({cases}, 1)",
            f"    [{listed(self.outputs)}] = {self.name}({args});",
            f"    {found} = [{rows}];",
            f"    {expected} = {cases}({i}, {given + 1}:{given + size});",
            f"    if ~all({found} == {expected} | abs({found} - {expected}) <= {allowed})",
            f"        error('{self.name}: case %d is wrong', {i});",
            "    end",
            "end",
            f"fprintf('{self.name}: 0 wrong\\n');",
        ]
        code = self.fitted([f"function {self.name}_test()", *indented(lines), "end"])
        return {f"{self.name}_test.m": "\n".join([self.commented([MARK, self.sample_note]), *code])}
