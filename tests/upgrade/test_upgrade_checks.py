"""The upgrade's own checks can fail."""

import json

import pytest

from tests.chaos.test_sharing_checker import changes, messages, pod
from tests.release import archive
from tests.upgrade.checks import check_evictions

EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


def eviction(name):
    kind, evicted = pod(name, "node-0")
    evicted["status"]["conditions"] = [EVICTED]
    return pod(name, "node-0"), (kind, evicted)


def holding(hold, *victims, **claimant):
    claimant = claimant or {"gang": "pod/any/high"}
    text = json.dumps({"id": hold, "claimant": claimant, "victims": victims})
    return pod("high", notes={"muster.dev/hold": text})


def move(name):
    return holding(f"move-{name}", name, owner="web"), *eviction(name)


FIRST = holding("first", "a"), *eviction("a")


@pytest.mark.parametrize(
    ("steps", "complaints"),
    [
        ([holding("first", "a", "b"), *eviction("a"), *eviction("b")], []),
        ([*FIRST, holding("second", "b"), *eviction("b")], ["room was cleared twice for high"]),
        ([*FIRST, pod("top", "node-0", priority=9), holding("second", "b"), *eviction("b")], []),
        ([*move("a"), *move("b")], []),
        ([*FIRST, *eviction("b")], ["b was stopped as its gang broke"]),
    ],
)
def test_evictions(steps, complaints):
    assert messages(check_evictions(changes(*steps))) == complaints


def test_a_clone_without_the_release_is_told_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "COMMIT", "0000000")
    with pytest.raises(archive.NoHistory, match="git fetch --unshallow"):
        archive.extract_release(tmp_path / "release")
