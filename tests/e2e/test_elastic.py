"""Elastic jobs on a real control plane, with the real Job and StatefulSet controllers."""

from pathlib import Path

import yaml

from services.sandbox.waiting import wait_for
from shared.model import names
from tests.support.cluster import condition
from tests.support.elastic import bounds
from tests.support.objects import GPU, gang, job, node, pod, queue, script, workload

EXAMPLES = Path(__file__).parents[2] / "examples" / "elastic"


def size(kube, name):
    return kube.get("jobs", name)["spec"]["parallelism"]


def ranks(kube, name):
    pods = kube.list("pods", labels=f"app={name}")
    live = [each["metadata"] for each in pods if "deletionTimestamp" not in each["metadata"]]
    return sorted(int(each["annotations"][names.COMPLETION_INDEX]) for each in live)


def wait_resizes(kube, name, count):
    """The messages of the workload's resizes, once there are so many. Repeats come last."""

    def messages():
        events = sorted(kube.events(name), key=lambda event: event["metadata"]["name"])
        resizes = [each for each in events if each["reason"] in ("Grown", "Shrunk")]
        found = [each["message"] for each in resizes]
        found += [each["message"] for each in resizes for _ in range(each["count"] - 1)]
        return len(found) >= count and found

    return wait_for(messages, f"{count} resizes of {name}")


def wait_why(muster, kube, name, words):
    path = f"/api/v1/why?name={name}&namespace={kube.namespace}"
    wait_for(lambda: words in muster.get(path).data.decode(), f"`why` to say {words!r}")


def test_a_job_grows_gives_way_and_grows_again_at_no_cost_in_failures(kube, muster):
    elastic = job("a", 2, indexed=True, annotations=bounds(2, 10, cooldown="0s"), backoffLimit=0)
    kube.add(node("n1"), elastic)
    kube.wait_bound(8, "app=a")
    first = kube.list("pods", labels=f"{names.COMPLETION_INDEX}=0")[0]["metadata"]["uid"]

    kube.add(gang("fixed", 3))
    kube.wait_bound(3, "app=fixed")
    assert ranks(kube, "a") == [0, 1, 2, 3, 4]

    for rank in range(3):
        kube.script(f"fixed-{rank}", run=0)
    kube.wait_bound(8, "app=a")

    grown, shrunk, *_ = wait_resizes(kube, "a", 3)
    assert grown.startswith("Grown from 2 to 8")
    assert shrunk == f"Shrunk from 8 to 5 to make room for {kube.namespace}/fixed"
    assert not kube.get("jobs", "a")["status"].get("failed")
    assert kube.list("pods", labels=f"{names.COMPLETION_INDEX}=0")[0]["metadata"]["uid"] == first


def test_a_plain_job_frees_enough_whichever_pods_its_controller_takes(kube, muster):
    slow = pod("a", annotations=script(stop=1))
    elastic = job("a", 1, slow, annotations=bounds(1, 8, cooldown="1h"), backoffLimit=0)
    kube.add(node("n1", gpus=4), node("n2", gpus=4), elastic)
    kube.wait_bound(8, "app=a")

    kube.add(gang("fixed", 1, gpus=2))

    kube.wait_bound(1, "app=fixed")
    assert size(kube, "a") == 5
    assert not kube.get("jobs", "a")["status"].get("failed")
    wait_why(muster, kube, "a", "cooldown")


def test_a_full_cluster_rebalances_for_a_new_elastic_job(kube, muster):
    kube.add(node("n1", gpus=10), job("a", 1, indexed=True, annotations=bounds(1, 9)))
    kube.wait_bound(9, "app=a")

    kube.add(job("b", 1, annotations=bounds(1, 9)))

    kube.wait_bound(5, "app=b")
    assert (size(kube, "a"), size(kube, "b")) == (5, 5)
    assert "rebalance" in wait_resizes(kube, "a", 2)[1]
    assert len(wait_resizes(kube, "b", 1)) == 1


def test_growth_stays_within_the_queues_capability(kube, muster):
    annotations = bounds(2, 6) | {names.QUEUE_NAME: "small"}
    kube.add(node("n1"), queue("small", capability={GPU: "4"}))
    kube.wait_for("queues", "small")
    kube.add(job("a", 2, annotations=annotations))

    kube.wait_bound(4, "app=a")

    kube.wait_for("queues", "small", lambda it: str(it["status"]["allocated"][GPU]) == "4")
    assert size(kube, "a") == 4


