"""`verify` beside sympy's two ways to test an identity, on the same right and wrong claims.

The rivals get both sides in sympy's own functions, and are stopped after a few seconds a claim.
"""

from collections import Counter
from functools import partial
from typing import Any

import sympy as sp
from sympy.core.cache import clear_cache

import symcrb as sc
from benchmarks.timing import best_times, print_table
from symcrb.deadline import within
from tests.verification.slips import Case, rewritings, slips

SECONDS = 3


def in_sympy_functions(expr: sp.Expr) -> sp.Expr:
    written = sc.explicit(expr).replace(sc.Phi, lambda z: (1 + sp.erf(z / sp.sqrt(2))) / 2)
    return written.replace(sc.phi, lambda z: sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi))


def ours(claim: sp.Expr, truth: sp.Expr) -> bool | None:
    verdict = sc.verify(claim, truth)
    return None if verdict.status == "undecided" else bool(verdict)


RIVALS = {
    "sc.verify": ours,
    "simplify(a - b) == 0": lambda a, b: within(SECONDS, lambda: sp.simplify(a - b) == 0),
    "a.equals(b)": lambda a, b: within(SECONDS, lambda: a.equals(b)),
}


def run(judge: Any, cases: list[Case], tally: Counter[str]) -> None:
    clear_cache()
    for case in cases:
        answer = judge(case.claim, case.truth)
        tally[
            "unsettled" if answer is None else "right" if answer == case.is_true else "wrong"
        ] += 1


def main() -> None:
    cases = slips(14, seed=1) + rewritings()[1::4]
    plain = [
        case._replace(claim=in_sympy_functions(case.claim), truth=in_sympy_functions(case.truth))
        for case in cases
    ]
    tallies = {name: Counter[str]() for name in RIVALS}
    jobs = {
        name: partial(run, judge, cases if judge is ours else plain, tallies[name])
        for name, judge in RIVALS.items()
    }
    times, columns = best_times(jobs, rounds=1), ("right", "wrong", "unsettled")
    rows = [[name, *(tallies[name][column] for column in columns), times[name]] for name in RIVALS]
    print_table(f"{len(cases)} claims, half of them true", ["method", *columns, "seconds"], rows)


if __name__ == "__main__":
    main()
