"""What stands in for NumPy's and SciPy's functions in languages that lack them.

Each is about as accurate as the function that it replaces, whose error bound it is given.
"""

from symcrb.compiler.codegen.library import bessel, elementary, gamma
from symcrb.special.ops import Algorithm
from symcrb.special.trace import Statement, TraceBlock

# By the ufunc's name. Julia has no lgamma, MATLAB's raises errors, and C's writes to a global.
_STAND_INS: dict[str, Algorithm] = {
    "sinh": elementary.hyperbolic_sine,
    "cosh": elementary.hyperbolic_cosine,
    "tanh": elementary.hyperbolic_tangent,
    "arcsin": elementary.inverse_sine,
    "arccos": elementary.inverse_cosine,
    "arctan2": elementary.polar_angle,
    "arcsinh": elementary.area_sine,
    "arccosh": elementary.area_cosine,
    "arctanh": elementary.area_tangent,
    "erf": elementary.error_function,
    "erfc": elementary.erf_complement,
    "erfcx": elementary.scaled_erfc,
    "erfinv": elementary.inverse_erf,
    "erfcinv": elementary.inverse_erfc,
    "gamma": gamma.gamma_function,
    "gammaln": gamma.log_gamma,
    "binom": gamma.binomial_coefficient,
    "psi": gamma.digamma_function,
    "_zeta": gamma.hurwitz_zeta,
    "iv": bessel.bessel_i,
    "ive": bessel.scaled_bessel_i,
}


def is_portable(block: TraceBlock) -> bool:
    return all(
        s.data.__name__ in _STAND_INS if s.op == "ufunc" else all(map(is_portable, s.blocks))
        for s in block.statements
    )


def portable(statement: Statement) -> Statement:
    if statement.op != "ufunc":
        return statement
    algorithm = _STAND_INS[statement.data.__name__]
    block, nest = algorithm.traced([None] * len(statement.args))
    block, data = block.keeping((0,)), (algorithm.name, algorithm.__doc__, nest)
    return Statement("call", statement.results, statement.args, (block,), data)
