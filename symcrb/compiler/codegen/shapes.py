"""The parts of an integrand that can hide a narrow peak where no cut marks it."""

from collections.abc import Sequence
from itertools import combinations

import sympy as sp

from symcrb.compiler.kernels.breakpoints import landmarks
from symcrb.compiler.kernels.integrand import replaced
from symcrb.compiler.kernels.logspace import split_log_weight
from symcrb.special import LogSumExp, Phi, phi

_STEPS = (Phi, phi, sp.erf, sp.erfc, sp.tanh, sp.cosh, sp.atan)


def telltales(functions: Sequence[sp.Expr], x: sp.Symbol) -> list[list[sp.Expr]]:
    """Logs whose maxima are peaks or steep steps; functions whose zeros are jumps; and phases."""
    whole = sp.Tuple(*functions)
    shapes = {split_log_weight(term)[0] for node in whole.atoms(sp.Add) for term in node.args}
    shapes |= {term for node in whole.atoms(LogSumExp) for term in node.args}
    shapes |= {
        -(node.args[0] ** 2) for node in whole.atoms(*_STEPS) if _has_no_cuts(node.args[0], x)
    }
    edges = {node.args[0] for node in whole.atoms(sp.sign, sp.Heaviside)}
    for node in whole.atoms(sp.Rel, sp.Max, sp.Min):
        sides = [arg for arg in node.args if not arg.is_infinite]
        edges |= {a - b for a, b in combinations(sides, 2)}
    shapes = {shape for shape in shapes if _has_no_cuts(shape, x)}
    edges = {e for e in edges if landmarks(sp.Tuple(sp.sign(e, evaluate=False)), x).searched}
    phases = {wave.args[0] for wave in _waves(whole, x)}
    return [sorted(kind, key=sp.default_sort_key) for kind in (shapes, edges, phases)]


def extremes(expr: sp.Expr, x: sp.Symbol) -> list[sp.Expr]:
    """The expression with each sine or cosine in turn at its crest, and at its trough."""
    sizes = (sp.UnevaluatedExpr(1), sp.UnevaluatedExpr(-1))
    return [replaced(expr, {wave: size}) for wave in _waves(expr, x) for size in sizes]


def _waves(expr: sp.Basic, x: sp.Symbol) -> list[sp.Expr]:
    return sorted((w for w in expr.atoms(sp.sin, sp.cos) if w.has_free(x)), key=sp.default_sort_key)


def _has_no_cuts(part: sp.Expr, x: sp.Symbol) -> bool:
    """Cuts are put at the zeros and the vertices of polynomials up to degree 2."""
    return _degree(part, x) > 2


def _degree(part: sp.Expr, x: sp.Symbol) -> float:
    if not part.has_free(x):
        return 0
    if part == x:
        return 1
    degrees = [_degree(arg, x) for arg in part.args if isinstance(arg, sp.Expr)]
    if part.is_Add or isinstance(part, sp.Abs):
        return max(degrees)
    if part.is_Mul:
        return sum(degrees)
    return 2 * degrees[0] if part.is_Pow and part.exp == 2 else float("inf")
