"""Questions of draws that each have their own parameters, from the priors."""

import numpy as np

from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.simulator import Draws


class JointQuestion(ErrorQuestion):
    """A draw's statistics are its own coordinates, less their null values."""

    def missed(self, draws: Draws) -> np.ndarray:
        assert draws.statistics is not None
        return np.where(self.chosen(draws), 0.0, draws.statistics[:, self.rows])
