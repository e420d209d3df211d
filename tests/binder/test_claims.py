"""Plans with resource claims, against the real API server."""

import asyncio

from shared.messages.plan import Verdict
from shared.model import names
from shared.model.devices import FINALIZER
from tests.support.devices import DRIVER, claim_template, claiming, with_dra
from tests.support.in_process import until
from tests.support.objects import gpu_nodes, pod
from tests.support.proxy import Mishap


async def test_a_device_left_by_a_cut_short_plan_is_freed_before_another_claim_gets_it(rig):
    kube, proxy = rig.kube, rig.proxy
    kube.add(with_dra(gpu_nodes(2, gpus=1)), claim_template("one"))
    kube.add(pod("first", **claiming("one")), pod("second", **claiming("one")))
    for name in ("first", "second"):
        kube.wait_for("pods", name, lambda it: it["status"].get("resourceClaimStatuses"))
    first = kube.get("pods", "first")
    claim = first["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    marks = {"finalizers": [FINALIZER], "annotations": {names.ALLOCATED_BY: "muster"}}
    kube.patch("resourceclaims", claim, {"metadata": marks})
    given = {"request": "gpu", "driver": DRIVER, "pool": "node-0", "device": "gpu-0"}
    status = {
        "allocation": {"devices": {"results": [given]}},
        "reservedFor": [{"resource": "pods", "name": "first", "uid": first["metadata"]["uid"]}],
    }
    kube.patch("resourceclaims", claim, {"status": status}, subresource="status")
    await rig.start()
    plans = await rig.plan({"first": "node-1"}, "a"), await rig.plan({"second": "node-0"}, "b")
    failing = proxy.spoil(Mishap.FAILED, "PATCH", f"/{claim}/status", times=5)

    moved = asyncio.create_task(rig.bind(plans[0]))
    await until(lambda: failing.hits)
    outcomes = [await rig.bind(plans[1]), await moved]

    assert [each.verdict for each in outcomes] == [Verdict.BOUND] * 2
    is_firsts = [claim in each.path for each in proxy.writes("/resourceclaims/.*/status")]
    assert is_firsts.index(False) > failing.times
