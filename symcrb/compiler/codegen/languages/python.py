"""Python with NumPy alone. Branches and loops run on arrays, as they do in the kernels."""

import ast
import inspect
import keyword
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any, ClassVar

from symcrb.compiler.codegen.arguments import Argument
from symcrb.compiler.codegen.languages.code import Binding, Code, indented, listed
from symcrb.compiler.codegen.languages.language import MARK, Language, Samples
from symcrb.compiler.codegen.languages.numpy_arrays import SUM, WITH_ARRAYS
from symcrb.compiler.codegen.languages.vectorised import VectorisedBody, points_at_once
from symcrb.compiler.codegen.request import Specification
from symcrb.special import vectorize
from symcrb.special.trace import TraceBlock, Value, is_boolean

_BUILTINS = "np numpy all any bool float len list max range slice zip print"
_IN_BLOCKS = '''
def _in_blocks(formula, args, shapes, points):
    """Broadcast, and work on so many points at a time."""
    args = [np.asarray(arg).astype(float, casting="same_kind", copy=False) for arg in args]
    batch = np.broadcast_shapes(*(arg.shape for arg in args))
    size = int(np.prod(batch))
    args = [arg.flat[0] if arg.size == 1 else np.broadcast_to(arg, batch).ravel() for arg in args]
    outputs = [np.empty((size, int(np.prod(shape)))) for shape in shapes]
    columns = [column for output in outputs for column in output.T]
    with np.errstate(all="ignore"):
        for start in range(0, size, points):
            block = slice(start, start + points)
            entries = formula(*(arg[block] if arg.ndim else arg for arg in args))
            for column, entry in zip(columns, entries):
                column[block] = entry
    return [output.reshape(batch + shape)[()] for output, shape in zip(outputs, shapes)]
'''
_BOTH = '''
def _both(a, b):
    """a & b, which NumPy is slow at if only one of them is an array."""
    if not a.ndim:
        return b if a else a
    if not b.ndim:
        return a if b else b
    return a & b
'''
_BORROWED: dict[Callable[..., Any], str] = {
    vectorize._polynomial: "Horner's rule, with the highest power first.",
    vectorize._gather: "The values at some of the points.",
    vectorize._branch: "Run `first` on the points where the condition holds, `second` elsewhere.",
    vectorize._loop: "Repeat `step` until each point stops. One that reaches the limit is NaN.",
    vectorize._fold: "Apply `step` once for each row of a table.",
}


