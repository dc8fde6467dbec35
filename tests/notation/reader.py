"""Follow printed equations from top to bottom with a calculator, as their reader would."""

from functools import reduce
from operator import add, mul

import mpmath
import numpy as np
import sympy as sp
from scipy.stats import ncx2

import symcrb as sc
from symcrb.notation import nodes
from symcrb.notation.nodes import Applied, Average, Family, InverseOf, Slope, TraceOf
from symcrb.special import Primitive


def follow(equations, point):
    """The value of each label at the point. A label that is used before its definition fails."""
    known = {s: sp.Rational(str(v)) if isinstance(v, float) else sp.S(v) for s, v in point.items()}
    written = {}
    for label, value in equations:
        assert label not in known or label.name in ("MSSE", "MSE"), f"{label} is defined twice"
        if isinstance(label, Average):  # a law, by the mean that it gives to any function
            known[label.args[0]] = sp.Tuple(label.args[2], _textbook(value))
            continue
        written[label] = value.xreplace(written)
        value = _textbook(value.replace(Slope, lambda R, s: Slope(R, sp.Symbol(f"by {s}"))))
        for slope in value.atoms(Slope):
            R, by = slope.args
            symbol = next(s for s in point if by.name == f"by {s}")
            known[slope] = written[R].diff(symbol).xreplace(known).evalf(30)
        known[label] = _calculated(value, known, is_function=isinstance(label, Applied))
    return known


def numbers(value):
    return np.array(sp.Matrix([value]).evalf(20).replace(sp.zoo, sp.oo), complex).squeeze()


def _textbook(value):
    assert all(isinstance(f, sc.Phi | sc.phi | sc.MarcumQ) for f in value.atoms(Primitive)), value
    value = value.replace(sc.Phi, lambda z: sp.erfc(-z / sp.sqrt(2)) / 2)
    return value.replace(sc.phi, lambda z: sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi))


def _calculated(value, known, is_function):
    if value.is_Matrix:
        return value.applyfunc(lambda entry: _calculated(entry, known, is_function))
    if value.is_Piecewise and not is_function:
        taken = next(branch for branch, where in value.args if where.xreplace(known))
        return _calculated(taken, known, is_function)
    value = value.xreplace(
        {node: _product(node, known) for node in value.atoms(InverseOf, TraceOf)}
    )
    if not is_function:
        value = _with_totals(value, known)
    value = value.xreplace(known)
    if is_function or not isinstance(value, sp.Expr) or value.is_Matrix:
        return value
    return value.replace(sc.MarcumQ, _marcum).evalf(30)


def _with_totals(value, known):
    """With each sum, integral, expectation and form in vectors worked out."""
    if isinstance(value, Average):
        law, x, g, *h = value.args
        if h:
            first, second, both = (Average(law, x, f) for f in (g, *h, g * h[0]))
            return _with_totals(both - first * second, known)
        if not isinstance(law, Family):
            any_function, definition = known[law]
            return _with_totals(definition.xreplace({any_function: g}), known)
        half = law.args[1] / 2
        density = x ** (half - 1) * sp.exp(-x / 2) / 2**half / sp.gamma(half)
        value = sp.Integral(g * density, (x, 0, sp.oo))
    if isinstance(value, sp.Integral):
        ((x, lo, hi),) = value.limits
        inside = {name: v for name, v in known.items() if name != x}
        body = sp.lambdify(x, value.function.xreplace(inside), "mpmath", cse=True)
        ends = [float(end.xreplace(inside)) for end in (lo, hi)]
        return sp.Float(mpmath.quad(body, np.linspace(*np.clip(ends, -9, 90), 12)), 30)
    if isinstance(value, sp.Sum):
        ((k, lo, hi),) = value.limits
        members = range(lo.xreplace(known), hi.xreplace(known) + 1)
        return sum(_with_totals(value.function.xreplace({k: sp.S(j)}), known) for j in members)
    if type(value) in _OF_PARTS:
        return _OF_PARTS[type(value)](*(_with_totals(a, known).xreplace(known) for a in value.args))
    if isinstance(value, nodes.ByEntry):
        formula, i, _, rows, _ = value.args
        return sp.ImmutableMatrix([formula.xreplace({i: row}) for row in range(rows)])
    if value.is_Atom or isinstance(value, Applied | sp.Indexed):
        return value
    return value.func(*(_with_totals(arg, known) for arg in value.args))


def _projection(*columns):
    H = sp.ImmutableMatrix.hstack(*columns)
    return H * (H.T * H).inv() * H.T


_OF_PARTS = {
    nodes.RealPart: sp.re,
    nodes.ImaginaryPart: sp.im,
    nodes.SquaredNorm: lambda x: sp.expand((x.H * x)[0]),
    nodes.InnerProduct: lambda h, x: h.dot(x),
    nodes.MatrixProduct: lambda *factors: reduce(mul, factors),
    nodes.MatrixSum: lambda *terms: reduce(add, terms),
    nodes.MatrixPower: lambda matrix, mark: matrix.inv() if mark.name == "-1" else matrix.T,
    nodes.IdentityOf: lambda rows: sp.eye(rows).as_immutable(),
    nodes.Projection: _projection,
}


def _marcum(order, a, b):
    return sp.Float(ncx2.sf(float(b**2), float(2 * order), float(a**2)), 30)


def _product(node, known):
    matrix, *rest = (known.get(arg, arg) for arg in node.args)
    inverse = np.linalg.inv(np.array(matrix, complex))
    if isinstance(node, TraceOf):
        product = np.eye(len(inverse))
        for factor in rest:
            product = product @ inverse @ np.array(factor, complex)
        return sp.Float(np.trace(product).real, 30)
    u, v = (np.eye(len(inverse))[int(w) - 1] if w.is_Integer else numbers(w) for w in rest)
    return sp.Float((u @ inverse @ v).real, 30)
