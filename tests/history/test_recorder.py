"""What the recorder makes of a gang's life."""

from random import Random

import pytest
from msgspec.structs import replace

from services.history.core import recorder
from services.history.core.recorder import REMEMBER_SECONDS, REPLACEMENT_SECONDS
from shared.messages.decision import Decision, Verb
from shared.messages.history import Failure, Gap
from shared.model import names
from shared.model.amounts import GPU, PARTS_PREFIX
from shared.model.kinds import Kind
from shared.model.pod import Health
from shared.model.shape import Shape
from tests.history.cluster import START, Cluster, RandomWork
from tests.support.builders import pod_group, workload


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def job(cluster):
    """The Job `train`, whose pods p0 and p1 of four GPUs have run for ten seconds."""
    made = cluster.job("train", 2)
    cluster.create("p0", "p1", owner=made, gpus=4)
    cluster.bind(p0="a1", p1="a2")
    cluster.run(10)
    return made


def test_a_job_that_waits_runs_and_succeeds(cluster):
    stated = {names.USER: "ada", names.QUEUE_NAME: "research", names.RUN_TIME: "1h"}
    job = cluster.job("train", 2, stated)
    cluster.create("p0", "p1", owner=job, gpus=8, priority=5, images=("trainer:1",))
    for free in (3, 4):
        cluster.change("p0", waiting_reason="Unschedulable", waiting_message=f"{free} GPUs free")
        cluster.run(10)
    for gang in ("job/default/train", "job/default/other"):
        decision = Decision(time=0, gang=gang, action=Verb.RESERVE, message="room on 2 nodes")
        cluster.recorder.decided(decision)
    cluster.run(10)
    cluster.bind(p0="a1")
    cluster.run(1)
    cluster.bind(p1="h1")
    cluster.run(99)
    cluster.finish("p0")
    cluster.run(5)
    cluster.finish("p1")
    cluster.run(1)
    cluster.put(Kind.WORKLOADS, replace(job, finished=True))
    cluster.put(Kind.WORKLOADS, job, gone=True)  # as with a TTL of zero
    cluster.run(1)

    (gang,) = cluster.recorded()
    assert (gang.user, gang.queue, gang.priority, gang.run_time) == ("ada", "research", 5, 3600)
    assert (gang.owner_kind, gang.owner, gang.image) == ("Job", "train", "trainer:1")
    assert (gang.pods, gang.gpus, gang.nodes) == (2, 16, ("a1", "h1"))
    assert (gang.state, gang.models, gang.incomplete) == ("succeeded", ("A100", "H100"), False)
    assert (gang.wait_seconds, gang.run_seconds, gang.gpu_seconds) == (30, 105, 800 + 832)
    assert (cluster.gpu_seconds("A100"), cluster.gpu_seconds("H100")) == (800, 832)
    expected = [(0, "waited"), (20, "reserved"), (30, "started"), (135, "ended")]
    assert cluster.timeline(gang) == expected
    assert cluster.events(gang)[2].nodes == {"a1": 1, "h1": 1}


def test_a_claim_for_part_of_a_gpu_is_charged_by_its_size(cluster):
    cluster.create("p0", "p1", owner=cluster.job("notebooks", 2))
    cluster.change("p0", "p1", shape=Shape(requests={PARTS_PREFIX + GPU: 250}))
    cluster.bind(p0="h1", p1="h1")
    cluster.run(100)
    cluster.finish("p0", "p1")
    cluster.run(0)

    (gang,) = cluster.recorded()
    assert (gang.gpus, gang.gpu_seconds, cluster.gpu_seconds("H100")) == (1, 50, 50)


def test_the_first_pod_to_fail_is_named(cluster, job):
    cluster.finish("p1", code=137)
    cluster.run(3)
    cluster.finish("p0", code=1)
    cluster.put(Kind.WORKLOADS, replace(job, finished=True, failure="BackoffLimitExceeded"))
    cluster.run(0)
    (gang,) = cluster.recorded()
    assert (gang.state, gang.user) == ("failed", "default")
    assert gang.failure == Failure(pod="p1", node="a2", exit_code=137, reason="Error")
    assert cluster.timeline(gang) == [(0, "started"), (10, "pod-failed"), (13, "ended")]


