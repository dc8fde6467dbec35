from pathlib import Path

import pytest
from click.testing import CliRunner

from symcrb.cli import main

HODGES = str(Path(__file__).parents[2] / "derivations" / "hodges.py")
KEPT = "Phi((theta - c)/sigma) + Phi((-theta - c)/sigma)"


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["--probability", KEPT], 0, "proved"),
        (["--probability", "1 - p", "--define", f"p={KEPT}", "--given", ""], 0, "proved"),
        (["--probability", KEPT, "--fim", r"\frac{1}{\sigma^2}"], 1, "fim: refuted"),
        (["--claim", "|theta| = theta", "--range", "theta=0,5"], 0, "proved"),
        (["--claim", "|theta| >= c", "--assume", "theta > c"], 0, "agrees"),
        (["--fim", "1/sigmaa"], 2, "did you mean sigma"),
        (["--fim", "9^9^9^9"], 2, "limit"),
        ([], 0, "direct integration"),
    ],
)
def test_exit_status_and_message(options, status, said):
    result = CliRunner().invoke(main, ["verify", HODGES, *options])
    assert (result.exit_code, said in result.output) == (status, True), result.output


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        (["--claim", "(a + b)^2 = a^2 + 2 a b + b^2"], 0, "proved"),
        (["--claim", r"\frac{d}{d\beta} \Phi(\beta x_1) = x_1 \phi(\beta x_1)"], 0, "proved"),
        (["--claim", r"\sum_{k=1}^{3} k \lambda = 6 \lambda"], 0, "agrees"),
        (["--claim", "trigamma(x) > 1/x", "--range", "x=0,oo"], 0, "agrees"),
        (["--claim", "|theta| = theta"], 1, "refuted"),
        (["--claim", "(a + b)^2 = a^2 + 2ab + b^2"], 2, "ab is not known"),
        (["--fim", "1"], 2, "give a model file"),
        ([], 2, "give a model file"),
    ],
)
def test_a_claim_needs_no_model(options, status, said):
    result = CliRunner().invoke(main, ["verify", *options])
    assert (result.exit_code, said in result.output) == (status, True), result.output
