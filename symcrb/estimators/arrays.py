"""The array constants that a problem and an estimator need between them."""

import sympy as sp

from symcrb.compiler.kernels.arrays import Shapes
from symcrb.estimators.formulas import FormulaEstimator
from symcrb.model.sample import arrays_in
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import Estimator


def array_constants(source: DeclaredSource, estimator: Estimator | None) -> Shapes:
    model, regions = source.model, [event for _, event in source.written_cells and source.cells]
    return arrays_in([*model.free, *model.observations], *regions, *written_estimates(estimator))


def written_estimates(estimator: Estimator | None) -> list[sp.Expr]:
    """Without the counts of a multinomial, which are indexed but are no array."""
    if not isinstance(estimator, FormulaEstimator):
        return []
    tables = estimator.table.values() if estimator.by_support else [estimator.table]
    written = sp.Tuple(*(estimate for table in tables for estimate in table.values()))
    counts = (e for e in written.atoms(sp.Indexed) if not isinstance(e.base, sp.IndexedBase))
    return list(written.xreplace({count: sp.Dummy() for count in counts}))
