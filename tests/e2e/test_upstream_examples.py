"""Katib's and the descheduler's own examples, under Katib's and Koordinator's own CRDs."""

import pytest
import yaml

from services.sandbox.control_plane import ControlPlane
from services.sandbox.waiting import wait_for
from tests.e2e.test_descheduling import JOBS, wait_job
from tests.support.cluster import Kube
from tests.support.experiments import placeholder, point_of, trials_of, wait_ended
from tests.support.muster import Muster
from tests.support.objects import node, pod, script, workload

SERVICES = ("watcher", "allocator", "binder", "descheduler", "suggester")


@pytest.fixture(scope="module")
def upstream(reference_dir):
    """A cluster of its own, in the examples' namespace."""
    paths = (reference_dir / "upstream/crds").glob("*.yaml")
    policy = reference_dir / "upstream/examples/descheduler/policy.yaml"
    settings = {"descheduler": {"policy": str(policy), "interval": "500ms"}}
    with ControlPlane(yaml.safe_load(path.read_bytes()) for path in paths) as plane:
        kube = Kube(plane.kubeconfig, "kubeflow")
        kube.add({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": kube.namespace}})
        muster = Muster(plane.kubeconfig, plane.directory, SERVICES, settings=settings)
        try:
            muster.start()
            yield kube, muster
        finally:
            muster.kill()


def test_the_deschedulers_policy_spreads_duplicates(upstream, show_log):
    kube, muster = upstream
    show_log(muster)
    kube.add(node("a"), workload("Deployment", "web", 2, pod("web", 0)))
    kube.wait_bound(2, "app=web")
    kube.add(node("b"))
    (job,) = wait_for(lambda: kube.list(JOBS), "a move")
    wait_job(kube, job["metadata"]["name"], "Succeeded")
    assert sorted(kube.placement("app=web").values()) == ["a", "b"]


def test_every_katib_example_runs_to_its_end(upstream, reference_dir, show_log):
    kube, muster = upstream
    show_log(muster)
    kube.add(node("trials"))
    wanted = {}
    for path in sorted((reference_dir / "upstream/examples/katib").glob("*.yaml")):
        manifest = yaml.safe_load(path.read_bytes())
        pods = manifest["spec"]["trialTemplate"]["trialSpec"]["spec"]["template"]
        log = f"loss={placeholder('momentum')}\nloss={placeholder('learningRate')}"
        pods["metadata"] = {"annotations": script(run=0, log=log)}
        kube.add(manifest)
        wanted[manifest["metadata"]["name"]] = manifest["spec"]["maxTrialCount"]
    assert len(wanted) >= 6
    for name, count in wanted.items():
        status = wait_ended(kube, name, timeout=200)["status"]
        assert status["conditions"][-1]["reason"] == "ExperimentMaxTrialsReached"
        assert status["trialsSucceeded"] + status["trialsEarlyStopped"] == status["trials"] == count
        best = status["currentOptimalTrial"]["observation"]["metrics"][0]["min"]
        assert float(best) == min(float(point_of(trial)[0]) for trial in trials_of(kube, name))
