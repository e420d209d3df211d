"""Bookings keep their nodes for one queue, or for nobody, and idle them as little as they can."""

import random

import pytest
from msgspec.structs import replace

from services.allocator.core.actions import NOT_NEEDED, Release
from shared.manifests import read_object
from shared.messages.plan import EvictionOutcome
from shared.messages.room import DestinationRequest
from shared.model import names
from shared.model.booking import BookingStatus
from shared.model.group import TopologyRequest
from shared.model.selectors import Selector
from tests.console.asking import ask_status, ask_try, explain, in_racks
from tests.support import objects
from tests.support.builders import node, pod, workload
from tests.support.scheduling import START, World, booking, gang, in_queue, lasting, queue
from tests.support.seeds import seeds

HOUR = 3600
RACK_A = Selector.of({"rack": "a"})


def whole(name, size=1, **fields):
    return gang(name, size, gpus=8, **fields)


def status(world, name):
    return world.state.bookings[name].status


def used(world, prefix):
    return set(world.nodes(prefix).values())


def test_before_maintenance_only_what_ends_in_time_starts_on_its_nodes():
    world = in_racks(booking("repair", HOUR / 2, selector=RACK_A))
    world.put(whole("long", 2, **lasting("2h"))).run()
    world.put(whole("late", **lasting("31m")), whole("unsaid"), whole("short", **lasting("29m")))
    world.run()

    assert used(world, "long") == {"b0", "b1"} and used(world, "short") < {"a0", "a1"}
    assert world.count("late") == world.count("unsaid") == 0
    assert "set aside by booking repair" in world.reason("late").message
    assert status(world, "repair").reason == "NodesSetAside"

    world.wait(29 * 60).end("short").put(whole("tiny", **lasting("1s"))).wait(60).end("tiny")
    world.put(whole("during", **lasting("1s"))).wait(HOUR - 1)
    assert world.count() == 2 and status(world, "repair").phase == "Active"
    assert world.wait(1).count() == 4
    assert (status(world, "repair").phase, world.evictions.keys()) == ("Ended", {"tiny-0"})


def test_undeclared_work_runs_until_the_lead_time_and_is_requeued_whole_at_the_start():
    world = in_racks(booking("repair", 2 * HOUR, selector=RACK_A))
    world.put(whole("early", 3, annotations={names.PREEMPTABLE: "false"})).run()
    assert world.count("early") == 3 and "a0" in used(world, "early")
    shown = status(world, "repair")
    assert (shown.can_be_met, shown.in_the_way) == (True, ("default/early",))

    assert not world.wait(2 * HOUR - 1).evictions
    assert len(world.wait(1).evictions) == 3
    assert "booking repair" in world.evictions["early-0"].message
    assert status(world.end_victims().run(), "repair").in_the_way == ()


def test_only_the_surplus_on_booked_nodes_goes():
    on = ["b0", "b1", "a0"]
    world = in_racks(whole("job", 3, minimum=2, on=on), booking("now", 0, selector=RACK_A))
    assert world.evictions.keys() == {"job-2"}


def test_a_gang_that_overruns_comes_into_the_way():
    world = World(node("n"), booking("repair", HOUR), whole("job", **lasting("10m"))).run()
    assert status(world, "repair").in_the_way == ()
    assert status(world.wait(601), "repair").in_the_way == ("default/job",)


def test_a_gang_that_waits_past_its_last_chance_does_not_hide_a_shorter_one():
    world = World(node("n"), booking("repair", HOUR), sharing={"policy": "greedy"})
    world.put(whole("first", on=["n"], **lasting("45m")))
    world.put(whole("longer", age=9, **lasting("30m")), whole("shorter", **lasting("5m")))

    assert set(world.wait(40 * 60).end("first").run().nodes()) == {"shorter-0"}
    reason = world.reason("longer")
    assert reason.code == "Booked" and "booking repair" in reason.message
    assert not reason.more_nodes_help


@pytest.mark.parametrize("policy", ["backfill", "first-come", "greedy"])
def test_a_queue_and_its_children_have_their_nodes_and_use_them_first(policy):
    queues = [queue("lab"), queue("team", parent="lab"), queue("other")]
    theirs = booking("paper", 0, selector=Selector.of({"rack": "b"}), queue="lab")
    world = in_racks(queues, theirs, sharing={"policy": policy})
    world.put(whole("ours", **in_queue("team"))).run()
    assert used(world, "ours") < {"b0", "b1"}

    world.put([whole(f"theirs{n}", priority=9, **in_queue("other")) for n in range(3)]).run()
    world.put(whole("more", **in_queue("team"))).run()
    assert used(world, "theirs") == {"a0", "a1"} and world.count("more") == 1
    assert not world.evictions and world.reserved_nodes["b0"] == "booking paper"


