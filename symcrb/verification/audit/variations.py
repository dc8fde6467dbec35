"""Values for the symbols that the user left out: in other units, at an offset, or special."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from symcrb.verification.audit import informative_values as landmarks
from symcrb.verification.audit.subject import Subject, Values

_LARGEST_COUNT = 50


class Moved(NamedTuple):
    """The value so far, times a factor and a power of the unit, and perhaps from the origin."""

    factor: float = 1.0
    power: int = 1
    is_shifted: bool = True


class Beside(NamedTuple):
    """Near a place where one of the law's parts changes shape."""

    part: int = 0
    place: int = 0
    widths: float = 0.37


class Variation(NamedTuple):
    """A symbol's change may also be a number, or the name of a symbol that it is to equal."""

    changes: Mapping[str, Moved | Beside | float | str]
    unit: float = 1.0
    origin: float = 0.0
    seed: int = 0


class Variations:
    def __init__(self, subject: Subject, given: Values) -> None:
        self.subject, self.given = subject, given
        names = sorted(subject.symbols)
        # The unknowns come last, as a pulse's place depends on constants such as the sample time.
        self.free = sorted((n for n in names if n not in given), key=subject.unknowns.__contains__)
        self.parts = {name: landmarks.shaping(subject.law_parts, name, names) for name in self.free}

    def starts(self) -> Iterator[Values]:
        """Sizes that most families allow, and then those for a probability. None is round."""
        for least, step in ((1.37, 0.41), (0.23, 0.07)):
            yield {
                name: self.subject.counts.get(name, 4.0) + k % 4
                if name in self.subject.whole
                else least + step * (k % 4) + k / 1e3
                for k, name in enumerate(self.free)
            }

    def contrast(self) -> Variation:
        """Every symbol changed, and in sign if it may be."""
        factors = itertools.cycle((-0.53, -1.3, 0.71))
        return Variation(
            {n: Beside(1, 1) if self.parts[n] else Moved(next(factors)) for n in self.free[::-1]},
            seed=1,
        )

    def planned(self) -> Iterator[Variation]:
        """What every audit tries: far units, a far origin, and each symbol's special values."""
        everyone = dict.fromkeys(self.free, Moved())
        yield from (Variation(everyone, *frame) for frame in ((1e-9, 0), (1e9, 0), (1, 1e5)))
        yield from (Variation({name: value}) for value in (0.0, 1.0) for name in self.free)
        yield from (Variation({a: b}) for a, b in itertools.combinations(self.free, 2))
        in_laws = [name for name in self.free if name in self.subject.in_laws]
        for unit, name in itertools.product((1e-9, 1e9), in_laws):
            yield Variation({name: Moved()}, unit)

    def strategy(self) -> st.SearchStrategy[Variation]:
        """Its numbers are built from integers, since `hypothesis.target` climbs in whole steps."""
        numbers = landmarks.notable_numbers(self.subject.declared)
        sizes = [abs(number) ** power for power in (1, 0.5, -1, -0.5) for number in numbers]
        units = st.just(1.0) | st.integers(-12, 12).map(lambda k: 10.0**k)
        units |= st.sampled_from(sizes) if sizes else st.nothing()
        moved = st.builds(
            Moved,
            st.builds(lambda sign, k: sign * 1.11**k, _SIGNS, st.integers(-25, 25)),
            st.sampled_from((1, 0, 2, -1)),
            st.sampled_from((True, False)),
        )
        widths = st.integers(-12, 12).map(lambda k: 0.37 + k / 5)
        beside = st.builds(Beside, st.integers(0, 4), st.integers(0, 5), widths)

        def changes(name: str) -> st.SearchStrategy:
            others = [other for other in self.subject.symbols if other != name]
            special = st.sampled_from([0.0, 1.0, -1.0, 2.0, *sorted(others)])
            return st.one_of(*[beside] * bool(self.parts[name]), st.just(Moved()), moved, special)

        @st.composite
        def variations(draw: st.DrawFn) -> Variation:
            drawn = {name: draw(changes(name)) for name in self.free}
            unit = draw(units)
            far = st.builds(lambda sign, k: sign * unit * 10**k, _SIGNS, st.integers(1, 6))
            origin = draw(
                st.one_of(st.just(0.0), far, *[st.sampled_from(numbers or [0])] * bool(numbers))
            )
            return Variation(drawn, unit, origin, draw(st.integers(0, 7)))

        return variations()

    def applied(self, variation: Variation, start: Values) -> Values:
        """The rule's thresholds then follow the observations, unless they were given a value."""
        values, fixed = {name: start[name] for name in self.free} | self.given, set(self.given)
        for kind in (Moved, float, Beside, str):  # each may depend on those before
            for name in self.free:
                if isinstance(change := variation.changes.get(name), kind):
                    values[name] = self._changed(name, change, variation, values)
                    fixed |= {name} if kind in (float, str) else set()
        for name in self.free:
            symbol, value = self.subject.symbols[name], values[name]
            value = (
                abs(value)
                if symbol.is_nonnegative
                else -abs(value)
                if symbol.is_nonpositive
                else value
            )
            values[name] = float(np.round(value) if name in self.subject.whole else value)
        return self.subject.completed(values, fixed, variation.seed)

    def _changed(self, name: str, change: Any, variation: Variation, values: Values) -> float:
        if isinstance(change, Beside):
            part = self.parts[name][change.part % len(self.parts[name])]
            if not (places := landmarks.places(part, name, values)):
                return values[name]
            place = places[(len(places) // 2 + change.place) % len(places)]
            width = min((abs(p - place) for p in places if p != place), default=variation.unit)
            return place + change.widths * width
        if not isinstance(change, Moved):
            return values[change] if isinstance(change, str) else change
        if name in self.subject.whole:
            return min(abs(values[name] * change.factor), _LARGEST_COUNT)
        is_location = change.is_shifted and not self.subject.is_scale(name)
        return (
            values[name] * change.factor * variation.unit**change.power
            + is_location * variation.origin
        )


_SIGNS = st.sampled_from((1, -1))
