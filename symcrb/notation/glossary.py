"""The named quantities of one document, and their letters, clear of the user's own."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import sympy as sp

from symcrb.compiler.matrices.node import MatrixValue
from symcrb.model.sample import SampleSum
from symcrb.notation.nodes import Applied, is_name
from symcrb.notation.spelling import stem


class Role(NamedTuple):
    """Roles of one `family` are numbered together, so that p_2 and r_2 are of one region."""

    letters: str  # in order of preference
    meaning: str = ""
    family: str = ""


ROLES = {
    "region": Role("A R"),
    "pi": Role("pi Pi"),
    "score": Role("s psi"),
    "J": Role("J F"),
    "bias": Role("b B"),
    "gradient": Role("G H"),
    "selector": Role("D Y"),
    "missed": Role("u o"),
    "spread": Role("C Sigma"),
    "index": Role("k j l"),
    "member": Role("i j l"),
    "upper": Role("alpha a zeta", "a standardised end of an interval", "end"),
    "lower": Role("beta xi", "the standardised lower end, where there are two", "end"),
    "cut": Role("t d", "an end of an interval, or a parameter, of a standard law"),
    "noncentrality": Role("lambda Lambda", "a noncentrality"),
    "level": Role("tau eta", "a standardised threshold on a squared length"),
    "probability": Role("p q", "the probability of one part of a region", "part"),
    "mean": Role("r nu", "the shift in a standardised variable's mean, given a part", "part"),
    "variance": Role("v V", "a standardised variable's variance, given a part", "part"),
    "moment": Role("m mu", "a standardised variable's moments, by order, given a part", "part"),
    "cumulant": Role("kappa chi", "its higher cumulants, by order", "part"),
    "ratio": Role("rho omega", "a ratio of noncentral chi-square probabilities", "part"),
    "slope": Role("delta Delta", "that ratio's derivative in the noncentrality", "part"),
    "union": Role("U Omega", "the probability of a union of parts"),
    "integral": Role("I W", "an integral or a sum"),
    "matrix": Role("K Psi", "an information matrix, or a block of one", "matrix"),
    "factor": Role(
        "M N", "a matrix of the model, such as a covariance, or a derivative of one", "matrix"
    ),
    "trace": Role("T Theta", "the real part of a trace or a form, or the log of a determinant"),
    "column": Role("h c", "a column"),
    "projection": Role("P Gamma", "an orthogonal projection"),
    "scatter": Role("S Xi", "the scatter of a sample about its mean"),
    "law": Role("L Upsilon", "the law of a variable of integration, given the cell"),
    "statistic": Role("g ell"),
    "shorthand": Role("w y", "a shorthand"),
}


def first_index(values: Iterable[sp.Basic]) -> int:
    """0 if these count members or entries from there, as Python does; otherwise 1."""
    whole = sp.Tuple(*values)
    names = {symbol.name for symbol in whole.atoms(sp.Symbol)}
    numbered = any(name.endswith("0") and f"{name[:-1]}1" in names for name in names)
    indexed = any(total.index is not None for total in whole.atoms(SampleSum))
    return int(not (numbered or indexed or whole.has(sp.Indexed, MatrixValue)))


class Letters:
    """One letter for each role. A user's `r_1` or `\\alpha` rules out every r, or every alpha.

    Rows, columns, members and numbered names are all counted from `first`.
    """

    def __init__(self, symbols: Iterable[sp.Symbol], first: int = 1) -> None:
        self.symbols, self.first = set(symbols), first
        self.taken = {stem(symbol.name) for symbol in self.symbols}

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

    def __init__(self, letters: Letters) -> None:
        self.letters = letters
        self.variables: set[sp.Symbol] = set()  # of integrals and sums
        self.labels: dict[sp.Expr, sp.Symbol] = {}  # names that have a symbol of their own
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

    def spelled(self, value: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
        """A name that is to be printed as this symbol."""
        self.labels[name := self.name("scatter", value)] = symbol
        return name

    def label(self, matrix: sp.ImmutableMatrix, label: sp.Symbol) -> None:
        """Call this matrix by its label from now on."""
        self._names.setdefault(("matrix", matrix), label)

    def spell_out(self, expr: sp.Basic) -> sp.Basic:
        scalars = {n: d.value for n, d in self.definitions.items() if not d.value.is_Matrix}
        while (longer := expr.xreplace(scalars)) != expr:
            expr = longer
        return expr

    def lettered(self, names: Sequence[sp.Expr]) -> dict[sp.Expr, sp.Symbol]:
        """A symbol for each placeholder, numbered in this order where one letter has several."""
        numbers: dict[str, dict[Hashable, int]] = defaultdict(dict)
        repeats: Counter[Hashable] = Counter()
        places, first = {}, self.letters.first
        for name in names:
            _, role, group, order = self.definitions[name]
            family = numbers[ROLES[role].family or role]
            repeats[role, group, order] += 1
            number = family.setdefault((group, repeats[role, group, order]), len(family))
            places[name.args[0] if name.args else name] = (role, order, family, number)
        return {
            placeholder: self.letters.symbol(role, *order, *[first + number] * (len(family) > 1))
            for placeholder, (role, order, family, number) in places.items()
        }
