"""Units, origins and special constants change an answer only as they should, on every route."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.problem.generated import cases, faults


@pytest.mark.parametrize("method", ["auto", "quadrature", "sampling"])
@pytest.mark.parametrize("kind", [1, 2, 3, "vector"])
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_generated_models(kind, method, data):
    assert not faults(data.draw(cases(kind, method)))
