"""Defragmenting and PodMigrationJobs, with real ReplicaSet and disruption controllers."""

import json
import subprocess
from pathlib import Path

import yaml

from services.sandbox.waiting import wait_for
from shared.model import names
from shared.processes import MUSTER_COMMAND
from tests.support.cluster import condition
from tests.support.objects import budget, gang, node, pod, pod_group, script, workload

JOBS = "podmigrationjobs"
MOVABLE = {names.MOVABLE: "true"}
EXAMPLES = Path(__file__).parents[2] / "examples" / "descheduler"


def web(replicas, gpus=1, **steps):
    scratch = [{"name": "scratch", "emptyDir": {}}]
    like = pod("web", gpus, annotations=MOVABLE | script(**steps), volumes=scratch)
    return workload("ReplicaSet", "web", replicas, like)


def migration(kube, name, pod_name, **spec):
    return {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "PodMigrationJob",
        "metadata": {"name": name},
        "spec": {"podRef": {"namespace": kube.namespace, "name": pod_name}, **spec},
    }


def fragment(kube, *manifests, pods=1):
    """The manifests' pods run on n0, and n1 is half full of work that cannot move."""
    kube.add(node("n0"), *manifests)
    placed = kube.wait_bound(pods)
    kube.add(node("n1"), pod("fixed", 4, nodeName="n1"))
    return list(placed)


def wait_job(kube, name, phase):
    """Until it is in the phase and, if that is its last, has given its room back."""

    def reached(it):
        holds = names.HOLD in it["metadata"].get("annotations", {})
        return it.get("status", {}).get("phase") == phase and (phase == "Running" or not holds)

    return kube.wait_for(JOBS, name, reached)


def wait_jobs(kube, count):
    wait_for(lambda: len(kube.list(JOBS)) == count, f"{count} PodMigrationJobs")
    return [each["metadata"]["name"] for each in kube.list(JOBS)]


def wait_healthy(kube, count):
    kube.wait_for("poddisruptionbudgets", "web", lambda it: it["status"]["currentHealthy"] == count)


def test_a_large_pod_starts_after_a_move_and_the_replacement_lands_in_its_held_room(muster, kube):
    (old,) = fragment(kube, web(1))
    kube.add(pod("large", 8, labels={"app": "large"}))
    assert kube.wait_bound(1, "app=large") == {"large": "n0"}
    moved = wait_job(kube, *wait_jobs(kube, 1), "Succeeded")
    assert moved["spec"]["podRef"]["name"] == old
    assert kube.placement("app=web") == {moved["status"]["podRef"]["name"]: "n1"}
    assert condition(moved, "BoundPodReady")["status"] == "True"


def test_a_gang_of_two_owners_moves_whole(muster, kube):
    like = pod("team", 2, group="team", labels={"gang": "team"})
    owners = [workload("ReplicaSet", "worker", 1, like), workload("StatefulSet", "lead", 1, like)]
    fragment(kube, pod_group("team", 2, annotations=MOVABLE), *owners, pods=2)
    kube.add(gang("large", 1, 6))
    assert kube.wait_bound(1, "app=large") == {"large-0": "n0"}
    for name in wait_jobs(kube, 2):
        wait_job(kube, name, "Succeeded")
    assert len(kube.placement("gang=team")) == 2


def test_a_budget_makes_pods_move_one_at_a_time(muster, kube):
    fragment(kube, web(3, start=1), budget("web", {"app": "web"}, minAvailable=2), pods=3)
    wait_healthy(kube, 3)
    kube.add(pod("large", 7, labels={"app": "large"}))
    ready_counts = []

    def started():
        pods = kube.list("pods", labels="app=web")
        living = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
        ready_counts.append(
            sum(condition(each, "Ready").get("status") == "True" for each in living)
        )
        return kube.placement("app=large")

    wait_for(started, "the large pod to start")
    assert min(ready_counts) == 2
    assert [
        wait_job(kube, name, "Succeeded")["status"]["nodeName"] for name in wait_jobs(kube, 2)
    ] == ["n1", "n1"]


def test_a_broken_budget_rules_the_plan_out_and_is_named_until_it_is_mended(muster, kube):
    guard = budget("web", {"app": "web"}, maxUnavailable="20%")
    before = fragment(kube, web(3, start="inf"), guard, pods=3)
    kube.script(before[0], start=0)
    for crashing in before[1:]:
        unready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
        kube.patch("pods", crashing, {"status": unready}, subresource="status")
    wait_healthy(kube, 1)
    kube.add(pod("large", 8, labels={"app": "large"}))
    why = [*MUSTER_COMMAND, "why", "large", "-n", kube.namespace, "--url", muster.url]
    named = f"disruption budget {kube.namespace}/web"
    kube.wait_for("pods", "large", lambda it: named in json.dumps(it["status"]))
    assert named in " ".join(subprocess.check_output(why, text=True).split())
    assert (sorted(kube.placement("app=web")), kube.list(JOBS)) == (sorted(before), [])
    kube.delete("poddisruptionbudgets", "web")
    assert kube.wait_bound(1, "app=large") == {"large": "n0"}