def _standing_alone(function: Callable[..., Any], doc: str) -> str:
    """Its source, without the annotations, which would need imports."""
    (definition,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    definition.returns = None
    for arg in definition.args.args:
        arg.annotation = None
    definition.body.insert(0, ast.Expr(ast.Constant(doc)))
    return ast.unparse(definition)


def _tuple(items: Sequence[object]) -> str:
    return f"({listed(items)}{',' * (len(items) == 1)})"


def _from_case(argument: Argument, place: slice) -> str:
    if argument.is_plain:
        return f"row[{place.start}]"
    flat = f"np.array(row[{place.start}:{place.stop}]){'.view(complex)' * argument.is_complex}"
    return f"{flat}.reshape({argument.trial_shape})"


class _PythonBody(VectorisedBody):
    def define(self, name: str, code: Code, boolean: bool = False) -> str:
        return f"{name} = {code.text}"

    def several(self, items: Sequence[object]) -> str:
        return _tuple(items)

    def row(self, numbers: Sequence[float]) -> str:
        return f"[{self.language.constants(numbers)}]"

    def unpacked(self, names: Sequence[str], call: str) -> list[str]:
        return [f"{_tuple(names)} = {call}"]

    def passed(self, operands: Sequence[Any]) -> list[object]:
        """The helpers that route points need NumPy's own numbers."""
        plain = [not isinstance(item, Value) and not is_boolean(item) for item in operands]
        codes = zip(map(self.code, operands), plain, strict=True)
        return [f"np.float64({code.text})" if wrap else code for code, wrap in codes]

    def definition(self, name: str, params: Sequence[object], block: TraceBlock) -> list[str]:
        lines = self.statements(block)
        lines.append(f"return {_tuple(self.passed(block.results))}")
        return [f"def {name}({listed(params)}):", *indented(lines[not lines[0] :])]


class Python(Language):
    title, comment, private, body = "Python", "#", "_", _PythonBody
    reserved = "|".join([*keyword.kwlist, "np"])
    reserved_functions = "|".join([*_BUILTINS.split(), "int", "ValueError", "TypeError"])
    words: ClassVar = {
        "true": "np.True_", "false": "np.False_", "inf": "np.inf", "nan": "np.nan",
        "and": "&", "or": "|", "not": "~",
    }  # fmt: skip
    calls: ClassVar = {"select": "where", "atan": "arctan"}
    support: ClassVar = {f.__name__: _standing_alone(f, doc) for f, doc in _BORROWED.items()}
    support |= {"_both": _BOTH, "_sum": SUM}
    element = "_element({}, {})"
    array_note = "An array's own axes come last, and any axes before them broadcast."

    @classmethod
    def runner(cls, request: Specification, block: TraceBlock) -> Callable[..., Sequence[Any]]:
        """The function as it would be printed, but always giving a tuple."""
        scope: dict[str, Any] = {}
        (source,) = cls("checked", request, block).files([]).values()
        exec(compile(source, "<generated>", "exec"), scope)
        return scope["checked"] if len(request.outputs) > 1 else lambda *x: [scope["checked"](*x)]

    def call_for(self, op: str) -> str:
        return f"_{op}" if f"_{op}" in self.support else f"np.{super().call_for(op)}"

    def connective(self, sign: str, left: Code, right: Code) -> Code:
        if sign == "&":
            return Code(f"_both({left.text}, {right.text})")
        least = Binding.PREFIX  # | binds more tightly than a comparison does
        return Code(f"{left.within(least)} {sign} {right.within(least)}", Binding.LOGIC)

    def usage(self) -> list[str]:
        return [
            f"{listed(self.outputs)} = {self.name}({listed(self.args)})",
            "The arguments broadcast, and the axes of a matrix come last. Several outputs come as "
            "a tuple. It needs only NumPy.",
        ]

    def commented(self, header: Sequence[str]) -> str:
        return 'r"""' + "\n".join(header) + '\n"""'

    def files(self, header: Sequence[str]) -> dict[str, str]:
        shapes = _tuple([output.shape for output in self.request.outputs])
        points = points_at_once(self.block)
        given, caller = [self.formula, _tuple(self.args), shapes, points], "_in_blocks"
        if not self.request.is_plain:
            kinds = [(n, len(a.axes), "c16" if a.is_complex else "f8") for n, a in self.arguments]
            given[2:2], caller = [_tuple(kinds)], "_with_arrays"
        lines = [
            '"""See the docstring of this module."""',
            f"{_tuple(self.outputs)} = {caller}({listed(given)})",
            f"return {_tuple(self.outputs) if len(self.outputs) > 1 else self.outputs[0]}",
        ]
        entry = "\n".join(self.fitted([f"def {self.name}({listed(self.args)}):", *indented(lines)]))
        top = f"{self.commented(header)}\n\nimport numpy as np"
        parts = [top, entry, *reversed(self.helpers()), _IN_BLOCKS.strip()]
        parts += [WITH_ARRAYS.strip()] * (not self.request.is_plain)
        return {f"{self.name}.py": "\n\n\n".join(parts)}

    def self_test(self, samples: Samples) -> dict[str, str]:
        given, size = self.case_width(), len(self.request.entries)
        args = listed(starmap(_from_case, self.request.places()))
        outputs = f"_tested({f'*row[:{given}]' if self.request.is_plain else args})"
        outputs += "," * (len(self.outputs) == 1)
        lines = [
            "import numpy as np",
            "",
            f"from {self.name} import {self.name} as _tested",
            "",
            "CASES = [",
            *indented(f"[{self.constants(row)}]," for row in samples),
            "]",
            "\n",
            "def test_cases():",
            "    for row in CASES:",
            f"        found = np.concatenate([np.ravel(output) for output in ({outputs})])",
            f"        expected, allowed = np.reshape(row[{given}:], (2, {size}))",
            "        assert np.isclose(found, expected, 0, allowed).all(), (row, found)",
            "\n",
            'if __name__ == "__main__":',
            "    test_cases()",
            f'    print("{self.name}: 0 wrong")',
        ]
        top = self.commented([MARK, "", self.sample_note])
        return {f"{self.name}_test.py": "\n".join([top, "", *self.fitted(lines)])}
