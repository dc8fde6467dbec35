"""How a bound is summed over all the cells of a rule, however many there are.

Cells that are met often keep sums of their own. If the others matter, chains walk inside them;
or, where the rule offers only masks, their means are regressed on the mask.
"""

from dataclasses import replace

import numpy as np

from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.mask_regression import MOST_BITS, MaskPilot
from symcrb.moments.sampling.question import Answer
from symcrb.moments.sampling.run import Outcome, Run
from symcrb.moments.sampling.walked_bound import WalkedBound

_MANY_NEW = 0.05  # the chance that a draw falls in a cell that has not been met
_PILOT_DRAWS = 200  # for each bit of the mask
_LEAST_COVERED = 0.3
_GAP_DECAY = 0.6  # the power of the draws at which the gap falls, generously
_WALK_WORK, _WALK_RTOL = 1 << 28, 0.03  # about what chains cost a point, at that rtol


def summed_over_cells(run: Run) -> list[Outcome]:
    assert isinstance(run.question, BoundQuestion)
    scouted = run.scout(replace(run.question, is_scouting=True))
    sweep_cost = run.crew.simulator.sweep_cost
    run.question = run.question.taught(scouted.strangers)
    _, counts = np.unique(scouted.strangers[:, 0], return_counts=True)
    if np.sum(counts == 1) > _MANY_NEW * counts.sum() and (
        sweep_cost is None or run.request.max_draws
    ):
        _regress_on_masks(run, scouted.sums["selected"][0] / scouted.sums["mass"][0])
    rtol, points = run.request.rtol, len(run.question.layout.score_scales)

    def is_out_of_reach(answer: Answer) -> bool:
        """The cells that matter would need more draws than the cap allows."""
        spent = run.draws * run.cost > run.most_work / 32
        return spent and answer.gap * (run.draws / run.cap) ** _GAP_DECAY > rtol

    if sweep_cost is None:
        return run.until(is_out_of_reach)

    def needs_chains(answer: Answer) -> bool:
        """Plain draws go on until they have cost what chains would, if they have any hope."""
        spent = run.draws * run.cost > points * _WALK_WORK * (_WALK_RTOL / min(rtol, 0.1)) ** 2
        hopeless = answer.covered < _LEAST_COVERED or run.draws >= run.cap
        selects = bool(answer.fields["msse_trace"].value)
        # Chains start from fewer draws, so they are no help with a few rare cells that hold much.
        helps = selects and answer.shortfall > rtol < 2 * answer.gap and answer.covered < 1 - rtol
        return helps and (spent or hopeless)

    outcomes = run.until(lambda answer: needs_chains(answer) or is_out_of_reach(answer))
    return [
        WalkedBound(run, point, sweep_cost).finish(outcome.answer)
        if needs_chains(outcome.answer)
        else outcome
        for point, outcome in enumerate(outcomes)
    ]


def _regress_on_masks(run: Run, chances: np.ndarray) -> None:
    """`chances` are those of selecting each parameter."""
    assert isinstance(run.question, BoundQuestion)
    bits = np.argsort(np.abs(chances - 0.5), kind="stable")[:MOST_BITS]
    pilot = MaskPilot(run.question.layout, bits)
    count = min(
        max(_PILOT_DRAWS * len(bits), run.first), run.cap // 2, run.most_work // run.cost // 16
    )
    run.question = replace(run.question, regression=pilot.fit(run.scout(pilot, count)))
