"""Every record, already encoded, and the batches and snapshots that are cut from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Raw

from shared.messages.state import Batch
from shared.model.kinds import Kind
from shared.model.state import Position

# Below NATS's default max_payload, and small enough for a consumer to decode without stalling.
MESSAGE_BYTES = 900_000
SNAPSHOT_KEPT_SECONDS = 10.0


class Source(NamedTuple):
    """A Kubernetes resource, and the kind of record that its objects become."""

    kind: Kind
    api_version: str
    object_kind: str


class Ledger:
    """The records of each source by key. A change that alters no record goes unnoticed."""

    def __init__(self) -> None:
        self._records: defaultdict[Source, dict[str, Raw]] = defaultdict(dict)
        # The stream of the current epoch. A standby has none.
        self.stream: Stream | None = None

    def count(self, source: Source) -> int:
        return len(self._records[source])

    def records(self, kind: Kind) -> list[Raw]:
        tables = (table for source, table in self._records.items() if source.kind is kind)
        return [record for table in tables for record in table.values()]

    def tables(self, kind: Kind) -> dict[Source, Mapping[str, Raw]]:
        return {source: table for source, table in self._records.items() if source.kind is kind}

    def put(self, source: Source, key: str, record: Raw | None) -> bool:
        """Store a record, or remove it with None. Returns whether that changed anything."""
        table = self._records[source]
        if table.get(key) == record:
            return False
        if record is None:
            del table[key]
        else:
            table[key] = record
        if self.stream:
            self.stream.add(source.kind, key, record)
        return True

    def replace(self, source: Source, listed: dict[str, Raw]) -> None:
        for key in [key for key in self._records[source] if key not in listed]:
            self.put(source, key, None)
        for key, record in listed.items():
            self.put(source, key, record)


class Stream:
    """One epoch: its numbered batches, and the snapshots that consumers are reading."""

    def __init__(self, ledger: Ledger, epoch: str) -> None:
        self._ledger = ledger
        self._epoch = epoch
        self._numbers = dict.fromkeys(Kind, 0)
        self._snapshots: dict[tuple[Kind, int], tuple[list[Raw], float]] = {}
        # Only the last of several changes to a record is sent. None is a removal.
        self.unsent: defaultdict[Kind, dict[str, Raw | None]] = defaultdict(dict)
        # The last state of a removed record, to be sent as a change just before its removal.
        self.last_states: defaultdict[Kind, dict[str, Raw]] = defaultdict(dict)
        self.traces: defaultdict[Kind, dict[str, str]] = defaultdict(dict)

    @property
    def position(self) -> Position:
        return Position.of(self._epoch, {kind: n for kind, n in self._numbers.items() if n})

    def add(self, kind: Kind, key: str, record: Raw | None) -> None:
        """Queue a change. A removal keeps the unsent state before it, which says how it ended."""
        if record is None and (last := self.unsent[kind].get(key)):
            self.last_states[kind][key] = last
        self.unsent[kind][key] = record

    def cut_batches(self, now: float) -> list[Batch]:
        """Number and hand over everything that is unsent."""
        batches = [batch for kind in self.unsent for batch in self._batches_of(kind, now)]
        self.unsent.clear()
        self.last_states.clear()
        self.traces.clear()
        return batches

    def begin_snapshot(self, kind: Kind, now: float) -> int:
        """Returns its number. It may show unsent changes, which the next batch then repeats."""
        number = self._numbers[kind]
        if (kind, number) not in self._snapshots:
            self._snapshots[kind, number] = self._ledger.records(kind), now
        return number

    def read_snapshot(
        self, kind: Kind, number: int, start: int, now: float
    ) -> tuple[Sequence[Raw], int | None] | None:
        """A chunk and the start of the next, or None if that snapshot is no longer kept."""
        if (kind, number) not in self._snapshots:
            return None
        records, _ = self._snapshots[kind, number]
        self._snapshots[kind, number] = records, now
        end = _end_of_message(records, start)
        return records[start:end], end if end < len(records) else None

    def drop_unread_snapshots(self, now: float) -> None:
        self._snapshots = {
            name: (records, read_at)
            for name, (records, read_at) in self._snapshots.items()
            if now - read_at < SNAPSHOT_KEPT_SECONDS
        }

    def _batches_of(self, kind: Kind, now: float) -> Iterator[Batch]:
        changes, traces = self.unsent[kind], self.traces[kind]
        # What came is told before what went, so that room never looks freer than it is.
        keys = sorted(changes, key=lambda key: changes[key] is None)
        records = {key: changes[key] or self.last_states[kind].get(key) for key in keys}
        sized = [records[key] or key for key in keys]
        start = 0
        while start < len(keys):
            end = _end_of_message(sized, start)
            part = keys[start:end]
            self._numbers[kind] += 1
            yield Batch(
                epoch=self._epoch,
                kind=kind,
                number=self._numbers[kind],
                sent=now,
                changed=tuple(record for key in part if (record := records[key]) is not None),
                removed=tuple(key for key in part if changes[key] is None),
                traces={key: traces[key] for key in part if key in traces},
            )
            start = end


def _end_of_message(items: Sequence[Raw | str], start: int) -> int:
    """As many items as fit, and at least one."""
    size = 0
    for index in range(start, len(items)):
        size += len(items[index])
        if size > MESSAGE_BYTES and index > start:
            return index
    return len(items)
