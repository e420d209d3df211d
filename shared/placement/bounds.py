"""Quick tests that rule a domain out for a mixed gang, made for all racks at once."""

from collections import Counter

import numpy as np

from shared.placement.arrays import Counts, Indexes, Mask
from shared.placement.network.racks import fewest
from shared.placement.network.reach import Reach
from shared.placement.problem import Problem

_PRECISION = 40  # bits of a scaled amount, which leaves the rest for sums over nodes


class Bounds:
    """Each *measure* is something that racks supply and the gang needs so much of."""

    def __init__(self, problem: Problem) -> None:
        self._tree = tree = problem.table.tree
        cohorts = problem.cohorts
        measures = [(s, len(c.pods)) for s, c in zip(problem.slots, cohorts, strict=True)]
        if len(cohorts) > 1:
            measures += _shared_resources(problem)
        self._supply: Counts = np.array([tree.by_rack(by_row) for by_row, _ in measures])
        self._need: Counts = np.array([need for _, need in measures], np.int64)

        self.hopeful: Mask = problem.reach.allowed.copy()  # by domain
        for supply, need in zip(self._supply, self._need, strict=True):
            self.hopeful &= tree.by_domain(supply) >= need
        if problem.subgroups:
            self.hopeful &= _hold_subgroups(problem)
        # The measure that takes the largest share of its supply stands for the whole gang.
        tightest = int((self._need / np.maximum(self._supply.sum(axis=1), 1)).argmax())
        self.slots: Counts = self._supply[tightest]
        self.count = int(self._need[tightest])

    def racks(self, domain: int) -> list[int]:
        """The domain's racks that are of any use, the most useful first."""
        supply = self._supply[:, domain : self._tree.end[domain]]
        shares = np.minimum(supply / self._need[:, None], 1).sum(axis=0)
        order = np.lexsort((-shares, -self.slots[domain : self._tree.end[domain]]))
        racks: list[int] = (order[shares[order] > 0] + domain).tolist()
        return racks

    def fewest_racks(self, domain: int) -> int:
        supply = self._supply[:, domain : self._tree.end[domain]]
        return max(map(fewest, supply.tolist(), self._need.tolist()))

    def might_hold(self, racks: list[int] | Indexes) -> bool:
        return bool((self._supply[:, racks].sum(axis=1) >= self._need).all())


def _shared_resources(problem: Problem) -> list[tuple[Counts, int]]:
    cohorts = problem.cohorts
    usable = [slots > 0 for slots in problem.slots]
    measures = []
    for column in sorted({column for cohort in cohorts for column in cohort.needs}):
        users = [index for index, cohort in enumerate(cohorts) if column in cohort.needs]
        if len(users) > 1:
            need = sum(cohorts[i].needs[column] * len(cohorts[i].pods) for i in users)
            free = problem.free[:, column] * np.logical_or.reduce([usable[i] for i in users])
            # Huge amounts are scaled, rounding the supply up and the need down.
            shift = max(need.bit_length() - _PRECISION, 0)
            supply = np.minimum(-(-free >> min(shift, 63)), need >> shift)
            measures.append((supply, need >> shift))
    if all(len(cohort.rivals) == len(cohorts) for cohort in cohorts):
        measures.append((np.logical_or.reduce(usable).astype(np.int64), problem.size))
    return measures


def _hold_subgroups(problem: Problem) -> Mask:
    """By domain: whether its racks have places enough for the subgroups of each size."""
    tree = problem.table.tree
    wanted: Counter[tuple[int, int, int, int]] = Counter()
    reaches: dict[tuple[int, int], Reach] = {}
    for number, subgroup in enumerate(problem.subgroups):
        if (limit := subgroup.reach.limit) is not None:
            where = (limit, number if subgroup.reach.survivor_rows else -1)
            reaches[where] = subgroup.reach
            wanted.update((*where, index, len(pods)) for index, pods in subgroup.members.items())
    holds = np.ones(len(tree.domains), bool)
    for limit, anchor, index, size in wanted:
        reach = reaches[limit, anchor]
        places = np.zeros(len(tree.domains), np.int64)
        places[reach.enclosures] = reach.room(problem.slots[index]) // size
        needed = sum(
            count * (other[3] // size)
            for other, count in wanted.items()
            if other[:3] == (limit, anchor, index)
        )
        # A domain below the limit holds all its subgroups in one enclosure.
        holds &= (tree.by_domain(places) >= needed) | (tree.tier < limit)
    return holds