def test_a_pod_that_is_deleted_for_its_restarts_is_named(cluster, job):
    cluster.change("p1", health=Health(restarts=6, last_failure=3))
    cluster.delete("p0", "p1")
    cluster.put(Kind.WORKLOADS, replace(job, finished=True, failure="BackoffLimitExceeded"))
    cluster.run(0)
    assert cluster.recorded()[0].failure.text == "pod p1 on a2 exited with code 3 (Restarted)"


def test_a_requeue_is_one_preemption_and_a_second_start(cluster, job):
    cluster.evict("p0", "p1")
    cluster.put(Kind.WORKLOADS, replace(job, suspended=True))
    cluster.run(5)
    cluster.finish("p0", "p1", code=143)
    cluster.delete("p0", "p1")
    cluster.run(2 * REPLACEMENT_SECONDS)
    cluster.put(Kind.WORKLOADS, job)
    cluster.create("q0", "q1", owner=job, gpus=4)
    cluster.bind(q0="h1", q1="h1")
    cluster.run(5)
    (gang,) = cluster.recorded()
    assert (gang.state, gang.starts, gang.preemptions, gang.failure) == ("running", 2, 1, None)
    assert (gang.wait_seconds, gang.gpu_seconds, gang.nodes) == (1800, 120, ("h1",))
    assert cluster.timeline(gang) == [(0, "started"), (10, "preempted"), (1815, "started")]
    assert cluster.events(gang)[1].message == "Evicted for gang ops/urgent"


def test_resizes_and_moves(cluster, job):
    cluster.create("p2", "p3", owner=job, gpus=4)
    cluster.bind(p2="a1", p3="a2")
    cluster.run(10)
    cluster.delete("p2", "p3")
    cluster.run(10)
    cluster.evict("p1", reason="Migrated", message="Moved to make room")
    cluster.delete("p1")
    cluster.run(10)
    cluster.create("q1", owner=job, gpus=4)
    cluster.bind(q1="a1")
    cluster.run(10)
    (gang,) = cluster.recorded()
    assert [(each.time - START, each.type, each.nodes) for each in cluster.events(gang)] == [
        (0, "started", {"a1": 1, "a2": 1}),
        (10, "resized", {"a1": 2, "a2": 2}),
        (20, "resized", {"a1": 1, "a2": 1}),
        (30, "evicted", {}),
        (40, "moved", {"a1": 2}),
    ]
    assert (gang.pods, gang.gpus, gang.starts, gang.preemptions) == (4, 16, 1, 0)


def test_a_deleted_job_is_cancelled_and_its_namesake_is_another_gang(cluster, job):
    cluster.put(Kind.WORKLOADS, job, gone=True)
    cluster.change("p0", "p1", terminating=True)
    cluster.create("q0", "q1", owner=cluster.job("train", 2))
    cluster.run(4)
    cluster.finish("p0", "p1", code=137)
    cluster.run(0)
    old, new = cluster.recorded()
    assert (old.state, old.failure, old.gpu_seconds) == ("cancelled", None, 112)
    assert (new.state, new.key, new.started) == ("waiting", old.key, None)


def test_a_gang_that_is_deleted_while_it_waits_keeps_its_queue(cluster):
    group = cluster.put(Kind.VOLCANO_GROUPS, pod_group("train", 2, queue="research"))
    cluster.create("p0", "p1", group="train")
    cluster.run(60)
    cluster.put(Kind.VOLCANO_GROUPS, group, gone=True)
    cluster.delete("p0", "p1")
    cluster.run(0)
    (gang,) = cluster.recorded()
    assert (gang.state, gang.queue, gang.wait_seconds, gang.gpus) == (
        "cancelled",
        "research",
        60,
        2,
    )


