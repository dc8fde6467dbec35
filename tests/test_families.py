"""Each `sympy.stats` family does what docs/families.md says, and the audit confirms it."""

import os
import re
from pathlib import Path

import pytest
from sympy.stats import crv_types, drv_types

from tools.families import FAMILIES, outcome

PAGE = (Path(__file__).parent.parent / "docs/families.md").read_text(encoding="utf-8")
ROWS = {
    row[0]: row[1:] for row in re.findall(r"^\| `(\w+).*?` *\| (.*?) *\| (.*?) *\|$", PAGE, re.M)
}
USUAL = ["Beta", "Cauchy", "Geometric", "Kumaraswamy", "Uniform", "Weibull", "Zeta"]


def test_every_family_is_listed_and_none_is_refuted():
    named = {*crv_types.__all__, *drv_types.__all__} - {"ContinuousRV", "Wald"}
    named -= {"SkewNormal"}  # sympy 1.14 lacks it, and the page holds for every version
    assert named <= set(ROWS) == set(FAMILIES)
    assert "refuted" not in PAGE


@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.parametrize("name", FAMILIES if os.environ.get("THOROUGH") else USUAL)
def test_a_family(name, two_sided):
    assert outcome(name, two_sided) == ROWS[name][two_sided]
