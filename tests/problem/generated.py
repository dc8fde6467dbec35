"""Generated models, each declared plainly and again in other units, and a judge of the two.

The plain declaration has unit scale, origin zero, and numbers for its constants. It is itself
checked against a simulation in NumPy, whose scores are differences of SciPy's log densities.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import sympy as sp
from hypothesis import strategies as st
from scipy import stats as scipy_stats
from sympy import stats

import symcrb as sc

DRAWS, SIGMAS = 40_000, 6
SAMPLING_RTOL = 0.1


class Family(NamedTuple):
    declare: object  # of the name, the parameter and the unit
    frozen: object  # SciPy's law at unit scale, of the parameter
    shifts: bool = False  # the parameter is a location, and otherwise a scale
    has_unit: bool = True


FAMILIES = {
    "normal": Family(stats.Normal, scipy_stats.norm, True),
    "laplace": Family(stats.Laplace, scipy_stats.laplace, True),
    "logistic": Family(stats.Logistic, scipy_stats.logistic, True),
    "cauchy": Family(stats.Cauchy, scipy_stats.cauchy, True),
    "normal sample": Family(
        lambda name, t, unit: sc.Sample(stats.Normal(name, t, 3 * unit), 9), scipy_stats.norm, True
    ),
    "spread": Family(
        lambda name, t, unit: stats.Normal(name, unit / 2, t), lambda t: scipy_stats.norm(0.5, t)
    ),
    "exponential": Family(
        lambda name, t, _: stats.Exponential(name, 1 / t), lambda t: scipy_stats.expon(0, t)
    ),
    "gamma": Family(
        lambda name, t, _: stats.Gamma(name, 2, t), lambda t: scipy_stats.gamma(2, 0, t)
    ),
    "rayleigh": Family(
        lambda name, t, _: stats.Rayleigh(name, t), lambda t: scipy_stats.rayleigh(0, t)
    ),
    "weibull": Family(
        lambda name, t, _: stats.Weibull(name, t, 3), lambda t: scipy_stats.weibull_min(3, 0, t)
    ),
    "poisson": Family(lambda name, t, _: stats.Poisson(name, t), scipy_stats.poisson, False, False),
}
# Conditions on the variables at unit scale, and on two constants. `m` is sympy or NumPy.
REGIONS = {
    1: {
        "above": lambda m, a, b, x: x > a + b / 3,
        "outside": lambda m, a, b, x: abs(x - a) > b,
        "between": lambda m, a, b, x: (x > a - 1) & (x < b + 1),
        "scaled": lambda m, a, b, x: a * x > b - a,
        "quadratic": lambda m, a, b, x: a * x**2 + x > b,
        "product": lambda m, a, b, x: (x - a) * (x - b) > 0,
        "transcendental": lambda m, a, b, x: x + a * m.tanh(x) > b,
    },
    2: {
        "line": lambda m, a, b, x, y: a * x + y > b,
        "slope": lambda m, a, b, x, y: a * x + b * y > 1,
        "wedge": lambda m, a, b, x, y: (a * x + y > 1) & (x + y > b),
        "turned": lambda m, a, b, x, y: (m.sin(a) * x + m.cos(a) * y) ** 2 > b,
        "ellipse": lambda m, a, b, x, y: x**2 + a * y**2 > b + 1,
        "disc": lambda m, a, b, x, y: a * (x**2 + y**2) + x > b,
        "either": lambda m, a, b, x, y: (x > a + 1) | (y < b),
        "hyperbola": lambda m, a, b, x, y: (x - a) * y > b,
    },
    3: {
        "plane": lambda m, a, b, x, y, z: a * x + b * y + z > 1,
        "largest": lambda m, a, b, x, y, z: (x > a * y) & (x > b * z),
        "corner": lambda m, a, b, x, y, z: (x > a - 1) & ((y > b) | (z > a)),
        "ball": lambda m, a, b, x, y, z: x**2 + y**2 + a * z**2 > b + 2,
    },
}
# A vector's entries in terms of the parameter and the index, and conditions on them.
SIGNALS = {
    "pulse": lambda m, t, k: 2 * m.exp(-((k - t - 1) ** 2) / 4),
    "sinc": lambda m, t, k: 2 * (sp.sinc(k - t) if m is sp else np.sinc((k - t) / np.pi)),
    "ramp": lambda m, t, k: (t - k) / 2,
    "decay": lambda m, t, k: m.exp((t - k) / 3),
}
DETECTORS = {
    "energy": lambda m, a, b, *x: a * sum(v**2 for v in x) + (1 - a) * x[0] ** 2 > len(x) * a + b,
    "total energy": lambda m, a, b, *x: sum(v**2 for v in x) > len(x) + a + b,
    "filter": lambda m, a, b, *x: sum(a**k * v for k, v in enumerate(x)) > b,
    "two-sided": lambda m, a, b, *x: abs(a * x[0] + b * x[1] + x[-1]) > 1,
    "two looks": lambda m, a, b, *x: (x[0] + a * x[1] > 0) & (b * x[0] + x[1] > 0),
}
TRUTHS = (1.0, 0.75, 1.25)


class Model(NamedTuple):
    laws: tuple[str, ...]  # families, or one signal
    length: int  # of the vector, or 0
    region: str
    constants: tuple[float, float]


class Case(NamedTuple):
    model: Model
    units: tuple[float, ...]  # of each variable, then of a vector's parameter
    origins: tuple[float, ...]  # in those units
    symbolic_units: bool
    method: str


@st.composite
def models(draw, kind):
    a = draw(st.sampled_from([0, 1, 0.6]))
    constants = a, draw(st.sampled_from([a, 0, 1, 0.35]))
    if kind == "vector":
        signal, region = (draw(st.sampled_from(list(table))) for table in (SIGNALS, DETECTORS))
        return Model((signal,), draw(st.sampled_from([3, 5, 12])), region, constants)
    # Several variables are mostly normal, since those are the ones that are reduced together.
    names = [*FAMILIES, *["normal"] * 6 * (kind - 1) ** 2]
    laws = tuple(draw(st.sampled_from(names)) for _ in range(kind))
    return Model(laws, 0, draw(st.sampled_from(list(REGIONS[kind]))), constants)


def cases(kind, method):
    digits = st.sampled_from(["1", "2.5", "1.2345678"])
    unit = st.builds(lambda d, e: float(f"{d}e{e}"), digits, st.integers(-12, 12))
    origin = st.sampled_from([0, 50, -1000, 10**6])
    triples = (st.tuples(part, part, part) for part in (unit, origin))
    return st.builds(Case, models(kind), *triples, st.booleans(), st.just(method))


def declared(model, units=(1, 1, 1), origins=(0, 0, 0), symbolic_units=False, plain=False):
    """The problem, its values, and the unit of each parameter."""
    values = {}

    def constant(name, value, **assumptions):
        values[name] = value
        return sp.Symbol(name, **assumptions)

    def measure(i, shifts):
        unit, origin = units[i], origins[i] * units[i] * shifts
        if not symbolic_units:
            return sp.sympify(unit), sp.sympify(origin)
        origin = constant(f"o{i}", origin, real=True) if shifts else 0
        return constant(f"u{i}", unit, positive=True), origin

    a, b = (
        sp.nsimplify(value) if plain else constant(name, value, real=True)
        for name, value in zip("ab", model.constants, strict=True)
    )
    if model.length:
        (unit, origin), (step, start) = measure(0, True), measure(1, True)
        t = constant("t", (origins[1] + TRUTHS[0]) * units[1], real=True)
        signal = (SIGNALS[model.laws[0]](sp, (t - start) / step, k) for k in range(model.length))
        x = sc.GaussianVector(
            "x", [origin + unit * s for s in signal], unit**2 * sp.eye(model.length)
        )
        region = DETECTORS[model.region](sp, a, b, *((v - origin) / unit for v in x))
        observations, params, scales = [x], [t], [units[1]]
    else:
        observations, params, scales, standard = [], [], [], []
        for i, family in enumerate(FAMILIES[name] for name in model.laws):
            unit, origin = measure(i, family.shifts) if family.has_unit else (1, 0)
            scales.append(units[i] if family.has_unit else 1)
            truth = (origins[i] * family.shifts + TRUTHS[i]) * scales[-1]
            params.append(
                constant(f"t{i}", truth, **{"real" if family.shifts else "positive": True})
            )
            observations.append(x := family.declare(f"x{i}", params[-1], unit))
            standard.append(((x.mean if isinstance(x, sc.Sample) else x) - origin) / unit)
        region = REGIONS[len(model.laws)][model.region](sp, a, b, *standard)
    problem = sc.Problem(observations, params, {tuple(params): region, (): sc.otherwise})
    known = {symbol.name for symbol in problem.names.twins}
    return problem, {k: v for k, v in values.items() if k in known}, np.array(scales)


def results(problem, values, scales, method):
    """The cell's probability and FIM and the bound's MSSE, at unit scale, each with its error."""
    options = {"method": method, "rtol": SAMPLING_RTOL if method == "sampling" else None}
    cell = problem.given(*problem.params).evaluate(values, **options)
    found = {"probability": (cell.probability, cell.error.probability)}
    if cell.probability > 0.02:
        found["fim"] = tuple(part * np.outer(scales, scales) for part in (cell.fim, cell.error.fim))
    if cell.method != "sampling" or (
        "fim" in found and np.linalg.eigvalsh(found["fim"][0])[0] > 0.1
    ):
        bound = problem.bound().evaluate(values, **options)
        # A sampled bound errs low, by up to its tolerance.
        slack = SAMPLING_RTOL * bound.msse_diagonal / SIGMAS if bound.method == "sampling" else 0
        # Past this the FIM is singular, or would be but for the rounding of a value.
        msse = np.minimum(bound.msse_diagonal / scales**2, 1e7)
        error = (bound.error.msse_diagonal + slack) / scales**2
        found["msse"] = msse, np.where(msse < 1e7, error, 0)
    return found


@cache
def plain_results(model):
    return results(*declared(model, plain=True), "auto")


def simulated(model):
    generator, step = np.random.default_rng(0), 1e-5
    if model.length:
        k = np.arange(model.length)
        low, mean, high = (SIGNALS[model.laws[0]](np, TRUTHS[0] + d, k) for d in (-step, 0, step))
        noise = generator.standard_normal((DRAWS, model.length))
        inside = DETECTORS[model.region](np, *model.constants, *(mean + noise).T)
        scores = noise @ ((high - low) / (2 * step))[:, None]
    else:
        draws, columns = [], []
        for law, truth in zip((FAMILIES[name].frozen for name in model.laws), TRUTHS, strict=False):
            draws.append(x := law(truth).rvs(DRAWS, random_state=generator))
            low, high = (law(truth + d) for d in (-step, step))
            name = "logpmf" if x.dtype.kind == "i" else "logpdf"
            columns.append((getattr(high, name)(x) - getattr(low, name)(x)) / (2 * step))
        inside = REGIONS[len(model.laws)][model.region](np, *model.constants, *draws)
        scores = np.transpose(columns)
    chance = np.mean(inside)
    found = {"probability": (chance, np.sqrt((chance * (1 - chance) + 1 / DRAWS) / DRAWS))}
    if chance > 0.02:
        centred = scores[inside] - scores[inside].mean(axis=0)
        products = centred[:, :, None] * centred[:, None, :]
        found["fim"] = products.mean(axis=0), products.std(axis=0) / np.sqrt(len(centred)) + 1e-4
    return found


def differences(got, want):
    """The quantities on which the two disagree, beyond their errors and a part in a million."""
    wrong = []
    for name in got.keys() & want.keys():
        (value, error), (other, doubt) = got[name], want[name]
        size = np.abs(other).max(initial=0, where=np.isfinite(other)) if np.ndim(other) else other
        with np.errstate(invalid="ignore"):
            near = np.abs(value - other) <= SIGMAS * (error + doubt) + 1e-6 * size + 1e-12
        if not np.all(near | (value == other)):
            wrong.append(f"{name}: {value} against {other}")
    return wrong


def faults(case):
    """What is wrong, if anything. A refusal is raised."""
    plain = plain_results(case.model)
    moved = results(*declared(*case[:4]), case.method)
    return differences(plain, simulated(case.model)) + differences(moved, plain)