def test_a_list_of_work_keeps_its_completions(kube, muster):
    work = job("a", 1, indexed=True, completions=4, annotations=bounds(1, 4))
    kube.add(node("n1", gpus=4), work)
    kube.wait_bound(4, "app=a")

    kube.add(gang("fixed", 2))

    kube.wait_bound(2, "app=fixed")
    spec = kube.get("jobs", "a")["spec"]
    assert (spec["parallelism"], spec["completions"]) == (2, 4)


def test_stateful_sets_and_deployments_scale_too(kube, muster):
    parallel = {"annotations": bounds(2, 8, step=2), "podManagementPolicy": "Parallel"}
    kube.add(node("n1", gpus=7), workload("StatefulSet", "set", 2, **parallel))
    kube.wait_bound(6, "app=set")
    kube.add(gang("fixed", 2))
    kube.wait_bound(2, "app=fixed")
    assert sorted(kube.placement("app=set")) == ["set-0", "set-1", "set-2", "set-3"]

    light = pod("web", gpus=0, cpu="1")
    kube.add(workload("Deployment", "web", 1, light, annotations=bounds(1, 3)))
    kube.wait_bound(3, "app=web")
    assert kube.get("deployments", "web")["spec"]["replicas"] == 3


def test_bad_bounds_are_named_on_the_object_until_they_are_mended(kube, muster):
    kube.add(node("n1"), job("a", 2, annotations=bounds(2, "many")))

    broken = kube.wait_for("jobs", "a", lambda it: it["metadata"]["annotations"][names.PROBLEM])
    assert "not 'many'" in broken["metadata"]["annotations"][names.PROBLEM]
    wait_for(lambda: any(each["reason"] == "InvalidBounds" for each in kube.events("a")), "Event")
    assert size(kube, "a") == 2

    kube.patch("jobs", "a", {"metadata": {"annotations": bounds(2, 3)}})
    kube.wait_bound(3, "app=a")
    kube.wait_for("jobs", "a", lambda it: names.PROBLEM not in it["metadata"]["annotations"])


def test_the_torchrun_example_grows_by_its_step(kube, muster):
    _, manifest = yaml.safe_load_all((EXAMPLES / "torchrun.yaml").read_bytes())
    del manifest["spec"]["template"]["spec"]["containers"][0]["command"]

    kube.add([node(f"n{number}") for number in range(5)], manifest)

    kube.wait_bound(4)
    assert wait_resizes(kube, "torchrun", 1)[0].startswith("Grown from 2 to 4")


def test_a_real_training_loop_does_all_its_work_through_three_resizes(kube, muster, tmp_path):
    train, fixed = (
        yaml.safe_load((EXAMPLES / name).read_bytes()) for name in ("train.yaml", "fixed.yaml")
    )
    batches, _, store = train["spec"]["template"]["spec"]["containers"][0]["env"]
    batches["value"], store["value"] = "240", str(tmp_path / "train.db")
    train["metadata"]["annotations"][names.COOLDOWN] = "0s"
    fixed["spec"]["template"]["spec"]["containers"][0]["command"] = ["true"]
    workers = "batch.kubernetes.io/job-name=train"
    kube.add(node("n1"), train)
    kube.wait_bound(8, workers)

    kube.add(fixed)

    done = kube.wait_for("jobs", "train", lambda it: condition(it, "Complete"), timeout=120)
    assert not done["status"].get("failed")
    kube.wait_for("jobs", "fixed", lambda it: condition(it, "Complete"))
    grown, shrunk, again, *_ = wait_resizes(kube, "train", 3)
    assert (grown[:17], shrunk[:18]) == ("Grown from 2 to 8", "Shrunk from 8 to 2")
    assert again.startswith("Grown")
    (first,) = kube.list("pods", labels=f"{workers},{names.COMPLETION_INDEX}=0")
    last_line = kube.logs(first["metadata"]["name"]).splitlines()[-1]
    assert last_line.startswith("done: 240 of 240 batches")
    assert last_line.endswith("y = 3.0x + 2.0")
