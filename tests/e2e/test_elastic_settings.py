"""The autoscaler with settings of its own, through a restart, and in shadow mode."""

import asyncio

import pytest

from services.sandbox.waiting import wait_for
from shared.bus import Bus
from shared.messages.growth import ELASTIC_JOBS, ElasticJobsRequest
from shared.model import names
from shared.resources.crds import CustomResource, Scale, definition_of
from tests.support.elastic import bounds
from tests.support.objects import job, node, pod

CORE = ("watcher", "allocator", "binder")
POOL = {"apiVersion": "example.com/v1", "kind": "WorkerPool"}


@pytest.fixture
def worker_pools(control_plane, kube):
    """A kind whose size is not in `spec.replicas`."""
    resource = CustomResource(
        group="example.com",
        version="v1",
        kind="WorkerPool",
        plural="workerpools",
        spec=dict,
        status=dict,
        scale=Scale(".spec.workers", ".status.workers"),
    )
    control_plane.install_crds([definition_of(resource)])
    yield
    kube.delete("customresourcedefinitions", "workerpools.example.com")
    kube.wait_gone("customresourcedefinitions", "workerpools.example.com")


def obstacles(nats):
    async def ask():
        async with Bus.connect(nats.url) as bus:
            return await bus.ask(ELASTIC_JOBS, ElasticJobsRequest(), timeout=30)

    return {each.workload.name: each.obstacle for each in asyncio.run(ask()).jobs}


def test_the_ceiling_an_added_kind_and_a_restart(kube, nats, worker_pools, start_muster):
    settings = {"elastic": {"maxLoad": 0.8, "kinds": [POOL]}}
    core = start_muster(*CORE, settings=settings, wait=False)
    autoscaler = start_muster("autoscaler", settings=settings)
    core.wait_ready()
    kube.add(node("n1", gpus=10), job("a", 1, annotations=bounds(1, 20, cooldown="1h")))
    kube.wait_bound(8, "app=a")

    autoscaler.stop()
    kube.add(node("n2", gpus=10))
    metadata = {"name": "pool", "annotations": bounds(1, 4)}
    (pool,) = kube.add({**POOL, "metadata": metadata, "spec": {"workers": 1}})
    worker = pod("pool-0")
    owner = {**POOL, "name": "pool", "uid": pool["metadata"]["uid"], "controller": True}
    worker["metadata"]["ownerReferences"] = [owner]
    kube.add(worker)
    autoscaler.start()

    kube.wait_for("workerpools", "pool", lambda it: it["spec"]["workers"] == 4)
    assert kube.get("jobs", "a")["spec"]["parallelism"] == 8
    assert "cooldown" in obstacles(nats)["a"]


def test_shadow_mode_writes_nothing(kube, nats, start_muster):
    running = pod("a", nodeName="n1")
    kube.add(node("n1"), job("a", 1, running, annotations=bounds(1, 4)))
    kube.add(job("bad", 1, running, annotations=bounds(3, 2)))
    kube.wait_bound(2)

    start_muster("watcher", "allocator", "autoscaler", flags=["--shadow"])

    wait_for(lambda: "would grow to 4" in obstacles(nats)["a"], "the autoscaler to decide")
    assert kube.get("jobs", "a")["spec"]["parallelism"] == 1
    assert names.PROBLEM not in kube.get("jobs", "bad")["metadata"]["annotations"]
