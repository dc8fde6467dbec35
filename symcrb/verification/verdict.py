"""What `verify` and `check` return."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import mpmath
import numpy as np
import sympy as sp

from symcrb.verification.step import ClaimStep

Status = Literal["proved", "agrees", "refuted", "undecided"]
Value: TypeAlias = complex | mpmath.mpf | mpmath.mpc | np.ndarray  # an array for a matrix
_LONGEST_SIDE = 1_500  # characters shown
_MOST_ENTRIES_SHOWN = 6


@dataclass(repr=False, eq=False)
class Verdict:
    """True for "proved" and "agrees". Print it for the reasons.

    A refutation has a `counterexample`, the two sides' `values` there, the matrix `entries` that
    differ, the number of the first bad `step` of a chain, and maybe a `diagnosis`.
    """

    status: Status
    reason: str
    reading: tuple[ClaimStep, ...] = ()
    counterexample: Mapping[sp.Symbol, sp.Expr] | None = None
    values: tuple[Value, Value] | None = None
    entries: tuple[tuple[int, ...], ...] = ()
    step: int | None = None  # 1 is the chain's first sign, and 0 its first member against the truth
    points: int = 0  # at which the sides were compared
    notes: tuple[str, ...] = ()
    sides: tuple[str, str] = ("claim", "truth")
    diagnose: Callable[[], str | None] | None = None

    def __bool__(self) -> bool:
        return self.status in ("proved", "agrees")

    @cached_property
    def diagnosis(self) -> str | None:
        """An error whose repair makes the claim hold. It is looked for when first asked for."""
        return None if self.diagnose is None else self.diagnose()

    def __getstate__(self) -> dict[str, Any]:
        return {"diagnosis": self.diagnosis, **self.__dict__, "diagnose": None}

    def __repr__(self) -> str:
        lines = [f"{self.status}: {self.reason}"]
        for label, step in self._labelled_steps():
            left, right = map(_shortened, step.text())
            shown = left if step.against_truth else f"{left} {step.relation} {right}"
            lines.append(f"  {label}: {shown}")
        return "\n".join([*lines, *(f"  {label}: {text}" for label, text in self._facts())])

    def _repr_markdown_(self) -> str:
        lines = [f"**{self.status}**: {_escaped(self.reason)}", ""]
        for label, step in self._labelled_steps():
            formula = " ".join(step.latex()[: 1 if step.against_truth else None])
            fits = len(formula) <= 4 * _LONGEST_SIDE
            lines.append(f"- {label}: " + (rf"$\displaystyle {formula}$" if fits else "(long)"))
        return "\n".join([*lines, *(f"- {name}: {_escaped(text)}" for name, text in self._facts())])

    def _labelled_steps(self) -> list[tuple[str, ClaimStep]]:
        if len(self.reading) <= 1:
            return [("read as", step) for step in self.reading]
        numbered = enumerate(self.reading, start=int(not self.reading[0].against_truth))
        return [(f"step {n}" if n else "against the truth", step) for n, step in numbered]

    def _facts(self) -> list[tuple[str, str]]:
        facts = []
        if self.counterexample:
            facts.append(("at", describe_point(self.counterexample)))
        if self.values is not None and not self.entries:
            facts += zip(self.sides, _told_apart(*self.values), strict=True)
        for index in self.entries[:_MOST_ENTRIES_SHOWN] if self.values else ():
            numbers = _told_apart(*(np.asarray(side)[index] for side in self.values or ()))
            said = ", ".join(map(" ".join, zip(self.sides, numbers, strict=True)))
            facts.append((f"entry {list(index)}", said))
        if len(self.entries) > _MOST_ENTRIES_SHOWN:
            facts.append(("entries that differ", str(len(self.entries))))
        if self.diagnosis:
            facts.append(("diagnosis", self.diagnosis))
        return facts + [("note", note) for note in self.notes]


def describe_point(point: Mapping[Any, Any]) -> str:
    def short(value: Any) -> str:
        if isinstance(value, sp.Rational) and value.q > 12:
            decimal = repr(float(value))
            return decimal if sp.Rational(decimal) == value else str(value)
        return str(value)

    return ", ".join(f"{symbol} = {short(value)}" for symbol, value in point.items())


def _told_apart(first: Any, second: Any) -> tuple[str, str]:
    """With enough digits to show a difference."""
    for digits in (8, 16, 24, 40):
        left, right = (_number(value, digits) for value in (first, second))
        if left[:-2] != right[:-2] or (left != right and len(left) < digits):
            break
    return left, right


def _number(value: Any, digits: int) -> str:
    if np.ndim(value) == 2:
        rows = (", ".join(_number(entry, digits) for entry in row) for row in value.tolist())
        return _shortened(f"[[{'], ['.join(rows)}]]")
    value = mpmath.mpmathify(value)
    return "undefined" if mpmath.isnan(value) else mpmath.nstr(value, digits).removesuffix(".0")


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SIDE else f"{text[:_LONGEST_SIDE]} ..."


def _escaped(text: str) -> str:
    return re.sub(r"[\\*_`$\[\]]", r"\\\g<0>", text).replace("<", "&lt;")
