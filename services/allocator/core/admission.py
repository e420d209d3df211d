"""What a gang must satisfy beside fitting on nodes."""

from services.allocator.core.books import Books
from services.allocator.core.queues import weight_of
from shared.gangs import roles
from shared.gangs.gang import Gang
from shared.messages.plan import Reason
from shared.model.amounts import Amounts, add_into, is_gpu, quantity, summed
from shared.model.pod import Pod
from shared.placement import Placement

# How long a started driver's `minResources` count against other gangs.
EXPECTATION_SECONDS = 120.0


def obstacle(books: Books, gang: Gang) -> Reason | None:
    """Why the gang does not even stand in line."""
    if gang.problem:
        return Reason(code="InvalidGang", message=gang.problem)
    if closure := books.queues.closure(gang.queue, gang.namespace):
        return closure
    if len(gang.pending) < gang.missing or not gang.pending:
        return _held_back(gang.blocked) or _too_few(gang)
    if not gang.bound and (leaders := tuple(filter(roles.is_leader, gang.blocked))):
        return _held_back(leaders)
    for role, count in gang.missing_roles((*gang.bound, *gang.succeeded, *gang.pending)).items():
        least = gang.role_minimums[role]
        return _held_back(gang.blocked) or Reason(
            code="NotEnoughPodsOfTask", message=f"{least - count} of {least} {role} pods exist"
        )
    return None


def _held_back(pods: tuple[Pod, ...]) -> Reason | None:
    for pod in pods:
        if pod.problem:
            return Reason(code="InvalidPod", message=f"pod {pod.name}: {pod.problem}")
    for pod in pods:
        message = f"pod {pod.name} has the scheduling gate {', '.join(pod.gates)}"
        return Reason(code="SchedulingGated", message=message)
    return None


def _too_few(gang: Gang) -> Reason:
    present = len(gang.bound) + len(gang.succeeded)
    needed = present + max(gang.missing, 1)
    message = f"{present + len(gang.pending)} of {needed} pods exist"
    return Reason(code="NotEnoughTasks", message=message)


class Admission:
    """Quota, and room for the pods that a driver will create once it runs."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._expected: dict[str, float] = {}  # until when, by gang
        self._waiting: set[str] = set()  # such gangs, which may have been promised room

    def refusal(self, gang: Gang, need: Amounts, *, alone: bool = False) -> Reason | None:
        """With `alone`, as if the cluster ran nothing else."""
        queues, due = self._books.queues, self.due(gang, need)
        later = [resource for resource in due if due[resource] != need.get(resource)]
        return (
            queues.over_capability(gang.queue, due, alone=alone)
            or (self._lacks_headroom(due, later, alone) if later else None)
            or queues.into_guarantees(gang.queue, due, alone=alone)
            or (None if alone else self._crowds_out(gang, due))
        )

    def refusal_of(self, gang: Gang, found: Placement) -> Reason | None:
        """After `refusal` has passed it: a gang with pods to spare may be given others."""
        if len(found.nodes) == len(gang.pending):
            return None
        return self.refusal(gang, weight_of([p for p in gang.pending if p.uid in found.nodes]))

    def due(self, gang: Gang, need: Amounts) -> Amounts:
        """What its start commits to: the pods that it needs, and those that they will create."""
        later = {} if gang.bound else self._yet_to_come(gang)
        return summed((need, later)) if later else need

    def waits(self, gang: Gang) -> None:
        if not gang.bound and self._yet_to_come(gang):
            self._waiting.add(gang.key)

    def started(self, gang: Gang, now: float) -> None:
        if self._yet_to_come(gang):
            self._expected[gang.key] = now + EXPECTATION_SECONDS

    def expire(self, now: float) -> bool:
        """Whether room that was expected to be taken is free again."""
        self._waiting = set(filter(self._books.is_promised_room, self._waiting))
        ended = [key for key, until in self._expected.items() if until <= now]
        for key in ended:
            del self._expected[key]
        return bool(ended)

    def next_expiry(self) -> float | None:
        return min(self._expected.values(), default=None)

    def _yet_to_come(self, gang: Gang, *, unbound_count: bool = True) -> Amounts:
        """The part of `minResources` that no existing pod asks for, as with Spark's executors."""
        if not gang.group or not gang.group.min_resources or gang.departed:
            return {}
        unbound = (*gang.pending, *gang.blocked) if unbound_count else ()
        present = weight_of((*gang.bound, *unbound, *gang.succeeded))
        capacity = self._books.cluster.capacity()
        # Volcano's controller also lists quota names, such as `requests.cpu`, which no node has.
        return {
            resource: amount - present.get(resource, 0)
            for resource, amount in gang.group.min_resources.items()
            if amount > present.get(resource, 0)
            and (resource in capacity or (is_gpu(resource) and not _is_quota_name(resource)))
        }

    def _crowds_out(self, gang: Gang, need: Amounts) -> Reason | None:
        """Whether the gang would take room that is kept for the pods which others will create."""
        books = self._books
        keys = sorted({*self._expected, *filter(books.is_promised_room, self._waiting)})
        if not keys or (gang.bound and (gang.missing or gang.key in keys)):
            return None
        if gang.pending and books.holds.claimed_by(gang.key, gang.pending[0]):
            return None
        free, kept = books.cluster.free_total(), Amounts()
        for other in map(books.gangs.__getitem__, keys):
            runs = bool(other.bound)
            has_lapsed = other.key in self._expected and (
                not runs or other.priority < gang.priority
            )
            if has_lapsed or other.key == gang.key:
                continue
            add_into(kept, self._yet_to_come(other, unbound_count=not runs))
            for resource in sorted(kept.keys() & need.keys()):
                if 0 <= free.get(resource, 0) - need[resource] < kept[resource]:
                    message = f"the idle {resource} are kept for the minResources of {other.title}"
                    return Reason(code="NotEnoughResources", message=message, more_nodes_help=True)
        return None

    def _lacks_headroom(self, need: Amounts, later: list[str], alone: bool) -> Reason | None:
        cluster = self._books.cluster
        free = cluster.capacity() if alone else cluster.free_total()
        for resource in later:
            if need[resource] > (available := max(free.get(resource, 0), 0)):
                message = (
                    f"minResources asks for {quantity(resource, need[resource])} {resource}; "
                    f"{quantity(resource, available)} {'exist' if alone else 'are free'}"
                )
                return Reason(code="NotEnoughResources", message=message, more_nodes_help=True)
        return None


def _is_quota_name(resource: str) -> bool:
    return resource.startswith(("requests.", "limits."))
