"""Gangs whose `minResources` are for pods that do not exist yet, as Spark's are."""

from shared.model.amounts import CPU, GPU
from tests.support.builders import node, pod
from tests.support.scheduling import START, World, gang


def spark(name, executors, **fields):
    group = {"min_resources": {GPU: executors, CPU: 1000}}
    return gang(name, 1, gpus=0, cpus=1, group=group, role="driver", **fields)


def test_a_drivers_room_is_kept_for_its_executors_for_a_while():
    world = World(node("n"), spark("app", 6)).run().put([pod(f"p{i}") for i in range(8)]).run()
    assert world.count("p") == 2 and "default/app" in world.reason("p7").message
    world.put([pod(f"app-e{i}", group="app") for i in range(4)]).run()
    assert (world.count("app"), world.count("p")) == (5, 2)
    assert world.wait(121).count("p") == 4


def test_small_jobs_do_not_starve_a_driver():
    world = World(node("n"), [pod(f"p{i}", node="n") for i in range(8)], spark("app", 6, age=9))
    for i in range(6):
        world.run().end(f"p{i}").put(pod(f"next{i}", created=START))
    assert (world.run().count("app"), world.count("next")) == (1, 0)


def test_what_is_evicted_for_a_drivers_executors_does_not_come_back_into_their_room():
    world = World(
        node("n"), [pod(f"p{i}", node="n") for i in range(8)], spark("app", 6, priority=1)
    )
    for victim in list(world.run().evictions):
        world.end(victim).put(pod(f"new-{victim}")).run()
    assert (len(world.evictions), world.count("app"), world.count("new")) == (6, 1, 0)


def test_of_two_drivers_only_the_one_whose_executors_will_fit_starts():
    world = World(node("n"), spark("a", 6, age=9), spark("b", 6)).run()
    assert (set(world.nodes()), world.reason("b").code) == ({"a-0"}, "NotEnoughResources")
    assert world.end("a").run().count("b") == 1


def test_absurd_min_resources_stop_only_their_gang():
    world = World(node("n"), spark("app", 10**30), pod("p")).run()
    assert (set(world.nodes()), world.reason("app").code) == ({"p"}, "NotEnoughResources")
