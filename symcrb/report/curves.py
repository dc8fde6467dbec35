"""Several bounds and risks, shown together."""

from collections.abc import Iterable, Mapping
from typing import Any

# By title. A bound says nothing about an estimator outside its class.
_CLASSES = {
    "unbiased selective CRB": "for selectively unbiased estimators",
    "inclusion bound": "for selectively unbiased estimators",
    "biased selective CRB": "for estimators with this bias",
    "oracle CRB": "for unbiased estimators that know the true support",
    "SMS bound": "for estimators unbiased in each model; ignores underfitting",
}


def estimator_class(title: str) -> str:
    """Whom the bound of this title is for; empty for a risk."""
    return _CLASSES.get(title, "")


def is_risk(title: str) -> bool:
    return title.endswith("risk")


def vector_names(problem: Any) -> frozenset[str]:
    """The names whose value is a whole vector, on the last axis."""
    return frozenset(getattr(problem, "vector_names", ()))


def own_values(curve: Any, curves: Iterable[Any], values: Mapping[Any, Any]) -> dict[Any, Any]:
    """Without the constants that only other curves know. A name that none knows stays an error."""
    if not hasattr(curve, "names"):
        return dict(values)
    foreign = set().union(*(_known(other) for other in curves if hasattr(other, "names")))
    foreign -= _known(curve)
    return {key: value for key, value in values.items() if name_of(key) not in foreign}


def name_of(key: Any) -> str:
    return getattr(key, "name", str(key))


def _known(curve: Any) -> set[str]:
    return {symbol.name for symbol in curve.names.twins} | vector_names(curve.problem)