def test_nobody_is_preempted_or_moved_for_room_on_booked_nodes():
    low = whole("low", on=["n"], **lasting("10m"))
    world = World(node("n"), node("m"), booking("b", 1800), low, whole("high", 2, priority=9))
    assert not world.run().evictions

    request = DestinationRequest(id="move", pods=(world.pod("low-0").ref,), seconds=60)
    assert world.scheduler.grant(request, world.now).holds
    world.scheduler.view.calendar.now = START + 1300
    assert "booking b" in world.scheduler.grant(replace(request, id="late"), world.now).reason


def test_an_inferred_gang_is_not_divided_because_of_a_booking():
    manifest = objects.job("train", 3, objects.pod("train", 8), indexed=True)
    reply = ask_try(in_racks(booking("repair", 60, selector=RACK_A)), manifest)
    (result,) = reply.prospects
    assert (result.gang.minimum, result.gang.reason) == (3, "Booked")
    assert result.gang.estimate.start == START + 60 + HOUR


def test_it_chooses_the_nodes_with_least_in_the_way_and_keeps_them_across_a_restart():
    busy = whole("busy", on=["a0"]), whole("brief", on=["b0"], **lasting("5m"))
    wanted = booking("paper", 3 * HOUR, count=2, topology=TopologyRequest(highest_tier=1))
    world = in_racks(*busy, queue("lab"), replace(wanted, queue="lab"))
    assert status(world, "paper").nodes == ("b0", "b1")

    world.end("busy", "brief").put(whole("new", 2, on=["b0", "b1"]))
    assert status(world.restart().run(), "paper").nodes == ("b0", "b1")
    world.put(replace(world.state.bookings["paper"], status=BookingStatus()))
    assert status(world.restart().run(), "paper").nodes == ("a0", "a1")


@pytest.mark.parametrize(("owner", "replaced"), [("default", True), ("", False)])
def test_a_failed_node_is_replaced_unless_it_is_under_maintenance(owner, replaced):
    world = World(node("a"), node("b"), booking("b", 0, count=1, queue=owner)).run()
    assert status(world, "b").nodes == ("a",)
    assert status(world.put(node("a", ready=False)).run(), "b").nodes == ("ab"[replaced],)
    assert status(world.put(node("b", ready=False)).run(), "b").can_be_met != replaced


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({"start": "tomorrow"}, "InvalidBooking", "'tomorrow' is not a time"),
        ({"start": "2030-02-30T00:00:00Z"}, "InvalidBooking", "is not a time"),
        ({"duration": "2d"}, "InvalidBooking", "duration: '2d' is not a duration"),
        ({"duration": "0s"}, "InvalidBooking", "above zero"),
        ({"duration": "9" * 40 + "h"}, "InvalidBooking", "at most a year"),
        ({"leadTime": "-1h"}, "InvalidBooking", "leadTime"),
        ({"nodeSelector": None}, "InvalidBooking", "nodeSelector is missing"),
        ({"nodeSelector": {"rack": 1}}, "InvalidBooking", "nodeSelector"),
        ({"nodeSelector": {"rack": {"a": "b"}}}, "InvalidBooking", "must be a string"),
        ({"nodeSelector": {"rack": "z"}}, "NotEnoughNodes", "no node matches"),
        ({"nodes": 5}, "NotEnoughNodes", "it needs 5 nodes, and 4"),
        ({"nodes": 3, "networkTopology": {"highestTierAllowed": 1}}, "NotEnoughNodes", "domain"),
        ({"queue": "nowhere"}, "UnknownQueue", "nowhere"),
    ],
)
def test_a_bad_booking_says_why_and_affects_nothing(spec, reason, words):
    manifest = objects.booking("bad", 0, nodeSelector={})
    manifest["spec"] |= {"start": "1970-01-12T13:46:00Z"} | spec
    world = in_racks(whole("old", 2, on=["a0", "b0"]), read_object(manifest)[1], whole("new", 2))

    shown = status(world, "bad")
    assert (shown.phase, shown.can_be_met, shown.reason) == ("Rejected", False, reason)
    assert words in shown.message and not shown.nodes
    assert world.count() == 4


def test_a_gang_that_names_an_unknown_queue_does_not_make_its_booking_valid():
    world = in_racks(whole("lost", **in_queue("nowhere"))).run()

    world.put(booking("bad", 0, queue="nowhere"), whole("new", 2)).run()

    assert (status(world, "bad").reason, world.count("new")) == ("UnknownQueue", 2)


def test_a_selector_may_have_expressions():
    terms = [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["a1", "b0"]}]
    manifest = objects.booking("b", 0, nodeSelector={"matchExpressions": terms})
    assert status(in_racks(read_object(manifest)[1]), "b").nodes == ("a1", "b0")


