"""The reservation of the first gang in line, and what may run in it meanwhile."""

import pytest

from shared.model import names
from tests.support.builders import node, pod
from tests.support.scheduling import START, World, gang


def timed(name, run_time, **fields):
    return pod(name, annotations={names.RUN_TIME: run_time}, **{"created": START, **fields})


def with_big_gang(**settings):
    """Half of the node is idle, and the other half is due in ten minutes."""
    running = timed("running", "10m", gpus=4, node="n", bound_at=START)
    return World(node("n"), running, gang("big", 8, age=3600), **settings).run()


def test_a_stream_of_small_jobs_does_not_starve_a_large_gang():
    nodes = [node(f"n{i}") for i in range(4)]
    ends = {f"small{i}": START + 18 * (i + 1) for i in range(32)}
    small = [timed(n, "10m", node=f"n{i % 4}", bound_at=ends[n] - 600) for i, n in enumerate(ends)]
    world = World(nodes, small, gang("big", 4, gpus=8)).run()
    for name, end in ends.items():
        world.wait(end - world.now).drop(world.pod(name))
        world.put(timed(f"next-{name}", "10m", created=world.now)).run()
    assert (world.count("big"), world.count("next")) == (4, 0) and world.now <= START + 600


def test_only_what_ends_in_time_runs_in_reserved_room():
    world = with_big_gang()
    world.put(
        pod("silent", created=START),
        timed("long", "11m"),
        timed("short", "9m"),
        pod("cut", deadline=60.0, created=START),
    )
    assert set(world.run().nodes()) == {"running", "short", "cut"}
    assert "reserved for default/big" in world.reason("long").message
    assert "being reserved for it" in world.reason("big").message
    assert world.reserved_nodes == {"n": "default/big"}
    assert world.end("running", "short", "cut").run().count("big") == 8
    assert "default/big" not in world.reserved_nodes.values()


def test_without_run_times_room_is_reserved_and_nothing_backfills():
    world = World(node("n"), pod("running", node="n"), gang("big", 8, age=9), timed("short", "1s"))
    assert set(world.run().nodes()) == {"running"}


def test_a_reservation_covers_amounts_and_not_whole_nodes():
    world = World(node("n"), pod("running", gpus=4, node="n"), pod("big", gpus=6, created=1))
    assert world.run().put(pod("cpu-only", gpus=0, cpus=1)).run().count("cpu-only") == 1


@pytest.mark.parametrize("restart", [False, True])
def test_a_backfilled_gang_that_overruns_its_word_is_evicted_for_the_reservation(restart):
    world = with_big_gang().put(timed("liar", "5m")).wait(200).end("running")
    world = world.restart() if restart else world
    assert world.wait(99).evictions == {}
    assert "overrun" in world.wait(2).evictions["liar"].message
    assert world.end_victims().run().count("big") == 8


def test_an_overrun_costs_nothing_while_evicting_it_would_not_start_the_gang():
    assert with_big_gang().put(timed("liar", "5m")).wait(3600).evictions == {}


def test_a_higher_priority_takes_reserved_room():
    assert with_big_gang().put(pod("high", priority=1)).run().count("high") == 1


def test_a_reservation_ends_with_its_gang():
    world = with_big_gang().put(pod("small")).run().end("big").run()
    assert world.count("small") == 1 and world.reserved_nodes == {}


def test_short_gangs_go_early_until_a_long_one_has_waited():
    def first(waited):
        pods = [timed("long", "10h", created=START - waited), timed("short", "10m")]
        return list(World(node("n", gpus=1), pods).run().nodes())

    assert (first(3600), first(6 * 3600)) == (["short"], ["long"])


@pytest.mark.parametrize(("policy", "started"), [("greedy", 2), ("first-come", 0)])
def test_the_other_policies_reserve_nothing(policy, started):
    world = (
        with_big_gang(sharing={"policy": policy})
        .put(pod("small", created=START), timed("short", "1m"))
        .run()
    )
    assert world.count("s") == started and world.reserved_nodes == {}


def test_under_first_come_the_line_moves_up_when_its_head_is_deleted():
    world = World(node("n"), pod("running", node="n"), sharing={"policy": "first-come"})
    assert world.put(gang("big", 8, age=9), pod("small", created=START)).run().count("small") == 0
    assert world.end("big").run().count("small") == 1


def test_a_broken_gang_reserves_no_room_that_its_own_members_fill():
    others = [
        pod(f"other{i}", node="b", gpus=4, annotations={names.RUN_TIME: "9h"}, bound_at=START)
        for i in range(2)
    ]
    broken = gang("g", 2, on="a", gpus=8, annotations={names.RUN_TIME: "1h"})
    assert set(World(node("a"), node("b"), others, broken).run().reserved_nodes) == {"b"}


def test_a_broken_gang_that_can_never_be_whole_reserves_nothing():
    world = World(node("a"), node("b", gpus=4), gang("g", 2, on="a", gpus=8)).run()
    assert world.reserved_nodes == {} and world.reason("g").more_nodes_help
