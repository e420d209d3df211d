"""What queues, run times and settings change about sharing, on the real control plane."""

from prometheus_client.parser import text_string_to_metric_families

from services.sandbox.waiting import wait_for
from shared.model import names
from tests.support.objects import GPU, gang, node, pod, priority_class, queue, script
from tests.support.scheduling import in_queue, lasting
from tests.support.waits import wait_reason


def test_a_queue_keeps_to_its_namespaces_its_node_groups_and_its_parents_capability(kube, muster):
    only_h100 = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["h100"]}}
    kube.add([node(name, labels={names.NODE_GROUP: name}) for name in ("a100", "h100")])
    kube.add(queue("lab", capability={GPU: "2"}), queue("team", parent="lab", affinity=only_h100))
    kube.add(queue("foreign", annotations={names.QUEUE_NAMESPACES: "elsewhere"}))
    home = {"metadata": {"annotations": {names.DEFAULT_QUEUE: "team"}}}
    kube.patch("namespaces", kube.namespace, home)
    kube.add(pod("intruder", **in_queue("foreign")))
    wait_reason(kube, "intruder", saying="namespace")

    kube.add(gang("first", 2))
    assert set(kube.wait_bound(2).values()) == {"h100"}
    kube.add(pod("second"))
    wait_reason(kube, "second", saying="capability")


def test_only_a_gang_that_ends_in_time_runs_in_reserved_room(kube, muster):
    kube.add(node("n", gpus=3), pod("running", **lasting("1h")))
    kube.wait_bound(1)
    kube.add(gang("big", 3))
    kube.wait_for("nodes", "n", lambda it: it["metadata"]["annotations"][names.RESERVED_FOR])

    kube.add(pod("long", **lasting("2h")), pod("short", **lasting("10m")))

    wait_reason(kube, "long", saying="reserved")
    assert set(kube.wait_bound(2)) == {"running", "short"}


def test_a_queues_gpu_hours_rise_while_its_gangs_run(kube, muster):
    def hours():
        families = text_string_to_metric_families(muster.get("/metrics").data.decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == "muster_queue_gpu_hours_total" and sample.labels["queue"] == "metered"
        )

    kube.add(node("n"), queue("metered"), pod("p", 8, **in_queue("metered")))
    wait_for(hours, "the queue's GPU-hours")


def test_preemption_only_reports_and_a_gang_that_never_starts_is_released(kube, start_muster):
    settings = {"sharing": {"preemption": "report"}, "gangs": {"startTimeout": "3s"}}
    start_muster("watcher", "allocator", "binder", settings=settings)
    kube.add(node("n", gpus=2), priority_class("high", 1000), pod("low"))
    kube.wait_phase("low", "Running")
    kube.add(pod("stuck", annotations=script(start="inf")))
    kube.wait_gone("pods", "stuck")

    kube.add(pod("urgent", 2, priorityClassName="high"))

    wait_for(lambda: "WouldPreempt" in [e["reason"] for e in kube.events("urgent")], "an Event")
    assert set(kube.placement()) == {"low"}
