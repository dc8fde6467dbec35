"""Reference values, computed from the definitions by quadrature, series or sampling.

None came from symcrb. Each case in reference.json states its model, and says so if it is sampled.
"""

import json
from pathlib import Path

CASES = json.loads(Path(__file__).with_name("reference.json").read_text(encoding="utf-8"))


def points(name):
    return CASES[name]["points"]
