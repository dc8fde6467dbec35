"""A model whose score is that of what is seen: the mean of the full score, given that.

The cell is seen too, so where a rule uses hidden variables each cell has a score of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.censored import Censored
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.observation import Constraint, Observation
from symcrb.model.sample import SampleSum
from symcrb.moments.declared.censoring import Censoring, Quantiser
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.tilted import Move, log_ratio
from symcrb.moments.formula.unsolved import outermost


class SeenModel(Model):
    """`observations` has every variable's law. `free`, which likelihoods are made of, leaves out
    the hidden variables whose laws have parameters."""

    @cached_property
    def _read(self) -> tuple[list[Observation], list[Censoring], list[Quantiser]]:
        declared, laws, censorings, quantisers = self._laws(), [], [], []
        if self.own and (self.hidden or not all(law.is_whole for law in declared)):
            raise ModelError("with an unknown for each member, all the data must be seen whole")
        parameters = self.params + self.nuisance
        for law in declared:
            if isinstance(single := law.single, Censored):
                others = [other for other in declared if other is not law]
                latent, seen = single.latent, self._with_standard_sums(single.seen, others)
                _require_fixed(seen, parameters, others, self.hidden)
                if quantiser := Quantiser.of(latent, seen):
                    quantisers.append(quantiser)
                    if (seen := quantiser.rewritten(seen)).has(latent.symbol):
                        raise ModelError(f"{single.seen} must change only at its steps' edges")
                    latent = quantiser.bin
                censorings.append(Censoring(latent, seen))
                single = censorings[-1].observation(parameters)
                law = single if law is law.single else replace(law, copy=single)  # type: ignore[type-var]
            laws.append(law)
        return laws, censorings, quantisers

    @cached_property
    def free(self) -> tuple[Observation, ...]:
        return tuple(law for law in self._read[0] if not self._is_telling(law))

    @cached_property
    def observations(self) -> tuple[Observation, ...]:
        return tuple(law.with_null(self.null) for law in self._read[0])

    @cached_property
    def score(self) -> tuple[sp.Expr, ...]:
        seen = [law for law in self.observations if not self.hidden.intersection(law.symbols)]
        if self.own:
            return Conditioned(seen, sp.true, True).efficient_score(self.unknowns)
        return tuple(sp.Add(*(law.score(p) for law in seen)) for p in self.unknowns)

    @cached_property
    def is_whole(self) -> bool:
        return not (self.hidden or self._read[1])

    @cached_property
    def is_linked(self) -> bool:
        """Whether one variable's score mentions another, so that information does not add up."""
        observed = {symbol for law in self._read[0] for symbol in law.symbols}
        staged = any(each.seen.free_symbols & observed - {each.y} for each in self._read[1])
        return staged or self.has_telling

    @property
    def has_telling(self) -> bool:
        """Whether a hidden variable's law has a parameter, so that a selection tells of that."""
        return len(self.free) < len(self._read[0])

    def inner_first(self, laws: Sequence[Observation]) -> list[Observation]:
        """What is not seen whole is averaged first, since its score is a function of the rest."""
        return sorted(laws, key=lambda law: law.is_whole and self.hidden.isdisjoint(law.symbols))

    def read(self, expr: Any, names: Names) -> Any:
        expr = names.inward(expr)
        for quantiser in self._read[2]:
            expr = quantiser.rewritten(expr)
            totals = {total: total.body for total in expr.atoms(SampleSum)}
            if sp.Tuple(*totals.values(), expr.xreplace(dict.fromkeys(totals, sp.Dummy()))).has(
                quantiser.y
            ):
                raise ModelError(f"{expr} needs more of {quantiser.y} than {quantiser.node} shows")
            expr = expr.xreplace({quantiser.y: quantiser.bin.symbol})
        return self._with_standard_sums(expr, self.observations)

    def in_cells(self, events: Sequence[Boolean]) -> SeenModel:
        """With the score that holds where it is seen which of these events happened."""
        if not self.has_telling:
            return self
        hidden = [law for law in self.observations if self.hidden.intersection(law.symbols)]
        own = [sp.Add(*(law.score(p) for law in hidden)) for p in self.unknowns]
        rows = [_given(hidden, event, own) for event in events]
        told = (
            sp.Piecewise(*zip(column[:-1], events, strict=False), (column[-1], True))
            for column in zip(*rows, strict=True)
        )
        model = copy(self)
        model.score = tuple(map(sp.Add, self.score, told))
        return model

    def log_ratio(self, move: Move, event: Boolean) -> sp.Expr:
        """Of the likelihood of what is seen, where that includes that this event happened."""
        hidden = [law for law in self.observations if self.hidden.intersection(law.symbols)]
        seen = sp.Add(*(log_ratio(law, move) for law in self.observations if law not in hidden))
        if not self.has_telling:
            return seen
        ratio = sp.exp(sp.Add(*(log_ratio(law, move) for law in hidden)))
        return seen + sp.log(_given(hidden, event, [ratio], sp.S.One)[0])

    def require_seen(self, expr: sp.Basic, what: str, may_hide: bool = False) -> list[Constraint]:
        """Refuse what looks at something unseen. Returns what the constants must then obey."""
        if not may_hide and (hidden := expr.free_symbols & self.hidden):
            raise ModelError(f"{what} uses {min(map(str, hidden))}, which is hidden")
        constraints = []
        for censoring in self._read[1]:
            fault = (
                f"{what} depends on more of {censoring.y} than is seen, which is "
                f"{censoring.seen}. Write it in what is seen, or list a variable in hidden="
            )
            for part in _parts(expr, censoring.y):
                if (leak := self._for_some_data(censoring.leak(part), censoring.y)) is sp.true:
                    raise ModelError(fault)
                constraints += [] if leak is sp.false else [Constraint(~leak, fault)]
        return constraints

    def _for_some_data(self, condition: Boolean, own: sp.Symbol) -> Boolean:
        others = [law for law in self.observations if own not in law.symbols]
        try:
            if any(condition.has(*law.symbols) for law in others):
                condition = Conditioned(others, condition, True).possible
        except NoFormulaError:
            return sp.true
        return sp.true if condition.has(sp.Indexed) else condition

    def _is_telling(self, law: Observation) -> bool:
        is_hidden = bool(self.hidden.intersection(law.symbols))
        return is_hidden and not law.inputs.isdisjoint(self.params + self.nuisance)


