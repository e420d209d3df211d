"""What shadow mode makes of another scheduler's binds."""

import pytest
from msgspec.structs import replace

from services.binder.core.comparison import PATIENCE, SETTLE, Comparison
from shared.messages.plan import Binding, BindPlan, GangReport, Phase, Reason
from shared.messages.shadow import Would
from shared.model.state import State
from tests.support.builders import pod

PODS = (pod("a"), pod("b"))
PLAN = BindPlan(
    id="plan",
    gang="gang",
    bindings=(Binding(pod=PODS[0].ref, node="n1"), Binding(pod=PODS[1].ref, node="n2")),
)


def waiting(code="NotEnoughResources", **fields):
    reason = Reason(code=code, message="the queue is full")
    return GangReport(gang="gang", reason=reason, waiting=tuple(p.ref for p in PODS), **fields)


class Watched:
    def __init__(self):
        self.state = State(pods={each.key: each for each in PODS})
        self.comparison = Comparison(self.state)

    def bind(self, *nodes):
        for old, node in zip(PODS, nodes, strict=False):
            self.state.pods[old.key] = replace(old, node=node)
            self.comparison.pod_changed(old, self.state.pods[old.key], now=0)

    def verdicts(self, now):
        return [each and each.would for each in self.comparison.judge(now)]


@pytest.fixture
def watched():
    return Watched()


@pytest.mark.parametrize(
    ("nodes", "verdict"), [(("n2", "n1"), None), (("n1", "n3"), Would.PLACE_ELSEWHERE)]
)
def test_a_plan_is_judged_once_by_its_set_of_nodes(watched, nodes, verdict):
    watched.comparison.planned(PLAN, now=0)
    watched.comparison.planned(PLAN, now=0)
    watched.bind(*nodes)
    assert watched.verdicts(SETTLE) == [verdict]
    assert watched.verdicts(2 * PATIENCE) == []


def test_the_other_scheduler_gets_time_to_start_a_gang(watched):
    watched.comparison.planned(PLAN, now=0)
    assert watched.verdicts(PATIENCE - 1) == []
    assert watched.verdicts(PATIENCE) == [Would.START]


@pytest.mark.parametrize(("code", "found"), [("QueueFull", [Would.WAIT]), ("NotEnoughTasks", [])])
def test_a_gang_that_starts_though_muster_had_a_reason(watched, code, found):
    watched.comparison.reported(waiting(code), now=0)
    watched.bind("n1", "n2")
    watched.comparison.reported(GangReport(gang="gang", phase=Phase.RUNNING), now=0)
    assert watched.verdicts(SETTLE) == found


def test_a_plan_that_comes_just_after_the_binds_withdraws_the_reason(watched):
    watched.comparison.reported(waiting(), now=0)
    watched.bind("n1", "n2")
    watched.comparison.planned(PLAN, now=0)
    assert watched.verdicts(SETTLE) == [None]


def test_a_gang_that_runs_below_its_minimum_is_reported_once(watched):
    watched.bind("n1")
    for now, found in [(0, [Would.KEEP_WHOLE]), (5, [])]:
        watched.comparison.reported(waiting(phase=Phase.UNKNOWN), now)
        assert watched.verdicts(now + SETTLE) == found
