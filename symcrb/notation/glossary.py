"""The named quantities of one document, and their letters, clear of the user's own."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import sympy as sp

from symcrb.notation.nodes import Applied, is_name
from symcrb.notation.spelling import stem


class Role(NamedTuple):
    """Roles of one `family` are numbered together, so that p_2 and r_2 are of one region."""

    letters: str  # in order of preference
    meaning: str = ""
    family: str = ""


ROLES = {
    "region": Role("A R"),
    "pi": Role("pi P"),
    "score": Role("s psi"),
    "J": Role("J F"),
    "bias": Role("b B"),
    "gradient": Role("G H"),
    "selector": Role("D L"),
    "missed": Role("u o"),
    "spread": Role("C Sigma"),
    "index": Role("k j l"),
    "upper": Role("alpha a zeta", "a standardised end of an interval", "end"),
    "lower": Role("beta xi", "the standardised lower end, where there are two", "end"),
    "cut": Role("t m", "an end of an interval, or a parameter, of a standard law"),
    "noncentrality": Role("lambda Lambda", "a noncentrality"),
    "level": Role("tau eta", "a standardised threshold on a squared length"),
    "probability": Role("p q", "the probability of one part of a region", "part"),
    "mean": Role("r mu", "the shift in a standardised variable's mean, given a part", "part"),
    "variance": Role("v V", "a standardised variable's variance, given a part", "part"),
    "cumulant": Role("kappa chi", "its higher cumulants, by order", "part"),
    "ratio": Role("rho omega", "a ratio of noncentral chi-square probabilities", "part"),
    "slope": Role("delta Delta", "that ratio's derivative in the noncentrality", "part"),
    "union": Role("U Omega", "the probability of a union of parts"),
    "integral": Role("I W", "an integral or a sum that has no closed form"),
    "matrix": Role("K Psi", "an information matrix, or a block of one", "matrix"),
    "factor": Role(
        "M N", "a matrix of the model, such as a covariance, or a derivative of one", "matrix"
    ),
    "trace": Role("T Theta", "the real part of a trace, or the log of a determinant"),
    "column": Role("h g", "the gradient of an estimate's mean"),
    "shorthand": Role("w y", "a shorthand"),
}


class Letters:
    """One letter for each role. A user's `r_1` or `\\alpha` rules out every r, or every alpha."""

    def __init__(self, symbols: Iterable[sp.Symbol]) -> None:
        self.taken = {stem(symbol.name) for symbol in symbols}

    def symbol(self, role: str, *indices: object) -> sp.Symbol:
        letters = ROLES[role].letters.split()
        accented = (letters[0] + "tilde" * times for times in count(1))
        letter = next(each for each in chain(letters, accented) if each not in self.taken)
        return sp.Symbol("_".join((letter, *map(str, indices))), real=True)


class Definition(NamedTuple):
    value: Any
    role: str
    group: Hashable  # quantities of one group share their number
    order: tuple[int, ...]


class Glossary:
    """Names are placeholders until `lettered`, when it is known which of them are printed.

    A name is found by its value, so one that was simplified inside a branch is reused only where
    the same simplification was made.
    """

    def __init__(self, variables: set[sp.Symbol]) -> None:
        self.variables = variables
        self.definitions: dict[sp.Expr, Definition] = {}
        self.shorthands: dict[sp.Expr, sp.Expr] = {}  # by value; used wherever that appears
        self.being_defined: set[sp.Expr] = set()  # using these now would go round in a circle
        self._names: dict[Hashable, sp.Expr] = {}

    def name(
        self, role: str, value: Any, group: Hashable = None, order: tuple[int, ...] = ()
    ) -> sp.Expr:
        if is_name(value) or (value.is_Mul and is_name(-value)):
            return value
        bound = isinstance(value, sp.Integral | sp.Sum)
        key = (ROLES[role].family or role, value.as_dummy() if bound else value)
        if key not in self._names:
            name = sp.Dummy(f"q{len(self.definitions):06}", real=True)
            if variables := sorted(value.free_symbols & self.variables, key=str):
                name = Applied(name, *variables)
            self._names[key] = name
            self.definitions[name] = Definition(value, role, group or name, order)
            if role == "shorthand":
                self.shorthands[value] = name
        return self._names[key]

    def label(self, matrix: sp.ImmutableMatrix, label: sp.Symbol) -> None:
        """Call this matrix by its label from now on."""
        self._names.setdefault(("matrix", matrix), label)

    def spell_out(self, expr: sp.Basic) -> sp.Basic:
        scalars = {n: d.value for n, d in self.definitions.items() if not d.value.is_Matrix}
        while (longer := expr.xreplace(scalars)) != expr:
            expr = longer
        return expr

    def lettered(self, names: Sequence[sp.Expr], letters: Letters) -> dict[sp.Expr, sp.Symbol]:
        """A symbol for each placeholder, numbered in this order where one letter has several."""
        numbers: dict[str, dict[Hashable, int]] = defaultdict(dict)
        repeats: Counter[Hashable] = Counter()
        places = {}
        for name in names:
            _, role, group, order = self.definitions[name]
            family = numbers[ROLES[role].family or role]
            repeats[role, group, order] += 1
            number = family.setdefault((group, repeats[role, group, order]), len(family) + 1)
            places[name.args[0] if name.args else name] = (role, order, family, number)
        return {
            placeholder: letters.symbol(role, *order, *([number] if len(family) > 1 else []))
            for placeholder, (role, order, family, number) in places.items()
        }
