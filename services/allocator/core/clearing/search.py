"""Finds the least harmful sacrifices after which a gang is known to fit."""

from collections.abc import Callable, Collection, Iterable
from itertools import islice

import numpy as np

from services.allocator.core.clearing.any_choice import allow_for_any_choice
from services.allocator.core.clearing.occupants import Column, Indices
from services.allocator.core.clearing.offers import Candidates, Target, prospects
from services.allocator.core.clearing.selection import Selection
from services.allocator.core.clearing.tally import Tally
from services.allocator.core.clearing.terms import Means, Sacrifice, Terms
from shared.model.pod import Pod

ENCLOSURES_TRIED = 3
MOST_TRIED_BLINDLY = 4096  # pods, where the ranking by resources does not say which are in the way
MOST_COMPARED = 14  # so many of the best choices are searched exhaustively
MOST_COMBINATIONS = 2000

Suffices = Callable[[Collection[Pod]], bool]


class Search:
    def __init__(self, terms: Terms, target: Target, harshest: Means, suffices: Suffices) -> None:
        """`suffices` says whether the gang could start without some pods."""
        self._terms = terms
        self._target = target
        self._harshest = harshest
        self._suffices = suffices
        self._cluster = terms.books.cluster
        self._pods = terms.occupants.pods
        self._selections: list[Selection] = []
        self.size = 0  # the number of candidates

    @property
    def refusing_budget(self) -> str:
        return max((selection.refusing_budget for selection in self._selections), default="")

    def run(self) -> list[Sacrifice] | None:
        while best := self._best(self._terms.candidates(self._harshest)):
            if (unsure := allow_for_any_choice(best, self._target, self._suffices)) is None:
                return sorted(best.sacrifices.values(), key=lambda each: each.gang.key)
            self._terms.rule_out_shrinking(unsure)
        return None

    def _best(self, candidates: Candidates) -> Selection | None:
        self.size = len(candidates.entries)
        if not self.size:
            return None
        occupants = self._terms.occupants
        ranked = prospects(self._cluster, occupants, self._target, candidates)
        if not (tried := list(islice(ranked, ENCLOSURES_TRIED))):
            return None
        found = []
        for prospect in tried:
            if not prospect.has_room and (
                selection := self._gather(prospect.rows, prospect.offers)
            ):
                found.append(selection)
                if len(selection.sacrifices) > MOST_COMPARED:
                    return min(found, key=lambda selection: selection.harm)

        tie = occupants[Column.TIE][candidates.entries]
        cheapest = candidates.entries[np.lexsort((tie, candidates.cost, candidates.level))]
        everywhere = np.concatenate(self._target.enclosures)
        if not found or tried[0].has_room:
            one_by_one = ([entry] for entry in cheapest[:MOST_TRIED_BLINDLY].tolist())
            found += filter(None, [self._gather(everywhere, one_by_one)])
        best = min(found, key=lambda selection: selection.harm, default=None)
        return self._compare(everywhere, cheapest, best)

    def _select(self, rows: Indices) -> Selection:
        selection = Selection(self._terms, self._harshest, Tally(self._cluster, self._target, rows))
        self._selections.append(selection)
        return selection

    def _gather(self, rows: Indices, offers: Iterable[list[int]]) -> Selection | None:
        """Take offers until they are enough, and then give back what is not needed."""
        selection = self._select(rows)
        for offer in selection.tally.pace(offers):
            if offer is not None:
                selection.add(self._pods[entry] for entry in offer)
            elif self._suffices(selection.pods):
                self._prune(selection)
                return selection
        return None

    def _prune(self, selection: Selection) -> None:
        parts = [
            (sacrifice.gang.key, part)
            for sacrifice in sorted(
                selection.sacrifices.values(), key=lambda each: (-each.level, -each.work)
            )
            for part in _parts(sacrifice)
        ]
        # Mostly the count of slots decides alone, and one placement confirms it.
        before: dict[str, Sacrifice | None] = dict(selection.sacrifices)
        for key, uids in parts:
            earlier = selection.spare(key, uids)
            if not selection.tally.enough:
                selection.undo(earlier)
        unchanged = all(selection.sacrifices.get(key) is each for key, each in before.items())
        if not unchanged and not self._suffices(selection.pods):
            selection.undo(before)
            self._prune_by_halves(selection, parts)

    def _prune_by_halves(
        self, selection: Selection, parts: list[tuple[str, frozenset[str]]]
    ) -> None:
        earlier: dict[str, Sacrifice | None] = {}
        for key, uids in parts:
            earlier = selection.spare(key, uids) | earlier
        if selection.tally.enough and self._suffices(selection.pods):
            return
        selection.undo(earlier)
        if len(parts) > 1:
            self._prune_by_halves(selection, parts[: len(parts) // 2])
            self._prune_by_halves(selection, parts[len(parts) // 2 :])

    def _compare(
        self, rows: Indices, cheapest: Indices, best: Selection | None
    ) -> Selection | None:
        """Try the combinations of a few choices: the best so far, its neighbours, the cheapest."""
        choices = self._choices(cheapest, best.pods if best else [])
        selection = self._select(rows)
        better: dict[str, Sacrifice] = {}
        harm = best.harm if best else None
        tries = MOST_COMBINATIONS

        def extend(start: int) -> None:
            nonlocal better, harm, tries
            for position in range(start, len(choices)):
                tries -= 1
                if tries < 0 or not (earlier := selection.add([choices[position]])):
                    continue
                if harm is None or selection.harm < harm:
                    if selection.tally.enough and self._suffices(selection.pods):
                        better, harm = dict(selection.sacrifices), selection.harm
                    else:
                        extend(position + 1)
                selection.undo(earlier)

        extend(0)
        if not better:
            return best
        for key, sacrifice in better.items():
            selection.set(key, sacrifice)
        self._prune(selection)
        return selection

    def _choices(self, cheapest: Indices, chosen: list[Pod]) -> list[Pod]:
        occupants, gangs = self._terms.occupants, self._terms.books.gangs
        nodes = [occupants.nodes[pod.node] for pod in chosen]
        near = cheapest[np.isin(occupants[Column.NODE][cheapest], nodes)]
        choices: dict[str | None, int] = {}
        for entry in (*near[:MOST_TRIED_BLINDLY].tolist(), *cheapest[:MOST_TRIED_BLINDLY].tolist()):
            uid = self._pods[entry].uid
            # One pod stands for a gang that can only go whole.
            choices.setdefault(
                gangs.key_of(uid) if occupants[Column.GANG_RATE][entry] else uid, entry
            )
            if len(choices) == MOST_COMPARED:
                break
        # The largest go last, since only the last victim may take a queue below its share.
        by_size = sorted(choices.values(), key=lambda entry: occupants[Column.GANG_RATE][entry])
        return [self._pods[entry] for entry in by_size]


def _parts(sacrifice: Sacrifice) -> list[frozenset[str]]:
    """What can be given back separately, in the order in which to try."""
    if sacrifice.whole:
        return [sacrifice.wanted]
    return [frozenset({pod.uid}) for pod in sacrifice.pods if pod.uid in sacrifice.wanted]
