"""Judge many generated models in other units, and count the right, the refused and the wrong.

python -m tools.invariance COUNT [KIND ...]

A kind is 1, 2, 3 or vector; naming some runs only their share of the count.
"""

import sys
import time
import warnings
from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings
from tabulate import tabulate

import symcrb as sc
from symcrb.deadline import within
from tests.problem.generated import cases, faults

MOST_SECONDS = 120
OUTCOMES = ("right", "refused", "slow", "wrong")
SHARES = {1: 0.57, 2: 0.18, 3: 0.03, "vector": 0.22}
METHODS = ("auto", "quadrature", "sampling")


def distinct_cases(kind, method, count):
    found = {}

    @seed(f"{kind} {method}")
    @settings(
        max_examples=8 * count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(cases(kind, method))
    def collect(case):
        found[case] = None

    collect()
    return list(found)[::-1][:: max(len(found) // count, 1)][:count]  # neighbours are often alike


def verdict(case):
    start = time.process_time()
    try:
        outcome, why = "slow", ""
        if (found := within(MOST_SECONDS, lambda: faults(case))) is not None:
            outcome, why = "wrong" if found else "right", found or ""
    except sc.SymcrbError as error:
        outcome, why = "refused", repr(error)
    except Exception as error:
        outcome, why = "wrong", repr(error)
    if (seconds := time.process_time() - start) > 10 or why:
        print(f"{outcome} in {seconds:.0f} s: {case} {why}", flush=True)
    return outcome


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    total, named = int(sys.argv[1]), sys.argv[2:]
    rows = []
    for kind, share in SHARES.items():
        for method in METHODS if str(kind) in named or not named else ():
            drawn = distinct_cases(kind, method, round(total * share / len(METHODS)))
            counts = Counter(map(verdict, drawn))
            rows.append([kind, method, *(counts[name] for name in OUTCOMES)])
            print(*rows[-1], flush=True)
    print(tabulate(rows, ["variables", "method", *OUTCOMES], "github"))
