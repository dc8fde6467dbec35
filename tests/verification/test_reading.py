import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import symcrb as sc
from symcrb.verification.reading.scope import Namespace

NAMES = "a b theta theta_1 sigma lambda beta N x_0"
a, b, theta, theta_1, sigma, lam, beta, N, x_0 = SYMBOLS = sp.symbols(NAMES, real=True)


def read(text):
    return Namespace(SYMBOLS, (), {"f(u)": "u^2 + a"}).value(text, "the claim")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a^2 + 2a b**-1", -(a**2) + 2 * a / b),
        ("a/b/N*2^3^2", 512 * a / b / N),
        ("lambda beta (1 - N)", lam * beta * (1 - N)),
        ("θ₁ − σ² + theta1", 2 * theta_1 - sigma**2),
        ("||a| - 1| |b|", abs(abs(a) - 1) * abs(b)),
        ("f(b) + 1e-3 + Q(a)", b**2 + a + sp.Rational(1, 1000) + sc.Phi(-a)),
        ("[a, b]' [[1, 0], [0, 2]]^-1 [a, b]", a**2 + b**2 / 2),
        (r"$\phi^2(a) \Phi\left(\frac{a}{\sigma}\right)$.", sc.phi(a) ** 2 * sc.Phi(a / sigma)),
        (r"Q_{1/2}\bigl(\sqrt{\lambda}, b\bigr)", sc.MarcumQ(sp.S.Half, sp.sqrt(lam), b)),
        (r"\tfrac12 ab\,e^{-\theta^2_1} \log N", a * b * sp.exp(-(theta_1**2)) * sp.log(N) / 2),
        (r"\sqrt[3]{a} + \exp\left\{x_{0}\right\}", sp.cbrt(a) + sp.exp(x_0)),
        (r"\begin{pmatrix} a & b \\ 1 & 2 \end{pmatrix}^\top", sp.Matrix([[a, 1], [b, 2]])),
        (
            r"\begin{cases} a, & \text{if } 0 < b \le 1 \\ 0 & \text{otherwise} \end{cases}",
            sp.Piecewise((a, (b > 0) & (b <= 1)), (0, True)),
        ),
    ],
)
def test_readings(text, expected):
    assert read(text) == expected


def test_integrals_and_sums():
    assert read(r"\int_0^{a} t^2 \, dt + \sum_{k=1}^{3} k b").doit() == a**3 / 3 + 6 * b
    assert read("Integral(t, (t, 0, a))").doit() == a**2 / 2


@pytest.mark.parametrize(
    "text",
    [
        "a/b N", "1/2a", r"\log 2 a", "|a|b|N|", r"\sigma^23", r"2\frac{1}{2}", "sigma(theta)",
        r"\sin^{-1}(a)", "a + b) + 1", "(a", "", "thetaa", "E[a^2]", "ab", r"\pm a", "a.real",
        "__import__('os').getcwd()", "a if b else N", "\frac{a}{b}", "Phi", "Phi(a, b)",
    ],
)  # fmt: skip
def test_what_is_unknown_or_ambiguous_is_refused(text):
    with pytest.raises(sc.ModelError):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "9^9^9^9", "(2a)^(9^9)", "exp(9^9 log(9))", "(9^9)!", "1e999999999",
        "exp(exp(exp(exp(9))))",
        "(" * 500 + "a" + ")" * 500, "-" * 500 + "a", "a^" * 500 + "a", "a+" * 20_000 + "a",
    ],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_limits(text):
    with pytest.raises(sc.LimitError):
        sc.verify(text, a)


def _combined(parts):
    pairs, functions = st.tuples(parts, parts), [sc.Phi, sc.phi, sp.exp, sp.sin, abs]
    return st.one_of(
        pairs.map(lambda p: p[0] - p[1]),
        pairs.map(lambda p: p[0] * p[1]),
        pairs.map(lambda p: p[0] / (1 + p[1] ** 2)),
        st.tuples(st.sampled_from(functions), parts).map(lambda p: p[0](p[1])),
    )


@given(
    st.recursive(st.sampled_from([*SYMBOLS, sp.Rational(-2, 3), sp.pi]), _combined, max_leaves=7)
)
def test_what_is_printed_reads_back(expr):
    point = {symbol: sp.Rational(k + 2, 13) for k, symbol in enumerate(SYMBOLS)}
    for text in (str(expr).replace("E", "e"), "$" + sp.latex(expr) + "$"):
        assert complex(read(text).subs(point)) == pytest.approx(complex(expr.subs(point)), 1e-12)


