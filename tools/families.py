"""Run every `sympy.stats` family through two regions, and print the table in docs/families.md.

python -m tools.families
"""

import sympy as sp
from sympy import stats
from tabulate import tabulate

import symcrb as sc
from symcrb.model.families import read_scalar

a, b, p = sp.symbols("a b p", positive=True)
m = sp.Symbol("m", real=True)
VALUES = {a: 2.5, b: 1.5, p: 0.3, m: 0.3}

# Every symbol is an unknown parameter. Numbers stand where the domain would otherwise move.
FAMILIES = {
    "Arcsin": (0, a),
    "Benini": (a, b, 0.25),
    "Bernoulli": (p,),
    "Beta": (a, b),
    "BetaBinomial": (7, a, b),
    "BetaNoncentral": (2, 3, b),
    "BetaPrime": (a, b),
    "Binomial": (7, p),
    "BoundedPareto": (a, 0.25, 3),
    "Cauchy": (m, b),
    "Chi": (a,),
    "ChiNoncentral": (3, b),
    "ChiSquared": (a,),
    "Dagum": (a, b, 1),
    "Davis": (b, a, 0.25),
    "Die": (a,),
    "DiscreteUniform": ([1, a, 3],),
    "Erlang": (3, b),
    "ExGaussian": (m, b, a),
    "Exponential": (a,),
    "ExponentialPower": (m, b, a),
    "FDistribution": (5, a),
    "FiniteRV": ({1: p**2, 2: 2 * p * (1 - p), 5: (1 - p) ** 2},),
    "FisherZ": (a, b),
    "FlorySchulz": (p,),
    "Frechet": (a, b, -1),
    "Gamma": (a, b),
    "GammaInverse": (3, b),
    "GaussianInverse": (a, b),
    "Geometric": (p,),
    "Gompertz": (a, b),
    "Gumbel": (b, m),
    "Hermite": (a, b),
    "Hypergeometric": (10, 5, a),
    "Kumaraswamy": (a, b),
    "Laplace": (m, b),
    "Levy": (0, b),
    "Logarithmic": (p,),
    "LogCauchy": (m, b),
    "Logistic": (m, b),
    "LogitNormal": (m, b),
    "LogLogistic": (a, b),
    "LogNormal": (m, b),
    "Lomax": (a, b),
    "Maxwell": (a,),
    "Moyal": (m, b),
    "Nakagami": (2, b),
    "NegativeBinomial": (3, p),
    "Normal": (m, b),
    "Pareto": (0.25, a),
    "Poisson": (a,),
    "PowerFunction": (a, 0, 1),
    "QuadraticU": (0, a),
    "RaisedCosine": (m, 1),
    "Rayleigh": (a,),
    "Reciprocal": (0.25, a),
    "ShiftedGompertz": (a, b),
    "Skellam": (a, b),
    "StudentT": (a,),
    "Trapezoidal": (0, b, 2, 3),
    "Triangular": (0, 3, p),
    "Uniform": (0, a),
    "UniformSum": (a,),
    "VonMises": (m, a),
    "Weibull": (a, 2),
    "WignerSemicircle": (a,),
    "YuleSimon": (a,),
    "Zeta": (a,),
}


def outcome(name, two_sided):
    """The method that served, once `check` has confirmed its result; or the refusal."""
    x = getattr(stats, name)("x", *FAMILIES[name])
    params = [symbol for symbol in VALUES if x.pspace.distribution.has(symbol)]
    lo, hi = (0.4, 0.8) if x.pspace.is_Continuous else (0.5, 3) if name == "Bernoulli" else (1, 4)
    region = (x < lo) | (x > hi) if two_sided else x > lo
    values = {symbol: VALUES[symbol] for symbol in params}
    try:
        problem = sc.Problem([x], params, {tuple(params): region, (): sc.otherwise})
        method = problem.given(*params).evaluate(values).method
    except sc.RegularityError:
        return "refused: the domain moves"
    except sc.AccuracyError:
        return "refused: the tail falls too slowly"
    verdict = problem.check(values)
    return method if verdict else f"{method}; {verdict.status} by check"


def domain(name):
    """As symcrb reads it, which is not always as sympy states it."""
    law = read_scalar(getattr(stats, name)("x", *FAMILIES[name]))
    if law.table:
        return ", ".join(str(value) for value, _ in law.table)
    lo, hi = (str(end).replace("oo", "∞").replace("2*pi", "2π") for end in (law.lo, law.hi))
    return f"integers, {lo} to {hi}" if law.discrete else f"{lo} to {hi}"


if __name__ == "__main__":
    rows = [
        [
            f"`{name}{args}`".replace(",)", ")"),
            domain(name),
            outcome(name, False),
            outcome(name, True),
        ]
        for name, args in FAMILIES.items()
    ]
    print(tabulate(rows, ["Family", "Domain", "One side", "Both sides"], "github"))
