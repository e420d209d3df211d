"""Plans whose claims wait for their first consumer."""

import asyncio

import pytest

from services.binder import binds
from shared.messages.plan import BIND, Verdict
from tests.support.in_process import until
from tests.support.objects import node, pod
from tests.support.volumes import (
    ZONE,
    claim,
    mounting,
    provision,
    refuse,
    selected_node,
    storage_class,
)

NODES = {"first": "a", "second": "b"}


@pytest.fixture(autouse=True)
def two_pods_with_claims(kube):
    kube.add(storage_class(), pod("other"))
    for name, host in NODES.items():
        kube.add(node(host, gpus=1, labels={ZONE: host}), claim(name))
        kube.add(pod(name, volumes=mounting(name)))


async def begin(binder):
    binding = asyncio.create_task(binder.bind(await binder.plan(NODES)))
    await until(lambda: {name: selected_node(binder.kube, name) for name in NODES} == NODES)
    return binding


async def room_is_free(binder):
    return (await binder.bind(await binder.plan({"other": "a"}))).verdict is Verdict.BOUND


async def test_the_room_is_kept_and_no_pod_is_bound_until_every_volume_is_there(binder):
    binding = await begin(binder)
    provision(binder.kube, "first", "a")
    await until(
        lambda: binder.kube.get("persistentvolumeclaims", "first")["spec"].get("volumeName")
    )
    assert not await room_is_free(binder)
    assert binder.kube.placement() == {}

    provision(binder.kube, "second", "b")

    assert (await binding).verdict is Verdict.BOUND
    assert binder.kube.placement() == NODES


async def test_a_volume_that_its_node_cannot_reach_refuses_the_plan(binder):
    binding = await begin(binder)
    provision(binder.kube, "first", "a")
    provision(binder.kube, "second", "elsewhere")
    assert (await binding).verdict is Verdict.REFUSED
    assert binder.kube.placement() == {}


async def test_a_provisioners_refusal_frees_the_room_and_the_other_claims(binder):
    binding = await begin(binder)
    refuse(binder.kube, "second")

    outcome = await binding

    assert (outcome.verdict, outcome.stale) == (Verdict.REFUSED, False)
    assert "second could not be provisioned" in outcome.reason
    assert selected_node(binder.kube, "first") is None
    assert await room_is_free(binder)


async def test_a_timeout_frees_the_room_and_the_claims(rig, tmp_path):
    (tmp_path / "settings.yaml").write_text("gangs: {volumeTimeout: 500ms}")
    await rig.start(config=tmp_path / "settings.yaml")

    outcome = await rig.bind(await rig.plan(NODES))

    assert "no volume came for claim first and 1 more" in outcome.reason
    assert len(rig.proxy.writes("persistentvolumeclaims")) >= 4
    assert [selected_node(rig.kube, name) for name in NODES] == [None, None]
    assert await room_is_free(rig)


async def test_a_new_plan_for_the_same_pods_takes_the_place_of_the_waiting_one(binder):
    old = await begin(binder)
    new = asyncio.create_task(binder.bind(await binder.plan(NODES)))
    assert (await old).verdict is Verdict.REFUSED
    for name, host in NODES.items():
        provision(binder.kube, name, host)
    assert (await new).verdict is Verdict.BOUND


async def test_a_plan_that_nobody_asks_about_gives_its_room_back(binder, monkeypatch):
    outcome = await binder.ask(BIND, await binder.plan(NODES))
    while not outcome.reason:
        outcome = await binder.ask(BIND, await binder.plan(NODES))
    assert outcome.reason == "a volume is being provisioned for claim first and 1 more"

    monkeypatch.setattr(binds, "ABANDONED_SECONDS", 0)

    async with asyncio.timeout(30):
        while not await room_is_free(binder):
            pass
