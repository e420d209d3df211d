"""Five heavy loads on the allocator's core: its longest pause, a bystander's wait, and scaling.

Times are CPU times of this process. Objects arrive in batches of 500, with 50 ms of steps and one
report between two batches. All the while, pods that want only a CPU arrive one after another.
"""

import gc
import time
from collections import deque
from statistics import median

import click
from msgspec.structs import replace

from services.allocator.core.actions import Bind
from services.allocator.feed import CHANGES_AT_ONCE
from services.allocator.reporting import PODS_AT_ONCE
from shared.gangs.elastic import read_bounds
from shared.messages.growth import GrowthRequest, Wish
from shared.messages.topology import RankRequest
from shared.model import names
from shared.model.node import Taint
from shared.model.shape import Toleration
from shared.placement import rank
from shared.runtime.process import GC_THRESHOLDS
from tests.bench.rig import report
from tests.support.builders import node, pod
from tests.support.elastic import elastic_job, pods_of
from tests.support.scheduling import World, flat, gang, in_queue, queue

SLICE_SECONDS = 0.05
BYSTANDER_SECONDS = 0.05


class Timed(World):
    """Drives the core as its shell does, and times each call."""

    def __init__(self, *records):
        self.longest = self.spent = self._next_bystander = 0.0
        self.waits, self._bystanders = [], {}
        super().__init__(*records, topology={"levels": ["spine", "rack"]})
        self.play(bystanders=False)
        self.longest = self.spent = 0.0
        gc.collect()

    def timed(self, call, *arguments):
        began = time.process_time()
        result = call(*arguments)
        seconds = time.process_time() - began
        self.spent, self.longest = self.spent + seconds, max(self.longest, seconds)
        return result

    def play(self, *records, background=(), bystanders=True, reports=True):
        """Runs until all is done, and returns the last item of the generator `background`."""
        arriving, background, last = deque(flat(records)), iter(background), None
        while True:
            batch = [arriving.popleft() for _ in range(min(len(arriving), CHANGES_AT_ONCE))]
            if bystanders and not self._bystanders and self.spent >= self._next_bystander:
                batch.append(pod(f"bystander-{len(self.waits)}", gpus=0, cpus=1, created=self.now))
                self._bystanders[batch[-1].uid] = self.spent
            self.timed(self.put, batch)
            is_busy = self._step_for_a_slice() or bool(arriving)
            until = self.spent + SLICE_SECONDS
            while self.spent < until and (item := self.timed(next, background, self)) is not self:
                is_busy, last = True, item
            if reports:
                self.timed(self.reporter.report, self.now, PODS_AT_ONCE)
                is_busy |= self.reporter.is_behind or not self.timed(self.scheduler.warm_up)
            if not is_busy:
                return last

    def _step_for_a_slice(self):
        until, now = self.spent + SLICE_SECONDS, self.now
        while self.spent < until:
            if (actions := self.timed(self.scheduler.step, now, now)) is None:
                return False
            for action in actions:
                if isinstance(action, RankRequest):
                    self.scheduler.handle(rank(self.view.cluster.tree, action), now, now)
                    actions += self.timed(self.scheduler.step, now, now)
                    continue
                self.timed(self.carry_out, action, now)
                if isinstance(action, Bind) and action.plan.bindings[0].pod.uid in self._bystanders:
                    self.waits.append(self.spent - self._bystanders.popitem()[1])
                    self._next_bystander = self.spent + BYSTANDER_SECONDS
        return True


