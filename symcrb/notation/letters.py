"""The letters that named quantities take, clear of the user's own."""

from collections.abc import Iterable
from itertools import chain, count
from typing import NamedTuple

import sympy as sp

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
    "factor": Role("M N", "a covariance matrix, or a derivative of one", "matrix"),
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
