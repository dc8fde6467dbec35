"""LaTeX that pdflatex with amsmath, MathJax and KaTeX all read."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE

from symcrb.algebra.index_sums import constant_factor
from symcrb.notation.layout import (
    LINE,
    broken,
    entries,
    matrix_product,
    positive_first,
    runs,
    width,
)
from symcrb.notation.nodes import Average, Equation, InnerProduct, RealPart, estimate, is_name
from symcrb.notation.spelling import decimal, latex_name, literal

_LONGEST_EXPONENT = 20  # to stand on e


def _table(environment: str, cells: list[list[str]]) -> str:
    """Fractions keep their full size, which needs more room between the rows."""
    rows = [" & ".join(r"\displaystyle " * (r"\frac" in c) + c for c in row) for row in cells]
    gap = r" \\[2.5ex] " if any(r"\frac" in row for row in rows) else r" \\[0.5ex] "
    return rf"\begin{{{environment}}} {gap.join(rows)} \end{{{environment}}}"


class Latex(LatexPrinter):
    """`symbols` are the document's. Those that would look alike are printed as they were typed."""

    joints: ClassVar = {sp.Add: "+", sp.And: r"\wedge", sp.Or: r"\vee"}

    def __init__(self, symbols: Iterable[sp.Symbol], first: int = 1) -> None:
        self.first = first
        super().__init__({"mul_symbol": r"\,", "imaginary_unit": "ri", "inv_trig_style": "full"})
        names = {symbol.name for symbol in symbols}
        looks = Counter(map(latex_name, names))
        self._names = {name: literal(name) for name in names if looks[latex_name(name)] > 1}

    def rows(self, equations: Iterable[Equation]) -> Iterator[tuple[str, str, float]]:
        """For an alignment: each line's left side, right side and estimated width."""
        for row in (row for equation in equations for row in entries(equation, self.first)):
            if isinstance(row, str):
                yield "", rf"\quad \text{{{row}}}", len(row)
                continue
            label, value = row
            lines = broken(value, self, width, LINE)
            if not isinstance(value, sp.Expr):
                opening, closing = (r"\bigl", r"\bigr") if lines[1:] else (r"\left", r"\right")
                lines[0] = rf"{opening}\{{{lines[0]}"
                lines[-1] += rf"{closing}\}}"
            for number, (line, run) in enumerate(zip(lines, runs(value, width, LINE), strict=True)):
                left, joint = ("", r"\quad {}") if number else (self.doprint(label), "= ")
                yield left, joint + line, width(label) + sum(width(part) + 3 for part in run)

    def aligned(self, equations: Iterable[Equation]) -> str:
        """For Markdown and notebooks."""
        rows = " \\\\\n".join(f"{left} &{right}" for left, right, _ in self.rows(equations))
        return f"\\begin{{aligned}}\n{rows}\n\\end{{aligned}}"

    @staticmethod
    def bracketed(text: str) -> str:
        return rf"\left({text}\right)"

    def _as_ordered_terms(self, expr: sp.Add, order: Any = None) -> list[sp.Expr]:
        return positive_first(expr)

    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        return self._names.get(symbol.name) or latex_name(symbol.name)

    _print_Dummy = _print_Symbol

    def _print_Indexed(self, entry: sp.Indexed) -> str:
        name, indices = self._print(entry.base.label), ",".join(map(self._print, entry.indices))
        return rf"{name}[{indices}]" if set(name) & set("_^") else f"{name}_{{{indices}}}"

    def _print_Float(self, number: sp.Float) -> str:
        digits, _, exponent = decimal(number).partition("e")
        return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits

    def _print_Function(self, node: sp.Function, exp: str | None = None) -> str:
        if node.func == estimate:
            name = self._print(node.args[0])
            letter, scripts = re.fullmatch(r"(\\?[A-Za-z]+(?=[_^])|.*)(.*)", name).groups()  # type: ignore[union-attr]
            return rf"\widehat{{{letter}}}{scripts}"
        return super()._print_Function(node, exp)

    def _print_Applied(self, node: sp.Expr, exp: str | None = None) -> str:
        name, *variables = map(self._print, node.args)
        return self._do_exponent(f"{name}({', '.join(variables)})", exp)

    def _print_MatrixEntry(self, node: sp.Expr) -> str:
        name, *indices = map(self._print, node.args)
        return rf"\left[{name}\right]_{{{','.join(indices)}}}"

    def _print_InverseOf(self, node: sp.Expr, exp: str | None = None) -> str:
        J, u, v = map(self._print, node.args)
        if node.args[1].is_Integer:
            return self._do_exponent(rf"\left[{J}^{{-1}}\right]_{{{u},{v}}}", exp)
        return self._do_exponent(rf"{u}^{{\mathsf{{T}}}} {J}^{{-1}} {v}", exp)

    def _print_TraceOf(self, node: sp.Expr, exp: str | None = None) -> str:
        R, *factors = map(self._print, node.args)
        product = " ".join(f"{{{R}}}^{{-1}} {factor}" for factor in factors)
        return self._do_exponent(rf"\operatorname{{Re\,tr}}{self.bracketed(product)}", exp)

    def _print_MatrixSum(self, node: sp.Expr) -> str:
        return " + ".join(map(self._print, node.args)).replace(" + -", " - ")

    def _print_MatrixProduct(self, node: sp.Expr) -> str:
        return matrix_product(node, self, r"\,")

    def _print_UnitColumn(self, node: sp.Expr) -> str:
        return rf"\mathbf{{e}}_{{{self._print(*node.args)}}}"

    def _print_EntrywiseProduct(self, node: sp.Expr) -> str:
        return r" \odot ".join(self._operand(part) for part in node.args)

    def _operand(self, part: sp.Expr) -> str:
        return self._print(part) if is_name(part) else self.bracketed(self._print(part))

    def _print_MatrixPower(self, node: sp.Expr) -> str:
        mark = node.args[1].name
        mark = mark if mark == "-1" else rf"\mathsf{{{mark}}}"
        base = self._operand(node.args[0])
        return f"{{{base}}}^{{{mark}}}" if "^" in base else f"{base}^{{{mark}}}"

    def _print_DiagonalOf(self, node: sp.Expr) -> str:
        return rf"\operatorname{{diag}}{self.bracketed(self._print(*node.args))}"

    def _print_IdentityOf(self, node: sp.Expr) -> str:
        return rf"\mathbb{{I}}_{{{self._print(*node.args)}}}"

    def _print_RealTrace(self, node: sp.Expr, exp: str | None = None) -> str:
        inside = self.bracketed(self._print(*node.args))
        return self._do_exponent(rf"\operatorname{{Re\,tr}}{inside}", exp)

    def _print_LogDeterminant(self, node: sp.Expr, exp: str | None = None) -> str:
        return self._do_exponent(rf"\log\left|\det {self._operand(*node.args)}\right|", exp)

    def _print_ByEntry(self, node: sp.Expr) -> str:
        formula, i, j, rows, columns = map(self._print, node.args)
        across = rf",\ 0 \le {j} < {columns}" * (columns != "1")
        return rf"\left[{formula}\right]_{{0 \le {i} < {rows}{across}}}"

    def _print_Abridged(self, node: sp.Expr) -> str:
        first, last, rows, columns = map(self._print, node.args[:4])
        return rf"\left[{first},\ \dots,\ {last}\right]_{{{rows} \times {columns}}}"

    def _print_RealPart(self, node: sp.Expr, exp: str | None = None) -> str:
        name = "Re" if isinstance(node, RealPart) else "Im"
        inside = self.bracketed(self._print(*node.args))
        return self._do_exponent(rf"\operatorname{{{name}}}{inside}", exp)

    _print_ImaginaryPart = _print_RealPart

    def _print_SquaredNorm(self, node: sp.Expr) -> str:
        return rf"{{\left\|{self._print(*node.args)}\right\|^{{2}}}}"

    def _print_InnerProduct(self, node: sp.Expr) -> str:
        return r"{{{}}}^{{\mathsf{{T}}}} {}".format(*map(self._print, node.args))

    def _print_Projection(self, node: sp.Expr) -> str:
        return rf"\operatorname{{proj}}{self.bracketed(', '.join(map(self._print, node.args)))}"

    def _print_OverCells(self, node: sp.Expr) -> str:
        return r"{{\textstyle\sum_{{{}}}}} {}".format(*map(self._print, node.args))

    def _print_Family(self, node: sp.Expr) -> str:
        name, parameters = node.args[0].name, ", ".join(map(self._print, node.args[1:]))
        if name == "chi2":
            return rf"\chi^{{2}}_{{{parameters}}}"
        return rf"\mathcal{{{name}}}{self.bracketed(parameters)}"

    def _print_Distributed(self, node: sp.Expr) -> str:
        return r" \sim ".join(map(self._print, node.args))

    def _print_Average(self, node: Average) -> str:
        kind, under, operands = node.parts()
        name = r"\mathbb{E}" if kind == "E" else rf"\operatorname{{{kind}}}"
        inside = ", ".join(map(self._print, operands))
        return rf"{name}_{{{self._print(under)}}}\left[{inside}\right]"

    def _print_Mul(self, product: sp.Mul) -> str:
        """A sum or an integral stands after its factor, and not on top of a fraction."""
        totals, rest = sp.sift(product.args, lambda f: isinstance(f, sp.Sum | sp.Integral), True)
        if len(totals) != 1 or sp.denom(scale := sp.Mul(*rest)) == 1 or scale.is_Add:
            return super()._print_Mul(product)
        return self._scaled(scale, *totals)

    def _print_Integral(self, total: sp.Integral) -> str:
        return self._scaled(sp.S.One, total)

    def _scaled(self, scale: sp.Expr, total: sp.Sum | sp.Integral) -> str:
        if isinstance(total, sp.Sum):
            return rf"{self._print(scale)}\,{self._print(total)}"
        constant, body = constant_factor(total.function, total.variables)
        if constant.is_Add or constant.could_extract_minus_sign() or (scale * constant).is_Add:
            constant, body = sp.S.One, total.function
        text = self.parenthesize(body, PRECEDENCE["Mul"], strict=True)
        for x, *ends in total.limits:
            marks = "".join(
                f"{m}{{{self._print(end)}}}" for m, end in zip("_^", ends, strict=False)
            )
            text = rf"\int{marks} {text}\,d{self._print(x)}"
        scale *= constant
        return text if scale == 1 else rf"{self._print(scale)}\,{text}"

    def _print_Pow(self, expr: sp.Pow) -> str:
        """A power of an inner product must not be read as one of its second factor."""
        if isinstance(expr.base, InnerProduct) and expr.exp.is_Integer and expr.exp > 1:
            return f"{self.bracketed(self._print(expr.base))}^{{{expr.exp}}}"
        return super()._print_Pow(expr)

    def _print_Slope(self, node: sp.Expr) -> str:
        R, symbol = map(self._print, node.args)
        return rf"\frac{{\partial {R}}}{{\partial {symbol}}}"

    def _print_ExpBase(self, node: sp.exp, exp: str | None = None) -> str:
        power = self._print(node.exp)
        short = width(node.exp) <= _LONGEST_EXPONENT and r"\frac" not in power
        text = rf"\mathrm{{e}}^{{{power}}}" if short else rf"\exp{self.bracketed(power)}"
        return self._do_exponent(text, exp)

    def _print_Exp1(self, node: Any, exp: str | None = None) -> str:
        return self._do_exponent(r"\mathrm{e}", exp)

    def _print_ImmutableDenseMatrix(self, matrix: sp.ImmutableMatrix) -> str:
        return _table("bmatrix", [list(map(self._print, row)) for row in matrix.tolist()])

    def _print_Piecewise(self, cases: sp.Piecewise) -> str:
        def when(where: Any) -> str:
            return (
                r"\text{otherwise}" if where is sp.true else rf"\text{{if }} {self._print(where)}"
            )

        return _table("cases", [[self._print(value), when(where)] for value, where in cases.args])

    def _print_BooleanTrue(self, node: Any) -> str:
        return r"\text{always}"

    def _print_BooleanFalse(self, node: Any) -> str:
        return r"\text{never}"

    def _print_ComplexInfinity(self, node: Any) -> str:
        return r"\infty"  # one over an information of zero

    def _print_NaN(self, node: Any) -> str:
        return r"\text{undefined}"
