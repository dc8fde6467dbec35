"""Gauss-Lobatto panels that march from a peak to the end of a ray, in u = log(distance).

Once the integrands have faded, the panels are quiet: they add nothing and grow fast, but they go
on to the end in case there is another peak.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np

from symcrb.compiler.codegen.library.calls import labels, named
from symcrb.compiler.codegen.library.peaks import LOG_RANGE, NEGLIGIBLE, Peak, PeakDetector
from symcrb.compiler.codegen.library.running_sums import RunningSums, Summand, added_up
from symcrb.compiler.integration.rules import integral_rule
from symcrb.special import ops, trace
from symcrb.special.ops import EPS, INF, NAN, Real

Along = Callable[[Real, Real], Summand]  # of the distance along a ray, and the error in that

_TOLERANCE = 1e-12
_MOST_PANELS = 1000
_ROUNDINGS = 16  # of a node's weight, and of adding it up
_FADED, _SILENT = 1e-18, -1e100  # a share of the total; the log of one


def _table() -> tuple[np.ndarray, ...]:
    """Each node's place, its weight, its share of the misfit, and its gap from the one before.

    The misfit is the highest Legendre terms that the nodes can see. The rule is exact to twice
    that degree. A node with no weight lies beyond each end, to show a peak at that end.
    """
    nodes, weights, null_rules = integral_rule()
    places = np.r_[-nodes[1], nodes, 1 + nodes[1]]
    misfit = null_rules[-1] + null_rules[-2]
    return places, np.pad(weights, 1), np.pad(misfit, 1), np.diff(places, prepend=-1)


class _Panel(NamedTuple):
    mean: Sequence[Real]
    mean_size: Sequence[Real]
    mean_error: Sequence[Real]
    misfit: Sequence[Real]
    loudest: Real  # the highest level at a node, errors of overflow and underflow aside
    top: Real  # and with them
    lookout: PeakDetector


def march(f: Along, length: Real, peak: Peak, start: RunningSums, heading: Real) -> RunningSums:
    """Add the integrals from the peak to one end of the ray. They are NaN if the panels fail."""
    room = ops.select(heading > 0, ops.maximum(ops.log(length / ops.exp(peak.at)), 0.0), INF)
    reach = ops.minimum(room, ops.maximum(LOG_RANGE - heading * peak.at, 0.0))
    example = f(ops.exp(peak.at), 0.0)
    first = {
        "done": 0.0, "step": peak.width, "quiet": 0.0, "one_if_finished": NAN, "heaviest": -INF,
        "slope": NAN, "tail": 0.0, "tally": start, "size": [abs(x) for x in start.sums],
    }  # fmt: skip

    def advance(*flat: Real) -> tuple:
        old = _nested(first, flat)
        done, tally = old["done"], old["tally"]
        width = named(ops.minimum(old["step"], reach - done), "width")
        lookout = PeakDetector.fresh(example, old["heaviest"], old["slope"])
        panel = _panel(f, peak.at, heading * done, heading * width, tally.scale, lookout)
        lookout = panel.lookout
        sizes = _grown(old["size"], width, panel.mean_size)
        noise = zip(sizes, panel.mean_error, strict=True)
        allowed = [_TOLERANCE * size + 10 * width * error for size, error in noise]
        fits = _all_within((width * abs(misfit) for misfit in panel.misfit), allowed)
        fits |= ~_is_wide(width, done) & (added_up(allowed) < INF)  # the misfit counts as an error

        def have_faded(means: Sequence[Real]) -> Real:
            tails = [(1 + width) / _FADED * mean for mean in means]
            return _all_within(tails, sizes) & (added_up(tails) < INF)

        faded = have_faded(panel.mean_size)
        has_ended = faded & have_faded(panel.mean_error)
        # Far out, it may overflow or underflow on its way to a value that does not matter.
        is_far = (abs(peak.at + heading * (done + width)) > 2 * NEGLIGIBLE) & faded
        undefined = np.isnan(added_up(panel.mean_size)) & lookout.is_falling()
        goes_on = has_ended | ((is_far | undefined) & (panel.loudest < tally.scale - NEGLIGIBLE))
        quiet = (old["quiet"] > 0) & goes_on
        too_high = panel.top > tally.scale + LOG_RANGE / 2
        good = named((quiet | fits) & (lookout.misses < 1) & ~too_high, "good")

        sums, errors = _grown(tally.sums, width, panel.mean), _errors(tally.errors, width, panel)
        added = old | {"tally": RunningSums(tally.scale, sums, errors), "size": sizes}
        passed = ops.select(quiet, old, added) | {
            "done": done + width,
            "step": ops.select(quiet, 4, 2) * width,
            "quiet": ops.select(quiet | has_ended, 1.0, 0.0),
            "heaviest": lookout.heaviest,
            "slope": lookout.slope,
        }
        raised = tally.rescaled(panel.top)
        shrunk = [size * ops.exp(tally.scale - raised.scale) for size in old["size"]]
        again = old | {"tally": raised, "size": shrunk}, old | {"step": width / 3}
        new = ops.select(good, passed, ops.select(too_high, *again))

        at_end = good & (width >= reach - done)
        is_whole = (room <= reach) | (lookout.is_falling() & ~lookout.sees_more(example))
        new["one_if_finished"] = ops.select(at_end & is_whole, 1.0, NAN)
        has_tail = at_end & ~((room <= reach) | quiet | faded)
        new["tail"] = ops.select(has_tail, ops.exp(lookout.log_tail() - tally.scale), 0.0)
        return new, ~at_end & (new["step"] > 1e-15 * (done + peak.width))

    last = _nested(first, ops.loop(advance, trace.leaves(first), limit=_MOST_PANELS))
    scale, sums, errors = last["tally"]
    # A shape that has overflowed where the mass is would not show a peak of its own.
    overflown = reduce(or_, (shape <= -INF for shape in example.shapes), np.False_)
    blind = overflown & (abs(peak.at) < 2 * NEGLIGIBLE) & (peak.height > scale - NEGLIGIBLE)
    flag = ops.select(blind, NAN, last["one_if_finished"])
    return RunningSums(scale, [flag * x for x in sums], [x + last["tail"] for x in errors])


def _is_wide(width: Real, start: Real) -> Real:
    return abs(width) > 1e-14 * (1 + abs(start))


def _panel(
    f: Along, at: Real, start: Real, width: Real, scale: Real, lookout: PeakDetector
) -> _Panel:
    """From `at + start` to `at + start + width`."""
    base, table = ops.exp(at), _table()
    zeros = [0.0] * len(f(base, 0.0).values)
    empty = _Panel(zeros, zeros, zeros, zeros, -INF, -INF, lookout)

    def node(*flat: Real) -> _Panel:
        old, (place, weight, probe, gap) = _nested(empty, flat), flat[-len(table) :]
        u = start + width * place
        half = ops.exp(0.5 * u)
        distance = base * half * half
        term = f(distance, 4 * EPS * (1 + abs(u)) * distance)
        level, counts = term.highest_level() + (at + u), weight > 0
        # In small units, a polynomial overflows before the log of a normal weight does.
        is_heard = counts & ~(term.log_weight - scale < _SILENT)
        looked = old._replace(
            loudest=_higher(
                old.loudest, term.without_range_errors().highest_level() + (at + u), is_heard
            ),
            top=_higher(old.top, level, counts & (level < INF)),
            lookout=old.lookout.after(term, at + u, width * gap, _is_wide(width, start)),
        )
        scaled = term._replace(log_weight=term.log_weight - scale)

        def added() -> _Panel:
            values, errors = scaled.scaled(at + u, _ROUNDINGS + 2 * abs(at + u))
            return looked._replace(
                mean=_grown(old.mean, weight, values),
                mean_size=_grown(old.mean_size, weight, list(map(abs, values))),
                mean_error=_grown(old.mean_error, weight, errors),
                misfit=_grown(old.misfit, probe, values),
            )

        underflows = ops.equal(ops.exp(scaled.log_weight + term.weight_error + (at + u)), 0)
        return ops.branch(~counts | (level <= -INF) | underflows, lambda: looked, added)

    return _nested(empty, ops.fold(node, trace.leaves(empty), *table))


def _errors(old: Sequence[Real], width: Real, panel: _Panel) -> list[Real]:
    """The rule's own error is about the misfit at a jump, and far below it if all is smooth."""

    def of_rule(misfit: Real, size: Real) -> Real:
        return abs(misfit) * ops.minimum(100 * ops.sqrt(abs(misfit) / (size + 1e-300)), 10.0)

    own = list(map(of_rule, panel.misfit, panel.mean_size))
    return _grown(_grown(old, width, panel.mean_error), width, own)


def _nested(example: Any, flat: Sequence[Real]) -> Any:
    """The state of a loop, in the shape and with the names of the example."""
    return trace.rebuild(example, map(named, flat, labels(example)))


def _grown(totals: Sequence[Real], weight: Real, parts: Sequence[Real]) -> list[Real]:
    return [old + weight * part for old, part in zip(totals, parts, strict=True)]


def _higher(old: Real, new: Real, counts: Real) -> Real:
    """A NaN is passed over."""
    return ops.select(counts & (new > old), new, old)


def _all_within(values: Iterable[Real], limits: Sequence[Real]) -> Real:
    return reduce(and_, (value <= limit for value, limit in zip(values, limits, strict=True)))
