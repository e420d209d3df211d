"""Gangs, queues and elastic jobs, summarised for people."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from services.allocator.core.allocator import Allocator
from services.allocator.core.books import Books
from services.allocator.core.line import Lane
from services.allocator.core.queues import Branch
from services.allocator.core.turns import in_order
from services.allocator.insight.floor import promises
from shared.gangs.elastic import read_bounds
from shared.gangs.gang import Gang
from shared.messages.insight import ElasticSummary, GangState, GangSummary, QueueSummary
from shared.messages.plan import Reason
from shared.model import names
from shared.model.amounts import gpus, is_gpu
from shared.model.queue import ROOT
from shared.model.workload import Workload
from shared.placement import needed_pods

# Further lanes show the reason that stands on their pods, whose numbers may be older.
LANES_EXPLAINED_AFRESH = 50

_PHASES_BEFORE_PODS = ("", "Pending", "Inqueue")


class Census:
    """Of the books as they stand. It does not follow a later pass."""

    def __init__(self, core: Allocator, now: float) -> None:
        core.entrance.line_up_changed(now)
        core.books.queues.forget_shares()
        self._core, self._books, self._now = core, core.books, now
        self._explained: set[Lane] = set()
        self._positions: dict[str, tuple[int, int]] = {}
        ahead: Counter[str] = Counter()
        for position, key in enumerate(in_order(core.books, core.line), 1):
            ahead[queue := core.books.gangs.queue(key)] += 1
            self._positions[key] = (position, ahead[queue])
        self._reserved: Counter[str] = Counter()
        for key, slot in promises(core.books):
            self._reserved[key] += gpus(slot.requests) * slot.count

        self._gpu_kinds = [name for name in core.books.cluster.column if is_gpu(name)]
        self._domains: dict[frozenset[str], str] = {}  # by the nodes that they hold

        self.waiting: list[Gang] = []  # those in line first, in its order
        self.running: list[Gang] = []
        for gang in core.books.gangs:
            if (state := self.state_of(gang)) is GangState.RUNNING:
                self.running.append(gang)
            elif state is GangState.WAITING:
                self.waiting.append(gang)
        last = (len(self._positions) + 1, 0)
        self.waiting.sort(key=lambda gang: (self._positions.get(gang.key, last), gang.created))

    def state_of(self, gang: Gang) -> GangState:
        if gang.bound:
            plan = self._core.plans.for_minimum(gang.key)
            return GangState.WAITING if gang.missing or (plan and plan.delay) else GangState.RUNNING
        if gang.pending or gang.blocked:
            return GangState.WAITING
        awaits_pods = (
            gang.group is not None
            and gang.group.phase in _PHASES_BEFORE_PODS
            and not (gang.succeeded or gang.failed or gang.leaving)
            and self._books.settings.scope.has_namespace(gang.namespace)
        )
        return GangState.WAITING if awaits_pods else GangState.FINISHED

    def gang(self, gang: Gang) -> GangSummary:
        state = self.state_of(gang)
        unbound = (*gang.pending, *gang.blocked)
        runs = state is GangState.RUNNING
        reason = self._reason(gang) if unbound or state is GangState.WAITING else None
        lacking = () if runs else needed_pods(replace(gang.demand(), pods=unbound))
        position, queue_position = self._positions.get(gang.key, (None, None))
        return GangSummary(
            key=gang.key,
            namespace=gang.namespace,
            name=gang.name,
            state=state,
            queue=gang.queue,
            priority=gang.priority,
            minimum=gang.minimum,
            bound=len(gang.bound),
            pending=len(unbound),
            gpus=self.gpus_of(gang) + sum(gpus(pod.shape.requests) for pod in lacking),
            reserved_gpus=self._reserved.get(gang.key, 0),
            since=gang.started if runs else gang.created,
            domain=self._domain(frozenset([pod.node for pod in gang.bound])),
            reason=str(reason.code) if reason else "",
            message=reason.message if reason else "",
            position=position,
            queue_position=queue_position,
        )

    def gpus_of(self, gang: Gang) -> int:
        """Of its bound pods. Asking for the cluster's kinds by name is several times quicker."""
        total = 0
        for pod in gang.bound:
            for kind in self._gpu_kinds:
                total += pod.shape.requests.get(kind, 0)
        return total

    def queues(self) -> dict[str, QueueSummary]:
        """Each before its children, whose use and shares count towards its own."""
        queues = self._books.queues
        running = Counter(gang.queue for gang in self.running)
        waiting = Counter(gang.queue for gang in self.waiting)
        for name in (*running, *waiting):
            queues.branch(name)  # One that does not exist gets a place too.
        summaries = {}
        for branch in _downwards(queues.tree[ROOT]):
            if branch.name == ROOT and not (running[ROOT] or waiting[ROOT]):
                continue
            family = [each.name for each in _downwards(branch)]
            shares = {
                resource: round(sum(queues.share(name, resource) for name in family))
                for resource in self._books.cluster.capacity()
            }
            state = branch.spec.state
            closed = "" if state in ("", "Open") else f"it is {state.lower()}"
            summaries[branch.name] = QueueSummary(
                name=branch.name,
                parent=branch.parent.name if branch.parent and branch.parent.name != ROOT else "",
                weight=branch.weight,
                allocated=queues.allocated(branch.name),
                share={resource: amount for resource, amount in shares.items() if amount},
                guarantee=branch.guarantee,
                capability=branch.spec.capability,
                running=sum(running[name] for name in family),
                waiting=sum(waiting[name] for name in family),
                problem=branch.problem or closed,
            )
        return summaries

    def _domain(self, nodes: frozenset[str]) -> str:
        if nodes not in self._domains:
            self._domains[nodes] = self._books.cluster.tree.common(nodes).name
        return self._domains[nodes]

    def _reason(self, gang: Gang) -> Reason | None:
        core = self._core
        if not self._books.gangs.pods(gang.key):
            return self._without_pods(gang)
        lane = core.line.lane_of(gang.key)
        if lane and lane not in self._explained:
            if lane.reason is None or len(self._explained) < LANES_EXPLAINED_AFRESH:
                lane.reason = core.reasons.of_lane(lane, self._now)
            self._explained.add(lane)
        return core.reasons.of_gang(gang, self._now, afresh=False)

    def _without_pods(self, gang: Gang) -> Reason | None:
        """An operator creates the pods only once their PodGroup has been admitted."""
        reason = self._core.entrance.obstacle(gang, self._now)
        if reason is None or reason.code != "NotEnoughTasks":
            return reason
        refusal = self._core.seating.admission.refusal(gang, {}, alone=True)
        return refusal or replace(reason, message=f"{reason.message} for Muster to schedule")


