"""Delays the deletion of owners and groups until the recorder has read them.

Otherwise, a job that comes and goes between two ticks would be recorded as lone pods, without its
queue or its verdict.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from shared.model.kinds import Kind
from shared.model.record import Record
from shared.model.state import State

_DELAYED = (Kind.WORKLOADS, Kind.VOLCANO_GROUPS, Kind.COSCHEDULING_GROUPS, Kind.NATIVE_GROUPS)

_Deleted = dict[tuple[Kind, str], Record]


class DelayedDeletions:
    def __init__(self, state: State) -> None:
        # Shows a deleted record as terminating. It shares the tables of the other kinds.
        self.state = replace(state, **{kind.value: dict(state.table(kind)) for kind in _DELAYED})
        self._deleted: _Deleted = {}

    def apply(self, kind: Kind, old: Record | None, new: Record | None) -> None:
        if kind not in _DELAYED:
            return
        if new:
            self.state.table(kind)[new.key] = new
        elif old:
            last = self._deleted[kind, old.key] = replace(old, terminating=True)
            self.state.table(kind)[old.key] = last

    def take(self) -> _Deleted:
        """Return the deletions so far, for `complete`."""
        deleted, self._deleted = self._deleted, {}
        return deleted

    def complete(self, deleted: _Deleted) -> Iterator[Record]:
        """Remove and yield each of these records, unless a namesake has taken its place."""
        for (kind, key), last in deleted.items():
            if self.state.table(kind).get(key) is last:
                yield self.state.table(kind).pop(key)
