"""Formulas to generate, each with points and with values that come by another route."""

import math
from functools import cache, partial
from typing import NamedTuple

import mpmath as mp
import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.compiler.codegen import checked
from symcrb.special import InverseForm
from tests.problem.test_reference import scalar_cell
from tests.reference import points

x, y, t, theta = sp.symbols("x y t theta", real=True)
a, b, g = sp.symbols("a b g", positive=True)
n, k = sp.Symbol("n", integer=True, positive=True), sp.Symbol("k", integer=True)
NAN, INF = math.nan, math.inf


class Case(NamedTuple):
    outputs: dict
    args: list
    rows: list
    expected: list


def from_reference(cell, cited, fields=("probability", "log_probability", "fim", "crb")):
    outputs = {field: getattr(cell, field) for field in fields if field in cited[0]}
    args = sorted(sp.Tuple(*outputs.values()).free_symbols, key=str)
    rows = [[point["at"][arg.name] for arg in args] for point in cited]
    return Case(outputs, args, rows, [np.hstack([np.ravel(p[f]) for f in outputs]) for p in cited])


def energy(name, d):
    vector = sc.GaussianVector("x", theta * sp.eye(d)[:, 0], sp.eye(d))
    problem = sc.Problem([vector], [theta], {(theta,): vector.dot(vector) > g, (): sc.otherwise})
    cell = problem.given(theta) if name == "energy_above" else problem.given()
    return from_reference(cell, [point for point in points(name) if point["at"]["d"] == d])


def largest():
    means = sp.symbols("m:3", real=True)
    first, *others = observations = [stats.Normal(f"x{i}", m, 1) for i, m in enumerate(means)]
    cell = sc.Problem(observations, means).where(sp.And(*(first > other for other in others)))
    cited = [p for p in points("largest") if len(p["at"]["theta"]) == 3]
    named = [p | {"at": dict(zip(map(str, means), p["at"]["theta"], strict=True))} for p in cited]
    return from_reference(cell, named, ("probability",))


def direction_finding():
    """For one source on m sensors, the CRB of the spatial frequency is known in closed form."""
    steering = sp.Matrix([sp.exp(sp.I * i * x) for i in range(3)])
    cov = a * steering * steering.H + b * sp.eye(3)
    snapshots = sc.Sample(sc.ComplexGaussianVector("z", sp.zeros(3, 1), cov), n)
    crb = sc.Problem([snapshots], [x], nuisance=[a, b]).given(x).crb
    rows = [[0.3, 2, 0.5, 100], [-2, 0.01, 1, 7], [1, 3e-12, 1e-16, 50]]
    expected = [[6 / (count * 24) * v / p * (1 + v / (3 * p))] for _, p, v, count in rows]
    return Case({"crb": crb}, [x, a, b, n], rows, expected)


def in_mpmath(pairs, args, rows):
    with mp.workdps(60):
        expected = [[float(f(*map(mp.mpf, row))) for _, f in pairs] for row in rows]
    return Case({f"f{i}": expr for i, (expr, _) in enumerate(pairs)}, args, rows, expected)


def functions(group):
    pairs = [
        (sp.erf(x), lambda x, a: mp.erf(x)),
        (1 - sp.erf(x), lambda x, a: mp.erfc(x)),
        (sp.erfinv(x / 30), lambda x, a: mp.erfinv(x / 30)),
        (sp.gamma(x), lambda x, a: mp.gamma(x)),
        (sp.loggamma(a), lambda x, a: mp.loggamma(a)),
        (sp.digamma(a), lambda x, a: mp.psi(0, a)),
        (sp.polygamma(2, a), lambda x, a: mp.psi(2, a)),
        (sp.besseli(1, x), lambda x, a: mp.besseli(1, x)),
        (sp.besseli(1, a) / sp.besseli(0, a), lambda x, a: mp.besseli(1, a) / mp.besseli(0, a)),
        (sp.sinh(x) * sp.tanh(a / 2**x), lambda x, a: mp.sinh(x) * mp.tanh(a / 2**x)),
        (sp.asinh(x) * sp.acos(x / 30), lambda x, a: mp.asinh(x) * mp.acos(x / 30)),
        (sp.atan2(a, x), lambda x, a: mp.atan2(a, x)),
        (a**200 * sp.exp(-a) / sp.gamma(a), lambda x, a: a**200 * mp.exp(-a) / mp.gamma(a)),
        (sc.phi(x - a) / sc.Phi(x - a), lambda x, a: mp.npdf(x - a) / mp.ncdf(x - a)),
        (abs(sp.exp(sp.I * x) + a), lambda x, a: abs(mp.expj(x) + a)),
    ]
    return in_mpmath(
        pairs[group], [x, a], [[1e-9, 0.3], [-2.5, 1], [0.7, 7.5], [25.5, 30], [-9.1, 900]]
    )


