"""`verify`: read a claim in whatever form it comes, and hand it on as steps and a domain."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeAlias, TypedDict, Unpack

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean, BooleanAtom

from symcrb.compiler.kernels.arrays import holds_arrays, symbols_of
from symcrb.deadline import TimeLimit
from symcrb.errors import LimitError, ModelError
from symcrb.model.ranges import range_of
from symcrb.verification.decision import decide_chain
from symcrb.verification.domain import narrowed, read_domain
from symcrb.verification.exact_form import Numerals, as_typed, read_number, standard
from symcrb.verification.reading.latex import plain_letter
from symcrb.verification.reading.reader import RelationChain, UnknownNameError
from symcrb.verification.reading.scope import Namespace
from symcrb.verification.rounding import rounding_in
from symcrb.verification.sizes import ArrayClaim, counts_in, with_short_sums
from symcrb.verification.step import ClaimStep
from symcrb.verification.verdict import Verdict

MOST_SYMBOLS = 200
Formula: TypeAlias = str | complex | sp.Basic | sp.MatrixBase | np.ndarray | Sequence["Formula"]
Name: TypeAlias = sp.Symbol | str


class VerifyOptions(TypedDict, total=False):
    ranges: Mapping[Name, Sequence[Formula]] | None
    assume: Formula | None
    definitions: Mapping[Name, Formula] | None
    seed: int


def verify(
    claim: Formula,
    truth: Formula | None = None,
    *,
    ranges: Mapping[Name, Sequence[Formula]] | None = None,
    assume: Formula | None = None,
    definitions: Mapping[Name, Formula] | None = None,
    seed: int = 0,
) -> Verdict:
    """Compare two expressions or matrices, or check an inequality or a chain of steps.

    Each may be a sympy object, plain text or LaTeX. A chain is text such as "a = b <= c", or a list
    of members that should be equal. `ranges` maps symbols to (low, high), `assume` is a condition
    such as c > theta, and `definitions` names a draft's intermediate quantities.
    """
    return verify_among((), claim, truth, ranges, assume, definitions, seed)


def assert_verified(
    claim: Formula, truth: Formula | None = None, **options: Unpack[VerifyOptions]
) -> Verdict:
    """`verify` for a test suite: unless the claim holds, an AssertionError gives the reasons."""
    __tracebackhide__ = True  # pytest then points at the caller's line
    verdict = verify(claim, truth, **options)
    if not verdict:
        raise AssertionError(repr(verdict))
    return verdict


def verify_among(
    symbols: Iterable[sp.Symbol],
    claim: Formula,
    truth: Formula | None,
    ranges: Mapping[Name, Sequence[Formula]] | None,
    assume: Formula | None,
    definitions: Mapping[Name, Formula] | None,
    seed: int,
) -> Verdict:
    """`verify`, where text may also name these symbols."""
    if not isinstance(seed, Integral):
        raise ModelError(f"the seed must be an integer, not {seed!r}")
    for name, table in (("ranges", ranges), ("definitions", definitions)):
        if not isinstance(table, Mapping | None):
            raise ModelError(f"{name} must be a dictionary keyed by symbols or their names")

    def read(number: Numerals) -> tuple[Callable[[int], Verdict], list[Boolean]]:
        given = [list(symbols), claim, truth, assume, ranges, list((definitions or {}).values())]
        known = [c for part in _objects_in([claim, truth, given[-1]]) for c in _range_of(part)]
        # The claim may have a symbol of its own for one that the formula does not hold.
        mine = {symbol.name: symbol for symbol in _symbols_in(given)}
        known = [c.xreplace({s: mine.get(s.name, s) for s in symbols_of(c)}) for c in known]
        arrays = {base for part in _objects_in(given) for base in _arrays_in(part)}
        declared = _symbols_in([given, known])
        scope = Namespace(declared, ranges or {}, definitions or {}, arrays, number)
        steps = _steps(claim, truth, scope)
        used = set().union(*(step.symbols for step in steps))
        if len(used) > MOST_SYMBOLS:
            raise LimitError(f"a claim may have at most {MOST_SYMBOLS} symbols")
        demands = [_condition(demand, scope) for demand in sp.ordered(set(known) - {sp.true})]
        demands = [demand for demand in demands if demand.free_symbols & used]
        limits = narrowed(_ranges(ranges or {}, scope), demands)
        assumed = _condition(assume, scope)
        whole = (sp.Eq(count, sp.floor(count)) for count in counts_in(steps))
        condition = sp.And(assumed, *demands, *whole)
        if any(holds_arrays(step.entries) for step in steps):
            return ArrayClaim(steps, limits, condition).decide, demands
        if holds_arrays(condition):  # it can only be on arrays that the claim does not hold
            condition = sp.And(*(c for c in sp.And.make_args(condition) if not holds_arrays(c)))
        domain = read_domain(used, with_short_sums(steps, limits, assumed), condition)
        return partial(decide_chain, steps, domain), demands

    decimals: dict[str, None] = {}  # the short ones that the claim holds, in order

    def decided(meanings: Mapping[str, sp.Expr]) -> Verdict:
        def number(text: str) -> sp.Expr:
            if (value := read_number(text)).is_Rational and "." in text:
                decimals[text] = None
            return meanings.get(text, value)

        try:
            decide, demands = TimeLimit.CLAIM.require(partial(read, number), LimitError)
        except RecursionError:
            raise LimitError("the claim is nested too deeply for sympy") from None
        verdict = decide(int(seed))
        note = f"the formula's model sets the range: {', '.join(map(str, demands))}"
        return replace(verdict, notes=(*verdict.notes, note)) if demands else verdict

    verdict = decided({})
    if verdict.status != "refuted" or not decimals:
        return verdict
    rounding = partial(rounding_in, verdict, list(decimals), decided)
    return replace(
        verdict, diagnose=lambda: TimeLimit.DIAGNOSIS.attempt(rounding) or verdict.diagnosis
    )


def verify_with_new_symbols(*arguments: Any) -> Verdict:
    """`verify_among`, where each unknown letter, with any subscript, is a real symbol."""
    symbols: list[sp.Symbol] = []
    while True:
        try:
            return verify_among(symbols, *arguments)
        except UnknownNameError as unknown:
            name = plain_letter(unknown.name)
            if not name or (symbol := sp.Symbol(name, real=True)) in symbols:
                raise
            symbols.append(symbol)


def _objects_in(given: Any) -> Iterator[Any]:
    if isinstance(given, Mapping):
        given = [*given, *given.values()]
    if isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.dtype.hasobject):
        for part in getattr(given, "flat", given):
            yield from _objects_in(part)
    elif isinstance(given, sp.Basic | sp.MatrixBase):
        yield given


def _symbols_in(given: Any) -> set[sp.Symbol]:
    return {s for part in _objects_in(given) for s in symbols_of(standard(part, "a claim"))}


def _arrays_in(given: Any) -> set[sp.IndexedBase]:
    return standard(given, "a claim").atoms(sp.IndexedBase)


def _range_of(given: Any) -> list[Boolean]:
    """That of each formula from a model which stands as a side, or as an entry of one."""
    if isinstance(given, sp.MatrixBase | sp.Rel | sp.And):
        parts = given if isinstance(given, sp.MatrixBase) else given.args
        return [demand for part in parts for demand in _range_of(part)]
    return range_of(given)


def _steps(claim: Any, truth: Any, scope: Namespace) -> list[ClaimStep]:
    if truth is None:
        chains = _chains(claim, scope, as_matrix=False, labelled=False)
        if not all(chain.relations for chain in chains):
            raise ModelError("give the truth to compare with, or an equation or an inequality")
        return [step for chain in chains for step in _links(chain)]
    truth = scope.value(truth, "the truth")
    is_matrix = isinstance(truth, sp.MatrixBase) and len(truth) > 1
    chain, *others = _chains(claim, scope, as_matrix=is_matrix, labelled=True)
    if others or set(chain.relations) - {"=", "=="} or isinstance(claim, BooleanAtom):
        raise ModelError("an inequality is a whole claim: give it with no truth")
    return [ClaimStep.between(chain.members[0], "=", truth, against_truth=True), *_links(chain)]


def _links(chain: RelationChain) -> list[ClaimStep]:
    pairs = zip(pairwise(chain.members), chain.relations, strict=True)
    return [ClaimStep.between(left, relation, right) for (left, right), relation in pairs]


def _chains(
    claim: Any, scope: Namespace, *, as_matrix: bool, labelled: bool
) -> list[RelationChain]:
    if isinstance(claim, str):
        return scope.chains(claim, labelled)
    if isinstance(claim, list | tuple) and not any(isinstance(m, list | tuple) for m in claim):
        members = [scope.value(member, "a member of the chain") for member in claim]
        is_column = as_matrix and not any(isinstance(m, sp.MatrixBase) for m in members)
        if members and not is_column:
            return [RelationChain(members, ["="] * (len(members) - 1))]
    claim = standard(claim, "the claim", scope.number)
    if isinstance(claim, BooleanAtom):  # sympy settled it as it was written
        return [RelationChain([sp.Integer(bool(claim)), sp.S.Zero], [">"])]
    if not isinstance(claim, sp.Rel | sp.And):
        return [RelationChain([scope.value(claim, "the claim")], [])]
    if not all(isinstance(part, sp.Rel) for part in sp.And.make_args(claim)):
        raise ModelError(f"a claim joins relations with & only, unlike {claim}")
    return [
        RelationChain([scope.value(side, "the claim") for side in part.args], [part.rel_op])
        for part in sp.ordered(sp.And.make_args(claim))
    ]


def _ranges(ranges: Mapping[Any, Any], scope: Namespace) -> dict[sp.Symbol, tuple[Any, Any]]:
    read = {}
    for key, ends in ranges.items():
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise ModelError(f"the range of {key} must be a pair (low, high), not {ends!r}")
        low, high = (as_typed(scope.value(end, f"an end of the range of {key}")) for end in ends)
        read[scope.symbol(key)] = low, high
    return read


def _condition(assume: Any, scope: Namespace) -> Boolean:
    if assume is None or isinstance(assume, list | tuple):
        return sp.And(*(_condition(part, scope) for part in assume or ()))
    condition = scope.value(assume, "`assume`")
    if not isinstance(condition, Boolean) or condition.is_Symbol:
        raise ModelError(f"`assume` must be a condition such as c > theta, not {assume!r}")
    return as_typed(condition)
