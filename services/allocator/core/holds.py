"""Promised room. What is left of each hold is withheld from the cluster and from its queue."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from services.allocator.core.queues import Queues
from shared.model import names
from shared.model.amounts import PODS, Amounts, add_into
from shared.model.hold import Claimant, Hold, Purpose, Slot, stored_hold
from shared.model.pod import Pod
from shared.model.record import ObjectRef, TypedRecord
from shared.placement import Cluster, Demand

# Anyone who may edit an object can write a hold on it, so none is believed for longer.
LONGEST_BELIEVED = 3900.0
LONGEST_HOLD = 3600.0  # The rest allows for a successor whose clock is behind.


@dataclass(eq=False)
class Held:
    hold: Hold
    left: tuple[Slot, ...] = ()
    keepers: dict[str, ObjectRef] = field(default_factory=dict)  # the objects that store it
    granted: bool = False  # it stands even while nothing stores it
    # Room that is merely coming free. Nothing stores it, and a gang further ahead may take it.
    soft: bool = False
    inherited: bool = False  # a predecessor made it, and it has not been checked yet


def slots_weight(slots: Iterable[Slot]) -> Amounts:
    total: Amounts = {}
    for slot in slots:
        add_into(total, {**slot.requests, PODS: 1}, slot.count)
    return total


def slots_for(pods: Iterable[Pod], nodes: dict[str, str]) -> tuple[Slot, ...]:
    """The room of those of the pods that have a node in `nodes`, by UID."""
    counts = Counter(
        (nodes[pod.uid], tuple(sorted(pod.shape.requests.items())))
        for pod in pods
        if pod.uid in nodes
    )
    return tuple(
        Slot(node=node, requests=dict(requests), count=count)
        for (node, requests), count in sorted(counts.items())
    )


@contextmanager
def emptied_for(cluster: Cluster, demand: Demand) -> Iterator[None]:
    """As if everything had ended but the gang's own members."""
    own = slots_for(demand.survivors, {pod.uid: pod.node for pod in demand.survivors})
    with cluster.emptied():
        cluster.withhold(own)
        try:
            yield
        finally:
            cluster.restore(own)


def destination_for(hold_id: str, pod: Pod, node: str, expires: float) -> Hold:
    """Room for whichever pod replaces this one."""
    return Hold(
        id=hold_id,
        purpose=Purpose.MOVE,
        claimant=Claimant(namespace=pod.namespace, owner=pod.owner.uid if pod.owner else pod.uid),
        slots=(Slot(node=node, requests=pod.shape.requests),),
        expires=expires,
        victims=(pod.uid,),
    )


