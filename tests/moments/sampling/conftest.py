import pytest

from symcrb.moments.sampling import engine


@pytest.fixture
def small_cap(monkeypatch):
    monkeypatch.setattr(engine, "MOST_WORK", 1 << 27)
