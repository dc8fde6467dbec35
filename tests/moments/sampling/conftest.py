import pytest

from symcrb.moments.sampling import run


@pytest.fixture
def small_cap(monkeypatch):
    monkeypatch.setattr(run, "MOST_WORK", 1 << 27)
