"""Eviction plans and stored annotations, against the real API server."""

import asyncio

import pytest

from shared.messages.plan import ANNOTATE, Annotate, Eviction, EvictionPlan
from shared.model import names
from tests.support.cluster import condition
from tests.support.in_process import until
from tests.support.objects import budget, node, pod, script
from tests.support.proxy import Mishap

PODS = ("web-0", "web-1", "web-2")


@pytest.fixture(autouse=True)
def three_running_pods(kube):
    kube.add(node("a"))
    slow = script(stop="inf")
    kube.add([pod(name, labels={"app": "web"}, annotations=slow, nodeName="a") for name in PODS])
    for name in PODS:
        kube.wait_phase(name, "Running")


async def plan_for(binder, *pods, **fields):
    evictions = tuple(
        Eviction(pod=binder.ref(name), reason="Preempted", message="for big", **fields)
        for name in pods
    )
    return EvictionPlan(id="+".join(pods), position=await binder.position(), evictions=evictions)


def allow(kube, count):
    kube.add(budget("web", {"app": "web"}, minAvailable=len(PODS) - count))
    kube.wait_for("poddisruptionbudgets", "web", lambda it: it["status"]["currentHealthy"] == 3)


@pytest.mark.parametrize("mishap", [Mishap.FAILED, Mishap.LOST_REPLY])
async def test_a_victim_is_evicted_and_told_why_once_despite_a_fault(binder, mishap):
    binder.proxy.spoil(mishap, "POST", "/eviction", times=1)
    plan = await plan_for(binder, "web-0", grace=77)

    assert await binder.evict(plan) == await binder.evict(plan)

    victim = binder.kube.get("pods", "web-0")
    assert (await binder.evict(plan)).evicted == (victim["metadata"]["uid"],)
    assert condition(victim, "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 77
    events = await until(lambda: binder.kube.events("web-0"))
    assert [(e["reason"], e["message"], e["count"]) for e in events] == [
        ("Preempted", "for big", 1)
    ]


@pytest.mark.parametrize("even_if_finished", [False, True])
async def test_a_victim_that_has_finished_goes_only_if_that_is_asked_for(binder, even_if_finished):
    binder.kube.script("web-0", run=0)
    binder.kube.wait_phase("web-0", "Succeeded")
    plan = await plan_for(binder, "web-0", even_if_finished=even_if_finished)

    assert (await binder.evict(plan)).evicted == (plan.evictions[0].pod.uid,)
    assert bool(binder.proxy.writes("/eviction")) == even_if_finished


async def test_an_eviction_is_not_tried_again_once_its_victim_has_finished(binder):
    plan = await plan_for(binder, "web-0")
    failing = binder.proxy.spoil(Mishap.FAILED, "POST", "/eviction")
    evicting = asyncio.create_task(binder.evict(plan))
    await until(lambda: failing.hits)
    binder.kube.script("web-0", run=0)

    assert (await evicting).evicted == (plan.evictions[0].pod.uid,)


async def test_a_set_that_its_budget_cannot_bear_loses_nobody(binder):
    allow(binder.kube, 1)
    outcome = await binder.evict(await plan_for(binder, "web-0", "web-1"))
    assert (outcome.evicted, outcome.budget) == ((), f"{binder.kube.namespace}/web")
    assert not binder.proxy.writes("/eviction")


async def test_two_plans_do_not_share_one_allowance(binder):
    allow(binder.kube, 2)
    plans = [await plan_for(binder, "web-0"), await plan_for(binder, "web-1", "web-2")]
    first, second = await asyncio.gather(*map(binder.evict, plans))
    assert (len(first.evicted), len(second.evicted)) == (1, 0)
    assert set(binder.kube.placement()) == {"web-1", "web-2"}


async def test_one_protected_pod_spares_its_whole_set_until_it_is_asked_for_again(binder):
    protection = binder.proxy.spoil(Mishap.FORBIDDEN, "POST", "web-2/eviction")
    plan = await plan_for(binder, *PODS)

    assert "web-2 cannot be evicted" in (await binder.evict(plan)).reason
    assert len(binder.kube.placement()) == 3
    assert not condition(binder.kube.get("pods", "web-0"), "DisruptionTarget")

    protection.lift()
    assert len((await binder.evict(plan)).evicted) == 3
    assert binder.kube.placement() == {}


async def test_a_namesake_is_neither_evicted_nor_annotated(binder):
    plan = await plan_for(binder, "web-0")
    old = plan.evictions[0].pod
    held_up = binder.proxy.spoil(Mishap.THROTTLED, "POST", "/eviction")
    evicting = asyncio.create_task(binder.evict(plan))
    await until(lambda: held_up.hits)
    binder.kube.delete("pods", "web-0", grace=0)
    binder.kube.add(pod("web-0", nodeName="a"))
    held_up.lift()

    assert (await evicting).evicted == (old.uid,)
    assert "web-0" in binder.kube.placement()
    assert (await binder.ask(ANNOTATE, Annotate(target=old, annotations={names.HOLD: "x"}))).error
    removal = Annotate(target=old, annotations={names.HOLD: None})
    assert not (await binder.ask(ANNOTATE, removal)).error


async def test_annotations_are_written_in_the_order_asked(binder):
    binder.proxy.spoil(Mishap.FAILED, "PATCH", "web-0", times=1)
    requests = [
        Annotate(target=binder.ref("web-0"), annotations=annotations)
        for annotations in ({names.HOLD: "x", "kept": "y"}, {names.HOLD: None})
    ]
    written = await asyncio.gather(*(binder.ask(ANNOTATE, each) for each in requests))
    annotations = binder.kube.get("pods", "web-0")["metadata"]["annotations"]
    assert [each.error for each in written] == ["", ""]
    assert (annotations.get(names.HOLD), annotations["kept"]) == (None, "y")
