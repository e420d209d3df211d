"""What each queue has and wants, and what follows from that."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from services.allocator.core.queues.shares import divide
from services.allocator.core.queues.tree import Branch, build_tree, spoken_for
from shared.messages.plan import Reason
from shared.model import names
from shared.model.amounts import PODS, Amounts, add_into, is_gpu, quantity, summed
from shared.model.pod import Pod
from shared.model.queue import ROOT, Queue
from shared.placement import Cluster

Shares = dict[str, dict[str, float]]  # by resource, then by queue

_ROUNDING = 1 + 1e-9


def weight_of(pods: Collection[Pod]) -> Amounts:
    """What the pods count against a queue."""
    return summed(pod.shape.requests for pod in pods) | {PODS: len(pods)}


@dataclass
class Account:
    """Of a queue's own gangs, without those of its children."""

    allocated: Amounts = field(default_factory=dict)  # pods that take room
    leaving: Amounts = field(default_factory=dict)  # the part of that which is on its way out
    promised: Amounts = field(default_factory=dict)  # holds
    wanted: Amounts = field(default_factory=dict)  # waiting pods that could ever fit
    relief: Amounts = field(default_factory=dict)  # set only while a what-if is tried

    def committed(self, resource: str) -> int:
        """What counts against limits."""
        taken = self.allocated.get(resource, 0) + self.promised.get(resource, 0)
        return taken - self.relief.get(resource, 0)

    def staying(self, resource: str) -> int:
        return self.allocated.get(resource, 0) - self.leaving.get(resource, 0)

    def used(self, resource: str) -> int:
        """What counts against the share."""
        return self.staying(resource) + self.promised.get(resource, 0)

    def demand(self, resource: str) -> int:
        # A hold is mostly for pods that are waiting already.
        coming = max(self.wanted.get(resource, 0), self.promised.get(resource, 0))
        return self.staying(resource) + coming


