"""Defragmenting: its moves beside those of an exhaustive search, and its speed at 5,000 nodes."""

import random
import time
from collections import Counter

import click
from rich.console import Console
from rich.table import Table

from shared.model.amounts import GPU
from shared.model.group import TopologyRequest
from tests.descheduler.world import NOW, World, movable, replicas
from tests.support.builders import node, pod, pod_group

NODE_GPUS = 8
DEEPEST = 6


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


def _timed(world, request):
    started = time.process_time()
    proposal = world.planner.propose(request, NOW)
    return proposal, f"{time.process_time() - started:.2f}"


@click.command()
@click.option("--clusters", default=500, show_default=True, help="Small ones, for the comparison.")
@click.option("--nodes", default=5000, show_default=True, help="In the large cluster.")
def main(clusters, nodes):
    quality = Table("Beside exhaustive search", "Clusters")
    for outcome, count in sorted(compare(range(clusters)).items()):
        quality.add_row(outcome, str(count))
    Console().print(quality)

    speed = Table("Gang", "Nodes", "Pods", "Moves", "First plan, CPU s", "Later plans, CPU s")
    for size, in_one_rack in ((1, False), (8, True), (32, False)):
        world = large_cluster(nodes, size, in_one_rack)
        request = world.request()
        (proposal, first), (_, later) = _timed(world, request), _timed(world, request)
        gang = f"{size} x 8 GPUs" + (", one rack" if in_one_rack else "")
        counts = nodes, len(world.state.pods), len(proposal.moves)
        speed.add_row(gang, *map(str, counts), first, later)
    Console().print(speed)


if __name__ == "__main__":
    main()
