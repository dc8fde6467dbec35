"""C99 with nothing but libm, for one point at a time."""

from collections.abc import Sequence
from functools import cached_property
from operator import add
from typing import ClassVar

from symcrb.compiler.codegen.languages.code import Binding, Code, indented, listed
from symcrb.compiler.codegen.languages.language import MARK, Language, Samples
from symcrb.compiler.codegen.languages.scalar import LOST_IN_ADDING, ScalarBody
from symcrb.compiler.codegen.library.arrays import arrays_in
from symcrb.special.trace import Statement, TraceBlock, Value, is_boolean

# The header may be read as C++, and compilers define a few lower-case macros.
_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
const constexpr continue decltype default delete do double else enum explicit export extern false
float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr
operator or or_eq private protected public register requires restrict return short signed sizeof
static static_assert struct switch template this throw true try typedef typeid typename typeof
union unsigned using virtual void volatile while xor xor_eq linux unix i386 errno complex I NAN
INFINITY NULL EOF stdin stdout stderr math_errhandling isnan fabs sqrt pow exp expm1 log log1p sin
cos tan atan floor ceil copysign size_t ptrdiff_t wchar_t offsetof
"""
_MACROS_AND_OURS = (
    r"(M|FP|MATH|HUGE|SYMCRB)_\w*[A-Z0-9]|MAXFLOAT|LANES|EACH_LANE|any_lane|lanes_\w*"
)
_LIBRARY = """
a?(sin|cos|tan)h? atan2 cbrt ceil copysign drem erfc? exp(2|10|m1)? f(abs|dim|ma|max|min|mod)
finite floor frexp [lt]?gamma hypot ilogb [jy][01n] ldexp l{0,2}(rint|round) log(10|1p|2|b)? modf
nan nearbyint next(after|toward) pow remainder remquo scalbl?n? significand sqrt trunc
"""
_OTHER_FUNCTIONS = """
main abs exit abort free malloc index printf puts remove rename signbit signgam fpclassify
is(finite|inf|normal|greater|less|unordered) (float|double)_t conj carg cabs creal cimag
"""


def _kind(operand: object) -> str:
    return "int" if is_boolean(operand) else "double"


class CBody(ScalarBody):
    begin_if, otherwise, end, stop = "if ({}) {{", "} else {", "}", ";"
    begin_count = "for (int {0} = 1; {0} <= {1}; {0}++) {{"
    begin_range = "for (double {0} = {1}; {0} <= {2}; {0}++) {{"

    def define(self, name: str, code: Code, boolean: bool = False) -> str:
        return f"const {'int' if boolean else 'double'} {self.assign(name, code)}"

    def define_state(self, name: str, code: Code) -> str:
        return f"double {self.assign(name, code)}"

    def declare(self, values: Sequence[Value]) -> list[str]:
        kinds = {kind: [v for v in values if _kind(v) == kind] for kind in ("double", "int")}
        return [f"{kind} {listed(map(self.code, some))};" for kind, some in kinds.items() if some]

    def table(self, name: str, rows: Sequence[Sequence[float]]) -> list[str]:
        lines = [f"{{{self.language.constants(row)}}}," for row in rows]
        return [f"static const double {name}[][{len(rows[0])}] = {{", *indented(lines), "};"]

    def cell(self, table: str, row: str, column: int) -> Code:
        return Code(f"{table}[{row} - 1][{column}]")

    def call(self, statement: Statement) -> list[str]:
        callee, results = self.callee(statement), statement.results
        args, names = list(map(self.code, statement.args)), self.variables(results)
        if len(names) == 1:
            return [self.define(names[0], Code(f"{callee}({listed(args)})"), results[0].boolean)]
        return [*self.declare(results), f"{callee}({listed([*args, *map('&{}'.format, names)])});"]

    def function(self, name: str, block: TraceBlock) -> list[str]:
        arrays, names = arrays_in(block), self.parameters(block.params)
        kinds = (
            "const double *" if param in arrays else f"{_kind(param)} " for param in block.params
        )
        params = list(map(add, kinds, names))
        lines, results = self.statements(block), block.results
        if len(results) == 1:
            kind = _kind(*results)
            lines.append(f"return {self.code(*results).text};")
        else:
            kind = "void"
            for result in results:
                place = self.scope.name(f"out_{getattr(result, 'name', '')}")
                params.append(f"{_kind(result)} *{place}")
                lines.append(self.assign(f"*{place}", self.code(result)))
        return [f"static {kind} {name}({listed(params) or 'void'})", "{", *indented(lines), "}"]


class PointC(Language):
    title, comment, body = "C", "//", CBody
    reserved = "|".join([*_KEYWORDS.split(), _MACROS_AND_OURS])
    reserved_functions = "|".join(
        [f"c?({'|'.join(_LIBRARY.split())})[fl]?", *_OTHER_FUNCTIONS.split()]
    )
    words = Language.words | {"true": "1", "false": "0", "inf": "INFINITY", "nan": "NAN"}
    calls: ClassVar = {"abs": "fabs", "power": "pow", "minimum": "lesser", "maximum": "greater"}
    support: ClassVar = {
        name: f"// Unlike f{kind}, this passes a NaN on.\n"
        f"static double {name}(double a, double b)\n"
        f"{{\n    return a {sign} b || isnan(a) ? a : b;\n}}"
        for name, kind, sign in (("lesser", "min", "<"), ("greater", "max", ">"))
    } | {
        "lost_in_adding": "static double lost_in_adding(double a, double b)\n"
        f"{{\n    return {LOST_IN_ADDING};\n}}"
    }
    element = "{}[(size_t) {}]"
    array_note = (
        "An array is a pointer, followed by its lengths. Its entries lie row by row. A complex "
        "entry is two doubles, the real part first, as in a double complex; lengths count entries."
    )

    @cached_property
    def _inputs(self) -> dict[str, str]:
        """The type of each parameter, by its name."""
        inputs = {}
        for name, argument in self.arguments:
            kinds = ["const double *", *["size_t "] * len(argument.axes)]
            for i, wish in enumerate(argument.parameters(name)):
                own = name if wish == name else self.entry_scope.name(wish)
                inputs[own] = kinds[i] if argument.axes else "double "
        return inputs

    def expression(self, op: str, args: Sequence[Code]) -> Code:
        if op != "select":
            return super().expression(op, args)
        return Code("{} ? {} : {}".format(*(a.within(Binding.LOGIC) for a in args)), Binding.CHOICE)

    def _prototype(self) -> str:
        params = [kind + name for name, kind in self._inputs.items()]
        params += map("double *{}".format, self.outputs)
        return f"int {self.name}({listed(params)})"

    @cached_property
    def count(self) -> str:
        return self.entry_scope.name("count")

    def array_prototype(self) -> str:
        params = [f"size_t {self.count}", *map("const double *{}".format, self.args)]
        params += map("double *{}".format, self.outputs)
        return f"int {self.name}_array({listed(params)})"

    def array_parts(self, printed: Sequence[str]) -> list[str]:
        """The function over arrays of points, for arguments that are plain numbers."""
        i, status = map(self.entry_scope.name, ("i", "status"))
        args = [f"{name}[{i}]" for name in self.args]
        for name, output in zip(self.outputs, self.request.outputs, strict=True):
            args.append(f"{name} + " + f"{len(output.entries)} * " * (len(output.entries) > 1) + i)
        lines = [
            f"int {status} = 0;",
            f"for (size_t {i} = 0; {i} < {self.count}; {i}++) {{",
            f"    {status} |= {self.name}({listed(args)});",
            "}",
            f"return {status};",
        ]
        return ["\n".join(self.fitted([self.array_prototype(), "{", *indented(lines), "}"]))]

    def usage(self) -> list[str]:
        return [
            f"{self._prototype()};",
            "Matrices are written row by row. It returns 0, or 1 if any entry is NaN. It needs C99 "
            "and libm, keeps no state, and must not be compiled with -ffast-math."
            + f" {self.name}_array does the same for arrays of points."
            * self.request.is_plain,
        ]

    def commented(self, header: Sequence[str]) -> str:
        first, *rest = header
        return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"])

    def files(self, header: Sequence[str]) -> dict[str, str]:
        places = [
            f"{name}[{i}]"
            for name, output in zip(self.outputs, self.request.outputs, strict=True)
            for i in range(len(output.entries))
        ]
        if len(places) == 1:
            call = f"{places[0]} = {self.formula}({listed(self._inputs)});"
        else:
            call = f"{self.formula}({listed([*self._inputs, *map('&{}'.format, places)])});"
        status = f"return {' || '.join(map('isnan({})'.format, places))};"
        entry = self.fitted([self._prototype(), "{", *indented([call, status]), "}"])
        source = [*self.helpers(), "\n".join(entry)]
        prototypes = [self._prototype()]
        if self.request.is_plain:
            prototypes.append(self.array_prototype())
            source += self.array_parts(source)
        includes = f'#include "{self.name}.h"\n\n#include <math.h>'
        guard = f"SYMCRB_{self.name}_H"
        declaration = [
            f"#ifndef {guard}\n#define {guard}",
            "#include <stddef.h>",
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            "\n".join(self.fitted([f"{head};" for head in prototypes])),
            "#ifdef __cplusplus\n}\n#endif",
            "#endif",
        ]
        parts = {"c": [includes, *source], "h": declaration}
        return {
            f"{self.name}.{suffix}": "\n\n".join([self.commented(header), *texts])
            for suffix, texts in parts.items()
        }

    def self_test(self, samples: Samples) -> dict[str, str]:
        given, size = self.case_width(), len(self.request.entries)
        cases, found, i, j, wrong = map(self.scope().name, ("cases", "found", "i", "j", "wrong"))
        args: list[object] = []
        for argument, place in self.request.places():
            if argument.axes:
                args += [f"{cases}[{i}] + {place.start}", *argument.trial_shape]
            else:
                args += [f"{cases}[{i}][{k}]" for k in range(place.start, place.stop)]
        args += [f"{found} + {span.start}" for _, span in self.request.spans()]
        expected, allowed = (f"{cases}[{i}][{start} + {j}]" for start in (given, given + size))
        lines = [
            *CBody(self).table(cases, samples),
            f"double {found}[{size}];",
            f"int {wrong} = 0;",
            f"for (int {i} = 0; {i} < {len(samples)}; {i}++) {{",
            f"    {self.name}({listed(args)});",
            f"    for (int {j} = 0; {j} < {size}; {j}++) {{",
            f"        const double expected_ = {expected};",
            f"        {wrong} += !({found}[{j}] == expected_ ||",
            f"            fabs({found}[{j}] - expected_) <= {allowed});",
            "    }",
            "}",
            f'printf("{self.name}: %d wrong\\n", {wrong});',
            f"return {wrong} > 0;",
        ]
        source = [
            self.commented(
                [MARK, f"Compile this with {self.name}.c, and run it.", self.sample_note]
            ),
            f'#include "{self.name}.h"\n\n#include <math.h>\n#include <stdio.h>',
            "\n".join(self.fitted(["int main(void)", "{", *indented(lines), "}"])),
        ]
        return {f"{self.name}_test.c": "\n\n".join(source)}
