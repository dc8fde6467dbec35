"""Draw all of a problem's observations, as they were declared."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.stats.joint_rv import JointRandomSymbol
from sympy.stats.rv import RandomSymbol

from symcrb.model import Sample
from symcrb.model.families import read_scalar
from symcrb.verification.audit.arrays import evaluator
from symcrb.verification.audit.laws import MultinomialLaw, Nudged, Sampler, ScalarLaw, VectorLaw
from symcrb.verification.audit.seen import PartlySeen
from symcrb.verification.audit.subject import Unauditable, Values

Law = ScalarLaw | VectorLaw | MultinomialLaw | PartlySeen
_MOST_MEMBERS = 1000  # that differ: each has its own table of quantiles
_MOST_OWN = 128


class AuditedObservation(NamedTuple):
    """One entry of the list of observations, or of hidden variables."""

    law: Law
    size: sp.Expr = sp.S.One
    index_name: str = ""
    is_sample: bool = False
    own: Sequence[str] = ()  # the nudges of a member's own unknowns, whose scores come last

    def members(self, values: Values) -> int:
        return round(float(evaluator(values)(self.size)))

    def with_index(self, values: Values) -> Values:
        return values | {self.index_name: np.arange(self.members(values), dtype=float)[None]}

    def sampler(self, values: Values, is_rough: bool) -> Sampler:
        if not self.index_name:
            return self.law.sampler(values, is_rough)
        if len(self.own) * self.members(values) > _MOST_OWN:
            raise Unauditable(
                f"the audit eliminates at most {_MOST_OWN} unknowns: give fewer members"
            )
        if (count := self.members(values)) > _MOST_MEMBERS:
            raise Unauditable(
                f"the audit draws at most {_MOST_MEMBERS} members that differ: give shorter arrays"
            )
        values = values | dict.fromkeys(self.own, 0.0)
        members = [
            self.law.sampler(values | {self.index_name: k}, is_rough)
            for k in np.arange(count * 1.0)
        ]

        def sample(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
            drawn = [member(uniform[:, k : k + 1]) for k, member in enumerate(members)]
            observed = {name: np.hstack([x[name] for x, _ in drawn]) for name in self.law.names}
            shared = drawn[0][1].shape[1] - len(self.own)
            total = np.sum([scores[:, :shared] for _, scores in drawn], axis=0)
            return observed, np.hstack([total, *(scores[:, shared:] for _, scores in drawn)])

        return sample


def read_all(
    written: Sequence[Any], as_read: Sequence[Any], unknowns: Sequence[str]
) -> list[AuditedObservation]:
    """Of the library's reading, only the domains and the list of own unknowns are used."""
    found = []
    for each, read in zip(written, as_read, strict=True):
        member = each.rv if isinstance(each, Sample) else each
        nudged, own = dict[sp.Indexed, sp.Expr](), list[str]()
        for part in read.own if isinstance(each, Sample) else ():
            entry = part if isinstance(part, sp.Indexed) else part.args[0]
            own.append(f"change in {part}")
            nudge = sp.Symbol(own[-1], real=True) * (sp.I if isinstance(part, sp.im) else 1)
            nudged[entry] = nudged.get(entry, entry) + nudge
        law = _law(member, read.single, [*unknowns, *own], nudged)
        if not isinstance(each, Sample):
            found.append(AuditedObservation(law))
        elif each.index is None:
            found.append(AuditedObservation(law, each.n, "", True))
        else:
            found.append(AuditedObservation(law, each.n, each.index.name, True, own))
    return found


def _law(member: Any, as_read: Any, unknowns: Sequence[str], nudged: Nudged) -> Law:
    if isinstance(member, JointRandomSymbol):
        return MultinomialLaw(member, unknowns)
    if isinstance(member, RandomSymbol):
        return ScalarLaw(member, as_read, unknowns, nudged)
    if hasattr(member, "cov") or hasattr(member, "variance"):
        return VectorLaw(member, unknowns, nudged)
    if not isinstance(member, sp.Expr) or not member.has(RandomSymbol):
        raise Unauditable(f"the audit cannot draw {member}")
    name = as_read.symbol.name.removesuffix("_bin")
    variable = next(x for x in member.atoms(RandomSymbol) if x.name in (as_read.symbol.name, name))
    domain = as_read if variable.name == as_read.symbol.name else read_scalar(variable)
    return PartlySeen(member, ScalarLaw(variable, domain, unknowns, nudged))


def sampler_of(
    everything: Sequence[AuditedObservation], values: Values, is_rough: bool
) -> tuple[Callable[[np.ndarray], tuple[dict[str, np.ndarray], list[np.ndarray]]], int]:
    """It gives the draws, and each one's score. Also how many uniform numbers a draw takes."""
    widths = [each.members(values) * each.law.dimensions for each in everything]
    samplers = [each.sampler(values, is_rough) for each in everything]
    gates = [getattr(each.law, "gates", []) for each in everything]

    def draw(uniform: np.ndarray) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        blocks = np.split(uniform, np.cumsum(widths)[:-1], axis=1)
        observed, scores = dict[str, np.ndarray](), {}
        for i in sorted(range(len(everything)), key=lambda i: bool(gates[i])):  # first stages first
            block = blocks[i].reshape(len(uniform), -1, everything[i].law.dimensions)
            value = evaluator(everything[i].with_index(values) | observed)
            truths = (np.broadcast_to(value(gate), block.shape[:2]) for gate in gates[i])
            drawn, scores[i] = samplers[i](np.dstack([block, *truths]))
            observed |= drawn
        return observed, [scores[i] for i in range(len(everything))]

    return draw, sum(widths)
