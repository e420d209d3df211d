"""Hyperband: brackets of random points, of which the best are run again with larger budgets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from random import Random

from services.suggester.core.fields import Invalid, Options
from services.suggester.core.search.sampler import Sampler, Tried, untried
from services.suggester.core.search.space import Range, Space, Values

BRACKET = "muster.dev/bracket"
RUNG = "muster.dev/rung"
_MOST_BRACKETS = 30


@dataclass(frozen=True)
class _Place:
    """Where in the schedule the next point stands."""

    bracket: int
    rung: int
    promoted: Values | None = None  # None in the first rung, which draws at random
    waits: bool = False  # for the results of the rung before


class Hyperband(Sampler):
    """Its `space` leaves the budget out: `assignments` puts it in."""

    settings = ("resource_name", "r_l", "eta")

    def __init__(self, space: Space, options: Options, seed: int) -> None:
        ranges = {each.name: each for each in space.dimensions if isinstance(each, Range)}
        self._resource = ranges[options.choice("resource_name", "", ranges)]
        others = tuple(each for each in space.dimensions if each is not self._resource)
        super().__init__(Space(others), options, seed)
        self._most = options.real("r_l", "", above=0)
        self._eta = options.real("eta", 3, above=1)
        if self._most < 1:
            raise Invalid(options.field("r_l"), "must be at least 1")
        # Counted, since a floating-point logarithm falls short at exact powers.
        self._top = sum(self._eta**power <= self._most for power in range(1, _MOST_BRACKETS + 1))
        if self._top == _MOST_BRACKETS:
            raise Invalid(options.field("eta"), f"gives more than {_MOST_BRACKETS} brackets")

    @property
    def first_rung_size(self) -> int:
        return self._bracket_size(self._top)

    def exhausted(self, history: Sequence[Tried]) -> bool:
        return self._place(history) is None

    def next_point(self, history: Sequence[Tried]) -> Tried | None:
        place = self._place(history)
        if place is None or place.waits:
            return None
        values = place.promoted
        if values is None:
            values = self.propose(history, self.random_for(history)).values
        return Tried(values, {BRACKET: str(place.bracket), RUNG: str(place.rung)})

    def propose(self, history: Sequence[Tried], random: Random) -> Tried:
        return Tried(untried(self.space, {each.values for each in history}, random))

    def assignments(self, point: Tried) -> dict[str, str]:
        steps_below_most = int(point.labels[BRACKET]) - int(point.labels[RUNG])
        budget: Fraction = self._most / self._eta**steps_below_most
        written = str(int(budget)) if self._resource.whole else repr(float(budget))
        return super().assignments(point) | {self._resource.name: written}

    def _bracket_size(self, bracket: int) -> int:
        return math.ceil((self._top + 1) * self._eta**bracket / (bracket + 1))

    def _place(self, history: Sequence[Tried]) -> _Place | None:
        """Deals the history out to the rungs, in order, until one is left short."""
        dealt = drawn = 0
        for bracket in range(self._top, -1, -1):
            size = self._bracket_size(bracket)
            if self.space.size is not None:
                size = min(size, self.space.size - drawn)
            drawn += size
            if len(rung := history[dealt : dealt + size]) < size:
                return _Place(bracket, 0)
            dealt += size
            for number in range(1, bracket + 1):
                place = _Place(bracket, number)
                if any(point.running for point in rung):
                    return replace(place, waits=True)
                results = [point for point in rung if point.loss is not None]
                results.sort(key=lambda point: point.loss or 0.0)
                best = results[: math.ceil(len(rung) / self._eta)]
                if len(rung := history[dealt : dealt + len(best)]) < len(best):
                    return replace(place, promoted=best[len(rung)].values)
                dealt += len(best)
        return None