def integrals():
    def normal(x, a):
        return mp.sqrt(mp.pi * a) / 2 * mp.erfc(-x / mp.sqrt(a))

    pairs = [
        (sp.Integral(sp.exp(-((t - x) ** 2) / a), (t, 0, sp.oo)), normal),
        (sp.Integral(1 / (a + t**2), (t, x, -sp.oo)), lambda x, a: -mp.atan2(a**0.5, -x) / a**0.5),
        (sp.Integral((t * (1 - t)) ** (a - 1), (t, 0, 1)), lambda x, a: mp.beta(a, a)),
        (sp.Integral(t**a * sp.exp(-t) / sp.gamma(a), (t, 0, sp.oo)),
         lambda x, a: a),
    ]  # fmt: skip
    return in_mpmath(pairs, [x, a], [[1e6, 0.25], [-20, 2], [0.5, 400]])


def sums():
    def poisson(a, n):
        return a * mp.gammainc(n - 1, 0, a, regularized=True)

    pairs = [
        (sp.Sum(1 / k**2, (k, n, sp.oo)), lambda a, n: mp.zeta(2, n)),
        (sp.Sum(k * a**k * sp.exp(-a) / sp.factorial(k), (k, n, sp.oo)), poisson),
        (sp.Sum((-1) ** k / sp.factorial(k), (k, 0, sp.oo)), lambda a, n: 1 / mp.e),
        (sp.Sum(k**2, (k, 1, n)), lambda a, n: n * (n + 1) * (2 * n + 1) / 6),
    ]
    return in_mpmath(pairs, [a, n], [[500, 3], [4000, 4100]])


def matrices():
    """The limits are those of the inverse of J + eps I, worked out on paper."""
    J, e0, e1 = sp.Matrix([[x, y], [y, t]]), [1, 0], [0, 1]
    forms = [InverseForm(J, *pair) for pair in ((e0, e0), (e0, e1), (e1, e1), ([1, 1], e0))]
    outputs = {"forms": sp.Matrix([forms])}
    rows = [[2, 1, 3], [1, 0, 0], [1, 1, 1], [1, 1, 1 + 2**-40], [0.1, 0.3, 0.9]]
    expected = [[0.6, -0.2, 0.4, 0.4], [1, 0, INF, 1], [INF, -INF, INF, 0.5]]
    expected += [
        [2**40 + 1, -(2**40), 2**40, 1],
        [NAN] * 4,
    ]  # the last is singular but for rounding
    return Case(outputs, [x, y, t], rows, expected)


def pivoting():
    A = sp.ImmutableMatrix([[x, 2], [a, y]])
    outputs = {"inverse": sp.Inverse(A), "det": sp.Determinant(A)}
    expected = [[-0.5, 1, 0.5, 0, -2], [NAN] * 4 + [0]]
    return Case(outputs, [x, y, a], [[0, 1, 1], [1, 2, 1]], expected)


def domains():
    outputs = {"choice": sp.Piecewise((1 / x, a < 1), (x, True)), "root": sp.sqrt(x) * n}
    outputs["log"] = sp.Max(sp.log(x), 0)
    rows = [[0, 2, 1], [-2, 0.5, 1], [4, -1, 1], [4, 1, 1.5], [NAN, 1, 1], [1, 1, 3]]
    expected = [[0, 0, 0], [-0.5, NAN, NAN], *[[NAN] * 3] * 3, [1, 3, 0]]
    return Case(outputs, [x, a, n], rows, expected)


def hostile_names():
    names = [r"\theta_1", "theta_1", "lambda", "end", "int", "pi", "σ", "sigma", "exp", "np", "t1"]
    names += ["*/ x /*", '"""', "a\nb\\", "%{", "#=", "??/", "NAN", "M_PI", "formula", "1", "$(x)"]
    names += ["c", "list", "function", "NA", "T", "...", "`", "surely", "is.na"]
    args, row = [sp.Symbol(name) for name in names], list(range(1, len(names) + 1))
    total = sum(i * arg for i, arg in zip(row, args, strict=True))
    outputs = {"end": total, "*/": sp.exp(args[0]) * sp.pi, "hostile_names": args[6], "": args[7]}
    return Case(outputs, args, [row], [[np.dot(row, row), math.e * math.pi, 7, 8]])


def cancelling():
    """Far out, this loses its digits: there it must be NaN, and not a wrong number."""
    return Case({"f": x - sp.sqrt(x**2 + sp.Rational(1, 100))}, [x], [[0], [1e7]], [[-0.1], [NAN]])


SCALARS = (
    "tail_above tail_outside tail_inside normal_both_unknown gamma poisson binomial laplace cauchy"
)
MAKERS = {
    **{f"functions_{i}": partial(functions, slice(i, i + 3)) for i in range(0, 15, 3)},
    **{
        f"cell_{name}": lambda name=name: from_reference(scalar_cell(name), points(name))
        for name in SCALARS.split()
    },
    **{
        f"{name}_{d}": lambda name=name, d=d: energy(name, d)
        for name in ("energy_above", "energy_below")
        for d in sorted({point["at"]["d"] for point in points(name)})
    },
    **{
        make.__name__: make
        for make in (
            largest, direction_finding, integrals, sums, matrices, pivoting, domains,
            hostile_names, cancelling,
        )
    },
}  # fmt: skip


@cache
def case(name):
    return MAKERS[name]()


@cache
def code(name):
    return checked(case(name).outputs, case(name).args)
