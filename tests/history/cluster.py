"""A cluster that a test changes by hand, with a recorder that follows it on a virtual clock."""

import itertools

import msgspec
from msgspec.structs import replace

from services.history.core.recorder import Recorder
from services.history.core.rows import Track
from services.sandbox.nodes import MODEL_LABEL
from shared.messages.plan import Eviction
from shared.model import names
from shared.model.kinds import Kind
from shared.model.pod import Health
from shared.model.state import State
from shared.settings import Settings
from tests.support.builders import node, pod, workload

START = 1_800_000_000  # eight in the morning, UTC
NODES = {"a1": "A100", "a2": "A100", "h1": "H100"}


class Cluster:
    """It keeps the rows as a database would, and passes each batch to `store`."""

    tick_seconds = 4

    def __init__(self, store=lambda rows: None):
        self.now, self.state = START, State()
        self.gangs, self.tracks, self.log, self.spans, self.gaps = {}, {}, [], [], []
        self._store, self._seen_until, self._uids = store, None, itertools.count()
        self.state.nodes = {name: node(name, labels={MODEL_LABEL: m}) for name, m in NODES.items()}
        self.restart()
        self.run(0)

    def crash(self):
        self.recorder = None

    def restart(self):
        tracks = [msgspec.json.decode(text, type=Track) for text in self.tracks.values() if text]
        self.recorder = Recorder(self.state, Settings(), {"muster"}, tracks, self._seen_until)

    def run(self, seconds):
        """Ticks now, and then until so many seconds have passed."""
        for now in (*range(self.now, self.now + seconds, self.tick_seconds), self.now + seconds):
            self.now = now
            if self.recorder:
                list(self.recorder.tick(now))
        if self.recorder:
            rows = self.recorder.take()
            self.gangs |= rows.gangs
            self.tracks |= {gang: saved.track for gang, saved in rows.gangs.items()} | rows.tracks
            self.log += rows.events
            self.spans += rows.spans
            self.gaps += rows.gaps
            self._seen_until = rows.seen_until
            self._store(rows)

    def put(self, kind, record, gone=False):
        table = self.state.table(kind)
        old = table.pop(record.key, None)
        if not gone:
            table[record.key] = record
        if self.recorder:
            self.recorder.apply(kind, old, None if gone else record)
        return record

    def job(self, name, minimum, annotations=None, **fields):
        annotations = {names.MIN_REPLICAS: str(minimum), **(annotations or {})}
        uid = f"job-{next(self._uids)}"
        made = workload(name, uid=uid, created=self.now, annotations=annotations, **fields)
        return self.put(Kind.WORKLOADS, made)

    def create(self, *pods, owner=None, **fields):
        for name in pods:
            uid, ref = f"pod-{next(self._uids)}", owner and owner.ref
            self.put(Kind.PODS, pod(name, uid=uid, created=self.now, owner=ref, **fields))

    def pod(self, name):
        return next(each for each in self.state.pods.values() if each.name == name)

    def change(self, *pods, **fields):
        for name in pods:
            self.put(Kind.PODS, replace(self.pod(name), **fields))

    def bind(self, **nodes):
        for name, on in nodes.items():
            self.change(name, node=on, bound_at=self.now, phase="Running", waiting_message="")

    def finish(self, *pods, code=0):
        phase, reason = ("Failed", "Error") if code else ("Succeeded", "Completed")
        health = Health(exit_codes=(code,), reasons=(reason,))
        self.change(*pods, phase=phase, finished_at=self.now, health=health)

    def evict(self, *pods, reason="Preempted", message="Evicted for gang ops/urgent"):
        refs = [self.pod(name).ref for name in pods]
        evictions = [Eviction(pod=ref, reason=reason, message=message) for ref in refs]
        self.recorder.evicting(evictions, self.now)
        self.change(*pods, terminating=True, disruption="EvictionByEvictionAPI")

    def delete(self, *pods):
        self.change(*pods, terminating=True)
        for name in pods:
            self.put(Kind.PODS, self.pod(name), gone=True)

    def recorded(self, name=None):
        found = [saved.gang for saved in self.gangs.values() if name in (None, saved.gang.name)]
        return sorted(found, key=lambda gang: gang.submitted)

    def events(self, gang):
        return [event for of, event in self.log if of == gang.id]

    def timeline(self, gang):
        return [(event.time - START, event.type.value) for event in self.events(gang)]

    def gpu_seconds(self, model=None):
        spans = (span for span in self.spans if model in (None, span.model))
        return sum(span.gpus * (span.end - span.start) for span in spans)


class RandomWork:
    """Jobs and lone pods that start, fail and go at random, and what each pod really used."""

    def __init__(self, cluster, random, longest_step):
        self.used = []  # a pod's namespace, GPUs, start and end
        self._cluster, self._random, self._longest_step = cluster, random, longest_step
        self._numbers = itertools.count()

    def step(self, may_delete=True):
        cluster, random = self._cluster, self._random
        if random.random() < 0.5:
            name, size = f"w{next(self._numbers)}", random.randint(1, 3)
            where = {"namespace": random.choice(["vision", "speech"])}
            owner = cluster.job(name, size, **where) if size > 1 else None
            pods = (f"{name}-{index}" for index in range(size))
            cluster.create(*pods, owner=owner, gpus=random.choice([0, 1, 8]), **where)
        for each in list(cluster.state.pods.values()):
            if random.random() < 0.6:
                continue
            if not each.node:
                cluster.bind(**{each.name: random.choice(list(NODES))})
            elif each.finished and may_delete:
                cluster.delete(each.name)
            elif not each.finished:
                self._end(each, deleted=may_delete and random.random() < 0.3)
        cluster.run(random.randint(0, self._longest_step))

    def end_all(self):
        for each in list(self._cluster.state.pods.values()):
            self._end(each, deleted=True) if each.takes_room else self._cluster.delete(each.name)
        for owner in list(self._cluster.state.workloads.values()):
            self._cluster.put(Kind.WORKLOADS, owner, gone=True)
        self._cluster.run(1)

    def _end(self, pod, deleted):
        cluster, gpus = self._cluster, sum(pod.shape.requests.values())
        self.used.append((pod.namespace, gpus, pod.bound_at, cluster.now))
        if deleted:
            cluster.delete(pod.name)
        else:
            cluster.finish(pod.name, code=self._random.choice([0, 0, 1]))
