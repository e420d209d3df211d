"""Turns a chosen remedy into a hold and the orders that clear its room, and follows them up."""

from collections.abc import Collection, Iterable, Sequence

from services.allocator.core.actions import Action, Clear
from services.allocator.core.alarms import Alarms
from services.allocator.core.books import STUCK_SECONDS, Books
from services.allocator.core.clearing import wording
from services.allocator.core.clearing.terms import Means, Sacrifice
from services.allocator.core.holds import LONGEST_HOLD, Held, destination_for, slots_for
from shared.gangs.gang import Gang
from shared.messages.decision import Decision, Verb
from shared.messages.plan import EvictionOutcome, EvictionPlan, Notice
from shared.messages.room import MoveOrder, ProposedMove, ShrinkOrder
from shared.model.hold import Claimant, Hold, Move, Purpose, Shrink
from shared.model.pod import Pod
from shared.placement import Placement

# After a remedy has failed, its victims are left alone for so long.
FAILURE_SECONDS = 30.0
# A replacement may have to become ready before the next pod moves.
MOVES_SECONDS = 300.0
SECONDS_PER_MOVE = 60.0


class Orders:
    def __init__(self, books: Books, alarms: Alarms) -> None:
        self._books, self._alarms = books, alarms
        self._doomed: dict[str, set[str]] = {}  # UIDs not known to be evicted, by the hold's id
        self._spared: dict[str, float] = {}  # until when, by UID
        self._failures: dict[str, tuple[float, str]] = {}  # until when and why, by gang
        self._shrinker_back = 0.0
        self._reported: dict[str, str] = {}
        self.notices: list[Notice] = []  # its reader empties it

    def await_leaving(
        self, gang: Gang, found: Placement, leaving: list[Pod], now: float
    ) -> list[Action]:
        hold = Hold(
            id=self._books.new_id(now),
            purpose=Purpose.START,
            claimant=Claimant(namespace=gang.namespace, gang=gang.key),
            slots=slots_for(gang.pending, found.nodes),
            expires=_gone_by(leaving, found, now),
            queue=gang.queue,
        )
        self._books.holds.add(hold, soft=True)
        message = "for pods that are ending"
        return [Decision(time=now, gang=gang.key, action=Verb.WAIT, message=message)]

    def clear(
        self,
        gang: Gang,
        found: Placement,
        sacrifices: list[Sacrifice],
        proposed: Sequence[ProposedMove],
        leaving: list[Pod],
        now: float,
    ) -> list[Action]:
        books, hold_id = self._books, self._books.new_id(now)
        going = [pod for sacrifice in sacrifices for pod in sacrifice.pods]
        expires = _gone_by([*leaving, *going], found, now)
        if proposed:
            expires = min(
                expires + MOVES_SECONDS + SECONDS_PER_MOVE * len(proposed), now + LONGEST_HOLD
            )
        evictions = [
            wording.eviction(gang, sacrifice, pod)
            for sacrifice in sacrifices
            if sacrifice.means is not Means.SHRINK
            for pod in sacrifice.pods
        ]
        # Where a controller picks the pods, the room that they leave is held wherever it is.
        uncertain = [
            pod
            for each in sacrifices
            if each.elastic and not each.elastic.workload.ordinal
            for pod in each.elastic.pods
            if pod not in each.pods
        ]
        slots = slots_for(uncertain, {pod.uid: pod.node for pod in uncertain})
        hold = Hold(
            id=hold_id,
            purpose=Purpose.START,
            claimant=Claimant(namespace=gang.namespace, gang=gang.key),
            slots=(*slots_for(gang.pending, found.nodes), *slots),
            expires=expires,
            queue="" if uncertain else gang.queue,
            victims=tuple(eviction.pod.uid for eviction in evictions),
            shrinks=tuple(
                Shrink(workload=each.elastic.workload.ref, size=each.size)
                for each in sacrifices
                if each.elastic
            ),
            moves=tuple(
                self._move(f"{hold_id}-{number}", move, expires)
                for number, move in enumerate(proposed)
            ),
        )
        for each in (hold, *(move.destination for move in hold.moves)):
            books.holds.add(each)
        books.doom(going)
        self._doomed[hold_id] = {pod.uid for pod in going}
        plan = EvictionPlan(id=books.new_id(now), evictions=tuple(evictions))
        return [
            *self._order(gang, hold, plan if evictions else None),
            *wording.decisions(gang, sacrifices, hold.moves, now),
        ]

    def resume(self, gang: Gang, held: Held) -> list[Action]:
        """A predecessor's moves go on. Its evictions never do: they are chosen afresh."""
        inherited, held.inherited = held.inherited, False
        return self._order(gang, held.hold, None) if inherited and held.hold.moves else []

    def only_report(self, gang: Gang, sacrifices: list[Sacrifice]) -> str:
        text = f"it would start if {wording.summary(sacrifices)}, which is only reported"
        if self._reported.get(gang.key) != text and (keeper := gang.keeper):
            self.notices.append(Notice(subject=keeper, reason="WouldPreempt", message=text))
            gangs = self._books.gangs
            self._reported = {key: each for key, each in self._reported.items() if key in gangs}
            self._reported[gang.key] = text
        return text

    def has_surprised(self, hold: Hold) -> bool:
        """Whether a controller that picks its own pods has shrunk, so that the room is known."""
        return self._is_guess(hold) and self._has_taken_effect(hold)

    def awaits_a_choice(self) -> bool:
        """Whether some room is held on a guess, which would make any other search take too much."""
        holds = (held.hold for held in self._books.holds if held.hold.shrinks)
        return any(self._is_guess(hold) and not self._has_taken_effect(hold) for hold in holds)

    def evicted(self, hold_id: str, outcome: EvictionOutcome, now: float) -> None:
        self._doomed.get(hold_id, set()).difference_update(outcome.evicted)
        held = self._books.holds.get(hold_id)
        if held and not set(held.hold.victims) <= set(outcome.evicted):
            self.abandon(hold_id, f"an eviction for it was refused: {outcome.reason}", now)

    def abandon(self, hold_id: str, why: str, now: float) -> None:
        if (held := self._books.holds.get(hold_id)) is None:
            return
        until, key = now + FAILURE_SECONDS, held.hold.claimant.gang
        movers = (move.pod.uid for move in held.hold.moves)
        self._spared |= dict.fromkeys((*self._doomed.get(hold_id, ()), *movers), until)
        self._failures[key] = (until, why)
        self._alarms.set(until, key)
        self.call_off(hold_id)

    def cannot_shrink(self, hold_id: str, why: str, now: float) -> None:
        """For a while, elastic jobs are treated like any other."""
        self._shrinker_back = now + FAILURE_SECONDS
        self._books.reprieve(self._doomed.pop(hold_id, ()))
        self.abandon(hold_id, f"no job is shrunk for it, since {why}", now)

    def call_off(self, hold_id: str) -> None:
        self._books.holds.end(hold_id)
        self.ended(hold_id)

    def ended(self, hold_id: str) -> None:
        self._books.reprieve(sorted(self._doomed.pop(hold_id, ())))

    def may_shrink(self, now: float) -> bool:
        return now >= self._shrinker_back

    def off_limits(self, now: float) -> Collection[str]:
        """UIDs of the pods that are being moved, or that a remedy has just failed on."""
        self._spared = {uid: until for uid, until in self._spared.items() if now < until}
        return {*self._spared, *self._books.holds.moving()}

    def failure(self, key: str, now: float) -> str:
        self._failures = {gang: each for gang, each in self._failures.items() if now < each[0]}
        return self._failures[key][1] if key in self._failures else ""

    def _is_guess(self, hold: Hold) -> bool:
        workloads = (self._books.state.workloads.get(each.workload.uid) for each in hold.shrinks)
        return any(workload and not workload.ordinal for workload in workloads)

    def _has_taken_effect(self, hold: Hold) -> bool:
        """Whether Kubernetes shows every pod that the hold removes as ending or gone."""
        gangs, shown = self._books.gangs, self._books.state.pods

        def staying(pods: Iterable[Pod | None]) -> int:
            found = (shown[pod.key] for pod in pods if pod)
            return sum(not (pod.terminating or pod.finished) for pod in found)

        return not staying(map(gangs.pod, hold.victims)) and all(
            staying(gangs.owned_by(each.workload.uid)) <= each.size for each in hold.shrinks
        )

    def _move(self, hold_id: str, move: ProposedMove, expires: float) -> Move:
        pod = self._books.state.pods[f"{move.pod.namespace}/{move.pod.name}"]
        destination = destination_for(hold_id, pod, move.node, expires)
        return Move(pod=move.pod, step=move.step, destination=destination)

    def _order(self, gang: Gang, hold: Hold, evictions: EvictionPlan | None) -> list[Action]:
        held = self._books.holds.get(hold.id)
        if not held or not (keeper := next(iter(held.keepers.values()), gang.keeper)):
            return []
        held.keepers[keeper.uid] = keeper
        moves = MoveOrder(gang=gang.title, hold=hold.id, keeper=keeper, moves=hold.moves)
        shrinks = ShrinkOrder(gang=gang.title, shrinks=hold.shrinks)
        clear = Clear(
            gang=gang.key,
            keeper=keeper,
            hold=hold,
            evictions=evictions,
            shrinks=shrinks if hold.shrinks else None,
            moves=moves if hold.moves else None,
        )
        return [clear]


def _gone_by(pods: list[Pod], found: Placement, now: float) -> float:
    """When the pods in the gang's way count as stuck."""
    nodes = set(found.nodes.values())
    near = [pod for pod in pods if pod.node in nodes] or pods
    last = max((pod.deleted_at or now + max(pod.grace, 0) for pod in near), default=now)
    return min(last + STUCK_SECONDS, now + LONGEST_HOLD)