def test_an_overlap_rejects_whichever_came_or_was_edited_last():
    old = booking("old", 0, selector=RACK_A, created=1)
    world = in_racks(old, booking("next", HOUR, created=2), booking("some", 0, count=2, created=3))
    assert status(world, "some").nodes == ("b0", "b1") and status(world, "next").can_be_met

    world.put(replace(world.state.bookings["old"], end=old.end + 1, generation=2)).run()
    for each in (world, world.restart().run()):
        assert status(each, "old").reason == "Overlaps"
        assert "booking next" in status(each, "old").message
        assert len(status(each, "next").nodes) == 4
    assert used(world.put(whole("job", 2, **lasting("1m"))).run(), "job") == {"a0", "a1"}
    assert status(world.drop(world.state.bookings["next"]).run(), "old").nodes == ("a0", "a1")


def test_what_cannot_be_removed_is_named_and_a_refused_eviction_is_repeated():
    agent = pod("agent", node="n", owner=workload("agent", "DaemonSet").ref)
    theirs = pod("theirs", node="n", scheduler="default-scheduler")
    world = World(node("n"), agent, theirs, pod("ours", node="n"), booking("b", 60)).run()
    assert status(world, "b").reason == "OtherSchedulersPods"
    assert status(world, "b").in_the_way == ("default/ours", "default/theirs")

    world.evict = lambda plan: EvictionOutcome(id=plan.id, reason="the budget web forbids it")
    shown = status(world.end("theirs").wait(100), "b")
    assert not shown.can_be_met and "budget web" in shown.message
    del world.evict
    assert world.wait(30).evictions.keys() == {"ours"}
    assert status(world.end_victims().run(), "b").can_be_met


def test_shadow_mode_evicts_nothing():
    assert not World(node("n"), pod("p", node="n"), booking("b", 0), shadow=True).run().evictions


def test_why_status_and_estimates_know_of_it():
    world = World(node("n"), node("m"), whole("old", on=["n"]), booking("repair", 1800))
    world.put(whole("job", **lasting("2h"))).run()

    waiting = explain(world, "job")
    assert "booking repair" in waiting.summary and waiting.fits_empty_cluster
    assert "29m" in waiting.changes[0]
    assert waiting.gang.estimate.start == START + 1800 + HOUR
    assert any("is requeued" in note for note in explain(world, "old").notes)
    (listed,) = ask_status(world).bookings
    assert (listed.start, listed.nodes, listed.phase) == (START + 1800, ("m", "n"), "Draining")


def test_a_distant_booking_gives_no_estimate_to_a_gang_behind_undeclared_work():
    world = World(node("n"), whole("old", on=["n"]), booking("far", 900 * HOUR), whole("job")).run()
    assert explain(world, "job").gang.estimate.start is None


@pytest.mark.parametrize("seed", seeds(8))
def test_no_history_breaks_a_booking(seed):
    pick = random.Random(seed).choice
    world = in_racks(queue("lab"), size=3)
    for step in range(40):
        now, before = world.now - START, world.nodes()
        terms = {"count": pick([None, 1, 3]), "queue": pick(["", "lab"]), "lead": 100}
        new = booking(f"b{step}", now + pick([0, 150, 500]), 200, selector=RACK_A, **terms)
        words = pick([{}, {names.RUN_TIME: "100s"}, {names.RUN_TIME: "400s"}])
        job = gang(f"g{step}x", pick([1, 2]), gpus=4, **in_queue(pick(["default", "lab"]), **words))
        world.put(pick([new, job, job])).end(f"g{pick(range(40))}x")
        (world.restart() if step % 3 == 0 else world).run().end_victims().run()

        held = [each for each in world.state.bookings.values() if each.status.nodes]
        for one in held:
            rivals = [b for b in held if b is not one and b.start < one.end and one.start < b.end]
            assert not any({*one.status.nodes} & {*b.status.nodes} for b in rivals)
            for name, on in world.nodes().items():
                stated = world.pod(name).annotations
                if on in one.status.nodes and stated[names.QUEUE_NAME] != one.queue:
                    needs = int(stated.get(names.RUN_TIME, "100s")[:-1])
                    assert world.now + needs * (name not in before) < one.start
        world.wait(pick([0, 40, 90]))


def test_evictions_wait_until_the_nodes_are_stored_and_are_called_off_at_the_end():
    world = World(node("n"), whole("job", on=["n"])).run().put(booking("now", 0))
    [release] = [each for each in world.decide(world.now) if isinstance(each, Release)]
    scheduler, stored = world.scheduler, world.state.bookings["now"]
    assert scheduler.is_wanted(release) and not scheduler.may_begin(release)
    world.put(replace(stored, status=BookingStatus(nodes=("n",))))
    assert scheduler.is_wanted(release) and scheduler.may_begin(release)

    world.wait(HOUR)
    assert not scheduler.is_wanted(release)
    scheduler.handle(EvictionOutcome(id=release.evictions.id, reason=NOT_NEEDED), world.now, 0)
    assert not world.run().evictions
    assert world.put(booking("next", HOUR)).run().evictions.keys() == {"job-0"}
