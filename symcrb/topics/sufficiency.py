"""Factorise a likelihood into functions of the parameters times functions of the data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from symcrb.algebra.logs import expand_logs
from symcrb.algebra.probe import vanishes
from symcrb.algebra.terms import Terms, terms, tidy
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum
from symcrb.model.scalar import Scalar
from symcrb.moments.aim import jacobian

_NOT_ANALYTIC = (sp.Piecewise, sp.Abs, sp.Max, sp.Min, sp.sign, sp.Heaviside, sp.floor, sp.ceiling)


class ExponentialFamily(NamedTuple):
    """The log density is `log_scale + natural . statistics + log_base`."""

    natural: sp.Tuple
    statistics: sp.Tuple
    log_scale: sp.Expr
    log_base: sp.Expr


def exponential_family(
    observations: Sequence[Observation], unknowns: Sequence[sp.Symbol]
) -> ExponentialFamily:
    return TimeLimit.FACTORISATION.require(lambda: _factorised(observations, unknowns))


def sufficient_statistic(
    observations: Sequence[Observation], unknowns: Sequence[sp.Symbol]
) -> sp.Tuple:
    """An observation whose density does not separate is kept whole."""
    separable: list[Observation] = []
    whole: list[sp.Symbol] = []
    for observation in observations:
        try:
            _data_terms(observation, unknowns)
            separable.append(observation)
        except NoFormulaError as reason:
            if isinstance(observation, Repeated):
                raise NoFormulaError(
                    f"{reason}, so nothing less than the sample is found"
                ) from None
            whole += observation.symbols
    return sp.Tuple(*exponential_family(separable, unknowns).statistics, *whole)


def total_of(observation: Observation, term: sp.Expr) -> sp.Expr:
    """The term, summed over the members if the observation is a sample."""
    return observation.sum(term) if isinstance(observation, Repeated) else term


def one_member(statistic: sp.Expr) -> sp.Expr:
    """What one member of each sample adds to a statistic."""
    return statistic.xreplace({node: node.body for node in statistic.atoms(SampleSum)})


def has_full_rank(family: ExponentialFamily, unknowns: Sequence[sp.Symbol]) -> bool:
    """Whether the natural parameters are shown to range over an open set.

    An analytic Jacobian of full rank anywhere has full rank in every open set of parameters.
    """
    if len(family.natural) > len(unknowns):
        return False
    slopes = jacobian(family.natural, unknowns)
    if any(node.has(*unknowns) for node in slopes.atoms(*_NOT_ANALYTIC)):
        return False
    return TimeLimit.FACTORISATION.attempt(lambda: len(_row_reduced(slopes)[1])) == slopes.rows


def _row_reduced(matrix: sp.Matrix) -> tuple[sp.Matrix, tuple[int, ...]]:
    return matrix.rref(iszerofunc=lambda entry: vanishes(sp.expand_mul(entry)))


def _factorised(
    observations: Sequence[Observation], unknowns: Sequence[sp.Symbol]
) -> ExponentialFamily:
    rows: dict[sp.Expr, Terms] = defaultdict(lambda: defaultdict(lambda: sp.S.Zero))
    log_scale = log_base = sp.S.Zero
    for observation in observations:
        for atom, coefficient in _data_terms(observation, unknowns).items():
            if atom == 1:
                log_scale += coefficient
                continue
            for function, constant in terms(expand_logs(coefficient), *unknowns).items():
                if function == 1:
                    log_base += constant * atom
                else:
                    function, ratio = _representative(function, list(rows), unknowns)
                    rows[function][atom] += constant * ratio
    data = [symbol for observation in observations for symbol in observation.symbols]
    pairs = sorted(_independent(rows, data), key=lambda pair: sp.default_sort_key(pair[1]))
    natural, statistics = (sp.Tuple(*(pair[side] for pair in pairs)) for side in (0, 1))
    return ExponentialFamily(natural, statistics, log_scale, log_base)


def _representative(
    function: sp.Expr, seen: Sequence[sp.Expr], unknowns: Sequence[sp.Symbol]
) -> tuple[sp.Expr, sp.Expr]:
    """An earlier function of which this is a constant multiple, and the constant."""
    for other in seen:
        if not (ratio := sp.cancel(function / other)).has(*unknowns):
            return other, ratio
    return function, sp.S.One


def _independent(
    rows: dict[sp.Expr, Terms], data: Sequence[sp.Symbol]
) -> list[tuple[sp.Expr, sp.Expr]]:
    """Natural parameters and statistics, with no statistic a combination of the others."""
    functions, atoms = list(rows), list(sp.ordered(set().union(*rows.values())))
    table = sp.Matrix(len(atoms), len(functions), lambda i, j: rows[functions[j]][atoms[i]])
    weights, kept = _row_reduced(table)
    pairs = []
    for row, column in enumerate(kept):
        scale, statistic = _without_scale(sp.Add(*map(sp.Mul, table[:, column], atoms)), data)
        pairs.append((tidy(scale * sp.Add(*map(sp.Mul, weights[row, :], functions))), statistic))
    return pairs


def _without_scale(statistic: sp.Expr, data: Sequence[sp.Symbol]) -> tuple[sp.Expr, sp.Expr]:
    """A factor that may be zero stays: without it the statistic would say more than it should."""
    factors = sp.Mul.make_args(sp.factor_terms(statistic, clear=True))
    scale = sp.Mul(*(f for f in factors if f.is_nonzero and not f.has(*data)))
    rest = sp.Mul(*factors) / scale
    return (-scale, -rest) if rest.could_extract_minus_sign() else (scale, rest)


def _data_terms(observation: Observation, unknowns: Sequence[sp.Symbol]) -> Terms:
    """The log density as `{function of the data alone: coefficient}`."""
    if isinstance(observation, Repeated):
        each = _data_terms(observation.copy, unknowns)
        constant = observation.size * each.pop(sp.S.One, sp.S.Zero)
        return {sp.S.One: constant} | {observation.sum(atom): c for atom, c in each.items()}
    data, log_density = observation.symbols, observation.log_density
    signs = {}
    if isinstance(observation, Scalar):
        log_density = _with_indicators(observation)
        if observation.lo.is_nonnegative and not observation.discrete:
            signs = {observation.symbol: sp.Dummy(positive=True)}

    def mixed(node: sp.Basic) -> bool:
        return node.has(*data, *signs.values()) and node.has(*unknowns)

    def opened(node: sp.Expr) -> sp.Expr:
        return sp.expand(sp.expand_trig(expand_logs(node)), multinomial=False)

    log_density = log_density.xreplace(signs).replace(
        lambda node: (
            (node.is_Function or (node.is_Pow and not node.exp.is_Integer)) and mixed(node)
        ),
        opened,
    )
    back = {dummy: symbol for symbol, dummy in signs.items()}
    found = {a.xreplace(back): c for a, c in terms(log_density, *data, *back).items()}
    for atom in filter(mixed, found):
        raise NoFormulaError(
            f"the log density's term {atom} does not separate data from parameters"
        )
    return found


def _with_indicators(scalar: Scalar) -> sp.Expr:
    """A log density given by cases, as the first case plus an indicator for each other one."""
    if not isinstance(scalar.log_density, sp.Piecewise):
        return scalar.log_density
    cases, earlier = [], sp.false
    for value, condition in scalar.log_density.args:
        if value != -sp.oo:
            cases.append((value, condition if scalar.table else condition & ~earlier))
        earlier |= condition
    (first, _), *others = cases
    return first + sp.Add(*((v - first) * sp.Piecewise((1, c), (0, True)) for v, c in others))
