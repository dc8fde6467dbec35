"""The chance that a rule leaves out a true parameter, where that is too rare to be drawn."""

import numpy as np

from symcrb.moments.sampling.rare.survey import Survey
from symcrb.moments.sampling.rare.target import Target
from symcrb.moments.sampling.simulator import Simulator

_RTOL = 0.1


def miss_chances(simulator: Simulator, seed: int, draws: int) -> np.ndarray:
    """For each parameter, roughly, with up to `draws` for each. NaN if no miss could be found."""
    layout = simulator.layout
    chances = np.zeros(layout.size)
    for position in sorted(set(layout.true) - set(layout.certain)) if layout.may_miss else ():
        target = Target(simulator, layout.mask(()), draws, (position,))
        found = Survey(target, np.random.default_rng([seed, position, 4]), _RTOL).simulator()
        chances[position] = np.nan if found is None else np.exp(found.sketch.log_probability)
    return chances