class Holds:
    def __init__(self, cluster: Cluster, queues: Queues) -> None:
        self._cluster = cluster
        self._queues = queues
        self._held: dict[str, Held] = {}
        self._by_gang: dict[str, dict[str, Held]] = {}  # the same, by their claimants' gang or ""
        self._found: list[tuple[ObjectRef, Hold]] = []
        self._expiries: dict[str, float] = {}  # of ended holds, so a late annotation revives none
        # The node of each pod that was bound into a hold, by the hold's id and the pod's UID.
        self._used: dict[str, dict[str, str]] = {}
        self.leftovers: dict[str, ObjectRef] = {}  # objects that store a gang's ended hold
        self.gave_room = False
        self.ended: list[Hold] = []  # its reader empties it

    def __iter__(self) -> Iterator[Held]:
        return iter(list(self._held.values()))

    def __len__(self) -> int:
        return len(self._held)

    def get(self, hold_id: str) -> Held | None:
        return self._held.get(hold_id)

    def add(self, hold: Hold, *, soft: bool = False) -> Held:
        """Withhold its room, until it expires or, once stored, until its annotation goes."""
        self._expiries.pop(hold.id, None)
        held = self._held.setdefault(hold.id, Held(hold, granted=True, soft=soft))
        self._unlist(held)
        self._recount(held, hold)
        self._by_gang.setdefault(hold.claimant.gang, {})[hold.id] = held
        return held

    def end(self, hold_id: str) -> None:
        if (held := self._held.pop(hold_id, None)) is None:
            return
        self.gave_room |= bool(held.left)
        self._withhold(held, -1)
        self._unlist(held)
        self._expiries[hold_id] = held.hold.expires
        self.ended.append(held.hold)
        if held.hold.purpose is Purpose.START:
            self.leftovers |= held.keepers
        for move in held.hold.moves:
            # A migration that has stored its destination decides for itself when that ends.
            if (destination := self._held.get(move.destination.id)) and not destination.keepers:
                self.end(move.destination.id)

    def for_start(self, gang: str) -> Held | None:
        for held in self._by_gang.get(gang, {}).values():
            if held.hold.purpose is Purpose.START:
                return held
        return None

    def claimed_by(self, gang: str, pod: Pod) -> list[Held]:
        """The holds with room left that are meant for this pod."""
        return [
            held
            for claimant in (gang, "")
            for held in self._by_gang.get(claimant, {}).values()
            if held.left and self._matches(held.hold.claimant, pod)
        ]

    def moving(self) -> set[str]:
        """The UIDs of the pods for whose replacements a destination is held."""
        holds = (held.hold for held in self._held.values())
        return {uid for hold in holds if hold.purpose is Purpose.MOVE for uid in hold.victims}

    def use(self, hold_id: str, uid: str, node: str) -> None:
        """Note that a pod was bound into the hold or, without a node, that it was not after all."""
        used = self._used.setdefault(hold_id, {})
        if used.get(uid, "") == node:
            return
        if node:
            used[uid] = node
        else:
            del used[uid]
        if held := self._held.get(hold_id):
            self._recount(held, held.hold)

    def forget_use(self, hold_id: str, uid: str) -> None:
        """A pod that has gone gives nothing back to a hold that still stands."""
        if hold_id not in self._held and hold_id in self._used:
            self._used[hold_id].pop(uid, None)
            if not self._used[hold_id]:
                del self._used[hold_id]

    def record_changed(self, old: Pod | TypedRecord | None, new: Pod | TypedRecord | None) -> None:
        """Follow the hold that an object stores."""
        texts = [record and record.annotations.get(names.HOLD) for record in (old, new)]
        if texts[0] == texts[1]:
            return
        before, after = (record and stored_hold(record) for record in (old, new))
        if old and before:
            self._found = [found for found in self._found if found[0].uid != old.uid]
            self.leftovers.pop(old.uid, None)
            held = self._held.get(before.id)
            dropped = held and held.keepers.pop(old.uid, None)
            stays = after and after.id == before.id
            if held and dropped and not (stays or held.granted or held.keepers):
                self.end(before.id)
        if new and after and _belongs_on(after, new):
            self._found.append((new.ref, after))

    def settle(self, now: float) -> list[Held]:
        """End the expired holds, and take up and return those that others have stored."""
        found, self._found = self._found, []
        taken_up = [held for keeper, hold in found if (held := self._take_up(keeper, hold, now))]
        for held in self:
            if held.hold.expires <= now:
                self.end(held.hold.id)
        while self._expiries and self._expiries[oldest := next(iter(self._expiries))] <= now:
            del self._expiries[oldest]
            self._used.pop(oldest, None)
        return taken_up

    def next_expiry(self) -> float | None:
        return min((held.hold.expires for held in self._held.values()), default=None)

    def _take_up(self, keeper: ObjectRef, hold: Hold, now: float) -> Held | None:
        starts = hold.purpose is Purpose.START
        if (
            starts and hold.id in self._expiries
        ) or not now < hold.expires <= now + LONGEST_BELIEVED:
            if starts:
                self.leftovers[keeper.uid] = keeper
            return None
        is_new = hold.id not in self._held
        held = self.add(hold)
        held.keepers[keeper.uid] = keeper
        held.granted = starts
        if is_new:
            held.inherited = True
            for move in hold.moves:
                if move.destination.id not in self._held:
                    self.add(move.destination)
        return held if is_new else None

    def _unlist(self, held: Held) -> None:
        listed = self._by_gang.get(gang := held.hold.claimant.gang, {})
        if listed.pop(held.hold.id, None) and not listed:
            del self._by_gang[gang]

    def _recount(self, held: Held, hold: Hold) -> None:
        self._withhold(held, -1)
        held.hold, held.left = hold, _unused(hold.slots, self._used.get(hold.id, {}).values())
        self._withhold(held, 1)

    def _withhold(self, held: Held, times: int) -> None:
        (self._cluster.withhold if times > 0 else self._cluster.restore)(held.left)
        if queue := held.hold.queue:
            add_into(self._queues.accounts[queue].promised, slots_weight(held.left), times)

    def _matches(self, claimant: Claimant, pod: Pod) -> bool:
        if claimant.namespace != pod.namespace:
            return False
        chain: tuple[Pod | TypedRecord, ...] = (pod, *self._cluster.state.owners(pod))
        owners = ["", *(record.owner.uid for record in chain if record.owner)]
        return claimant.owner in owners and claimant.labels.items() <= pod.labels.items()


def _belongs_on(hold: Hold, record: Pod | TypedRecord) -> bool:
    if not _is_sound(hold):
        return False
    # A Deployment's annotations are copied to its ReplicaSets, and stay there.
    if hold.purpose is Purpose.GROWTH and hold.claimant.owner != record.uid:
        return False
    return record.namespace in ("", hold.claimant.namespace)


def _is_sound(hold: Hold) -> bool:
    claimant = hold.claimant
    names_a_gang = claimant.gang.partition("/")[2].startswith(f"{claimant.namespace}/")
    if not names_a_gang and (claimant.gang or hold.purpose is Purpose.START):
        return False
    amounts = (amount for slot in hold.slots for amount in (slot.count, *slot.requests.values()))
    return all(0 <= amount < 2**53 for amount in amounts) and all(
        move.destination.expires <= hold.expires and _is_sound(move.destination)
        for move in hold.moves
    )


def _unused(slots: tuple[Slot, ...], used_nodes: Iterable[str]) -> tuple[Slot, ...]:
    """A pod uses up a slot on its node, or any slot if it went elsewhere."""
    used = Counter(used_nodes)
    counts = []
    for slot in slots:
        taken = min(used[slot.node], slot.count)
        used[slot.node] -= taken
        counts.append(slot.count - taken)
    elsewhere = used.total()
    left = []
    for slot, count in zip(slots, counts, strict=True):
        taken = min(elsewhere, count)
        elsewhere -= taken
        if count > taken:
            left.append(replace(slot, count=count - taken))
    return tuple(left)
