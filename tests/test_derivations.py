"""Each file in `derivations/` verifies its claims when it is run, and only then."""

import re
import runpy
from pathlib import Path

import pytest

import symcrb as sc

FILES = sorted((Path(__file__).parents[1] / "derivations").glob("*.py"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_claims_hold(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(r"\b(proved|agrees): ", capsys.readouterr().out)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_loading_verifies_nothing(path, monkeypatch):
    for name in ("verify", "assert_verified"):
        monkeypatch.setattr(sc, name, lambda *args, **options: pytest.fail("verified on loading"))
    assert runpy.run_path(str(path))
