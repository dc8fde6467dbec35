"""Each `sympy.stats` family does what docs/families.md says, and the audit confirms it."""

import os
import re
from pathlib import Path

import pytest
import sympy as sp
from sympy import stats
from sympy.stats import crv_types, drv_types

from symcrb.model.families import read_scalar
from tools.families import FAMILIES, domain, outcome

PAGE = (Path(__file__).parent.parent / "docs/families.md").read_text(encoding="utf-8")
ROW = r"^\| `(\w+).*?` *\| (.*?) *\| (.*?) *\| (.*?) *\|$"
ROWS = {row[0]: row[1:] for row in re.findall(ROW, PAGE, re.M)}
USUAL = ["Beta", "Cauchy", "Geometric", "Kumaraswamy", "Uniform", "Weibull", "Zeta"]


def test_every_family_is_listed_and_none_is_refuted():
    named = {*crv_types.__all__, *drv_types.__all__} - {"ContinuousRV", "Wald"}
    named -= {"SkewNormal"}  # sympy 1.14 lacks it, and the page holds for every version
    assert named <= set(ROWS) == set(FAMILIES)
    assert "refuted" not in PAGE


@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.parametrize("name", FAMILIES if os.environ.get("THOROUGH") else USUAL)
def test_a_family(name, two_sided):
    assert (domain(name), outcome(name, two_sided)) == (ROWS[name][0], ROWS[name][1 + two_sided])


a, b, c = sp.symbols("a b c", real=True)


@pytest.mark.parametrize(
    ("family", "args", "conditions"),
    [
        (stats.Normal, (a, b), {b > 0}),
        (stats.Geometric, (a,), {a > 0, a <= 1}),
        (stats.Nakagami, (a, b), {a >= sp.S.Half, b > 0}),
        (stats.Zeta, (a,), {a > 1}),
        (stats.Lomax, (a, b), {a > 0, b > 0}),
        (stats.Hermite, (a, b), {a >= 0, b >= 0}),
        (stats.LogitNormal, (a, b), {b**2 > 0}),
        (stats.Triangular, (a, b, c), {a < b, a <= c, c <= b}),
        (stats.Binomial, (5, a * b), {a * b >= 0, a * b <= 1}),
    ],
)
def test_the_constraints_of_a_family(family, args, conditions):
    found = read_scalar(family("x", *args)).constraints
    assert {condition for condition, _ in found} == conditions
    assert all(message and "_" not in message for _, message in found)
