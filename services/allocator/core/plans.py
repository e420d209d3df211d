"""Bind plans, from the placement to the binder's answer. Their pods count as bound meanwhile."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from services.allocator.core.actions import Action, Bind
from services.allocator.core.books import Books
from services.allocator.core.holds import Held
from shared.gangs.gang import Gang
from shared.messages.decision import Decision, Verb
from shared.messages.plan import Binding, BindPlan
from shared.model import names
from shared.model.pod import Pod


@dataclass
class Plan:
    id: str
    gang: str
    completes_minimum: bool
    after: str = ""
    pods: list[Pod] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)
    delay: str = ""  # why the binder is still at it

    def actions(self, why: str, now: float, waited: float | None = None) -> list[Action]:
        plan = BindPlan(id=self.id, gang=self.gang, bindings=tuple(self.bindings))
        return [
            Bind(plan=plan, why=why, waited=waited, after=self.after),
            Decision(time=now, gang=self.gang, action=Verb.BIND, message=why),
        ]


class Plans:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._by_id: dict[str, Plan] = {}
        self._minimums: dict[str, Plan] = {}  # by gang

    def __contains__(self, plan_id: str) -> bool:
        return plan_id in self._by_id

    def get(self, plan_id: str) -> Plan | None:
        return self._by_id.get(plan_id)

    def for_minimum(self, gang: str) -> Plan | None:
        return self._minimums.get(gang)

    def open(self, gang: str, now: float, *, completes_minimum: bool) -> Plan:
        earlier = self._minimums.get(gang)
        plan = Plan(self._books.new_id(now), gang, completes_minimum, earlier.id if earlier else "")
        self._by_id[plan.id] = plan
        if completes_minimum:
            self._minimums[gang] = plan
        return plan

    def add(
        self,
        plan: Plan,
        gang: Gang,
        nodes: dict[str, str],
        holds: list[Held],
        now: float,
        *,
        backfilled: bool = False,
    ) -> Gang:
        """Put pods on nodes, by UID. Returns the gang as that leaves it."""
        pending = {pod.uid: pod for pod in gang.pending}
        uids = list(nodes)
        placed = []
        for position, (uid, node) in enumerate(nodes.items()):
            stamps = {names.PLAN: plan.id}
            if plan.completes_minimum and len(uids) > 1:
                # In a ring, so that any bound pod of a plan that was cut short leads to the break.
                stamps[names.PLAN_NEXT] = uids[(position + 1) % len(uids)]
            if backfilled:
                stamps[names.BACKFILLED] = "true"
            pod = pending.pop(uid)
            if held := _hold_for(pod, node, holds):
                stamps[names.CLAIMED_HOLD] = held.hold.id
            pod = replace(pod, node=node, bound_at=now, annotations=pod.annotations | stamps)
            self._books.assume(pod)
            placed.append(pod)
            plan.bindings.append(Binding(pod=pod.ref, node=node, annotations=stamps))
        plan.pods += placed
        return replace(gang, pending=tuple(pending.values()), bound=(*gang.bound, *placed))

    def close(self, plan: Plan, bound: set[str]) -> list[Pod]:
        """Gives back the room of the pods that were not bound, and returns them."""
        del self._by_id[plan.id]
        if self._minimums.get(plan.gang) is plan:
            del self._minimums[plan.gang]
        unbound = [pod for pod in plan.pods if pod.uid not in bound]
        for pod in unbound:
            self._books.unassume(pod.uid)
        if unbound:
            for later in [each for each in self._by_id.values() if each.after == plan.id]:
                self.close(later, set())
        return unbound


def _hold_for(pod: Pod, node: str, holds: list[Held]) -> Held | None:
    """The one that was most plainly meant for it, if any has room left."""

    def likeness(held: Held) -> tuple[bool, ...]:
        here = [slot for slot in held.left if slot.node == node]
        same_owner = pod.owner is not None and pod.owner.uid == held.hold.claimant.owner
        return bool(here), same_owner, any(slot.requests == pod.shape.requests for slot in here)

    return max((held for held in holds if held.left), key=likeness, default=None)