def nodes(count, fields=lambda index: {}):
    """With one more node, which has no GPUs, for the bystanders."""
    racked = [
        node(f"n{i}", cpus=96, labels={"rack": str(i // 16), "spine": str(i // 128)}, **fields(i))
        for i in range(count)
    ]
    return [*racked, node("cpus", gpus=0, cpus=1000, pods=1000)]


def many_queues(tenths):
    """1,000 queues, 2 gangs each"""
    teams = [f"q{i}" for i in range(100 * tenths)]
    full = [pod(f"r-{q}", gpus=8, node=f"n{i}", **in_queue(q)) for i, q in enumerate(teams)]
    world = Timed(nodes(len(teams)), [queue(q) for q in teams], full)
    world.play([gang(f"{q}-{n}", 2, gpus=4 << n, **in_queue(q)) for q in teams for n in range(2)])
    assert world.view.count_waiting() == 2 * len(teams) and not world.evictions
    return world


def elastic_jobs(tenths):
    """500 elastic jobs"""
    room, like = 500 * tenths, {"gpus": 8, "cpus": 8}
    jobs = {f"e{i}": elastic_job(f"e{i}", 1, 32, 1, like=like) for i in range(50 * tenths)}
    world = Timed(nodes(room))
    world.play([[job, pods_of(job, [""])] for job in jobs.values()])
    while True:
        wishes = tuple(
            Wish(workload=job.uid, bounds=read_bounds(job), size=job.replicas, most=32)
            for job in jobs.values()
        )
        planning = world.scheduler.plan_growth(GrowthRequest(wishes=wishes), world.now)
        resized = [each for each in world.play(background=planning).allowances if each.cause]
        if not resized:
            break
        changes = []
        for each in resized:
            old = world.state.workloads[each.workload]
            stored = old.annotations | {names.HOLD: each.hold.annotation()}
            jobs[old.name] = job = replace(old, replicas=each.size, annotations=stored)
            changes += [job, pods_of(job, [""] * each.size)[old.replicas :]]
        assert sum(job.replicas for job in jobs.values()) <= room, "they ask for more than there is"
        world.play(changes)
    assert world.count("e") == room and {job.replicas for job in jobs.values()} == {10}
    return world


def distinct_gangs(tenths):
    """20,000 distinct gangs"""
    count = 500 * tenths
    world = Timed(nodes(count), [pod(f"r{i}", gpus=8, node=f"n{i}") for i in range(count)])
    world.play([gang(f"w{i}", 2, gpus=8, memory=1 + i / 1024) for i in range(4 * count)])
    assert world.view.count_waiting() == 4 * count
    return world


def preemptions(tenths):
    """50 preempting gangs"""
    count, like = 500 * tenths, {"gpus": 2, "cpus": 4}
    low = [gang(f"low{i}", 4, on=[f"n{i}"] * 4, age=i, **like) for i in range(count)]
    world = Timed(nodes(count), low)
    world.play([gang(f"high{i}", 4, gpus=8, cpus=8, priority=9) for i in range(5 * tenths)])
    assert len(world.evictions) == 16 * 5 * tenths
    world.timed(world.end_victims).play()
    assert world.count("high") == 4 * 5 * tenths
    return world


def taints(tenths):
    """200 tolerations"""
    taint = [{"taints": (Taint(key=f"t{i}", effect="NoSchedule"),)} for i in range(500 * tenths)]
    world = Timed(nodes(len(taint), taint.__getitem__))
    tolerations = [(Toleration(key=f"t{i}", operator="Exists"),) for i in range(20 * tenths)]
    world.play([pod(f"p{i}", shape={"tolerations": each}) for i, each in enumerate(tolerations)])
    assert world.count("p") == len(tolerations)
    return world


LOADS = {f.__name__: f for f in (many_queues, elastic_jobs, distinct_gangs, preemptions, taints)}


def time_events(world):
    """The slowest of ten times that each event costs beside the waiting gangs, reports aside."""

    def cost(change, *records):
        before = world.spent
        world.timed(change, *records)
        world.play(bystanders=False, reports=False)
        return world.spent - before

    daemons = [pod(f"d{i}", 0, 1, node=f"n{i}", mirror=True) for i in range(10)]
    world.play(daemons, bystanders=False)
    labelled = [replace(n, labels=n.labels | {"new": "1"}) for n in nodes(10)[:10]]
    return {
        "A pod's end": max(cost(world.drop, world.pod(f"r{i}")) for i in range(10)),
        "A daemon pod's end": max(cost(world.drop, each) for each in daemons),
        "A node's new label": max(cost(world.put, each) for each in labelled),
    }


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(LOADS), multiple=True, default=list(LOADS))
def main(only):
    gc.set_threshold(*GC_THRESHOLDS)
    for load in map(LOADS.get, only):
        small = median(load(1).spent for _ in range(3))
        world = load(10)
        report.console.print(f"{load.__doc__}: {world.spent:.2f} s", style="bold")
        report.show_target("Longest call, ms", world.longest * 1000, most=100)
        report.show_target(f"Slowest of {len(world.waits)} bystanders, s", max(world.waits), most=1)
        report.show_target(
            "Over a tenth of the work and of the nodes", world.spent / small, most=12
        )
        if load is elastic_jobs:
            report.show_target("Until settled, s", world.spent, most=5)
        for event, seconds in time_events(world).items() if load is distinct_gangs else ():
            report.show_target(f"{event}, ms", seconds * 1000, most=50)
        del world


if __name__ == "__main__":
    main()
