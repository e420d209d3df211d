"""Which gangs stand in line."""

from services.allocator.core.admission import obstacle
from services.allocator.core.alarms import Alarms
from services.allocator.core.books import Books
from services.allocator.core.line import Line, Stage
from services.allocator.core.plans import Plans
from services.allocator.core.setbacks import Setbacks
from shared.gangs.gang import Gang
from shared.gangs.membership import SINGLE_POD
from shared.messages.plan import Reason

# Kinds are not ordered against each other, so a pod can be seen before the Job that makes it a
# member of a gang. An owner that stays unseen for longer is taken not to exist.
OWNER_SECONDS = 5.0


class Entrance:
    def __init__(
        self, books: Books, line: Line, plans: Plans, setbacks: Setbacks, alarms: Alarms
    ) -> None:
        self._books = books
        self._line = line
        self._plans = plans
        self._setbacks = setbacks
        self._alarms = alarms
        self._owner_kinds = set(books.settings.workload_kinds)
        self._owner_due: dict[str, float] = {}  # by gang

    def line_up_changed(self, now: float) -> None:
        while changed := list(self._books.gangs.to_line_up):
            self._books.gangs.to_line_up.clear()
            for key in changed:
                self.line_up(key, now)

    def line_up(self, key: str, now: float) -> None:
        """Give the gang the place that it has now, if any."""
        books, line, setbacks = self._books, self._line, self._setbacks
        books.gangs.to_line_up.pop(key, None)
        if books.holds:
            self._end_needless_hold(key)
        if not books.gangs.may_have_work(key):
            self._owner_due.pop(key, None)
            line.leave(key)
        elif self.obstacle(gang := books.gangs[key], now):
            line.leave(key)
        else:
            line.join(
                gang, now, alone=bool(setbacks.refused_on(key) or setbacks.avoided(gang, now))
            )
        if books.reservation and books.reservation.gang == key:
            lane = line.lane_of(key)
            if lane is None or lane.stage not in (Stage.MENDING, Stage.MINIMUM):
                line.end_reservation()

    def obstacle(self, gang: Gang, now: float) -> Reason | None:
        """Why the gang does not stand in line."""
        return (
            self._setbacks.paused(gang.key, now)
            or obstacle(self._books, gang)
            or self._unseen_owner(gang, now)
        )

    def _unseen_owner(self, gang: Gang, now: float) -> Reason | None:
        owner = gang.pending[0].owner
        if (
            owner is None
            or not gang.key.startswith(f"{SINGLE_POD}/")
            or owner.uid in self._books.state.workloads
            or (owner.api_version, owner.kind) not in self._owner_kinds
        ):
            return None
        if now >= (due := self._owner_due.setdefault(gang.key, now + OWNER_SECONDS)):
            return None
        self._alarms.set(due, gang.key)
        message = f"its {owner.kind} {owner.name}, which may put it in a gang, is not seen yet"
        return Reason(code="OwnerNotSeen", message=message)

    def _end_needless_hold(self, key: str) -> None:
        held = self._books.holds.for_start(key)
        if held is None or self._plans.for_minimum(key):
            return
        gang = self._books.gangs[key]
        if not (gang.pending or gang.blocked) or (gang.bound and not gang.missing):
            self._books.holds.end(held.hold.id)
