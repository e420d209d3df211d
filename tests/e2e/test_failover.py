"""Two replicas of each service that binding needs, as processes, with the Lease's real times."""

import pytest

from services.sandbox.waiting import wait_for
from shared.kube.transport import WRITE_TIMEOUT
from shared.runtime import lease
from tests.support.objects import gang, gpu_nodes
from tests.support.relay import Relay, relay_to_api_server

SERVICES = ("watcher", "allocator", "binder", "autoscaler")
UNRELEASED = "waiting out the last leader's writes"


@pytest.fixture
def relays(control_plane, nats, tmp_path):
    with relay_to_api_server(control_plane, tmp_path) as to_api_server, Relay(nats.port) as to_nats:
        yield to_api_server, to_nats


def terms(process):
    return process.output().count('"serving"')


def wait_terms(processes, count):
    wait_for(lambda: all(terms(each) == count for each in processes.values()), f"term {count}")


def test_the_leases_times_leave_no_overlap_and_allow_a_takeover_within_twenty_seconds():
    assert lease.RENEW_SECONDS + lease.ATTEMPT_TIMEOUT < lease.LEAD_SECONDS < lease.LEASE_SECONDS
    assert lease.POLL_SECONDS + max(lease.LEASE_SECONDS, lease.LEAD_SECONDS + WRITE_TIMEOUT) < 15


def test_standbys_replace_leaders_that_fail_each_in_its_own_way_and_hand_back(
    kube, start_muster, relays
):
    to_api_server, to_nats = relays
    routes = {
        "allocator": {"nats": f"nats://127.0.0.1:{to_nats.port}"},
        "binder": {"kubeconfig": to_api_server.kubeconfig},
    }
    old = {name: start_muster(name, wait=False, **routes.get(name, {})) for name in SERVICES}
    kube.add(gpu_nodes(3), gang("before", 2, 4))
    wait_terms(old, 1)
    new = {name: start_muster(name, wait=False) for name in SERVICES}
    placed = kube.wait_bound(2)
    for standby in new.values():
        standby.wait_ready()
        assert not terms(standby)

    old["watcher"].pause()
    to_nats.freeze()
    to_api_server.freeze()
    old["autoscaler"].kill()
    kube.add(gang("during", 2, 4))
    wait_terms(new, 1)
    kube.wait_bound(4)
    assert UNRELEASED in new["binder"].output()

    old["watcher"].resume()
    to_nats.mend()
    to_api_server.mend()
    old["autoscaler"].start()
    for former in old.values():
        former.wait_ready()
        assert terms(former) == 1

    for leader in new.values():
        leader.stop()
        assert leader.exit_code == 0
    kube.add(gang("after", 2, 4), gang("too-many", 2, 4))
    wait_terms(old, 2)
    assert not any(UNRELEASED in each.output() for each in old.values())
    kube.wait_for("pods", "too-many-0", lambda pod: pod["status"]["conditions"])
    placement = kube.wait_bound(6)
    assert placement.items() >= placed.items()
    assert sorted(placement.values()) == sorted([*set(placement.values())] * 2)
