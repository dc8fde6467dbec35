"""Plain text, in Python's notation."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import sympy as sp
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from symcrb.notation.layout import broken, entries, matrix_product, positive_first
from symcrb.notation.nodes import Average, Equation, MatrixSum
from symcrb.notation.spelling import decimal

_COLUMNS = 92
_RESERVED = {"pi", "inf", "undefined"}


class Text(StrPrinter):
    joints: ClassVar = {sp.Add: "+", sp.And: "and", sp.Or: "or"}

    def __init__(self, first: int = 1) -> None:
        super().__init__()
        self.first = first

    def display(self, equations: Iterable[Equation]) -> list[str]:
        """Lines, with the equals signs under one another."""
        rows = [row for equation in equations for row in entries(equation, self.first)]
        margin = max(len(self.doprint(row.label)) for row in rows if isinstance(row, Equation))
        lines = []
        for row in rows:
            if isinstance(row, str):
                lines.append(" " * (margin + 3) + row)
                continue
            first, *rest = self._lines(row.value, _COLUMNS - margin)
            lines.append(f"{self.doprint(row.label):>{margin}} = {first}")
            lines += [" " * (margin + 3) + line for line in rest]
        return lines

    @staticmethod
    def bracketed(text: str) -> str:
        return f"({text})"

    def _lines(self, value: Any, room: int) -> Iterator[str]:
        if value.is_Matrix:
            cells = [[self.doprint(entry) for entry in row] for row in value.tolist()]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            for row in cells:
                yield f"[ {' ,  '.join(map(str.ljust, row, widths))} ]"
        elif value.is_Piecewise:
            for branch, condition in value.args:
                where = "otherwise" if condition is sp.true else f"if {self.doprint(condition)}"
                yield f"{self.doprint(branch)}   {where}"
        else:
            text = "\n".join(broken(value, self, lambda part: len(self.doprint(part)), room))
            yield from (text if isinstance(value, sp.Expr) else f"{{{text}}}").split("\n")

    def _as_ordered_terms(self, expr: sp.Add, order: Any = None) -> list[sp.Expr]:
        return positive_first(expr)

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        plain = re.fullmatch(r"(?!\d)[\w\\{}]+'?", symbol.name) and symbol.name not in _RESERVED
        return symbol.name if plain else '"' + repr(symbol.name)[1:-1].replace("\\\\", "\\") + '"'

    _print_Dummy = _print_Symbol

    def _print_Float(self, number: sp.Float) -> str:
        return decimal(number)

    def _print_Pow(self, expr: sp.Pow, rational: bool = False) -> str:
        if expr.exp.is_Integer and expr.exp < -1:
            return f"1/{self.parenthesize(expr.base, PRECEDENCE['Pow'])}**{-expr.exp}"
        return super()._print_Pow(expr, rational)

    def _print_Applied(self, node: sp.Expr) -> str:
        return f"{self._print(node.args[0])}({self.stringify(node.args[1:], ', ')})"

    def _print_MatrixEntry(self, node: sp.Expr) -> str:
        return f"{self._print(node.args[0])}[{self.stringify(node.args[1:], ', ')}]"

    def _print_InverseOf(self, node: sp.Expr) -> str:
        J, u, v = map(self._print, node.args)
        return f"inv({J})[{u}, {v}]" if node.args[1].is_Integer else f"({u}' inv({J}) {v})"

    def _print_TraceOf(self, node: sp.Expr) -> str:
        R, *factors = map(self._print, node.args)
        return f"re(tr({' '.join(f'inv({R}) {factor}' for factor in factors)}))"

    def _print_MatrixSum(self, node: sp.Expr) -> str:
        return " + ".join(map(self._print, node.args)).replace(" + -", " - ")

    def _print_MatrixProduct(self, node: sp.Expr) -> str:
        return matrix_product(node, self, " ")

    def _print_UnitColumn(self, node: sp.Expr) -> str:
        return f"e({self._print(*node.args)})"

    def _print_EntrywiseProduct(self, node: sp.Expr) -> str:
        return f"hadamard({self.stringify(node.args, ', ')})"

    def _print_MatrixPower(self, node: sp.Expr) -> str:
        base, mark = self._print(node.args[0]), node.args[1].name
        if mark == "-1":
            return f"inv({base})"
        return f"({base}).{mark}" if isinstance(node.args[0], MatrixSum) else f"{base}.{mark}"

    def _print_DiagonalOf(self, node: sp.Expr) -> str:
        return f"diag({self._print(*node.args)})"

    def _print_IdentityOf(self, node: sp.Expr) -> str:
        return f"eye({self._print(*node.args)})"

    def _print_RealTrace(self, node: sp.Expr) -> str:
        return f"re(tr({self._print(*node.args)}))"

    def _print_LogDeterminant(self, node: sp.Expr) -> str:
        return f"log(abs(det({self._print(*node.args)})))"

    def _print_ByEntry(self, node: sp.Expr) -> str:
        formula, i, j, rows, columns = map(self._print, node.args)
        across = f", {j} in range({columns})" * (columns != "1")
        return f"[{formula}] for {i} in range({rows}){across}"

    def _print_Abridged(self, node: sp.Expr) -> str:
        return "[{}, ..., {}] ({} by {})".format(*map(self._print, node.args[:4]))

    def _print_RealPart(self, node: sp.Expr) -> str:
        return f"re({self._print(*node.args)})"

    def _print_ImaginaryPart(self, node: sp.Expr) -> str:
        return f"im({self._print(*node.args)})"

    def _print_SquaredNorm(self, node: sp.Expr) -> str:
        return f"norm({self._print(*node.args)})**2"

    def _print_InnerProduct(self, node: sp.Expr) -> str:
        return "({}.T {})".format(*map(self._print, node.args))

    def _print_Projection(self, node: sp.Expr) -> str:
        return f"proj({self.stringify(node.args, ', ')})"

    def _print_OverCells(self, node: sp.Expr) -> str:
        return "sum over {} of {}".format(*map(self._print, node.args))

    def _print_Family(self, node: sp.Expr) -> str:
        return f"{node.args[0].name}({self.stringify(node.args[1:], ', ')})"

    def _print_Distributed(self, node: sp.Expr) -> str:
        return self.stringify(node.args, " ~ ")

    def _print_Average(self, node: Average) -> str:
        kind, under, operands = node.parts()
        return f"{kind}[{self.stringify(operands, ', ')}; {self._print(under)}]"

    def _print_Slope(self, node: sp.Expr) -> str:
        return f"diff({self.stringify(node.args, ', ')})"

    def _print_Relational(self, relation: sp.Rel) -> str:
        return f"{self._print(relation.lhs)} {relation.rel_op} {self._print(relation.rhs)}"

    def _print_And(self, condition: sp.And | sp.Or) -> str:
        parts = (
            self.bracketed(self._print(part)) if type(part) in self.joints else self._print(part)
            for part in sp.ordered(condition.args)
        )
        return f" {self.joints[type(condition)]} ".join(parts)

    _print_Or = _print_And

    def _print_Abs(self, node: sp.Abs) -> str:
        return f"abs({self._print(node.args[0])})"

    def _print_BooleanTrue(self, node: Any) -> str:
        return "always"

    def _print_BooleanFalse(self, node: Any) -> str:
        return "never"

    def _print_NaN(self, node: Any) -> str:
        return "undefined"

    def _print_Infinity(self, node: Any) -> str:
        return "inf"

    _print_ComplexInfinity = _print_Infinity  # one over an information of zero

    def _print_NegativeInfinity(self, node: Any) -> str:
        return "-inf"

    # E and I are common names of users' own symbols.
    def _print_Exp1(self, node: Any) -> str:
        return "exp(1)"

    def _print_ImaginaryUnit(self, node: Any) -> str:
        return "1j"
