"""The bounds and the risk, one to a file, and the lists that reports and the audit go by."""

from collections.abc import Sequence

from symcrb.bounds.inclusion import InclusionBound
from symcrb.bounds.oracle import OracleBound
from symcrb.bounds.risk import Risk
from symcrb.bounds.selective import BiasedBound, UnbiasedBound
from symcrb.moments.bound import Bound
from symcrb.moments.estimates import Estimator


def reported(estimator: Estimator | None, more: Sequence[Bound] = ()) -> list[Bound]:
    """What the command line derives, evaluates and generates."""
    of_estimator = [] if estimator is None else [Risk(estimator), BiasedBound(estimator)]
    return [UnbiasedBound(), OracleBound(), *of_estimator, *more]


def audited(estimator: Estimator | None) -> list[Bound]:
    return [*reported(estimator), InclusionBound()]
