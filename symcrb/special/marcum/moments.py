"""What the Marcum algorithms return."""

from typing import NamedTuple

from symcrb.special.tails.inexact import Inexact


class Side(NamedTuple):
    """The five orders of `BallWindow`, on one side of the sphere."""

    log_mass: Inexact
    excess: Inexact
    variance: Inexact
    ratio: Inexact
    slope: Inexact
