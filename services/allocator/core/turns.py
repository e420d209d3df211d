"""Whose turn it is: the queue furthest below its share, and in it the first in line."""

from collections.abc import Iterable
from heapq import heappop, heappush
from typing import Any

from services.allocator.core.books import Books
from services.allocator.core.line import Lane, Line, Stage

SortKey = tuple[Any, ...]


class Turns:
    """The lanes that a pass has yet to serve."""

    def __init__(self, books: Books, line: Line) -> None:
        self._books = books
        self._line = line
        self._by_queue: dict[str, list[tuple[SortKey, int, Lane]]] = {}
        self._waiting: set[Lane] = set()
        self._standings: dict[str, SortKey] = {}
        self._added = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            if lane.places and lane not in self._waiting:
                self._waiting.add(lane)
                self._added += 1
                entry = (self._within_queue(lane), self._added, lane)
                heappush(self._by_queue.setdefault(lane.queue, []), entry)
                self._standings.pop(lane.queue, None)

    def next(self) -> Lane | None:
        while self._by_queue:
            queues = self._by_queue
            queue = min(queues, key=self._among_queues) if len(queues) > 1 else next(iter(queues))
            *_, lane = heappop(queues[queue])
            if not queues[queue]:
                del queues[queue]
            self._waiting.remove(lane)
            self._standings.pop(queue, None)
            if lane.places:
                return lane
        return None

    def _within_queue(self, lane: Lane) -> SortKey:
        if lane.stage is Stage.SURPLUS:
            gang = self._books.gangs[lane.head]
            return (lane.stage, -lane.priority, len(gang.bound) - gang.minimum, lane.places[0])
        return (lane.stage, -lane.priority, lane is not self._line.reserving, lane.places[0])

    def _among_queues(self, queue: str) -> SortKey:
        """It changes only when the queue is served, since shares stand for the pass."""
        if queue not in self._standings:
            order, _, lane = self._by_queue[queue][0]
            queues = self._books.queues
            borrows = not queues.claim(queue, lane.need)
            precedence, pressure = queues.precedence(queue), queues.pressure(queue)
            self._standings[queue] = (lane.stage, borrows, precedence, pressure, order)
        return self._standings[queue]


def outranks(books: Books, lane: Lane, other: Lane) -> bool:
    """Whether the room that the other waits for yields to the lane. Age alone never does that."""
    # Having a hold puts a gang first for its own room, and gives it no claim on another's.
    stages = [Stage.MINIMUM if each.stage is Stage.HELD else each.stage for each in (lane, other)]
    if stages[0] is not stages[1]:
        return stages[0] < stages[1]
    if lane.queue == other.queue or lane.stage is Stage.MENDING:
        return lane.priority > other.priority

    def standing(lane: Lane) -> SortKey:
        borrows = not books.queues.claim(lane.queue, lane.need)
        return (borrows, books.queues.precedence(lane.queue), -lane.priority)

    return standing(lane) < standing(other)


def in_order(books: Books, line: Line) -> list[str]:
    """The keys of the gangs that wait to start, in the order in which they would be served."""
    turns = Turns(books, line)
    turns.add(lane for lane in line if lane.stage is not Stage.SURPLUS)
    served: dict[tuple[Stage, str, int], list[Lane]] = {}
    while lane := turns.next():
        served.setdefault((lane.stage, lane.queue, lane.priority), []).append(lane)
    first = books.reservation.gang if books.reservation else ""
    return [
        place.key
        for lanes in served.values()
        for place in sorted(
            (place for lane in lanes for place in lane.places),
            key=lambda place: (place.key != first, place),
        )
    ]