psi = sp.polygamma


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\psi(a) + \psi'(a) + \psi''(b)", psi(0, a) + psi(1, a) + psi(2, b)),
        (r"\psi^{(1)}(a) \psi^{\prime}(b)^2 \psi_2(N)", psi(1, a) * psi(1, b) ** 2 * psi(2, N)),
        (r"\psi^{(N)}(a) + \psi^2(a) + \psi'^2(b)", psi(N, a) + psi(0, a) ** 2 + psi(1, b) ** 2),
        (
            "trigamma(a) + psi^(2)(a) + psi(3, b) + ψ′(N)",
            psi(1, a) + psi(2, a) + psi(3, b) + psi(1, N),
        ),
        (r"f'(2 b) + f^{(2)}(b) + \Gamma'(a)", 4 * b + 2 + sp.gamma(a) * psi(0, a)),
        ("pnorm(a) dnorm(a, b, sigma)", sc.Phi(a) * sc.phi((a - b) / sigma) / sigma),
        ("pnorm(a, sd = b, lower.tail = FALSE, log.p = TRUE)", sp.log(sc.Phi(-a / b))),
        ("norm.sf(a) + normcdf(a, 1, 2)", sc.Phi(-a) + sc.Phi((a - 1) / 2)),
        ("marcumq(a, b, N)", sc.MarcumQ(N, a, b)),
        (r"\frac{d}{da} a^3 b + 1", 3 * a**2 * b + 1),
        (r"-\frac{\mathrm{d}^2}{\mathrm{d}\theta^2} \sin\theta", sp.sin(theta)),
        (r"\frac{\partial^2}{\partial a \, \partial b} \left[ a^2 b^2 \right]", 4 * a * b),
        (r"a \frac{\partial f(b)}{\partial b} b", 2 * a * b**2),
        (r"\frac{\partial}{\partial \sigma^2} \log \sigma", 1 / (2 * sigma**2)),
        (r"\frac{\partial^2}{\partial (\sigma^2)^2} \sigma^6", 6 * sigma**2),
        (r"\frac{d}{da} \frac{d}{db} \frac{a}{b} \cdot N", -N / b**2),
        ("d/dtheta (theta^2) + d^2/da^2 a^3", 2 * theta + 6 * a),
        (r"\gamma^2 + a \gamma (1 - a) + \gamma_E", sp.EulerGamma * (sp.EulerGamma + 1 + a - a**2)),
        ("(1 - gamma) gamma(a) + EulerGamma", (1 - sp.EulerGamma) * sp.gamma(a) + sp.EulerGamma),
    ],
)
def test_what_people_paste(text, expected):
    assert sp.expand(read(text) - expected) == 0


@pytest.mark.parametrize(
    "text",
    [
        r"\frac{d}{da} (1 - a) e^a", r"\frac{d}{da} a \cdot e^a", r"\frac{d}{da}",
        r"\frac{d^2}{da} a", r"\frac{d}{d(a b)} a", "pnorm(a, scale = 2)", "Q_1'(a, b)",
    ],
)  # fmt: skip
def test_an_unclear_derivative_or_argument_is_refused(text):
    with pytest.raises(sc.ModelError):
        read(text)


def test_declared_symbols_keep_their_meaning():
    names = d, gamma, own_psi = sp.symbols("d gamma psi", real=True)
    scope = Namespace([*names, a], (), {})
    found = scope.value(r"\frac{d^2 a}{d \gamma} + \psi (1 - \psi)", "the claim")
    assert found == d * a / gamma + own_psi * (1 - own_psi)


@pytest.mark.parametrize(
    "label",
    [
        r"\mathbb{E}[Z \mid Z > a]", r"\mathbb{E}_\theta\left[ Z \,|\, Z > a \right]",
        r"\operatorname{Var}(X \mid S = 1)", r"\Pr\{|X| > a\}", r"J = -\mathbb{E}[\ell''(\theta)]",
        r"[J^{-1}]_{11}", r"\mathrm{CRB}(\hat{\theta})", r"J_{\theta\theta}(\theta; a)", r"\psi",
        r"\mu_1 :", "I(theta)", "E[Z | Z > a]",
    ],
)  # fmt: skip
def test_a_left_side_that_names_the_result(label):
    truth = sc.phi(a) / sc.Phi(-a)
    assert sc.verify(label + r"= \frac{\phi(a)}{1 - \Phi(a)}", truth)
    assert not sc.verify(label + r"= \frac{\phi(a)}{\Phi(a)}", truth)


@pytest.mark.parametrize("left", ["2 a", "Phi(a)", "a^2", "e", "e^a"])
def test_a_left_side_with_a_value_is_checked(left):
    assert sc.verify(f"{left} = a", a).status == "refuted"


def test_a_named_result_needs_a_truth():
    with pytest.raises(sc.ModelError, match="give that quantity as the truth"):
        sc.verify(r"\mathbb{E}[Z \mid Z > a] = a", ranges={"a": (0, 1)})


@pytest.mark.parametrize(
    ("claim", "truth", "said"),
    [
        (
            "1.645 a + 0.25",
            sp.pi**2 / 6 * a + sp.Rational(1, 4),
            "1.645 is only rounded: it holds with pi^2/6 = 1.64493406685",
        ),
        (
            "(1 - 0.5772)^2 a",
            (1 - sp.EulerGamma) ** 2 * a,
            "holds with EulerGamma = 0.577215664902",
        ),
        (0.333 * a, a / 3, "holds with 1/3"),
        ("0.61 a^2", 6 / sp.pi**2 * a**2, "holds with 6/pi^2"),
        (
            "1.645 a + 0.577",
            sp.pi**2 / 6 * a + sp.EulerGamma,
            "some of 1.645, 0.577 are only rounded",
        ),
        ("1.70 a", sp.pi**2 / 6 * a, "extra factor"),
    ],
)
def test_a_rounded_constant_is_named(claim, truth, said):
    verdict = sc.verify(claim, truth)
    assert verdict.status == "refuted"
    assert said in verdict.diagnosis
