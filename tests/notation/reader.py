"""Follow printed equations from top to bottom with a calculator, as their reader would."""

import mpmath
import numpy as np
import sympy as sp
from scipy.stats import ncx2

import symcrb as sc
from symcrb.notation.nodes import Applied, InverseOf, Slope, TraceOf
from symcrb.special import Primitive


def follow(equations, point):
    """The value of each label at the point. A label that is used before its definition fails."""
    known, written = {s: sp.Rational(str(v)) for s, v in point.items()}, {}
    for label, value in equations:
        assert label not in known, f"{label} is defined twice"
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
    if isinstance(value, sp.Integral):
        ((x, lo, hi),) = value.limits
        inside = {name: v for name, v in known.items() if name != x}
        body = sp.lambdify(x, value.function.xreplace(inside), "mpmath")
        ends = [float(end.xreplace(inside)) for end in (lo, hi)]
        return sp.Float(mpmath.quad(body, np.linspace(*np.clip(ends, -9, 90), 12)), 30)
    value = value.xreplace(known)
    if is_function:
        return value
    return value.replace(sc.MarcumQ, _marcum).evalf(30)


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