def _given(
    hidden: Sequence[Observation],
    event: Boolean,
    scores: Sequence[sp.Expr],
    usual: sp.Expr = sp.S.Zero,
) -> list[sp.Expr]:
    """The means of the hidden variables' scores, given the event and everything that is seen."""
    symbols = {symbol for law in hidden for symbol in law.symbols}
    seen = (total for total in outermost(event, SampleSum) if not total.free_symbols & symbols)
    known = {total: sp.Dummy(real=True) for total in seen}
    if not (event := event.xreplace(known)).free_symbols & symbols:
        return [usual] * len(scores)
    law, back = Conditioned(hidden, event, True), {name: total for total, name in known.items()}
    return [law.guarded(law.mean(score)).xreplace(back) for score in scores]


def _parts(expr: sp.Basic, y: sp.Symbol) -> Iterator[sp.Basic]:
    """Each term of a sum over a sample is a function of one member."""
    totals = [total for total in expr.atoms(SampleSum) if y in total.args[2]]
    for part in [total.body for total in totals] or [expr]:
        yield part.xreplace({total: sp.Dummy(real=True) for total in totals})


def _require_fixed(
    seen: sp.Expr,
    parameters: Sequence[sp.Symbol],
    others: Sequence[Observation],
    hidden: set[sp.Symbol],
) -> None:
    for parameter in (parameter for parameter in parameters if seen.has(parameter)):
        raise ModelError(
            f"the observation {seen} mentions the unknown parameter {parameter}. Put that in the "
            "variable's law, and keep only known constants in what is seen of it"
        )
    for other in others:
        is_unseen = not other.is_whole or hidden.intersection(other.symbols)
        if is_unseen and seen.has(*other.symbols):
            raise ModelError(
                f"the observation {seen} looks at {other.symbols[0]}, which is not seen whole"
            )
