"""The allocator's core in a world of records, where every action takes effect at once."""

from msgspec.structs import replace

from services.allocator.core.actions import AskForMoves, Bind, Clear, Mark, Release
from services.allocator.core.allocator import Allocator
from services.allocator.core.offline import decide
from shared.messages.plan import BindOutcome, EvictionOutcome, Verdict
from shared.messages.room import Proposal
from shared.model import names
from shared.model.group import VOLCANO, PodGroup
from shared.model.kinds import RECORD_TYPES, Kind
from shared.model.pod import Pod
from shared.model.queue import Queue
from shared.model.state import State
from shared.settings import parse_settings
from tests.support.builders import pod, pod_group

START = 1_000_000.0
EXTRA_ROUNDS = 5


def gang(name, size, minimum=None, on=(), age=0, group=None, **fields):
    """A PodGroup and its pods `name-0`, ... The first of them run on the nodes `on`."""
    created = START - age
    members = [
        pod(f"{name}-{i}", group=name, created=created, **fields)
        if i >= len(on)
        else pod(f"{name}-{i}", group=name, created=created, node=on[i], bound_at=created, **fields)
        for i in range(size)
    ]
    minimum = size if minimum is None else minimum
    return [pod_group(name, minimum, created=created, **(group or {})), *members]


def queue(name, **fields):
    return Queue(name=name, uid=f"uid-queue-{name}", **fields)


def lasting(run_time):
    return {"annotations": {names.RUN_TIME: run_time}}


def in_queue(name, **annotations):
    return {"annotations": {names.QUEUE_NAME: name, **annotations}}


def kind_of(record):
    if isinstance(record, PodGroup):
        return Kind.VOLCANO_GROUPS if record.api_version == VOLCANO else Kind.COSCHEDULING_GROUPS
    return next(kind for kind, each in RECORD_TYPES.items() if type(record) is each)


def flat(records):
    return [each for one in records for each in (flat(one) if isinstance(one, list) else [one])]


class World:
    def __init__(self, *records, shadow=False, **settings):
        self.state, self.now = State(), START
        self._options = parse_settings(settings), frozenset({"muster"}), shadow
        self.actions, self.notices, self.reports = [], [], {}
        self.evictions = {}  # by the pod's name
        self.allocated, self.reserved_nodes = {}, {}
        self.refuse = lambda binding: False  # the API server's answer to a bind
        for record in flat(records):
            self.state.table(kind_of(record))[record.key] = record
        self.restart()

    def restart(self):
        settings, schedulers, shadow = self._options
        self.core = Allocator(self.state, settings, schedulers, shadow=shadow)
        return self

    def put(self, *records):
        for record in flat(records):
            table = self.state.table(kind := kind_of(record))
            old, table[record.key] = table.get(record.key), record
            self.core.apply(kind, old, record)
        return self

    def drop(self, *records):
        for record in flat(records):
            if old := self.state.table(kind := kind_of(record)).pop(record.key, None):
                self.core.apply(kind, old, None)
        return self

    def pod(self, name):
        return self.state.pods[f"default/{name}"]

    def change(self, name, **fields):
        return self.put(replace(self.pod(name), **fields))

    def end(self, *prefixes):
        """The pods whose names start so are gone."""
        return self.drop([p for p in self.state.pods.values() if p.name.startswith(prefixes)])

    def end_victims(self):
        return self.drop([each for each in self.state.pods.values() if each.terminating])

    def run(self):
        """Passes until nothing happens, and then some more in which nothing may."""
        for _ in range(100):
            if not self._round():
                break
        assert not any(self._round() for _ in range(EXTRA_ROUNDS)), "it does not come to rest"
        return self

    def wait(self, seconds):
        """Time passes, with a pass whenever the core asks for one."""
        until = self.now + seconds
        self.run()
        while (due := self.core.next_wake(self.now, self.now)) is not None and due <= until:
            assert due > self.now, "it asks to be woken in the past"
            self.now = due
            self.run()
        self.now = until
        return self.run()

    def nodes(self, prefix=""):
        """Of the live bound pods whose names start so, by name."""
        return {
            each.name: each.node
            for each in self.state.pods.values()
            if each.name.startswith(prefix) and each.takes_room and not each.terminating
        }

    def count(self, prefix=""):
        return len(self.nodes(prefix))

    def report(self, name):
        return next(each for key, each in self.reports.items() if key.endswith(f"/{name}"))

    def reason(self, name):
        return self.report(name).reason

    def _round(self):
        actions = decide(self.core, self.now)
        self.actions += actions
        for action in actions:
            self._carry_out(action)
        reports = self.core.report(self.now, self.now)
        self.reports |= {each.gang: each for each in reports.gangs}
        self.allocated |= reports.allocated
        self.notices += reports.notices
        if reports.reserved_nodes is not None:
            self.reserved_nodes = reports.reserved_nodes
        return bool(actions or reports.gangs)

    def _carry_out(self, action):
        match action:
            case Bind(plan=plan) if plan.id in self.core.plans:
                self._bind(plan)
            case Clear():
                self._annotate(action.keeper, {names.HOLD: action.hold.annotation()})
                if action.evictions:
                    outcome = self._evict(action.evictions)
                    self.core.remedies.orders.evicted(action.hold.id, outcome, self.now)
            case Release():
                self.core.recovery.released(self._evict(action.evictions), self.now, self.now)
            case Mark():
                self._annotate(action.target, action.annotations)
            case AskForMoves():
                self.core.remedies.moves.answered(action.gang, Proposal(), self.now)

    def _bind(self, plan):
        bound = []
        for binding in plan.bindings:
            if self.refuse(binding):
                break
            stamped = self.pod(binding.pod.name).annotations | binding.annotations
            fields = {"phase": "Running", "ready": True, "bound_at": self.now}
            self.change(binding.pod.name, node=binding.node, annotations=stamped, **fields)
            bound.append(binding.pod.uid)
        verdict = Verdict.CUT_SHORT if bound else Verdict.REFUSED
        verdict = Verdict.BOUND if len(bound) == len(plan.bindings) else verdict
        outcome = BindOutcome(id=plan.id, verdict=verdict, bound=tuple(bound), reason="refused")
        self.core.bound(outcome, self.now)

    def _evict(self, plan):
        for eviction in plan.evictions:
            victim = self.pod(eviction.pod.name)
            assert not victim.terminating, f"{victim.name} is evicted twice"
            self.evictions[victim.name] = eviction
            deleted_at = self.now + victim.grace
            self.change(victim.name, terminating=True, deleted_at=deleted_at, disruption="Evicted")
        return EvictionOutcome(id=plan.id, evicted=tuple(each.pod.uid for each in plan.evictions))

    def _annotate(self, target, annotations):
        table = self.state.pods if target.kind == "Pod" else self.state.volcano_groups
        record: Pod | PodGroup | None = table.get(f"{target.namespace}/{target.name}")
        if record:
            merged = record.annotations | annotations
            self.put(replace(record, annotations={k: v for k, v in merged.items() if v}))
