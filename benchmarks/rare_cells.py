"""Rare cells from inside: the cost of one, and its stated errors against the scatter."""

import time
import warnings

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc
from benchmarks.timing import print_table

SEEDS = 8
theta, rate = sp.Symbol("theta", real=True), sp.Symbol("rate", positive=True)


def declared(observation, param, region):
    select = {(param,): region, (): sc.otherwise} if isinstance(region, sp.Basic) else region
    return sc.Problem([observation], [param], select).given(param)


def linear(rows, columns, true, sigma, rule, support):
    A = np.random.default_rng(1).standard_normal((rows, columns))
    problem = sc.linear_problem(
        A / np.linalg.norm(A, axis=0), sigma, rule, true_support=range(true)
    )
    return problem.given(*support), {"theta": 1.0 * (np.arange(columns) < true)}


def cases():
    x, trial = stats.Normal("x", theta, 1), stats.Bernoulli("y", rate)
    ten = sc.GaussianVector("x", [theta] * 10, (sp.eye(10) + sp.ones(10)) / 2)
    above, trials = sp.And(*(ten[i] > 5 for i in range(10))), sc.Sample(trial, 50)
    yield "ten correlated normals above 5", declared(ten, theta, above), {theta: 0}
    yield "`abs(x) > 21`, as a function", declared(x, theta, lambda x: abs(x) > 21), {theta: 0.2}
    yield "30 of 50 trials at 0.1", declared(trials, rate, trials.sum(trial) >= 30), {rate: 0.1}
    yield "`Threshold`, 7 x 14", *linear(7, 14, 3, 0.1, sc.Threshold(0.95), [0, 2, 9])
    yield "`Threshold`, 50 x 100", *linear(50, 100, 5, 0.2, sc.Threshold(0.7), range(7))


def measured(name, cell, values):
    start = time.process_time()
    results = [cell.evaluate(values, method="sampling", seed=seed) for seed in range(SEEDS)]
    seconds = (time.process_time() - start) / SEEDS
    found, stated = (
        np.array([[part.log_probability, part.fim[0, 0]] for part in parts])
        for parts in (results, [result.error for result in results])
    )
    ratios = found.std(axis=0, ddof=1) / np.sqrt(np.square(stated).mean(axis=0))
    converged = sum(result.converged for result in results)
    return [name, np.exp(found[:, 0].mean()), seconds, f"{converged} of {SEEDS}", *ratios]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "sampling reached its cap")
    headers = ["Cell", "Probability", "CPU seconds", "Converged", "Log probability", "FIM"]
    print_table("Scatter over stated error", headers, [measured(*case) for case in cases()])
