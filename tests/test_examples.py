"""Each script in `examples/` runs, and draws or prints its result."""

import runpy
import sys
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

SCRIPTS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
matplotlib.use("Agg")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_example(script, tmp_path, monkeypatch, capsys):
    picture = tmp_path / "picture.png"
    monkeypatch.setattr(sys, "argv", [str(script), str(picture)])
    runpy.run_path(str(script), run_name="__main__")
    pyplot.close("all")
    assert picture.stat().st_size > 10_000 if picture.exists() else capsys.readouterr().out
