import pytest

from services.watcher.core.pacing import CHANGES_AT_ONCE, GATHER_SECONDS, Pace, is_echo
from shared.model.pod import Pod


def send_times(arrivals):
    pace, sent = Pace(), []
    for now in arrivals:
        due = pace.due(now, urgent=True)
        if not sent or sent[-1] < now:  # Otherwise it joins the batch that is waiting.
            sent.append(due)
    return sent


def test_a_gang_on_a_quiet_cluster_is_never_held_back():
    arrivals = [gang + pod * 0.003 for gang in range(50) for pod in range(32)]
    assert send_times(arrivals) == arrivals


def test_a_flood_leaves_at_a_bounded_rate():
    sent = send_times(index / 1000 for index in range(10_000))
    assert len(sent) == pytest.approx(CHANGES_AT_ONCE + 10 / GATHER_SECONDS, rel=0.1)


def test_changes_leave_at_once_again_soon_after_any_flood():
    assert send_times([*(index / 10_000 for index in range(100_000)), 11.5])[-1] == 11.5


@pytest.mark.parametrize(
    ("fields", "can_wait"),
    [
        ({"node": "n1"}, True),
        ({"node": "n1", "phase": "Running"}, True),
        ({}, False),
        ({"node": "n1", "phase": "Succeeded"}, False),
        ({"node": "n1", "terminating": True}, False),
        ({"node": "n1", "scheduler": "default-scheduler"}, False),
    ],
)
def test_only_news_of_room_that_is_counted_already_can_wait(fields, can_wait):
    assert is_echo(Pod(name="p", **fields), {"muster"}) == can_wait
