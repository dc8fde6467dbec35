"""Our own derived formulas, with seeded slips and with rewritings that change nothing."""

import random
from functools import cache
from typing import NamedTuple

import mpmath
import sympy as sp
from sympy import stats

import symcrb as sc

theta, mu = sp.symbols("theta mu", real=True)
sigma, c, rate = sp.symbols("sigma c rate", positive=True)


class Case(NamedTuple):
    kind: str
    claim: sp.Expr
    truth: sp.Expr
    is_true: bool


@cache
def formulas():
    x, y = stats.Normal("x", theta, sigma), stats.Normal("y", mu, 1)
    wait = stats.Exponential("w", rate)
    cells = [sc.Problem([x], [theta]).where(region) for region in (abs(x) > c, x > c, abs(x) < c)]
    cells.append(sc.Problem([wait], [rate]).where(wait < c))
    found = [formula for cell in cells for formula in (cell.probability, cell.fim[0])]
    found += [cell.bias({theta: x})[0] for cell in cells[:2]]
    return [*found, sc.Problem([x, y], [theta, mu]).where(x > y).probability]


def _pick(chance, formula, wanted):
    return chance.choice(
        [*sp.ordered(filter(wanted, set(sp.preorder_traversal(formula)))), formula]
    )


def _slipped(kind, formula, chance):
    symbols = sorted(formula.free_symbols, key=str)
    total = _pick(chance, formula, lambda node: node.is_Add)
    term, symbol = chance.choice(list(sp.ordered(sp.Add.make_args(total)))), chance.choice(symbols)
    if kind in ("sign", "factor", "dropped term"):
        times = {"sign": -1, "dropped term": 0}.get(kind, chance.choice([2, sp.S.Half, sp.sqrt(2)]))
        return formula.xreplace({total: total + (times - 1) * term})
    if kind == "swap":
        a, b = chance.sample(symbols, 2)
        return formula.xreplace({total: total.xreplace({a: b, b: a})})
    if kind == "power":
        return formula.xreplace({total: total.xreplace({symbol: symbol**2})})
    if kind == "tiny":
        return formula.xreplace({total: total * (1 + sp.Rational(1, 10**12))})
    edge = sp.Rational(chance.randint(11, 99), 10)
    part = chance.choice(
        [symbol > 5 * edge, abs(symbol - edge) < edge / 1000, symbol < edge / 1000]
    )
    return sp.Piecewise((formula * 2 + 1, part), (formula, True))


def _changes_value(claim, truth):
    """By mpmath alone, through `lambdify`. NaN counts as a change."""
    symbols = sorted(claim.free_symbols | truth.free_symbols, key=str)
    normal = {"Phi": mpmath.ncdf, "phi": mpmath.npdf}
    sides = sp.lambdify(symbols, [claim, truth], [normal, "mpmath"])
    with mpmath.workdps(60):
        a, b = sides(*(mpmath.mpf(k + 7) / 11 for k in range(len(symbols))))
        return not abs(a - b) <= abs(b) * 1e-40


def slips(count, seed=0):
    chance, cases = random.Random(seed), {}
    kinds = ["sign", "factor", "swap", "dropped term", "power", "tiny", "partial"]
    while len(cases) < count:
        truth, kind = chance.choice(formulas()), chance.choice(kinds)
        written = sc.explicit(truth)
        claim = _slipped(kind, written, chance)
        if not claim.has(sp.zoo, sp.nan) and (kind == "partial" or _changes_value(claim, written)):
            cases[claim, truth] = Case(kind, claim, truth, False)
    return list(cases.values())


def _with_phi(formula, form):
    return formula.replace(sc.Phi, form)


REWRITINGS = {
    "written out": lambda f: f,
    "reflected": lambda f: _with_phi(f, lambda z: 1 - sc.Phi(-z)) * (c + 1) / c - f / c,
    "erfc": lambda f: _with_phi(f, lambda z: sp.erfc(-z / sp.sqrt(2)) / 2).rewrite(sp.exp),
    "one fraction": lambda f: sp.together(f) * (sp.cosh(c) ** 2 - sp.sinh(c) ** 2),
    "by cases": lambda f: sp.Piecewise((f, c > 2), (sp.expand_mul(f), True)),
}


def rewritings():
    return [
        Case(kind, rewrite(sc.explicit(truth)), truth, True)
        for truth in formulas()
        for kind, rewrite in REWRITINGS.items()
    ]
