"""When to send a batch. Each one wakes every service, which costs more than its records do."""

from collections.abc import Collection

from shared.model.pod import Pod
from shared.model.record import Record

BATCHES_A_SECOND = 50.0
BATCHES_AT_ONCE = 100.0
ECHO_DELAY = 0.05


def is_echo(record: Record, schedulers: Collection[str]) -> bool:
    """A pod that Muster has bound, and so counts already: no decision waits for news of it."""
    return (
        isinstance(record, Pod)
        and record.takes_room
        and not record.terminating
        and record.scheduler in schedulers
    )


class Pace:
    """A token bucket: a quiet cluster's changes leave at once, and a busy one's together."""

    def __init__(self) -> None:
        self._refilled_at = float("-inf")

    def due(self, now: float, urgent: bool) -> float:
        """When a change that comes now must be sent."""
        if not urgent:
            return now + ECHO_DELAY
        return max(now, self._refilled_at - (BATCHES_AT_ONCE - 1) / BATCHES_A_SECOND)

    def sent(self, now: float) -> None:
        self._refilled_at = max(self._refilled_at, now) + 1 / BATCHES_A_SECOND
