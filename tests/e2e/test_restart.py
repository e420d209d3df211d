"""Everything is rebuilt from the API server: after a kill, nothing is lost or written twice."""

from services.cli.run import SERVICES
from services.sandbox.waiting import wait_for
from tests.support.cluster import condition
from tests.support.objects import gang, gpu_nodes, queue
from tests.support.proxy import Proxy

# The binder writes a status up to five seconds after its cause.
QUIET_RENEWALS = 4


def wait_until_quiet(proxy):
    """Until the binder has renewed its Lease several times in a row with no other write between."""

    def renewals_since_last_write():
        requests = [each for each in list(proxy.requests) if each.method != "GET"]
        last = max(i for i, each in enumerate(requests) if "/leases" not in each.path)
        return sum(each.path.endswith("/muster-binder") for each in requests[last:])

    wait_for(lambda: renewals_since_last_write() >= QUIET_RENEWALS, "Muster to write only Leases")


def test_work_resumes_after_every_service_and_nats_are_killed_and_then_muster_is_idle(
    kube, control_plane, nats, start_muster, tmp_path
):
    kube.add(gpu_nodes(2), queue("research"), gang("running", 2, 4), gang("too-large", 3, 8))
    with Proxy(control_plane, tmp_path) as proxy:
        muster = start_muster(kubeconfig=proxy.kubeconfig)
        placed = kube.wait_bound(2)
        waiting = kube.wait_for("pods", "too-large-0", lambda pod: condition(pod, "PodScheduled"))

        muster.kill()
        nats.kill()
        kube.add(gang("while-dead", 2, 2))
        nats.start()
        muster.start()
        assert muster.get("/readyz").data.decode().count(": ok") == len(SERVICES)
        kube.wait_bound(4)

        nats.kill()
        kube.add(gang("without-nats", 2, 2))
        nats.start()
        assert kube.wait_bound(6).items() >= placed.items()

        wait_until_quiet(proxy)
        assert len(proxy.writes("/binding$")) == 6
        assert not proxy.writes("/eviction$")
        assert "ended with code" not in muster.output()
        reason = condition(kube.get("pods", "too-large-0"), "PodScheduled")["reason"]
        assert reason == condition(waiting, "PodScheduled")["reason"]
