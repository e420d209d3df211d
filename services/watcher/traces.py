"""The first span of each trace. A PodGroup and its waiting pods share one trace."""

from services.watcher.core.ledger import Source
from shared.model import names
from shared.model.group import PodGroup
from shared.model.pod import Pod
from shared.model.record import Record
from shared.telemetry import span, traceparent

# A pod that comes this long after the last news of its gang is a replacement, with a new trace.
GATHERING_SECONDS = 60.0


class Traces:
    def __init__(self, schedulers: frozenset[str]) -> None:
        self._schedulers = schedulers
        self._roots: dict[tuple[str, str], tuple[str, float]] = {}  # oldest first

    def begin(self, source: Source, change: str, record: Record, now: float) -> str:
        """The traceparent of a change, or "" for the endless changes of running pods."""
        if isinstance(record, Pod) and (record.node or record.scheduler not in self._schedulers):
            return ""
        self._forget_before(now - GATHERING_SECONDS)
        gang = _gang_of(record)
        root = self._roots.pop(gang)[0] if gang in self._roots else ""
        name = f"watch {source.object_kind}"
        with span(name, root, namespace=record.namespace, name=record.name, change=change):
            context = traceparent()
        if gang and change != "DELETED":
            self._roots[gang] = root or context, now
        return context

    def _forget_before(self, moment: float) -> None:
        while self._roots and self._roots[oldest := next(iter(self._roots))][1] < moment:
            del self._roots[oldest]


def _gang_of(record: Record) -> tuple[str, str] | None:
    if isinstance(record, PodGroup):
        return record.namespace, record.name
    if not isinstance(record, Pod):
        return None
    group = (
        record.annotations.get(names.GROUP_NAME)
        or record.annotations.get(names.GROUP_NAME_ALIAS)
        or record.labels.get(names.COSCHEDULING_GROUP)
    )
    return record.namespace, group or (record.owner.uid if record.owner else record.uid)
