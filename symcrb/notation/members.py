"""A sum over a sample, written as any other sum: with its index, and with `x[k]` for a member."""

from typing import Any

import sympy as sp

from symcrb.compiler.matrices.node import MatrixValue
from symcrb.model.sample import SampleSum
from symcrb.notation.glossary import Letters
from symcrb.special import Primitive


def member(symbol: sp.Symbol, index: sp.Symbol) -> sp.Indexed:
    return sp.IndexedBase(sp.Symbol(symbol.name, **symbol.assumptions0))[index]


def with_members(value: Any, letters: Letters) -> Any:
    """A short sum over members that are alike needs no index, and stays as it is."""

    def needs_index(node: sp.Basic) -> bool:
        is_sum = isinstance(node, SampleSum)
        return is_sum and (
            node.index is not None or node.body.has(Primitive, sp.Integral, MatrixValue)
        )

    def written(total: SampleSum) -> sp.Sum:
        index = total.index
        if index is None:
            index = sp.Symbol(letters.symbol("index").name, integer=True)
        members = {symbol: member(symbol, index) for symbol in total.symbols}
        # Those inside have their own members already.
        inner = {other: other for other in total.body.atoms(SampleSum)}
        return sp.Sum(total.body.xreplace(members | inner), (index, 0, total.args[1] - 1))

    return value.replace(needs_index, written) if value.has(SampleSum) else value
