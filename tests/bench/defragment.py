"""Defragmenting: its moves beside an exhaustive search's, its speed, and its effect on binds."""

import random
import time
from collections import Counter
from contextlib import ExitStack

import click
import psutil
from rich.table import Table

from services.sandbox.control_plane import ControlPlane
from services.sandbox.muster import Muster
from services.sandbox.servers import NatsServer
from services.sandbox.waiting import wait_for
from shared.model.amounts import GPU
from shared.model.group import TopologyRequest
from shared.resources import all_crds
from tests.bench.rig import report
from tests.descheduler.world import MOVABLE, NOW, World, movable, replicas
from tests.support import objects
from tests.support.builders import node, pod, pod_group
from tests.support.cluster import Kube
from tests.support.waits import wait_reason

NODE_GPUS = 8
DEEPEST = 6
BINDS_TIMED = 20


def small_cluster(seed):
    """A gang that does not fit four to seven nodes, though they have enough free GPUs in all."""
    rng = random.Random(seed)
    while True:
        records, free = [], []
        for number in range(rng.randint(4, 7)):
            records.append(node(name := f"n{number}"))
            room, leave = NODE_GPUS, rng.choice((0, 1, 1, 2, 2, 3, 4))
            while room > leave:
                gpus = rng.choice([size for size in (1, 2, 2, 3, 4, 5) if size <= room])
                make = movable if rng.random() < 0.85 else replicas
                started = NOW - rng.randint(1, 10_000)
                records += make(f"{name}-{room}", [name], gpus=gpus, bound_at=started)
                room -= gpus
            free.append(room)
        gpus, size = rng.choice((2, 4, 4, 6, 8, 8)), rng.choice((1, 1, 2, 2, 3))
        if sum(room // gpus for room in free) < size <= sum(free) // gpus:
            gang = [pod(f"big-{n}", gpus, group="big") for n in range(size)]
            return World(*records, pod_group("big", size), *gang)


def fewest_moves(world):
    """By breadth-first search of every order of moves, each into room that is free by then."""
    waiting = [each for each in world.state.pods.values() if not each.node]
    gpus = waiting[0].shape.requests[GPU]

    def layout(name):
        pods = [each for each in world.state.pods.values() if each.node == name]
        sizes = sorted(each.shape.requests[GPU] for each in pods if each.annotations)
        return NODE_GPUS - sum(each.shape.requests[GPU] for each in pods), tuple(sizes)

    level = seen = {tuple(sorted(map(layout, world.state.nodes)))}
    for moves in range(1, DEEPEST + 1):
        level = {after for nodes in level for after in _after_one_move(nodes)} - seen
        if any(sum(free // gpus for free, _ in nodes) >= len(waiting) for nodes in level):
            return moves
        seen = seen | level
    return None


def _after_one_move(nodes):
    for source, (free, sizes) in enumerate(nodes):
        for place, size in enumerate(sizes):
            for target, (room, others) in enumerate(nodes):
                if target != source and room >= size:
                    after = list(nodes)
                    after[source] = free + size, sizes[:place] + sizes[place + 1 :]
                    after[target] = room - size, others  # A pod moves once.
                    yield tuple(sorted(after))


def compare(seeds):
    outcomes = Counter()
    for seed in seeds:
        world = small_cluster(seed)
        planned, fewest = len(world.propose().moves), fewest_moves(world)
        if fewest is None:
            outcomes[f"no plan of at most {DEEPEST} moves exists"] += 1
        elif not planned:
            outcomes["a plan exists, and none was found"] += 1
        else:
            outcomes[f"{planned - fewest} more moves than the fewest"] += 1
    return outcomes


def large_cluster(nodes, gang_size, in_one_rack):
    """Each node has one to three GPUs free, and each small job an owner of its own."""
    rng, records = random.Random(0), []
    for number in range(nodes):
        records.append(node(name := f"n{number}", labels={"rack": f"r{number // 32}"}))
        room, leave = NODE_GPUS, rng.randint(1, 3)
        while room > leave:
            gpus = rng.choice([size for size in (1, 1, 1, 2, 4) if size <= room - leave])
            started = NOW - rng.randint(1, 100_000)
            records += movable(f"{name}-{room}", [name], gpus, cpus=gpus * 4, bound_at=started)
            room -= gpus
    topology = TopologyRequest(highest_tier=1) if in_one_rack else None
    gang = [pod(f"big-{n}", NODE_GPUS, cpus=32, group="big") for n in range(gang_size)]
    group = pod_group("big", gang_size, topology=topology)
    return World(*records, group, *gang, settings={"topology": {"levels": ["rack"]}})


def show_quality(clusters):
    table = Table("Beside exhaustive search", "Clusters")
    for outcome, count in sorted(compare(range(clusters)).items()):
        table.add_row(outcome, str(count))
    report.console.print(table)


def show_speed(nodes):
    table = Table("Gang", "Nodes", "Pods", "Moves", "First plan, CPU s", "Later plans, CPU s")
    slowest = 0
    for size, in_one_rack in ((1, False), (8, True), (32, False)):
        world, times = large_cluster(nodes, size, in_one_rack), []
        request = world.request()
        for _ in range(2):  # The first also builds the descheduler's indexes.
            started = time.process_time()
            proposal = world.planner.propose(request, NOW)
            times.append(time.process_time() - started)
        gang = f"{size} x 8 GPUs" + (", one rack" if in_one_rack else "")
        counts = nodes, len(world.state.pods), len(proposal.moves)
        table.add_row(gang, *map(str, counts), *(f"{each:.2f}" for each in times))
        slowest = max(slowest, *times)
    report.console.print(table)
    report.show_target(f"The slowest plan at {nodes:,} nodes, in seconds", slowest, most=1)


def fragment(kube, pool):
    """Two half-full nodes of a pool of their own. Returns a pod that needs one of them whole."""
    labels, small = {"pool": pool}, f"small-{pool}"
    like = objects.pod(small, 4, annotations=MOVABLE, nodeSelector=labels)
    kube.add(objects.node(f"{pool}-0", labels=labels))
    kube.add(objects.workload("ReplicaSet", small, 1, like))
    kube.wait_bound(1, f"app={small}")
    kube.add(objects.node(f"{pool}-1", labels=labels))
    kube.add(objects.pod(f"fixed-{pool}", 4, nodeName=f"{pool}-1"))
    return objects.pod(f"large-{pool}", NODE_GPUS, nodeSelector=labels)


def milliseconds_to(kube, manifest, reached):
    """From the pod's creation."""
    started = time.monotonic()
    kube.add(manifest)
    while not reached(manifest["metadata"]["name"]):
        if time.monotonic() > started + 60:
            raise TimeoutError(manifest["metadata"]["name"])
        time.sleep(0.005)
    return (time.monotonic() - started) * 1000


def show_reactions(kube, descheduler, rounds):
    def bound(name):
        return "nodeName" in kube.get("pods", name)["spec"]

    def time_binds(prefix):
        pods = (objects.pod(f"{prefix}-{number}", 0) for number in range(BINDS_TIMED))
        return [milliseconds_to(kube, each, bound) for each in pods]

    starts = [milliseconds_to(kube, fragment(kube, f"p{n}"), bound) for n in range(rounds)]
    title = "A large pod that needs a move"
    report.show_figures(title, "ms, creation to bind", {"muster": starts})
    report.show_target("The slowest, in seconds", max(starts) / 1000, most=10)

    # A frozen descheduler stands for a plan that takes for ever.
    binds, large = {"no plan is awaited": time_binds("before")}, fragment(kube, "late")
    (process := psutil.Process(descheduler.pid)).suspend()
    kube.add(large)
    wait_reason(kube, "large-late")
    binds["a plan is awaited"] = time_binds("meanwhile")
    assert not bound("large-late")
    process.resume()
    wait_for(lambda: bound("large-late"), "the plan to be carried out")
    report.show_figures("Other pods", "ms, creation to bind", binds)
    report.show_ratio(binds, "a plan is awaited", "no plan is awaited", most=1.5)


@click.command(help=__doc__)
@report.count_option("--clusters", 500)
@report.count_option("--nodes", 5000, least=64)
@report.count_option("--rounds", 5)
def main(clusters, nodes, rounds):
    show_quality(clusters)
    show_speed(nodes)
    with ControlPlane(all_crds()) as plane, ExitStack() as stack:
        nats = NatsServer(plane.directory)
        others, descheduler = (
            Muster(plane.kubeconfig, plane.directory, names, nats=nats.url)
            for names in (["watcher", "allocator", "binder", "topology"], ["descheduler"])
        )
        for server in (nats, others, descheduler):
            stack.callback(server.kill)
            server.start()
        show_reactions(Kube(plane.kubeconfig), descheduler, rounds)


if __name__ == "__main__":
    main()
