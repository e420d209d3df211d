"""The check of history's totals passes a true account, and fails each kind of false one."""

import pytest

from shared.model.times import format_time
from tests.chaos.checker.accounting import check_accounting
from tests.chaos.checker.world import Change
from tests.support.objects import GPU, pod


def bound(name, start, finished=None):
    manifest = pod(name, container={"resources": {"requests": {GPU: "2"}}}, nodeName="n1")
    manifest["metadata"] |= {"uid": name, "creationTimestamp": format_time(start)}
    state = {"terminated": {"finishedAt": format_time(finished)}} if finished else {}
    phase = "Succeeded" if finished else "Running"
    return manifest | {"status": {"phase": phase, "containerStatuses": [{"state": state}]}}


CHANGES = [
    Change(1, 200, "pods", bound("done", 100, finished=200)),
    Change(2, 400, "pods", bound("deleted", 300), deleted=True),
    Change(3, 900, "pods", bound("runs", 900)),
]
DONE, DELETED, RUNS = ("done", 200), ("deleted", 204), ("runs", 200)


def check(*gangs, gaps=(), usage=None, changes=CHANGES):
    listed = [{"owner": "", "name": n, "gpu_seconds": used, "starts": 1} for n, used in gangs]
    rows = [{"gpu_hours": (usage or sum(used for _, used in gangs)) / 3600}]
    listing = {"time": 1000, "gangs": listed, "gaps": gaps}
    return [each.message for each in check_accounting(changes, listing, {"rows": rows})]


def test_a_true_account_passes_and_a_gap_excuses_only_what_went_within_it():
    assert check(DONE, DELETED, RUNS) == []
    gaps = [{"start": 50, "end": 450}]
    assert check(DONE, RUNS, gaps=gaps) == []
    assert check(RUNS, gaps=gaps) == ["history has 0 GPU-seconds for done, which held 200 to 200"]


def test_a_claim_for_part_of_a_gpu_counts_by_its_size():
    sharing = bound("shares", 100, finished=200)
    sharing["spec"]["containers"][0]["resources"] = {}
    sharing["spec"]["resourceClaims"] = [{"resourceClaimTemplateName": "share-20"}]
    changes = [Change(1, 200, "pods", sharing)]
    assert check(("shares", 25), changes=changes) == []
    assert "held 25 to 25" in check(("shares", 100), changes=changes)[0]


@pytest.mark.parametrize(
    ("gangs", "usage", "saying"),
    [
        ((DONE, DONE, DELETED, RUNS), None, "400 GPU-seconds for done"),
        ((DONE, ("done", 0), DELETED, RUNS), None, "2 starts of done"),
        ((DONE, ("deleted", 1400), RUNS), None, "1400 GPU-seconds for deleted"),
        ((DONE, RUNS), None, "0 GPU-seconds for deleted"),
        ((DONE, DELETED, ("runs", 198)), None, "198 GPU-seconds for runs"),
        ((DONE, DELETED, RUNS, ("invented", 1)), None, "1 GPU-seconds for invented"),
        ((DONE, DELETED, RUNS), 804, "usage has 804"),
    ],
)
def test_a_false_account_fails(gangs, usage, saying):
    assert saying in check(*gangs, usage=usage)[0]


def test_a_pod_that_fails_without_a_finish_time_counts_until_then_and_not_until_it_goes():
    failed = bound("lost", 100)
    failed["status"]["phase"] = "Failed"
    changes = [Change(1, 200, "pods", failed), Change(2, 900, "pods", failed, deleted=True)]
    assert check(("lost", 200), changes=changes) == []
    assert "held 176 to" in check(("lost", 100), changes=changes)[0]
