"""Logs of products, taken apart without assuming any sign."""

import sympy as sp

_POSITIVE_IN_DENSITIES = (sp.gamma, sp.factorial, sp.beta, sp.binomial, sp.besseli, sp.erfc, sp.Sum)


def log_of(expr: sp.Expr) -> sp.Expr:
    """`log |expr|`, as a sum. Every factor must be real."""
    if expr.is_Mul:
        return sp.Add(*map(log_of, expr.args))
    if isinstance(expr, sp.exp):
        return expand_logs(expr.args[0])
    if expr.is_Pow:
        return expand_logs(expr.exp) * log_of(expr.base)
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((log_of(value), where) for value, where in expr.args))
    if isinstance(expr, sp.Abs):
        return log_of(expr.args[0])
    if isinstance(expr, sp.Heaviside):
        return sp.Piecewise((0, expr.args[0] >= 0), (-sp.oo, True))
    if isinstance(expr, _POSITIVE_IN_DENSITIES):
        return sp.log(expr)
    if expr.is_zero:
        return -sp.oo
    if expr.is_Add and (factored := _factored(expr)).is_Mul:
        return sp.Add(*(_whole(f) if f.is_Add else log_of(f) for f in factored.args))
    return _whole(expr)


def _factored(total: sp.Expr) -> sp.Expr:
    hidden = {
        node: sp.Dummy(**({"positive": True} if node.is_positive else {}))
        for node in total.atoms(sp.exp, sp.Sum)
    }
    factored = sp.factor_terms(sp.together(total.xreplace(hidden)))
    return factored.xreplace({dummy: node for node, dummy in hidden.items()})


def _whole(expr: sp.Expr) -> sp.Expr:
    if expr.is_nonnegative or expr.is_nonpositive:
        return sp.log(expr if expr.is_nonnegative else -expr)
    return sp.log(sp.Abs(-expr if expr.could_extract_minus_sign() else expr, evaluate=False))


def expand_logs(expr: sp.Expr) -> sp.Expr:
    return expr.replace(lambda node: isinstance(node, sp.log), lambda node: log_of(node.args[0]))


def exp_of(logarithm: sp.Expr) -> sp.Expr:
    """The product that `log_of` took apart."""

    def factor(term: sp.Expr) -> sp.Expr:
        held = [part for part in sp.Mul.make_args(term) if part.has(sp.log, sp.loggamma)]
        part = held[0] if len(held) == 1 else term
        if part.is_Add and all(isinstance(p.as_coeff_Mul()[1], sp.log) for p in part.args):
            return exp_of(part) ** (term / part)
        if isinstance(part, sp.log | sp.loggamma):
            base = sp.gamma(*part.args) if isinstance(part, sp.loggamma) else part.args[0]
            return base ** (term / part)
        return sp.exp(term)

    return sp.Mul(*map(factor, sp.Add.make_args(logarithm)))


def derivative(expr: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    """The derivative of a real expression, almost everywhere."""
    # A branch for one value, as at a removable 0/0, has no slope of its own.
    lone = (test for test in expr.atoms(sp.Eq, sp.Ne) if test.has_xfree({symbol}))
    expr = expr.xreplace({test: sp.sympify(isinstance(test, sp.Ne)) for test in lone})
    hidden = expr.replace(is_log_abs, lambda node: _RealLogAbs(node.args[0].args[0]))
    result = hidden.replace(sp.Abs, _RealAbs).diff(symbol)
    result = result.replace(sp.DiracDelta, lambda *_: sp.S.Zero).replace(_RealAbs, sp.Abs)
    return result.replace(_RealLogAbs, _whole)


def is_log_abs(node: sp.Basic) -> bool:
    return isinstance(node, sp.log) and isinstance(node.args[0], sp.Abs)


class _RealLogAbs(sp.Function):
    is_real = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return 1 / self.args[0]


class _RealAbs(sp.Function):
    """sympy differentiates Abs through re and im unless it can prove the argument real."""

    is_nonnegative = True

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.sign(self.args[0])
