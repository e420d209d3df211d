"""A set of sacrifices in the making, which keeps within queues' shares and disruption budgets."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from services.allocator.core.clearing.tally import Tally
from services.allocator.core.clearing.terms import Ground, Means, Sacrifice, Terms
from shared.model.amounts import PODS, Amounts, add_into
from shared.model.budgets import Budgets, takes_allowance
from shared.model.pod import Pod

Harm = tuple[float, float, float, int]


class Selection:
    def __init__(self, terms: Terms, harshest: Means, tally: Tally) -> None:
        self.terms = terms
        self.tally = tally
        self.sacrifices: dict[str, Sacrifice] = {}  # by gang
        self.refusing_budget = ""  # the last one that ruled a pod out
        self._harshest = harshest
        self._budgets = Budgets(terms.books.state.budgets.values())
        self._spent: Counter[str] = Counter()
        self._overspent: set[str] = set()
        self._taken: dict[str, Amounts] = defaultdict(dict)  # by queue
        for pod in terms.books.awaiting_eviction():
            self._spend(pod, 1)
        self._overspent.clear()

    @property
    def pods(self) -> list[Pod]:
        return [pod for sacrifice in self.sacrifices.values() for pod in sacrifice.pods]

    @property
    def harm(self) -> Harm:
        """The worst level, the work lost by its means, all work lost, and the number of pods."""
        each = self.sacrifices.values()
        harshest = max((sacrifice.means for sacrifice in each), default=None)
        return (
            max((sacrifice.level for sacrifice in each), default=0.0),
            sum(sacrifice.work for sacrifice in each if sacrifice.means is harshest),
            sum(sacrifice.work for sacrifice in each),
            sum(len(sacrifice.pods) for sacrifice in each),
        )

    def add(self, pods: Iterable[Pod]) -> dict[str, Sacrifice | None] | None:
        """All of them or none. Returns what `undo` needs, or None."""
        gangs = self.terms.books.gangs
        earlier: dict[str, Sacrifice | None] = {}
        for pod in pods:
            key = gangs.key_of(pod.uid) or ""
            old = self.sacrifices.get(key)
            if old and (old.whole or pod.uid in old.wanted):
                continue
            earlier.setdefault(key, old)
            wanted = frozenset({pod.uid}) | (old.wanted if old else frozenset())
            new = self.terms.sacrifice(gangs[key], wanted, self._harshest)
            if new is None or not self._may_take(new):
                self.undo(earlier)
                return None
            self.set(key, new)
            if self._overspent:
                self.refusing_budget = min(self._overspent)
                self.undo(earlier)
                self._overspent.clear()
                return None
        return earlier

    def spare(self, key: str, uids: frozenset[str]) -> dict[str, Sacrifice | None]:
        """Ask for fewer of a gang's pods. Returns what `undo` needs."""
        old = self.sacrifices[key]
        wanted = old.wanted - uids
        self.set(key, self.terms.sacrifice(old.gang, wanted, self._harshest) if wanted else None)
        return {key: old}

    def undo(self, earlier: dict[str, Sacrifice | None]) -> None:
        for key, sacrifice in earlier.items():
            self.set(key, sacrifice)

    def set(self, key: str, new: Sacrifice | None) -> None:
        old = self.sacrifices.pop(key, None)
        if new:
            self.sacrifices[key] = new
        # What stays the same in both is left alone, since a gang may give up hundreds in turn.
        same: set[str] = set()
        if old and new and old.means is new.means:
            same = {pod.uid for pod in old.pods} & {pod.uid for pod in new.pods}
        for sacrifice, times in ((old, -1), (new, 1)):
            for pod in sacrifice.pods if sacrifice else ():
                if sacrifice and pod.uid not in same:
                    self._count(sacrifice, pod, times)

    def _may_take(self, sacrifice: Sacrifice) -> bool:
        """A queue gives only while it is above its share, so that reclaim cannot loop."""
        queue = sacrifice.gang.queue
        return sacrifice.ground is not Ground.SHARE or self.terms.books.queues.above_share(
            queue, self.terms.contested(sacrifice.pods), self._taken[queue]
        )

    def _count(self, sacrifice: Sacrifice, pod: Pod, times: int) -> None:
        self.tally.free(pod, times)
        taken = self._taken[sacrifice.gang.queue]
        add_into(taken, pod.shape.requests, times)
        add_into(taken, {PODS: times})
        if sacrifice.means is not Means.SHRINK:
            self._spend(pod, times)

    def _spend(self, pod: Pod, times: int) -> None:
        covering = self._budgets.covering(pod)
        for budget in covering:
            counts = takes_allowance(pod, budget)
            self._spent[budget.key] += counts * times
            # The API refuses a pod under two budgets.
            refuses = len(covering) > 1 or (counts and self._spent[budget.key] > budget.allowed)
            if times > 0 and refuses:
                self._overspent.add(budget.key)
