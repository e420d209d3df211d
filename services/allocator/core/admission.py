"""What a gang must satisfy beside fitting on nodes."""

from services.allocator.core.books import Books
from services.allocator.core.queues import weight_of
from shared.gangs import roles
from shared.gangs.gang import Gang
from shared.messages.plan import Reason
from shared.model.amounts import Amounts, add_into, is_gpu, quantity
from shared.model.pod import Pod

# How long a started driver's `minResources` count against other such gangs.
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

    def refusal(self, gang: Gang, need: Amounts, *, alone: bool = False) -> Reason | None:
        """With `alone`, as if the cluster ran nothing else."""
        later = {} if gang.bound else self._yet_to_come(gang)
        if later:
            need = dict(need)
            add_into(need, later)
        queues = self._books.queues
        return (
            queues.over_capability(gang.queue, need, alone=alone)
            or queues.into_guarantees(gang.queue, need, alone=alone)
            or (self._lacks_headroom(need, later, alone) if later else None)
        )

    def started(self, gang: Gang, now: float) -> None:
        if self._yet_to_come(gang):
            self._expected[gang.key] = now + EXPECTATION_SECONDS

    def expire(self, now: float) -> bool:
        """Whether room that was expected to be taken is free again."""
        ended = [key for key, until in self._expected.items() if until <= now]
        for key in ended:
            del self._expected[key]
        return bool(ended)

    def next_expiry(self) -> float | None:
        return min(self._expected.values(), default=None)

    def _yet_to_come(self, gang: Gang) -> Amounts:
        """The part of `minResources` that no existing pod asks for, as with Spark's executors."""
        if not gang.group or not gang.group.min_resources:
            return {}
        present = weight_of((*gang.bound, *gang.pending, *gang.blocked, *gang.succeeded))
        capacity = self._books.cluster.capacity()
        # Volcano's controller also lists quota names, such as `requests.cpu`, which no node has.
        return {
            resource: amount - present.get(resource, 0)
            for resource, amount in gang.group.min_resources.items()
            if amount > present.get(resource, 0)
            and (resource in capacity or (is_gpu(resource) and not _is_quota_name(resource)))
        }

    def _lacks_headroom(self, need: Amounts, later: Amounts, alone: bool) -> Reason | None:
        cluster = self._books.cluster
        free = dict(cluster.capacity() if alone else cluster.free_total())
        for key in () if alone else self._expected:
            if (other := self._books.gangs[key]).bound:
                add_into(free, self._yet_to_come(other), -1)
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
