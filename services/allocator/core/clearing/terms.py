"""Whom a waiting gang may displace, in what way, and how much harm that does."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from services.allocator.core.books import Books
from services.allocator.core.clearing.occupants import Column, Occupants
from services.allocator.core.clearing.offers import Candidates
from services.allocator.core.clearing.protection import Elastic, elastic_part
from services.allocator.core.queues import weight_of
from shared.gangs import roles
from shared.gangs.gang import Gang
from shared.model.amounts import Amounts, gpus, is_gpu
from shared.model.pod import Pod
from shared.model.work import work_lost
from shared.model.workload import Workload

_LOWEST_PRIORITY = -(2**31) - 1


class Means(IntEnum):
    """From the mildest to the harshest."""

    SPARE = 1
    SHRINK = 2
    EVICT = 3


class Ground(IntEnum):
    """What entitles the gang to evict a pod."""

    NONE = 0
    PRIORITY = 1
    SHARE = 2
    OVERRUN = 3


@dataclass(frozen=True, slots=True)
class Sacrifice:
    """What one gang gives up."""

    gang: Gang
    wanted: frozenset[str]  # the UIDs whose room is asked for
    pods: tuple[Pod, ...]  # those, and what must go with them
    means: Means
    level: float
    work: float
    whole: bool = False
    ground: Ground = Ground.NONE
    ends_job: Workload | None = None  # a Job that has too few retries left
    elastic: Elastic | None = None
    size: int = 0  # that a shrink leaves


def level_of(means: Any, whole: Any, priority: Any, fatal: Any) -> Any:
    """One number that sorts by these four in turn. It takes numbers or arrays."""
    return ((means * 2 + whole) * 2.0**33 + (priority - _LOWEST_PRIORITY)) * 2 + fatal


class Terms:
    def __init__(
        self,
        books: Books,
        occupants: Occupants,
        gang: Gang,
        need: Amounts,
        now: float,
        *,
        first_in_line: bool,
        may_shrink: bool,
        off_limits: Collection[str],
    ) -> None:
        """Only the first in line may evict those that overran. `off_limits` has pods' UIDs."""
        self.books, self.occupants, self.need, self._now = books, occupants, need, now
        self._elastic: dict[str, Elastic | None] = {}
        table = occupants
        queue = table[Column.QUEUE].astype(np.intp)
        ours = queue > 0
        for uid in (*off_limits, *(pod.uid for pod in gang.bound)):
            if uid in table.index:
                ours[table.index[uid]] = False
        owes, yields = self._debtors(gang, need)

        self.spare = ours & (table[Column.SPARE] > 0)
        self.shrinkable = ours & (table[Column.SHRINK_COST] > 0) & yields[queue] & may_shrink
        self.movable = ours & (table[Column.MOVABLE] > 0)
        self.ground = np.zeros(len(queue), dtype=np.int8)
        self.changes_at = math.inf  # when time alone will bring another candidate
        if not gang.preempts or books.settings.sharing.preemption == "never":
            return
        lower = table[Column.PRIORITY] < gang.priority
        self.ground[(queue == table.queues.get(gang.queue, -1)) & lower] = Ground.PRIORITY
        self.ground[owes[queue]] = Ground.SHARE
        if first_in_line:
            ends = table[Column.ENDS]
            promised = ours & (table[Column.BACKFILLED] > 0)
            self.ground[promised & (ends <= now)] = Ground.OVERRUN
            self.changes_at = ends[promised & (ends > now)].min(initial=math.inf)
        protected = table[Column.PROTECTED_UNTIL] > now
        cooling = table[Column.PROTECTED_UNTIL][protected & (self.ground > 0)]
        self.changes_at = float(cooling.min(initial=self.changes_at))
        self.ground[protected | ~ours] = Ground.NONE

    @property
    def has_candidates(self) -> bool:
        return any(map(self.offers_any, (Means.SHRINK, Means.EVICT))) or bool(self.movable.any())

    def offers_any(self, harshest: Means) -> bool:
        """Whether a search with these means has more to choose from than one with milder."""
        offered = self.ground if harshest is Means.EVICT else self.spare | self.shrinkable
        return bool(offered.any())

    def pods_to_spare(self) -> list[Pod]:
        """Those that would go before any is moved."""
        entries = np.flatnonzero(self.spare | self.shrinkable)
        return [self.occupants.pods[entry] for entry in entries.tolist()]

    def candidates(self, harshest: Means) -> Candidates:
        evictable = (self.ground > 0) & (harshest is Means.EVICT)
        entries = np.flatnonzero(self.spare | self.shrinkable | evictable)
        if not len(entries):
            return Candidates(entries, np.zeros(0), np.zeros(0))

        def column(name: Column) -> Any:
            return self.occupants[name][entries]

        spare, shrinks = self.spare[entries], self.shrinkable[entries] & ~self.spare[entries]
        means = np.where(spare, Means.SPARE, np.where(shrinks, Means.SHRINK, Means.EVICT))
        evicted = means == Means.EVICT
        overran = self.ground[entries] == Ground.OVERRUN
        level = level_of(
            means,
            evicted & ~overran & (column(Column.GANG_RATE) > 0),
            np.where(evicted & overran, _LOWEST_PRIORITY, column(Column.PRIORITY)),
            evicted * column(Column.FATAL),
        )
        # A whole gang goes with its pod, and what the waiting gang cannot use of it is waste.
        waste = np.maximum(column(Column.GANG_RATE) / max(gpus(self.need), 1), 1)
        work = column(Column.RATE) * (np.maximum(self._now - column(Column.SINCE), 0) + 1) * waste
        return Candidates(entries, level, np.where(shrinks, column(Column.SHRINK_COST), work))

    def sacrifice(self, gang: Gang, wanted: frozenset[str], harshest: Means) -> Sacrifice | None:
        """The mildest way in which the gang can give up these pods, if there is one."""
        entries = [self.occupants.index[uid] for uid in wanted]
        if gang.spare:
            return self._eviction(gang, wanted, Means.SPARE)
        if self.shrinkable[entries].all() and (shrink := self._shrink(gang, wanted)):
            return shrink
        return self._eviction(gang, wanted, Means.EVICT) if harshest is Means.EVICT else None

    def shrink_to(self, gang: Gang, elastic: Elastic, size: int, lost: list[Pod]) -> Sacrifice:
        positions = range(len(elastic.pods) - len(lost), len(elastic.pods))
        return Sacrifice(
            gang,
            frozenset(pod.uid for pod in lost),
            tuple(lost),
            Means.SHRINK,
            level_of(Means.SHRINK, False, gang.priority, False),
            sum(map(elastic.cost, positions)),
            elastic=elastic,
            size=size,
        )

    def rule_out_shrinking(self, gang: Gang) -> None:
        index = self.occupants.index
        self.shrinkable[[index[pod.uid] for pod in gang.bound if pod.uid in index]] = False

    def contested(self, pods: Collection[Pod]) -> Collection[str]:
        """The resources, in one of which the pods' queue must be above its share to lose them."""
        held = weight_of(pods).keys() & self._claim.keys()
        return (held & self._scarce_gpus) or held

    @cached_property
    def _scarce_gpus(self) -> set[str]:
        free = self.books.cluster.free_total()
        return {each for each in filter(is_gpu, self.need) if self.need[each] > free.get(each, 0)}

    def _debtors(self, gang: Gang, need: Amounts) -> tuple[Any, Any]:
        """By queue: whether the gang may reclaim from it, and whether its jobs shrink for it."""
        queues, known = self.books.queues, self.occupants.queues
        owes, yields = np.zeros((2, len(known)), dtype=bool)
        others = [name for name in known if name != gang.queue and queues.accounts[name].allocated]
        claim = self._claim = queues.claim(gang.queue, need) if others else {}
        for name in others:
            if queues.lends_to(name, gang.queue):
                owes[known[name]] = queues.above_share(name, claim, {})
                yields[known[name]] = bool(claim) or queues.above_share(name, need, {})
        if gang.queue in known:
            yields[known[gang.queue]] = True
        return owes, yields

    def _shrink(self, gang: Gang, wanted: frozenset[str]) -> Sacrifice | None:
        if gang.key not in self._elastic:
            self._elastic[gang.key] = elastic_part(self.books.state, gang)
        if (elastic := self._elastic[gang.key]) is None:
            return None
        asked = [pod for pod in elastic.pods if pod.uid in wanted]
        if elastic.workload.ordinal:
            size = elastic.bounds.at_most(roles.index(asked[0]))
            lost = [pod for pod in elastic.pods if roles.index(pod) >= size]
        else:
            size = elastic.bounds.at_most(len(elastic.pods) - len(asked))
            others = [pod for pod in reversed(elastic.pods) if pod.uid not in wanted]
            lost = [*asked, *others][: len(elastic.pods) - size]
        shrink = self.shrink_to(gang, elastic, size, lost)
        if not wanted <= shrink.wanted or _breaks(gang, shrink.wanted):
            return None
        return replace(shrink, wanted=wanted)

    def _eviction(self, gang: Gang, wanted: frozenset[str], means: Means) -> Sacrifice | None:
        lost = _with_subgroups(gang, wanted)
        whole = _breaks(gang, lost)
        pods = gang.bound if whole else tuple(pod for pod in gang.bound if pod.uid in lost)
        index = self.occupants.index
        allowed = self.spare if means is Means.SPARE else self.ground
        if not all(pod.uid in index and allowed[index[pod.uid]] for pod in pods):
            return None
        ground = Ground(self.ground[index[pods[0].uid]]) if means is Means.EVICT else Ground.NONE
        ends_job = self._doomed_job(pods) if means is Means.EVICT else None
        counts_whole = whole and means is Means.EVICT and not gang.missing
        level = (
            level_of(means, False, _LOWEST_PRIORITY, ends_job is not None)
            if ground is Ground.OVERRUN
            else level_of(means, counts_whole, gang.priority, ends_job is not None)
        )
        work = sum(work_lost(pod, gang.checkpoint, self._now) for pod in pods)
        return Sacrifice(gang, wanted, pods, means, level, work, whole, ground, ends_job)

    def _doomed_job(self, pods: tuple[Pod, ...]) -> Workload | None:
        for uid, evictions in Counter(pod.owner.uid for pod in pods if pod.owner).items():
            if (owner := self.books.state.workloads.get(uid)) and not owner.survives(evictions):
                return owner
        return None


def _breaks(gang: Gang, lost: frozenset[str]) -> bool:
    """Whether the rest would be below the minimum, or without their leader."""
    if len(lost) == len(gang.bound):
        return True
    rest = tuple(pod for pod in gang.bound if pod.uid not in lost)
    leaders = gang.bound[: roles.leader_count(gang.bound)]
    return gang.missing_with(rest) > 0 or any(pod.uid in lost for pod in leaders)


def _with_subgroups(gang: Gang, wanted: frozenset[str]) -> frozenset[str]:
    """A subgroup is a gang too, and goes whole."""
    if not gang.subgroups:
        return wanted
    subgroups = {pod.uid: gang.subgroup_of(pod) for pod in gang.bound}
    hit = [subgroups[uid] for uid in wanted if subgroups[uid]]
    return wanted | {uid for uid, subgroup in subgroups.items() if subgroup in hit}
