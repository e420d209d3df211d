"""Everything that the allocator knows, with its own plans counted as done."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import numpy as np
from msgspec.structs import replace

from services.allocator.core.gangs import Gangs, Keys
from services.allocator.core.holds import Held, Holds, slots_weight
from services.allocator.core.queues import Queues, weight_of
from shared.model import names
from shared.model.amounts import Amounts, add_into
from shared.model.hold import Slot
from shared.model.pod import Pod
from shared.model.state import State
from shared.placement import Cluster
from shared.settings import Settings

# A pod that is still there so long after its grace period may never go.
STUCK_SECONDS = 60.0


@dataclass(frozen=True)
class Reservation:
    """Room that is kept, as it comes free, for the first gang in line that cannot start."""

    gang: str
    slots: tuple[Slot, ...]
    start: float | None  # when all of it will be free; None while run times are unknown


class Books:
    def __init__(self, state: State, settings: Settings, schedulers: frozenset[str]) -> None:
        self.state = state
        self.settings = settings
        self.schedulers = schedulers
        self.cluster = Cluster(state, settings)
        self.queues = Queues(self.cluster)
        self.gangs = Gangs(state, self.queues)
        self.holds = Holds(self.cluster, self.queues)
        self.reservation: Reservation | None = None
        self.assumed: dict[str, Pod] = {}  # by UID: bound by a plan, but not yet seen so
        self.foreign_changes: Keys = {}  # UIDs of other schedulers' pods
        self._terminating: dict[str, Pod] = {}
        self._doomed: dict[str, Pod] = {}  # as last seen; about to be evicted or scaled away
        self._lifted: list[Held | Reservation] = []
        self._serial = count()

    def new_id(self, now: float) -> str:
        """The time keeps it apart from those of earlier allocators."""
        return f"{round(now * 1000):x}-{next(self._serial):x}"

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self.schedulers and self.settings.scope.has_namespace(pod.namespace)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """The cluster has been told already."""
        if new is None or new.node or new.terminating:
            uid = new.uid if new else old.uid if old else ""
            if self.assumed.pop(uid, None) and not (new and new.node):
                self.cluster.discharge(uid)
        if new:
            self._enter(new)
        elif old:
            self._strike(old)
        if (old and names.HOLD in old.annotations) or (new and names.HOLD in new.annotations):
            self.holds.record_changed(old, new)

    def assume(self, pod: Pod) -> None:
        """Count a pod as bound, with the node and the annotations that it has here."""
        self.assumed[pod.uid] = pod
        self.cluster.charge(pod)
        self._enter(pod)

    def unassume(self, uid: str) -> None:
        if (pod := self.assumed.pop(uid, None)) is None:
            return
        self.cluster.discharge(uid)
        if hold := pod.annotations.get(names.CLAIMED_HOLD):
            self.holds.use(hold, uid, "")
        self._enter(self.state.pods[pod.key])

    def doom(self, pods: Iterable[Pod]) -> None:
        """Count pods as terminating, before Kubernetes shows it."""
        for pod in pods:
            self._doomed[pod.uid] = pod
            self._enter(self.state.pods[pod.key])

    def reprieve(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if pod := self._doomed.pop(uid, None):
                self._enter(self.state.pods[pod.key])

    def is_doomed(self, uid: str) -> bool:
        return uid in self._doomed

    def awaiting_eviction(self) -> list[Pod]:
        """Doomed pods, which their disruption budgets do not miss yet."""
        return [self.state.pods[pod.key] for pod in self._doomed.values()]

    def leaving(self, now: float) -> list[Pod]:
        """Pods whose room is coming free."""
        return [
            pod
            for pod in self._terminating.values()
            if not pod.deleted_at or now < pod.deleted_at + STUCK_SECONDS
        ]

    def unused(self) -> dict[str, float]:
        """Summed over all nodes, since a pod may tolerate a cordon."""
        totals = np.maximum(self.cluster.free, 0).sum(axis=0, dtype=float).tolist()
        return {resource: totals[column] for resource, column in self.cluster.column.items()}

    def reserve(self, reservation: Reservation | None) -> None:
        if self.reservation:
            self.cluster.restore(self.reservation.slots)
        self.reservation = reservation
        if reservation:
            self.cluster.withhold(reservation.slots)

    @contextmanager
    def without(self, pods: Collection[Pod]) -> Iterator[None]:
        """As if the pods were gone, from their nodes and from their queues."""
        by_queue: dict[str, list[Pod]] = {}
        for pod in pods:
            if key := self.gangs.key_of(pod.uid):
                by_queue.setdefault(self.gangs.queue(key), []).append(pod)
        relief = [(queue, weight_of(pods)) for queue, pods in by_queue.items()]
        with self.cluster.without(pods), self._relieved(relief):
            yield

    @contextmanager
    def lifted(self, holds: Collection[Held] = (), *, reservation: bool = False) -> Iterator[None]:
        """As if this room were not promised."""
        promises: list[Held | Reservation] = [*holds]
        if reservation and self.reservation:
            promises.append(self.reservation)
        # Blocks nest, and room that was lifted twice would be room that does not exist.
        if not (promises := [each for each in promises if each not in self._lifted]):
            yield
            return
        relief = [
            (each.hold.queue, slots_weight(each.left))
            for each in promises
            if isinstance(each, Held) and each.hold.queue
        ]
        self._lifted += promises
        try:
            with self.cluster.lifted(_slots(promises)), self._relieved(relief):
                yield
        finally:
            del self._lifted[-len(promises) :]

    def is_promised_room(self, gang: str) -> bool:
        """Whether it has a hold for its start or the reservation, and that is not lifted."""
        reserves = self.reservation and self.reservation.gang == gang
        promise = self.reservation if reserves else self.holds.for_start(gang)
        return promise is not None and promise not in self._lifted

    def withheld(self) -> list[Slot]:
        """All promised room that is not lifted."""
        promises: list[Held | Reservation] = [*self.holds, *filter(None, [self.reservation])]
        return _slots([each for each in promises if each not in self._lifted])

    @contextmanager
    def _relieved(self, relief: list[tuple[str, Amounts]]) -> Iterator[None]:
        for queue, amounts in relief:
            add_into(self.queues.accounts[queue].relief, amounts)
        try:
            yield
        finally:
            for queue, amounts in relief:
                add_into(self.queues.accounts[queue].relief, amounts, -1)

    def _enter(self, pod: Pod) -> None:
        uid = pod.uid
        pod = self.assumed.get(uid, pod)
        if uid in self._doomed:
            pod = replace(pod, terminating=True)
        if pod.terminating and pod.takes_room:
            self._terminating[uid] = pod
        elif self._terminating:
            self._terminating.pop(uid, None)
        if not self.is_ours(pod):
            self.foreign_changes[uid] = None
            return
        self.gangs.put(pod)
        if pod.node and (hold := pod.annotations.get(names.CLAIMED_HOLD)):
            self.holds.use(hold, uid, pod.node)

    def _strike(self, pod: Pod) -> None:
        self._doomed.pop(pod.uid, None)
        self._terminating.pop(pod.uid, None)
        if not self.is_ours(pod):
            self.foreign_changes[pod.uid] = None
            return
        self.gangs.remove(pod.uid)
        if hold := pod.annotations.get(names.CLAIMED_HOLD):
            self.holds.forget_use(hold, pod.uid)


def _slots(promises: list[Held | Reservation]) -> list[Slot]:
    return [
        slot for each in promises for slot in (each.left if isinstance(each, Held) else each.slots)
    ]