def test_a_job_that_comes_and_goes_between_two_ticks_is_one_gang(cluster):
    job = cluster.job("train", 2, {names.QUEUE_NAME: "research"})
    cluster.create("p0", "p1", owner=job)
    cluster.bind(p0="a1", p1="a2")
    cluster.finish("p0", "p1")
    cluster.put(Kind.WORKLOADS, job, gone=True)
    cluster.delete("p0", "p1")
    cluster.run(10)
    (gang,) = cluster.recorded()
    assert (gang.name, gang.state, gang.queue, gang.pods) == ("train", "succeeded", "research", 2)


def test_a_pod_group_that_comes_and_goes_between_two_ticks_gives_its_terms(cluster):
    group = cluster.put(Kind.VOLCANO_GROUPS, pod_group("train", 2, queue="research"))
    cluster.create("p0", "p1", group="train")
    cluster.put(Kind.VOLCANO_GROUPS, group, gone=True)
    cluster.delete("p0", "p1")
    cluster.run(10)
    (gang,) = cluster.recorded()
    assert (gang.state, gang.queue, gang.minimum) == ("cancelled", "research", 2)


def test_a_pod_group_that_replaces_its_namesake_within_a_tick_stays(cluster):
    group = cluster.put(Kind.VOLCANO_GROUPS, pod_group("train", 2, queue="research"))
    cluster.put(Kind.VOLCANO_GROUPS, group, gone=True)
    cluster.put(Kind.VOLCANO_GROUPS, replace(group, uid="second", queue="product"))
    cluster.run(10)
    cluster.create("p0", "p1", group="train")
    cluster.run(10)
    assert [gang.queue for gang in cluster.recorded()] == ["product"]


def test_a_restart_by_an_owner_that_is_not_watched_continues_the_record(cluster):
    owner = workload("train", api_version="batch.volcano.sh/v1alpha1")
    for name in ("first", "second"):
        group = pod_group("train", 1, uid=name, owner=owner.ref, created=cluster.now)
        cluster.put(Kind.VOLCANO_GROUPS, group)
        cluster.run(20)
        cluster.create(name, owner=owner, group="train")
        cluster.bind(**{name: "a1"})
        cluster.run(3)
        cluster.finish(name, code=1)
        cluster.put(Kind.VOLCANO_GROUPS, group, gone=True)
        cluster.run(0)
    cluster.run(30)
    (gang,) = cluster.recorded()
    assert (gang.state, gang.starts, gang.wait_seconds, gang.owner) == ("failed", 2, 40, "train")
    assert gang.failure.pod == "second"


def test_a_gang_that_ends_as_its_last_pod_is_bound_has_one_whole_start(cluster):
    cluster.create("p0", "p1", owner=cluster.job("train", 2))
    cluster.bind(p0="a1")
    cluster.run(1)
    cluster.bind(p1="a2")
    cluster.delete("p0", "p1")
    cluster.run(0)
    assert [(gang.starts, gang.pods) for gang in cluster.recorded()] == [(1, 2)]


def test_an_evicted_gang_ends_when_no_replacement_comes(cluster, job):
    cluster.create("lone")
    cluster.bind(lone="h1")
    cluster.evict("p0", "p1", "lone")
    cluster.delete("p0", "p1", "lone")
    cluster.run(REPLACEMENT_SECONDS - 1)
    assert [gang.state for gang in cluster.recorded()] == ["waiting", "evicted"]
    cluster.run(1)
    (gang,) = cluster.recorded("train")
    assert (gang.state, gang.ended, gang.wait_seconds) == ("evicted", START + 10, 0)


def test_pods_wait_for_their_owners_record_and_other_schedulers_are_ignored(cluster):
    late = workload("train", annotations={names.MIN_REPLICAS: "2"})
    cluster.create("p0", "p1", owner=late)
    cluster.create("orphan", owner=workload("gone"))
    cluster.create("theirs", scheduler="default-scheduler")
    cluster.run(2)
    cluster.put(Kind.WORKLOADS, late)
    cluster.run(10)
    assert {gang.key for gang in cluster.recorded()} == {"job/default/train", "pod/default/orphan"}


