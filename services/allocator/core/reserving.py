"""Keeps the reservation, which is for the first gang in line that cannot start."""

from services.allocator.core.actions import Action
from services.allocator.core.alarms import Alarms
from services.allocator.core.books import Books
from services.allocator.core.clearing.occupants import Occupants
from services.allocator.core.clearing.reservation import plan_reservation
from services.allocator.core.line import Line
from shared.messages.decision import Decision, Verb
from shared.model.durations import format_duration
from shared.placement import Demand

# Choosing the room costs time in proportion to the running pods, so among more than this many
# a reservation is revised at most once a second.
MANY_PODS = 5000


class Reserving:
    def __init__(self, books: Books, line: Line, occupants: Occupants, alarms: Alarms) -> None:
        self._books, self._line, self._occupants, self._alarms = books, line, occupants, alarms
        self._revised = 0.0
        self._had_it: set[str] = set()

    def begin_pass(self) -> None:
        self._had_it.clear()

    def reserve(self, demand: Demand, now: float) -> list[Action]:
        """Take the reservation for the gang, or move it to the room that is now due soonest."""
        books, key = self._books, demand.gang
        old = books.reservation
        is_own = old is not None and old.gang == key
        # Priority counts within a queue and shares between them, so gangs can outrank in a circle.
        if old and not is_own and key in self._had_it:
            return []
        self._had_it.add(key)
        if is_own and len(self._occupants.pods) > MANY_PODS and now < self._revised + 1:
            self._alarms.set(self._revised + 1, key)
            return []
        self._revised = now
        books.reserve(None)
        new = plan_reservation(books, self._occupants, demand, now)
        books.reserve(new or (None if is_own else old))
        if new and new.start is not None and new.start > now:
            self._alarms.set(new.start, key)
        if books.reservation == old:
            return []
        if old:
            books.gangs.to_report[old.gang] = None
        self._line.room_changed(but=self._line.lane_of(key))
        if new is None or is_own:
            return []
        books.gangs.to_report[key] = None
        nodes = len({slot.node for slot in new.slots})
        due = "" if new.start is None else f", due in {format_duration(new.start - now)}"
        message = f"room on {nodes} node{'s' * (nodes != 1)}{due}"
        return [Decision(time=now, gang=key, action=Verb.RESERVE, message=message)]
