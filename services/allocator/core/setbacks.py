"""What went wrong for a gang lately, and how its next tries allow for that."""

from dataclasses import dataclass

import msgspec

from services.allocator.core.alarms import Alarms
from shared.gangs.gang import Gang
from shared.messages.plan import Reason
from shared.model import names
from shared.model.record import Value

MEMORY_SECONDS = 900.0


class Avoidance(Value, frozen=True, kw_only=True):
    """Nodes on which a gang's pods did not start. Stored as JSON in `names.AVOID_NODES`."""

    nodes: tuple[str, ...]
    until: float


@dataclass
class Setback:
    until: float = 0.0  # it is not tried before
    reason: Reason | None = None
    strikes: int = 0
    refused_on: frozenset[str] = frozenset()  # nodes that it tries last
    avoidance: Avoidance | None = None  # nodes that it does not try


class Setbacks:
    def __init__(self, alarms: Alarms) -> None:
        self._alarms = alarms
        self._by_gang: dict[str, Setback] = {}

    def note(self, key: str, now: float) -> Setback:
        """The gang's entry, with one more strike."""
        for old in [k for k, each in self._by_gang.items() if each.until + MEMORY_SECONDS < now]:
            del self._by_gang[old]
        setback = self._by_gang.setdefault(key, Setback(until=now))
        setback.strikes += 1
        return setback

    def pause(self, key: str, until: float, reason: Reason) -> None:
        self._by_gang[key].until, self._by_gang[key].reason = until, reason
        self._alarms.set(until, key)

    def forgive(self, key: str) -> None:
        if (setback := self._by_gang.pop(key, None)) and setback.avoidance:
            self._by_gang[key] = Setback(until=setback.until, avoidance=setback.avoidance)

    def paused(self, key: str, now: float) -> Reason | None:
        setback = self._by_gang.get(key)
        return setback.reason if setback and now < setback.until else None

    def refused_on(self, key: str) -> frozenset[str]:
        return self._by_gang[key].refused_on if key in self._by_gang else frozenset()

    def avoided(self, gang: Gang, now: float) -> frozenset[str]:
        """A gang of one comes back under another name, so its owner's entry counts too."""
        found = [_stored(gang)]
        if self._by_gang and gang.pending:
            keys = (gang.key, owner.uid) if (owner := gang.pending[0].owner) else (gang.key,)
            found += [self._by_gang[key].avoidance for key in keys if key in self._by_gang]
        nodes: set[str] = set()
        for avoidance in found:
            if avoidance and now < avoidance.until:
                nodes.update(avoidance.nodes)
                self._alarms.set(avoidance.until, gang.key)
        return frozenset(nodes)


def _stored(gang: Gang) -> Avoidance | None:
    if not gang.group or names.AVOID_NODES not in gang.group.annotations:
        return None
    try:
        return msgspec.json.decode(gang.group.annotations[names.AVOID_NODES], type=Avoidance)
    except (msgspec.DecodeError, RecursionError):
        return None
