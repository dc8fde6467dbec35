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
