"""Gangs that are cut short, and what Muster writes when nothing happens."""

import pytest

from services.sandbox.waiting import wait_for
from shared.model import names
from tests.support.cluster import condition
from tests.support.objects import gang, node, pod, priority_class, script
from tests.support.proxy import Mishap, Proxy
from tests.support.waits import GROUPS, wait_group, wait_reason

SPINE = ("watcher", "allocator", "binder")


@pytest.fixture
def proxy(control_plane, tmp_path):
    with Proxy(control_plane, tmp_path) as proxy:
        yield proxy


def test_a_gang_whose_bind_was_refused_is_completed_and_then_muster_is_idle(
    kube, proxy, start_muster
):
    start_muster(*SPINE, kubeconfig=proxy.kubeconfig)
    refusal = proxy.spoil(Mishap.FORBIDDEN, "POST", "cut-2/binding", times=2)
    kube.add(node("n", gpus=3), gang("cut", 3))
    wait_for(lambda: refusal.hits, "the refusal")
    kube.add(pod("waiting"))  # Any sooner, and it might rightly start before the gang.

    kube.wait_bound(3, "app=cut")

    assert refusal.hits == 2
    assert not proxy.writes("/eviction")
    wait_group(kube, "cut", "Running", running=3)
    wait_reason(kube, "waiting")
    wait_for(lambda: not writes_during_lease_renewals(proxy), "an end to the writes", 30)


def writes_during_lease_renewals(proxy):
    def renewals():
        return sum(each.method == "PUT" for each in list(proxy.requests))

    before, until = len(proxy.writes()), renewals() + len(SPINE) + 1
    wait_for(lambda: renewals() >= until, "Lease renewals")
    return proxy.writes()[before:]


def test_a_gang_that_cannot_be_completed_is_released_for_others(kube, proxy, start_muster):
    settings = {"gangs": {"completionTimeout": "2s"}}
    start_muster(*SPINE, kubeconfig=proxy.kubeconfig, settings=settings)
    proxy.spoil(Mishap.FORBIDDEN, "POST", "cut-2/binding")
    kube.add(node("n", gpus=3), gang("cut", 3, annotations=script(stop="inf")))
    kube.wait_bound(2)
    kube.add(gang("next", 3))

    for name in ("cut-0", "cut-1"):
        kube.wait_for("pods", name, lambda it: condition(it, "DisruptionTarget"))
        kube.script(name, stop=0)

    kube.wait_bound(3, "app=next")
    assert kube.placement("app=cut") == {}


def test_a_gang_is_completed_after_the_allocator_and_binder_die_mid_bind(kube, proxy, start_muster):
    start_muster("watcher", wait=False)
    pair = [start_muster(name, kubeconfig=proxy.kubeconfig, wait=False) for name in SPINE[1:]]
    held_up = proxy.spoil(Mishap.THROTTLED, "POST", "cut-2/binding")
    kube.add(node("n", gpus=3), gang("cut", 3))
    kube.wait_bound(2)

    for process in pair:
        process.kill()
    held_up.lift()
    kube.add(pod("newcomer"))
    for process in pair:
        process.start(wait=False)

    kube.wait_bound(3, "app=cut")
    assert not proxy.writes("/eviction")


def test_a_preemption_that_loses_its_purpose_during_a_fault_evicts_nobody_and_leaves_no_hold(
    kube, proxy, start_muster
):
    def hold():
        return kube.get(GROUPS, "urgent")["metadata"].get("annotations", {}).get(names.HOLD)

    start_muster("watcher", "allocator", wait=False)
    binder = start_muster("binder", kubeconfig=proxy.kubeconfig, wait=False)
    kube.add(node("n", gpus=1), priority_class("high", 1000), pod("victim"))
    kube.wait_bound(1)
    held_up = proxy.spoil(Mishap.THROTTLED, "GET", "/poddisruptionbudgets")
    kube.add(gang("urgent", 1, group_spec={"priorityClassName": "high"}))
    wait_for(lambda: held_up.hits, "the binder to prepare the eviction")

    binder.kill()
    held_up.lift()
    assert hold()
    kube.delete("pods", "urgent-0")
    outage = proxy.spoil(Mishap.FORBIDDEN, "PATCH", saying=names.HOLD, times=1)
    binder.start(wait=False)

    wait_for(lambda: not hold(), "the hold's removal")
    assert outage.hits
    assert not proxy.writes("/eviction")
