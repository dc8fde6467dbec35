"""Judge many generated models in other units, and count the right, the refused and the wrong.

python -m tools.invariance COUNT [SEED]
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

MOST_SECONDS = 30
OUTCOMES = ("right", "refused", "slow", "wrong")
SHARES = {1: 0.4, 2: 0.25, 3: 0.1, "vector": 0.25}
METHODS = ("auto", "quadrature", "sampling")


def distinct_cases(kind, method, count, number):
    found = {}

    @seed(f"{number} {kind} {method}")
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
    total, number = int(sys.argv[1]), sys.argv[2:]
    rows = []
    for kind, share in SHARES.items():
        for method in METHODS:
            drawn = distinct_cases(kind, method, round(total * share / len(METHODS)), number)
            counts = Counter(map(verdict, drawn))
            rows.append([kind, method, *(counts[name] for name in OUTCOMES)])
            print(rows[-1], time.process_time(), flush=True)
    print(tabulate(rows, ["variables", "method", *OUTCOMES], "github"))
