"""Units, origins and special constants change an answer only as they should, on every route."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.problem.generated import cases, faults

# Forced quadrature in three variables can take minutes a model, so `tools.invariance` runs that.
ROUTES = [
    *product([1, 2, 3, "vector"], ["auto", "sampling"]),
    (1, "quadrature"),
    (2, "quadrature"),
    ("vector", "quadrature"),
]


@pytest.mark.parametrize(("kind", "method"), ROUTES)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_generated_models(kind, method, data):
    assert not faults(data.draw(cases(kind, method)))
