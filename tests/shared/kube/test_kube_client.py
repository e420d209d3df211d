"""The client against the real API server."""

import pytest
from msgspec.structs import replace

from shared.kube import Conflict, EventRecorder, Fault, Kube, KubeError, NotFound, events, watch
from shared.model.record import ObjectRef
from tests.support.objects import budget, node, pod, pod_group, queue, script, workload


def ref(manifest):
    metadata = manifest["metadata"]
    return ObjectRef(
        api_version=manifest["apiVersion"],
        kind=manifest["kind"],
        name=metadata["name"],
        namespace=metadata.get("namespace", ""),
        uid=metadata["uid"],
    )


@pytest.fixture
async def client(control_plane, kube):
    async with Kube.connect(str(control_plane.kubeconfig)) as client:
        yield client


async def test_a_list_spans_pages_and_says_what_its_items_are(client, kube, monkeypatch):
    monkeypatch.setattr(watch, "PAGE_SIZE", 2)
    kube.add([pod(f"p{i}", labels={"app": "a"}) for i in range(5)], pod("other"))
    found = await client.list("v1", "Pod", kube.namespace, labels="app=a")
    assert [(each["kind"], each["metadata"]["name"]) for each in found] == [
        ("Pod", f"p{i}") for i in range(5)
    ]


async def test_a_stale_replacement_and_a_second_creation_conflict(client):
    created = await client.create(node("n1"))
    await client.patch(ref(created), {"spec": {"unschedulable": True}})
    with pytest.raises(Conflict):
        await client.replace(created)
    with pytest.raises(Conflict):
        await client.create(node("n1"))


async def test_a_bind_carries_its_annotations_and_happens_once(client, kube):
    target = ref(kube.create(pod("p")))
    await client.bind(target, "n1", {"muster.dev/plan": "7"})
    bound = await client.get(target)
    assert bound["spec"]["nodeName"] == "n1"
    assert bound["metadata"]["annotations"]["muster.dev/plan"] == "7"
    with pytest.raises(Conflict):
        await client.bind(target, "n1")


async def test_nothing_is_done_to_a_namesake(client, kube):
    created = kube.add(pod("p"), pod_group("g", 1), queue("q"))
    old_pod, old_group, old_queue = (replace(ref(each), uid="gone") for each in created)
    for write in (
        client.bind(old_pod, "n1"),
        client.evict(old_pod),
        client.delete(old_pod),
        client.write_status(old_pod, {"message": "late"}),
        client.write_status(old_group, {"phase": "Running"}),
        client.write_status(old_queue, {"state": "Closed"}),
    ):
        with pytest.raises(Conflict):
            await write
    assert [await client.get(ref(each)) for each in created] == created


async def test_a_status_is_written_with_or_without_its_subresource(client, kube):
    for manifest in kube.add(pod_group("g", 1), queue("q")):
        await client.write_status(ref(manifest), {"running": 2})
        assert (await client.get(ref(manifest)))["status"]["running"] == 2


async def test_a_budget_refuses_an_eviction_by_name_and_at_once(client, kube):
    kube.add(node("n1"), budget("keep", {"app": "a"}, minAvailable=1))
    guarded = ref(kube.create(pod("guarded", labels={"app": "a"}, nodeName="n1")))
    kube.wait_for("poddisruptionbudgets", "keep", lambda it: it["status"]["currentHealthy"])
    with pytest.raises(KubeError, match="keep") as refusal:
        await client.evict(guarded)
    assert "DisruptionBudget" in refusal.value.causes
    assert not refusal.value.throttled


async def test_an_eviction_may_be_a_dry_run_or_name_its_grace(client, kube):
    kube.add(node("n1"))
    target = ref(kube.create(pod("p", nodeName="n1", annotations=script(stop="inf"))))
    kube.wait_phase("p", "Running")
    await client.evict(target, dry_run=True)
    assert "deletionTimestamp" not in (await client.get(target))["metadata"]
    await client.evict(target, grace=77)
    assert (await client.get(target))["metadata"]["deletionGracePeriodSeconds"] == 77


async def test_a_workload_is_scaled_and_may_be_deleted_twice(client, kube):
    target = ref(kube.create(workload("ReplicaSet", "w", 0)))
    await client.scale(target, 1)
    assert (await client.get(target))["spec"]["replicas"] == 1
    await client.delete(target)
    await client.delete(target)
    assert await client.find(target) is None


@pytest.mark.parametrize("name", ["", "..", "p/status", "p?watch=true", "%70"])
async def test_a_name_stays_a_name(client, kube, name):
    assert await client.find(replace(ref(kube.create(pod("p"))), name=name)) is None


async def test_an_unknown_kind_is_not_found(client):
    with pytest.raises(NotFound, match="does not serve Gadget") as refusal:
        await client.list("example.com/v1", "Gadget")
    assert refusal.value.fault is Fault.PERMANENT


async def test_a_log_is_read_to_its_end(client, kube):
    kube.add(node("n1"), pod("p", nodeName="n1", annotations=script(run=0, log="one\ntwo")))
    kube.wait_phase("p", "Succeeded")
    assert b"".join([each async for each in client.logs(kube.namespace, "p")]) == b"one\ntwo\n"


async def test_repeated_events_are_one_with_a_count(client, kube):
    about, recorder = ref(kube.create(pod("p"))), EventRecorder(client, "muster-test")
    for _ in range(2):
        recorder.record(about, "Waiting", "no room", warning=True)
        recorder.record(about, "Waiting", "no room", warning=True)
        await recorder.flush()
    [event] = kube.events("p")
    assert (event["type"], event["message"], event["count"]) == ("Warning", "no room", 4)
    assert event["involvedObject"]["uid"] == about.uid


async def test_events_wait_for_other_writes_only_while_few_are_queued(client, kube, monkeypatch):
    about, recorder = ref(kube.create(pod("p"))), EventRecorder(client, "muster-test")
    written_before_waits = []

    async def note_wait():
        written_before_waits.append(len(kube.events("p")))

    monkeypatch.setattr(events, "MAX_DEFERRED", 2)
    monkeypatch.setattr(client.transport, "writes_finished", note_wait)
    for number in range(5):
        recorder.record(about, "Waiting", f"reason {number}")
    await recorder.flush()
    assert written_before_waits == [3, 4]
