"""Where a rule leaves out a true parameter, when that is too rare to wait for.

A miss costs the parameter's whole square, so at a high SNR even a very rare one counts.
"""

import numpy as np

from symcrb.moments.sampling.rare.inside import Proposal
from symcrb.moments.sampling.rare.survey import Survey
from symcrb.moments.sampling.rare.target import Target
from symcrb.moments.sampling.simulator import Simulator

_SCREEN_DRAWS, _SCREEN_REACH = 2048, 3  # they would cross a plane so many deviations away
_SPARE_REACH = 1.5
_NUMBERS_AT_ONCE = 1 << 20
_SURVEY_WORK, _FEWEST_DRAWS, _MOST_DRAWS = 1 << 29, 1 << 17, 1 << 20
_RTOL = 0.1


def never_missed(simulator: Simulator, chance: float, generator: np.random.Generator) -> np.ndarray:
    """The parameters that are kept under noise so wide that a miss of this chance would show."""
    widening = (np.sqrt(-2 * np.log(chance)) + _SPARE_REACH) / _SCREEN_REACH
    kept, batch = np.ones(simulator.layout.size, bool), 1 + _NUMBERS_AT_ONCE // simulator.width
    for start in range(0, _SCREEN_DRAWS, batch):
        shape = min(batch, _SCREEN_DRAWS - start), simulator.normals
        kept &= simulator.selected_at(widening * generator.standard_normal(shape)).all(axis=0)
    return kept


def law_of_misses(
    simulator: Simulator, position: int, generator: np.random.Generator
) -> tuple[float, Proposal | None]:
    """Their chance, roughly, and a law that draws them. NaN and None are for what was not found."""
    draws = int(np.clip(_SURVEY_WORK // simulator.cost, _FEWEST_DRAWS, _MOST_DRAWS))
    survey = Survey(
        Target(simulator, simulator.layout.mask(()), draws, (position,)), generator, _RTOL
    )
    if (inside := survey.simulator()) is None:
        return np.nan, None
    best = min(survey.trials, key=lambda trial: trial.waste, default=None)
    return np.exp(inside.sketch.log_probability), best and best.law