def _downwards(branch: Branch) -> Iterator[Branch]:
    yield branch
    for child in branch.children:
        yield from _downwards(child)


def elastic_jobs(books: Books, namespace: str) -> list[ElasticSummary]:
    state = books.state
    jobs = [
        elastic_job(books, workload)
        for workload in state.workloads.values()
        if names.MAX_REPLICAS in workload.annotations
        and namespace in ("", workload.namespace)
        and books.settings.scope.has_namespace(workload.namespace)
        and not (workload.finished or workload.terminating)
        # A ReplicaSet only copies its Deployment's bounds.
        and not any(names.MAX_REPLICAS in owner.annotations for owner in state.owners(workload))
    ]
    return sorted(jobs, key=lambda job: (job.namespace, job.name))


def elastic_job(books: Books, workload: Workload) -> ElasticSummary:
    pods = books.gangs.owned_by(workload.uid)
    job = ElasticSummary(
        namespace=workload.namespace,
        name=workload.name,
        kind=workload.kind,
        size=workload.replicas or 0,
        bound=sum(pod.takes_room and not pod.terminating for pod in pods),
    )
    try:
        bounds = read_bounds(workload)
    except ValueError as error:
        return replace(job, problem=str(error))
    if bounds is None:
        return job
    return replace(job, minimum=bounds.minimum, maximum=bounds.maximum, step=bounds.step)
