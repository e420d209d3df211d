"""Gangs whose claims wait for their first consumer, beside the real volume controller."""

import pytest

from services.sandbox.waiting import wait_for
from tests.support.objects import node, pod, pod_group
from tests.support.volumes import (
    ZONE,
    claim,
    mounting,
    provision,
    refuse,
    selected_node,
    storage_class,
)
from tests.support.waits import wait_reason

MEMBERS = ("train-0", "train-1")


@pytest.fixture(autouse=True)
def a_gang_with_claims(kube, muster):
    kube.add([node(zone, gpus=2, labels={ZONE: zone}) for zone in ("east", "west")])
    kube.add(storage_class(zones=["west"]), pod_group("train", 2))
    for name in MEMBERS:
        kube.add(claim(name), pod(name, group="train", volumes=mounting(name)))
    wait_for(lambda: all(selected_node(kube, name) == "west" for name in MEMBERS), "selected nodes")
    kube.add(pod("other", nodeSelector={ZONE: "west"}))


def test_room_is_kept_while_volumes_are_provisioned_and_then_the_gang_is_bound(kube):
    provision(kube, "train-0", "west")
    assert wait_reason(kube, "train-0", saying="volume")["reason"] != "Unschedulable"
    wait_reason(kube, "other")
    assert kube.placement() == {}

    provision(kube, "train-1", "west")

    assert kube.wait_bound(2) == dict.fromkeys(MEMBERS, "west")


def test_a_provisioners_refusal_gives_the_room_to_the_next_in_line(kube):
    wait_reason(kube, "other")
    refuse(kube, "train-1")
    assert kube.wait_bound(1) == {"other": "west"}
