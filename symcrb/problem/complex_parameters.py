"""Complex parameters and constants: the same problem, in their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np
import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.compiler.kernels.binding import as_numbers, name_of
from symcrb.errors import ModelError
from symcrb.estimators import MSL, read_estimator
from symcrb.estimators.formulas import FormulaEstimator
from symcrb.model import ComplexGaussianVector, ComplexNormal, GaussianVector, Sample
from symcrb.model.declaration import declaration_of
from symcrb.model.gaussian import real_parts
from symcrb.model.linear.rules.gic import GIC
from symcrb.model.model import as_list
from symcrb.model.names import Names
from symcrb.model.selection import Support, SupportLike, not_a_candidate, read_cells, read_support
from symcrb.moments.bound import Bound
from symcrb.moments.declared.quantities import Quantity
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.request import Options
from symcrb.moments.result import KINDS, Estimate, Result

_VECTORS = GaussianVector | ComplexGaussianVector


def complex_symbols(observations: Sequence[Any], select: Any) -> set[sp.Symbol]:
    """Those of a declaration that are declared complex, and are neither observed nor arrays."""
    written, observed = sp.Tuple(), set[str]()
    for observation in observations:
        member = observation.rv if isinstance(observation, Sample) else observation
        law = _law(member)
        written += (
            *law,
            *(arg for v in law.atoms(RandomSymbol) for arg in v.pspace.distribution.args),
        )
        if isinstance(member, _VECTORS | ComplexNormal):
            observed |= {symbol.name for symbol in declaration_of(member).meanings}
    cells = select.items() if isinstance(select, Mapping) else select
    for cell in cells if isinstance(select, Mapping | list | tuple) else ():
        written += tuple(part for part in as_list(cell, str)[1:] if isinstance(part, sp.Basic))
    observed |= {array.name for array in written.atoms(sp.IndexedBase)}
    symbols = (s for s in written.atoms(sp.Symbol) if s.is_complex and not s.is_real)
    return {symbol for symbol in symbols if symbol.name not in observed}


def _law(member: Any) -> sp.Tuple:
    if isinstance(member, _VECTORS):
        matrices = (member.mean, member.cov)
        return sp.Tuple(
            *{
                e
                for m in matrices
                for e in (m.values() if m.is_Matrix and hasattr(m, "values") else [m])
            }
        )
    if isinstance(member, ComplexNormal):
        return sp.Tuple(member.mean, member.variance)
    is_plain = isinstance(member, sp.Expr) and all(
        hasattr(variable.pspace, "distribution") for variable in member.atoms(RandomSymbol)
    )
    return sp.Tuple(member) if is_plain else sp.Tuple()


class ComplexSource:
    """A complex parameter is selected whole. Its unknowns run (re, im)."""

    vector_names = frozenset[str]()

    def __init__(
        self,
        split: Iterable[sp.Symbol],
        observations: Sequence[Any],
        params: Any,
        select: Any,
        true_support: Any,
        nuisance: Any,
        null: Any,
        hidden: Any,
    ) -> None:
        self.parts = {symbol: real_parts(symbol) for symbol in split}
        self.params: Sequence[sp.Symbol] = tuple(as_list(params, str))
        # For each real parameter, the position of the one that it is a part of.
        self.owners = np.array([m for m, p in enumerate(self.params) for _ in self._split([p])])
        everyone = true_support is None or isinstance(true_support, str)
        self.true = read_support(range(len(self.params)) if everyone else true_support, self.params)
        nulls = {
            part: take(sp.sympify(value))
            for key, value in (null or {}).items()
            for m in read_support(key, self.params, "null")
            for part, take in zip(self._split([self.params[m]]), (sp.re, sp.im), strict=False)
        }
        self.real = DeclaredSource(
            list(map(self._observation, observations)),
            self._split(self.params),
            self._select(select),
            self._support(self.true),
            self._split(as_list(nuisance, str)),
            nulls,
            list(map(self._observation, as_list(hidden, sp.MatrixBase))),
        )
        self.observations, self.nuisance = self.real.observations, self.real.nuisance
        self.names = self._names(self.real.names)
        self._estimators: dict[Estimator, Estimator] = {}

    @property
    def model(self) -> Any:
        return self.real.model

    @property
    def count(self) -> int:
        return self.real.count

    def candidates(self) -> Iterator[Support]:
        return map(self._whole, self.real.candidates())

    def candidate(self, members: SupportLike) -> Support:
        support = read_support(members, self.params)
        if self.count and support not in self.candidates():
            raise not_a_candidate(support, self.candidates(), self.params)
        return support

    def queries(self) -> list[CellQuery]:
        return [replace(q, support=self._whole(q.support)) for q in self.real.queries()]

    def describe(self, query: CellQuery) -> str:
        return self.real.describe(self._query(query))

    def cell_names(self, query: CellQuery) -> Names:
        return self._names(self.real.cell_names(self._query(query)))

    def cell_formula(self, query: CellQuery, quantity: Quantity) -> Any:
        formula = self.real.cell_formula(self._query(query), quantity)
        positions = self.true if quantity.parameter_axes == 2 else range(len(self.params))
        return self._formula(formula, positions, quantity.parameter_axes)

    def evaluate_cell(
        self, query: CellQuery, values: Mapping[Any, Any], options: Options
    ) -> Result:
        return self._result(
            self.real.evaluate_cell(self._query(query), self.values(values), options)
        )

    def bound_names(self, bound: Bound) -> Names:
        return self._names(self.real.bound_names(self.bound(bound)))

    def bound_formula(self, bound: Bound, kind: str) -> sp.ImmutableMatrix:
        formula, everyone = (
            self.real.bound_formula(self.bound(bound), kind),
            range(len(self.params)),
        )
        if bound.target:
            return self._formula(formula, everyone, 0)
        if bound.diagonal_only:
            formula = sp.Matrix(abs(self._fold(everyone)).astype(int)) * formula
        return self._formula(formula, everyone, 0 if bound.diagonal_only else 2)

    def evaluate_bound(self, bound: Bound, values: Mapping[Any, Any], options: Options) -> Result:
        result = self.real.evaluate_bound(self.bound(bound), self.values(values), options)
        return result if bound.target else self._result(result, bound.diagonal_only)

    def declared(self, topic: str, selecting: bool) -> DeclaredSource:
        raise ModelError(
            f"{topic} needs real symbols: write {min(map(str, self.parts))} in two parts"
        )

    def values(self, values: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """For the real problem."""
        if not isinstance(values, Mapping):
            return values
        parts, real = {symbol.name: pair for symbol, pair in self.parts.items()}, dict[Any, Any]()
        for key, value in values.items():
            if (name := name_of(key)) in parts:
                number = as_numbers(name, value, complex_=True)
                real |= dict(zip(parts[name], (number.real, number.imag), strict=True))
            else:
                real[key] = value
        return real

    def estimator(self, estimator: Estimator | None) -> Estimator | None:
        """For the real problem. It is kept, since derivations are kept by estimator."""
        if estimator is not None and estimator not in self._estimators:
            self._estimators[estimator] = self._translated(estimator)
        return estimator and self._estimators[estimator]

    def _translated(self, estimator: Estimator) -> Estimator:
        if isinstance(estimator, MSL) and set(map(name_of, estimator.within or ())) & set(
            map(str, self.parts)
        ):
            raise ModelError("within needs real parameters: a complex one has no range")
        if estimator.function is not None:
            function, fold = estimator.function, self._fold(range(len(self.params)))

            @wraps(function)
            def in_parts(observations: np.ndarray, mask: np.ndarray, **constants: Any) -> Any:
                whole = mask @ abs(fold.T) > 0
                estimates = np.where(whole, function(observations, whole, **constants), 0)
                return (estimates @ fold.conj()).real

            return read_estimator(in_parts)
        if not isinstance(estimator, FormulaEstimator):
            return estimator

        def table(support: Support) -> dict[sp.Symbol, sp.Expr]:
            return {
                part: take(self._inward(value))
                if self.params[m] in self.parts
                else self._inward(value)
                for m, value in estimator.of(support, self.params).items()
                for part, take in zip(self._split([self.params[m]]), (sp.re, sp.im), strict=False)
            }

        supports, subsets = estimator.supports(self.params)
        return FormulaEstimator(
            table(supports[0]) if subsets else {self._support(s): table(s) for s in supports}
        )

    def _split(self, symbols: Iterable[sp.Symbol]) -> list[sp.Symbol]:
        return [part for symbol in symbols for part in self.parts.get(symbol, [symbol])]

    def _support(self, support: Support) -> Support:
        return tuple(np.flatnonzero(np.isin(self.owners, support)).tolist())

    def _whole(self, support: Support) -> Support:
        return tuple(np.unique(self.owners[list(support)]).tolist())

    def _fold(self, positions: Iterable[int]) -> np.ndarray:
        """From the real parts of these parameters to the parameters."""
        mine = self.owners[np.isin(self.owners, listed := list(positions))]
        units = np.where(np.r_[False, mine[1:] == mine[:-1]], 1j, 1)
        return np.equal.outer(listed, mine) * (units if units.imag.any() else units.real)

    def _inward(self, expr: Any) -> Any:
        rule = {symbol: real + sp.I * imaginary for symbol, (real, imaginary) in self.parts.items()}
        return expr.xreplace(rule) if isinstance(expr, sp.Basic | sp.MatrixBase) else expr

    def _observation(self, declared: Any) -> Any:
        if isinstance(declared, Sample):
            return Sample(self._observation(declared.rv), declared.n, declared.index)
        if isinstance(declared, _VECTORS):
            return type(declared)(declared.name, *map(self._inward, (declared.mean, declared.cov)))
        if isinstance(declared, ComplexNormal):
            return ComplexNormal(declared.name, *map(self._inward, _law(declared)))
        return self._inward(declared)

    def _select(self, select: Any) -> Any:
        if isinstance(select, Mapping | list | tuple):
            return [
                (self._support(s), self._inward(at)) for s, at in read_cells(select, self.params)
            ]
        if isinstance(select, GIC):
            return GIC(
                [self._support(read_support(s, self.params)) for s in select._declared], select.tau
            )
        if not callable(select) or isinstance(select, type):
            return select
        return wraps(select)(partial(_by_part, select, self.owners))

    def _query(self, query: CellQuery) -> CellQuery:
        event, statistic = self._inward(query.event), self._inward(query.statistic)
        return CellQuery(
            self._support(query.support), event, self.estimator(query.estimator), statistic
        )

    def bound(self, bound: Bound) -> Bound:
        """For the real problem."""
        supports = bound.supports and tuple(map(self._support, bound.supports))
        cell = bound.cell and self._query(bound.cell)
        return replace(
            bound, estimator=self.estimator(bound.estimator), supports=supports, cell=cell
        )

    def _names(self, names: Names) -> Names:
        twins = {s: twin for s, twin in names.twins.items() if s not in self._split(self.parts)}
        return replace(names, twins=twins | {symbol: symbol for symbol in self.parts})

    def _formula(self, formula: Any, positions: Iterable[int], axes: int) -> Any:
        if axes:
            fold = sp.ImmutableMatrix(self._fold(positions)).applyfunc(sp.nsimplify)
            formula = fold * formula * fold.H if axes == 2 else fold * formula
        back = {
            part: take(symbol)
            for symbol, pair in self.parts.items()
            for part, take in zip(pair, (sp.re, sp.im), strict=True)
        }
        return formula.xreplace(back)

    def _result(self, result: Result, diagonal_only: bool = False) -> Result:
        def folded(name: str, field: Estimate) -> Estimate:
            fold = self._fold(self.true if name == "crb" else range(len(self.params)))
            rows, size = partial(_times, fold), partial(_times, abs(fold))
            if name.endswith("_diagonal"):
                return Estimate(*(size(part[..., None])[..., 0] for part in field))
            if name in ("bias", "bias_gradient"):
                return Estimate(rows(field.value), size(field.error))
            if name in KINDS and diagonal_only:
                return Estimate(*map(size, field))
            if name in ("crb", *KINDS):
                return Estimate(rows(rows(field.value).conj().mT), size(size(field.error).mT))
            return field

        return result.mapped(folded)

    def __repr__(self) -> str:
        return repr(self.real)


def _by_part(rule: Callable[..., Any], owners: np.ndarray, *batch: Any, **constants: Any) -> Any:
    mask = np.asarray(rule(*batch, **constants))
    if mask.shape[1:] != (owners[-1] + 1,):
        raise ValueError(f"its mask has shape {mask.shape}, not a column for each parameter")
    return mask[:, owners]


def _times(fold: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """`fold @ matrices`, where an infinity spoils neither other rows nor the other part."""
    parts = matrices.real, matrices.imag

    def real(weights: np.ndarray, part: np.ndarray) -> np.ndarray:
        terms = np.where(weights[..., None] != 0, part[..., None, :, :], 0)
        return (weights[..., None] * terms).sum(axis=-2)

    product = real(fold.real, parts[0]) - real(fold.imag, parts[1])
    if np.iscomplexobj(fold):
        product = product.astype(complex)
        product.imag = real(fold.real, parts[1]) + real(fold.imag, parts[0])
    return product
