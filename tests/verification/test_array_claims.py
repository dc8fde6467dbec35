import pytest
import sympy as sp
from click.testing import CliRunner
from sympy import stats

import symcrb as sc
from symcrb.cli import main

k, j = sp.symbols("k j", integer=True)
N, M = sp.symbols("N M", integer=True, positive=True)
a, b, omega, varphi = sp.symbols("a b omega varphi", real=True)
A, v = sp.symbols("A v", positive=True)
t, X = sp.IndexedBase("t"), sp.IndexedBase("X")


def total(term):
    return sp.Sum(term, (k, 0, N - 1))


SPREAD = total((t[k] - total(t[k]) / N) ** 2)


@pytest.mark.parametrize(
    "claim",
    [
        r"\sum_{k=0}^{N-1} t_k^2 - \frac{1}{N} (\sum_{k=0}^{N-1} t_k)^2",
        r"\sum_{n=1}^{N} t_{n-1}^2 - \frac{1}{N} (\sum_{n=0}^{N-1} t[n])^2",
        "Sum(Sum((t[k] - t_j)^2, (j, 0, k)), (k, 0, N - 1)) / N",
        "t_0^2 + Sum(t[k]^2, (k, 1, N - 1)) - Sum(t[k], (k, 0, N - 1))^2 / N",
        total(t[k] ** 2) - total(t[k]) ** 2 / N,
    ],
)
def test_ways_to_write_a_sum_over_an_array(claim):
    verdict = sc.verify(claim, SPREAD)
    assert verdict.status == "agrees" and "N = 3; N = 5" in verdict.reason


def test_a_refutation_gives_the_length_and_the_entries():
    verdict = sc.verify(total(t[k] ** 2) - total(t[k]) ** 2 / (N + 1), SPREAD)
    point = {symbol.name: value for symbol, value in verdict.counterexample.items()}
    times = [point[f"t_{i}"] for i in range(point["N"])]
    assert verdict.values[1] == pytest.approx(float(sum((x - sum(times) / 3) ** 2 for x in times)))
    assert "extra factor of 2" in sc.verify(2 * SPREAD, SPREAD).diagnosis


def test_a_claim_that_holds_for_one_length_alone():
    assert sc.verify(total(t[k]) / 3, total(t[k]) / N).counterexample[N] != 3
    assert not sc.verify(sp.Sum(t[k], (k, 0, N - 2)), total(t[k]))


def test_two_indices_and_two_lengths():
    truth = total(sp.Sum(X[k, j] ** 2, (j, 0, M - 1)))
    assert sc.verify(r"\sum_{j=0}^{M-1} \sum_{k=0}^{N-1} X_{kj}^2", truth)
    assert not sc.verify(r"\sum_{j=0}^{M-1} \sum_{k=0}^{N-1} X_{j,k}^2", truth)
    assert sc.verify("Sum(X[k, 1] X_k_0, (k, 0, N - 1))", total(X[k, 0] * X[k, 1]))


def test_a_range_or_a_condition_is_on_every_entry():
    claim = total(abs(t[k])), total(t[k])
    assert not sc.verify(*claim)
    assert sc.verify(*claim, ranges={t: (0, 5), N: (6, 9)})
    assert sc.verify(*claim, assume=t[k] > 0)
    assert sc.verify("Sum(w[i], (i, 1, n)) <= n", ranges={"w": (0, 1), "n": (1, 50)})


def test_a_set_length():
    def up_to(last, term):
        return sp.Sum(term, (k, 0, last))

    assert sc.verify(up_to(3, 2 * t[k]), 2 * up_to(3, t[k])).status == "proved"
    assert sc.verify(up_to(199, 2 * t[k]), 2 * up_to(199, t[k])).status == "agrees"
    assert not sc.verify(up_to(198, t[k]), up_to(199, t[k]))
    with pytest.raises(sc.LimitError, match="use a symbol"):
        sc.verify(up_to(10**6, t[k]), 0)


def test_an_array_needs_its_index():
    with pytest.raises(sc.ModelError, match="t is an array"):
        sc.verify("N t", total(t[k]))


def test_the_bound_on_a_frequency():
    n = sp.Symbol("n", positive=True)
    moments = [sp.Sum(k**power, (k, 0, n - 1)) for power in range(3)]
    bound = v / (2 * A**2 * (moments[2] - moments[1] ** 2 / moments[0]))
    assert sc.verify("6 v / (A^2 n (n^2 - 1))", bound)
    assert not sc.verify("6 v / (A^2 n (n^2 + 1))", bound)


def test_the_information_of_a_regression():
    counts = sc.Sample(stats.Poisson("y", a + b * t[k]), N, index=k)
    fim = sc.Problem([counts], [a, b]).given(a, b).fim
    moments = {"S(p)": "Sum(t[k]^p / (a + b t[k]), (k, 0, N - 1))"}
    assert sc.verify("[[S(0), S(1)], [S(1), S(2)]]", fim, definitions=moments)
    assert sc.verify("[[S(0), S(1)], [S(1), S(1)]]", fim, definitions=moments).entries == ((1, 1),)


def test_a_line_from_the_command_line(tmp_path):
    model = tmp_path / "line.py"
    model.write_text(
        "import sympy as sp\nfrom sympy import stats\nimport symcrb as sc\n"
        "k, N = sp.symbols('k N', integer=True)\n"
        "a, b, t = sp.Symbol('a'), sp.Symbol('b'), sp.IndexedBase('t')\n"
        "x = sc.Sample(stats.Normal('x', a + b * t[k], 1), N, index=k)\n"
        "problem = sc.Problem([x], [b], nuisance=[a])\n"
    )
    mean = ["--define", r"m=\frac{1}{N} \sum_{k=0}^{N-1} t_k"]
    for spread, status in ((r"(t_k - m)^2", 0), ("t_k^2", 1)):
        claim = rf"\frac{{1}}{{\sum_{{k=0}}^{{N-1}} {spread}}}"
        result = CliRunner().invoke(main, ["verify", str(model), "--mse", claim, *mean])
        assert result.exit_code == status, result.output


def test_too_few_members_for_the_unknowns_refute_nothing():
    line = sc.Sample(stats.Normal("x", a + b * t[k], 1), N, index=k)
    crb = sc.Problem([line], [a, b]).given(a, b).crb
    moments = {"S(p)": "Sum(t[k]^p, (k, 0, N - 1))"}
    assert sc.verify("[[S(2), -S(1)], [-S(1), N]] / (N S(2) - S(1)^2)", crb, definitions=moments)
    assert not sc.verify("[[S(2), S(1)], [S(1), N]] / (N S(2) - S(1)^2)", crb, definitions=moments)
    assert not sc.verify("1 / (t_0 - t_0)", total(t[k]))


def test_the_sinusoid_of_any_length():
    x = sc.ComplexNormal("x", A * sp.exp(sp.I * (omega * k + varphi)), v)
    problem = sc.Problem([sc.Sample(x, N, index=k)], [omega], nuisance=[A, varphi])
    bound = problem.oracle_bound().mse
    assert sc.verify("6 v / (A^2 N (N^2 - 1))", bound)
    assert "extra factor of 2" in sc.verify("12 v / (A^2 N (N^2 - 1))", bound).diagnosis