def test_a_plan_is_dropped_when_its_gang_goes(muster, kube):
    before = fragment(kube, web(2), budget("web", {"app": "web"}, minAvailable=1), pods=2)
    wait_healthy(kube, 2)
    never_ready = {"metadata": {"annotations": script(start="inf")}}
    kube.patch("replicasets", "web", {"spec": {"template": never_ready}})
    kube.add(pod("large", 8))
    wait_for(lambda: "n1" in kube.placement("app=web").values(), "the first move")
    kube.delete("pods", "large")
    (staying,) = set(before) & set(kube.placement("app=web"))
    (second,) = (each for each in kube.list(JOBS) if each["spec"]["podRef"]["name"] == staying)
    wait_job(kube, second["metadata"]["name"], "Aborted")
    kube.add(
        pod("filler", 3, labels={"app": "filler"}, nodeSelector={"kubernetes.io/hostname": "n1"})
    )
    assert kube.wait_bound(1, "app=filler") == {"filler": "n1"}
    assert staying in kube.placement("app=web")


def test_the_example_job_moves_a_pod_whose_replacement_has_the_same_name(muster, kube):
    kube.add(node("n0"), *yaml.safe_load_all((EXAMPLES / "movable.yaml").read_text()))
    kube.wait_bound(3)
    example = yaml.safe_load((EXAMPLES / "migration.yaml").read_text())
    example["spec"]["podRef"]["namespace"] = kube.namespace
    kube.add(node("n1"), example)
    assert (
        wait_job(kube, "move-evaluate-0", "Succeeded")["status"]["podRef"]["name"] == "evaluate-0"
    )
    assert kube.placement() == {"evaluate-0": "n1", "evaluate-1": "n0", "evaluate-2": "n0"}


def test_users_jobs_that_cannot_succeed_say_why_and_leave_their_pods(muster, kube):
    kube.add(node("n0"), web(1), workload("Deployment", "single", 1))
    single, movable = sorted(kube.wait_bound(2))
    kube.add(
        migration(kube, "single", single),
        migration(kube, "nowhere", movable, ttl="3s"),
        migration(kube, "nobody", "nobody"),
    )
    reasons = [wait_job(kube, name, "Failed")["status"]["reason"] for name in wait_jobs(kube, 3)]
    assert reasons == ["MissingPod", "Timeout", "ForbiddenMigratePod"]
    assert sorted(kube.placement()) == [single, movable]


def test_moves_survive_a_kill_between_eviction_and_replacement(start_muster, kube):
    process = start_muster("watcher", "allocator", "binder", "descheduler")
    for name, at in (("db", "n0"), ("cache", "m0")):
        pool = {"pool": at[0]}
        like = pod(name, 4, annotations=MOVABLE | script(stop="inf"), nodeSelector=pool)
        kube.add(node(at, labels=pool), workload("StatefulSet", name, 1, like))
    kube.wait_bound(2)
    kube.add(node("n1", gpus=4, labels={"pool": "n"}), node("m1", gpus=4, labels={"pool": "m"}))
    kube.add(pod("large", 8, nodeSelector={"pool": "n"}), migration(kube, "users", "cache-0"))
    for name in ("db-0", "cache-0"):
        kube.wait_for("pods", name, lambda it: "deletionTimestamp" in it["metadata"])
    process.kill()
    for lease in kube.list("leases", "default"):  # Spares the test the wait for them to run out.
        kube.delete("leases", lease["metadata"]["name"], "default")
    for at in ("n0", "n1", "m1"):
        kube.add(pod(f"thief-{at}", 4, nodeSelector={"kubernetes.io/hostname": at}))
    replacements = set()
    for name in ("db-0", "cache-0"):
        kube.script(name, stop=0)
        new = kube.wait_for("pods", name, lambda it: "deletionTimestamp" not in it["metadata"])
        replacements.add(new["metadata"]["uid"])
    process.start()
    jobs = [wait_job(kube, name, "Succeeded") for name in wait_jobs(kube, 2)]
    assert {each["status"]["podRef"]["uid"] for each in jobs} == replacements
    assert kube.wait_bound(3) == {"db-0": "n1", "cache-0": "m1", "large": "n0"}