class Queues:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.accounts: dict[str, Account] = defaultdict(Account)
        self._tree: dict[str, Branch] = {}
        self._guaranteed: set[str] = set()
        self._shares: Shares = {}

    @property
    def tree(self) -> dict[str, Branch]:
        if not self._tree:
            self._tree = build_tree(self._cluster.state.queues, self._cluster.capacity())
            self._guaranteed = {name for each in self._tree.values() for name in each.guarantee}
        return self._tree

    def forget_tree(self) -> None:
        """After a change to a queue or to the cluster's capacity."""
        self._tree = {}
        self._shares = {}

    def forget_shares(self) -> None:
        """Shares are worked out when asked for, and then stand for the rest of the pass."""
        self._shares = {}

    def branch(self, queue: str) -> Branch:
        if queue not in self.tree:
            self.tree[queue] = Branch(Queue(name=queue), problem=f"Queue {queue} does not exist")
            self.tree[ROOT].adopt(self.tree[queue])
        return self.tree[queue]

    def count(self, queue: str, pod: Pod, times: int) -> None:
        """Add or remove a pod that takes room."""
        account, weight = self.accounts[queue], {**pod.shape.requests, PODS: 1}
        add_into(account.allocated, weight, times)
        if pod.terminating:
            add_into(account.leaving, weight, times)

    def allocated(self, queue: str) -> Amounts:
        """Its children's included."""
        total = dict(self.accounts[queue].allocated)
        for child in self.branch(queue).children:
            add_into(total, self.allocated(child.name))
        return total

    def are_rivals(self) -> bool:
        """Whether more than one queue has or wants room."""
        return sum(bool(each.allocated or each.wanted) for each in self.accounts.values()) > 1

    def closure(self, queue: str, namespace: str) -> Reason | None:
        """Why the queue takes no gang from this namespace, whatever its size."""
        for branch in self.branch(queue).upwards():
            if branch.problem:
                return Reason(code="InvalidQueue", message=branch.problem)
            if branch.spec.state not in ("", "Open"):
                message = f"Queue {branch.name} is {branch.spec.state.lower()}"
                return Reason(code="QueueClosed", message=message)
            listed = branch.spec.annotations.get(names.QUEUE_NAMESPACES)
            if listed is not None and namespace not in listed.replace(",", " ").split():
                message = f"Queue {branch.name} is not for namespace {namespace}, only for {listed}"
                return Reason(code="QueueForbidden", message=message)
        return None

    def over_capability(self, queue: str, need: Amounts, *, alone: bool = False) -> Reason | None:
        """With `alone`, as if the queue had nothing else."""
        for branch in self.branch(queue).upwards():
            for resource, limit in branch.spec.capability.items():
                asked = need.get(resource, 0)
                used = 0 if alone else self._committed(branch, resource)
                if asked and used + asked > limit:
                    message = (
                        f"needs {quantity(resource, asked)} {resource}; queue {branch.name} "
                        + ("" if alone else f"uses {quantity(resource, used)} and ")
                        + f"has a capability of {quantity(resource, limit)}"
                    )
                    return Reason(code="QueueCapability", message=message)
        return None

    def into_guarantees(self, queue: str, need: Amounts, *, alone: bool = False) -> Reason | None:
        """Whether this would take room that is kept idle for other queues.

        With `alone`, as if the cluster ran nothing else.
        """
        root = self.tree[ROOT]
        for resource in sorted(self._guaranteed & need.keys()):
            used = Counter({name: each.committed(resource) for name, each in self.accounts.items()})
            if alone:
                used.clear()
            before = spoken_for(root, resource, used)
            used[self.branch(queue).name] += need[resource]
            after = spoken_for(root, resource, used)
            if after == before or not (kept := after - used.total()):
                continue
            room = self._cluster.capacity() if alone else self._cluster.free_total()
            # Where there is too little room even so, the guarantees are not the cause.
            if 0 <= room.get(resource, 0) - need[resource] < kept:
                left = max(room[resource] - kept, 0)
                message = (
                    f"needs {quantity(resource, need[resource])} {resource}; beside what is "
                    f"guaranteed to other queues, {quantity(resource, left)} are left"
                )
                return Reason(code="GuaranteedToOthers", message=message, more_nodes_help=True)
        return None

    def share(self, queue: str, resource: str) -> float:
        if queue not in self._shares.get(resource, ()):
            self.branch(queue)
            self._shares[resource] = self.shares_with(resource, {})
        return self._shares[resource][queue]

    def shares_with(self, resource: str, more_demand: Mapping[str, int]) -> dict[str, float]:
        """Every queue's share, if some wanted so much more."""
        demand = dict(more_demand)
        for queue, account in self.accounts.items():
            if amount := account.demand(resource):
                demand[queue] = demand.get(queue, 0) + amount
        for queue in sorted(demand):
            self.branch(queue)
        capacity = self._cluster.capacity().get(resource, 0)
        return divide(self.tree[ROOT], resource, capacity, demand)

    def within_share(self, queue: str, more: Amounts) -> bool:
        """Whether the queue would still be, with so much more."""
        used = self.accounts[queue].used
        return all(
            used(resource) + amount <= self.share(queue, resource) * _ROUNDING
            for resource, amount in more.items()
        )

    def claim(self, queue: str, more: Amounts) -> Amounts:
        """What its share entitles it to: all of this, or else the GPUs in it, or else nothing.

        Shares are often stated in GPUs alone, and the CPUs that go with those must not void them.
        """
        gpus = {resource: amount for resource, amount in more.items() if is_gpu(resource)}
        return next((part for part in (more, gpus) if self.within_share(queue, part)), {})

    def above_share(self, queue: str, resources: Iterable[str], less: Amounts) -> bool:
        """Whether the queue would still be, in one of the resources, with so much less."""
        staying = self.accounts[queue].staying
        return any(
            staying(resource) - less.get(resource, 0) > self.share(queue, resource) * _ROUNDING
            for resource in resources
        )

    def pressure(self, queue: str) -> float:
        """Its largest ratio of use to share."""
        account = self.accounts[queue]
        ratios = [
            used / share if (share := self.share(queue, resource)) else math.inf
            for resource in {*account.allocated, *account.promised}
            if (used := account.used(resource))
        ]
        return max(ratios, default=0.0)

    def precedence(self, queue: str) -> tuple[int, ...]:
        """Sorts queues by priority, their ancestors' first."""
        path = [-branch.spec.priority for branch in self.branch(queue).upwards()]
        return (*reversed(path[:-1]), 0)

    def lends_to(self, queue: str, taker: str) -> bool:
        """Whether every level between the two lets its excess be taken back."""
        common = set(self.branch(taker).upwards())
        return all(b.spec.reclaimable for b in self.branch(queue).upwards() if b not in common)

    def _committed(self, branch: Branch, resource: str) -> int:
        below = sum(self._committed(child, resource) for child in branch.children)
        return self.accounts[branch.name].committed(resource) + below