def test_an_outage_is_caught_up_from_what_kubernetes_shows_and_marked(cluster, job):
    cluster.create("vanishes", gpus=2)
    cluster.bind(vanishes="h1")
    cluster.run(10)
    cluster.crash()
    cluster.create("unseen", gpus=1)
    cluster.run(10)
    cluster.bind(unseen="h1")
    cluster.finish("p0", "p1")
    cluster.put(Kind.WORKLOADS, replace(job, finished=True))
    cluster.run(30)
    cluster.finish("unseen", code=2)
    cluster.delete("vanishes")
    cluster.run(100)
    for _ in range(2):
        cluster.restart()
        cluster.run(0)

    found = [(g.name, g.state, g.gpu_seconds, g.incomplete) for g in cluster.recorded()]
    assert found == [
        ("train", "succeeded", 240, False),
        ("vanishes", "unknown", 20, True),
        ("unseen", "failed", 30, True),
    ]
    assert cluster.gpu_seconds() == 290
    assert cluster.gaps == [Gap(start=START + 20, end=START + 160)]


@pytest.mark.parametrize("seed", range(20))
def test_restarts_count_every_pod_once(seed, cluster):
    random = Random(seed)
    work = RandomWork(cluster, random, longest_step=9)
    for _ in range(40):
        work.step()
        if random.random() < 0.2:
            cluster.crash()
            for _ in range(random.randint(0, 4)):
                work.step(may_delete=False)
            cluster.restart()
            cluster.run(0)
    work.end_all()
    cluster.run(2 * REMEMBER_SECONDS)

    gangs = cluster.recorded()
    used = sum(gpus * (end - start) for _, gpus, start, end in work.used)
    assert cluster.gpu_seconds() == sum(gang.gpu_seconds for gang in gangs) == used > 0
    assert len({gang.key for gang in gangs}) == len(gangs)
    assert sum(span.gangs for span in cluster.spans) == sum(bool(gang.starts) for gang in gangs)
    for gang in gangs:
        assert gang.wait_seconds + gang.run_seconds == gang.ended - gang.submitted
        assert [event.type for event in cluster.events(gang)].count("started") == gang.starts
    assert not any(cluster.tracks.values())


@pytest.mark.parametrize("seconds", [0, REMEMBER_SECONDS + 10])
def test_gangs_that_have_gone_are_forgotten_by_number_and_by_age(seconds, cluster, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_REMEMBERED", 3)
    for number in range(20):
        cluster.create(name := f"p{number}")
        cluster.bind(**{name: "a1"})
        cluster.run(1)
        cluster.delete(name)
    cluster.run(10 + seconds)

    kept = 0 if seconds else 3
    assert len(cluster.recorded()) == 20
    assert sum(map(bool, cluster.tracks.values())) == kept
    containers = [each for each in vars(cluster.recorder).values() if isinstance(each, dict)]
    assert max(map(len, containers)) == kept


def test_a_long_tick_pauses_and_loses_no_change_that_comes_meanwhile(cluster, monkeypatch):
    monkeypatch.setattr(recorder, "ITEMS_PER_STEP", 2)
    pods = [f"p{number}" for number in range(6)]
    cluster.create(*pods, gpus=1)
    cluster.bind(**dict.fromkeys(pods, "a1"))
    cluster.run(10)
    cluster.change(*pods, ready=True)
    pauses = cluster.recorder.tick(cluster.now)
    next(pauses), next(pauses)
    cluster.finish(*pods)
    cluster.create("late")
    assert len(list(pauses)) == 1
    cluster.run(10)
    assert [gang.state.value for gang in cluster.recorded()] == ["succeeded"] * 6 + ["waiting"]
    assert cluster.gpu_seconds() == 60
