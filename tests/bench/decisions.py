"""The allocator's core alone, on 5,000 nodes: its rate, victims, a long line, and scaling.

Times are CPU times of this process. They include entering the new pods and the binds' outcomes.
"""

import gc
import time
import tracemalloc
from random import Random
from statistics import median

import click

from services.allocator.core.actions import Bind, Preempt
from shared.messages.plan import BindOutcome, Verdict
from shared.model.group import TopologyRequest
from shared.model.toleration import Toleration
from shared.runtime.process import GC_THRESHOLDS
from tests.bench.rig import report
from tests.support.builders import node, pod
from tests.support.scheduling import World, flat, gang, kind_of, queue

QUEUES = [queue(f"team-{number}", weight=1 + number % 3) for number in range(8)]
TOLERATIONS = (Toleration(key="nvidia.com/gpu", operator="Exists"),)
PODS_A_NODE = 30
REPEATS = 5


def cluster(size, *records):
    """Racks of 16 nodes, spines of 8 racks and cores of 16 spines."""
    nodes = [
        node(
            f"node-{index}",
            cpus=96,
            memory=1024,
            labels={
                "rack": str(index // 16),
                "spine": str(index // 128),
                "core": str(index // 2048),
            },
        )
        for index in range(size)
    ]
    world = World(nodes, QUEUES, *records, topology={"levels": ["core", "spine", "rack"]})
    world.decide(world.now)
    while not world.scheduler.warm_up():
        pass
    world.view.cluster.free_total()
    return world


def mixed_gangs(gpus_in_all):
    """Of 1 to 64 pods, in many shapes. A third have a hard limit, and a third a soft one."""
    random, gangs = Random(1), []
    while gpus_in_all > 0:
        size = random.choice([1, 1, 2, 4, 8, 8, 16, 32, 64])
        gpus = random.choice([1, 1, 2, 4, 8])
        limit = TopologyRequest(hard=random.random() < 0.5, highest_tier=1 + (size * gpus > 64))
        group = {
            "queue": random.choice(QUEUES).name,
            "topology": random.choice([None, limit, limit]),
        }
        name = f"gang-{len(gangs)}"
        sizes = {"gpus": gpus, "cpus": random.randint(1, 8), "memory": random.randint(8, 64)}
        members = gang(name, size, group=group, shape={"tolerations": TOLERATIONS}, **sizes)
        if size > 2 and random.random() < 0.2:
            members[1] = pod(f"{name}-launcher", gpus=0, cpus=1, group=name, role="launcher")
        gangs.append(members)
        gpus_in_all -= size * gpus
    return gangs


def timed(world, records):
    """Seconds from the records' arrival to the end of the pass, and the pass's actions."""
    changes = [(kind_of(record), record) for record in flat(records)]
    for kind, record in changes:
        world.state.table(kind)[record.key] = record
    began = time.process_time()
    for kind, record in changes:
        world.scheduler.apply(kind, None, record)
    actions = world.decide(world.now)
    for action in actions:
        if isinstance(action, Bind):
            outcome = BindOutcome(id=action.plan.id, verdict=Verdict.BOUND)
            world.scheduler.handle(outcome, world.now, world.now)
    return time.process_time() - began, actions


def pods_bound(actions):
    return sum(len(each.plan.bindings) for each in actions if isinstance(each, Bind))


def fill(size):
    """Seconds to fill nine tenths of an empty cluster, and the pods that this took."""
    world, gangs = cluster(size), mixed_gangs(size * 8 * 0.9)
    seconds, actions = timed(world, gangs)
    return seconds, pods_bound(actions)


def full_cluster(size):
    """Every GPU runs gangs of low priority, beside other schedulers' small pods."""
    random, records = Random(2), []
    for index in range(size):
        host = f"node-{index}"
        gpus = random.choice([1, 1, 2, 8])
        for part in range(2 if gpus == 1 else 1):
            count = 4 if gpus == 1 else 8 // gpus
            on, age = [host] * count, random.randrange(86400)
            fields = {"gpus": gpus, "cpus": 4, "priority": random.randrange(3)}
            records += gang(f"low-{index}-{part}", count, on=on, age=age, **fields)
        others = {"gpus": 0, "cpus": 0.5, "node": host, "scheduler": "default-scheduler"}
        records += [pod(f"other-{index}-{n}", **others) for n in range(PODS_A_NODE - 5)]
    return cluster(size, records)


def choose_victims(size, members):
    world, times = full_cluster(size), []
    for number in range(REPEATS):
        seconds, actions = timed(world, gang(f"high-{number}", members, gpus=8, priority=10))
        [clear] = [each for each in actions if isinstance(each, Preempt)]
        assert sum(slot.count for slot in clear.hold.slots) == members
        times.append(seconds)
        world.drop([world.pod(each.pod.name) for each in clear.evictions.evictions])
        assert pods_bound(timed(world, [])[1]) == members
    return median(times), len(world.state.pods)


def place_large_gang(size, members):
    world, times = cluster(size), []
    for number in range(3):
        limit = {"topology": TopologyRequest(highest_tier=3)}
        seconds, actions = timed(world, gang(f"large-{number}", members, group=limit, cpus=8))
        assert pods_bound(actions) == members
        times.append(seconds)
    return median(times)


def start_beside(size, waiting):
    """The waiting gangs all differ, and want whole nodes, of which none is free."""
    blockers = [pod(f"blocker-{index}", node=f"node-{index}") for index in range(size)]
    line = [gang(f"waits-{n}", 2, gpus=8, memory=1 + n / 1024, age=9) for n in range(waiting)]
    world, times = cluster(size, blockers), []
    first_look, _ = timed(world, line)
    assert world.view.count_waiting() == waiting
    for number in range(100):
        seconds, actions = timed(world, gang(f"new-{number}", 8))
        assert pods_bound(actions) == 8
        times.append(seconds)
    return median(times), first_look


def mebibytes(build):
    tracemalloc.start()
    kept = build()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()
    del kept
    return size


@click.command(help=__doc__)
@report.count_option("--nodes", 5000, least=500)
def main(nodes):
    gc.set_threshold(*GC_THRESHOLDS)
    say, tenth = report.console.print, nodes // 10
    seconds, pods = sorted(fill(nodes) for _ in range(3))[1]
    report.show_target(f"Pods/s, {pods:,} in mixed gangs", pods / seconds, least=25_000)
    large = place_large_gang(nodes, 1024)
    report.show_target("One gang of 1,024 with a hard limit, ms", large * 1000, most=25)
    victims, running = choose_victims(nodes, min(256, nodes // 10))
    report.show_target(f"Victims among {running:,} pods, ms", victims * 1000, most=250)
    (alone, _), (beside, first_look) = start_beside(nodes, 0), start_beside(nodes, 2 * nodes)
    say(f"A new gang: {alone * 1000:.2f} ms alone, {beside * 1000:.2f} ms beside a long line")
    report.show_target(f"{2 * nodes:,} waiting / none waiting", beside / alone, most=2)

    small_seconds, small_pods = sorted(fill(tenth) for _ in range(3))[1]
    ratios = {
        "filling the cluster": seconds / small_seconds * small_pods * 10 / pods,
        "choosing victims": victims / choose_victims(tenth, min(256, nodes // 10) // 10)[0],
        "lining gangs up": first_look / start_beside(nodes, nodes // 5)[1],
        "memory": mebibytes(lambda: full_cluster(nodes)) / mebibytes(lambda: full_cluster(tenth)),
    }
    for what, ratio in ratios.items():
        say(f"Ten times the size, {what}: {ratio:.1f} times (target: about 10 or less)")


if __name__ == "__main__":
    main()
