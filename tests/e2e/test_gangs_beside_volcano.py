"""Muster in the place of Volcano's scheduler, under the upstream CRDs."""

import yaml

from services.sandbox.control_plane import ControlPlane
from shared.model import names
from tests.support.cluster import Kube, condition
from tests.support.muster import Muster
from tests.support.objects import GPU, gang, node, pod, pod_group
from tests.support.waits import GROUPS, wait_group, wait_reason

SPINE = ("watcher", "allocator", "binder")


def test_a_job_goes_from_inqueue_to_running(reference_dir, tmp_path, show_log):
    paths = (reference_dir / "upstream" / "crds").glob("scheduling.[vx]*.yaml")
    crds = [yaml.safe_load(path.read_bytes()) for path in paths]
    with ControlPlane(crds, controllers=False) as plane:
        muster = Muster(plane.kubeconfig, tmp_path, SPINE, flags=["--scheduler-name=volcano"])
        show_log(muster)
        try:
            muster.start()
            play_volcanos_controller(Kube(plane.kubeconfig))
        finally:
            muster.kill()


def play_volcanos_controller(kube):
    kube.wait_for("queues", "root")
    kube.wait_for("queues", "default")
    kube.patch("queues", "default", {"status": {"state": "Open"}}, subresource="status")
    kube.add(node("n", gpus=4), pod("not-ours"), pod_group("job", 2, minResources={GPU: "2"}))
    wait_group(kube, "job", "Inqueue")

    kube.add(gang("job", 2, schedulerName="volcano")[1:])
    assert condition(wait_group(kube, "job", "Running", running=2), "Scheduled")
    queue = kube.wait_for("queues", "default", lambda it: it["status"]["allocated"][GPU] == "2")
    assert queue["status"]["state"] == "Open"

    kube.add(gang("big", 3, schedulerName="volcano"))
    wait_reason(kube, "big-0", "Unschedulable")
    kube.wait_for(GROUPS, "big", lambda it: condition(it, "Unschedulable"))

    kube.delete(GROUPS, "big")
    member = pod("co-0", labels={names.COSCHEDULING_GROUP: "co"}, schedulerName="volcano")
    kube.add(pod_group("co", 1) | {"apiVersion": "scheduling.x-k8s.io/v1alpha1"}, member)
    wait_group(kube, "co", "Running", "podgroups.scheduling.x-k8s.io", running=1)
    assert set(kube.placement()) == {"job-0", "job-1", "co-0"}
