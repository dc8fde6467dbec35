"""Every Python block in the README, the docs and the notebook runs, and every link resolves."""

import json
import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
matplotlib.use("Agg")


def blocks(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return ["".join(c["source"]) for c in json.loads(text)["cells"] if c["cell_type"] == "code"]
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "path", [p for p in [*PAGES, ROOT / "examples/tour.ipynb"] if blocks(p)], ids=lambda p: p.name
)
def test_code_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block in blocks(path):
        exec(compile(block, str(path), "exec"), namespace)
    assert "sc" in namespace


@pytest.mark.parametrize("path", PAGES, ids=lambda p: p.name)
def test_links_resolve(path):
    prose = re.sub(r"```.*?```|`.*?`", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []
