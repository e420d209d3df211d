"""The allocator's core: changes and time go in, and actions come out."""

import math

from msgspec.structs import replace

from services.allocator.core.actions import Mark
from services.allocator.core.admission import Admission
from services.allocator.core.alarms import Alarms
from services.allocator.core.books import Books
from services.allocator.core.changes import KINDS, Changes
from services.allocator.core.clearing.occupants import Occupants
from services.allocator.core.entrance import Entrance
from services.allocator.core.grants import Grants
from services.allocator.core.line import Line
from services.allocator.core.plans import Plans
from services.allocator.core.reasons import Reasons
from services.allocator.core.recovery import Recovery
from services.allocator.core.remedies import Remedies
from services.allocator.core.reports import Reporter
from services.allocator.core.seating import Seating
from services.allocator.core.setbacks import Setbacks
from services.allocator.core.walk import Deciding, Walk
from shared.messages.plan import BindOutcome, Reports
from shared.model import names
from shared.model.hold import Purpose
from shared.model.state import State
from shared.settings import Settings

# A gang that comes, starts or goes shifts the shares, which may entitle others to reclaim.
RESHARE_SECONDS = 5.0


class Allocator:
    """`now` is Unix time. `active` is a clock that runs only while leading and in step."""

    KINDS = KINDS

    def __init__(
        self, state: State, settings: Settings, schedulers: frozenset[str], *, shadow: bool = False
    ) -> None:
        """In `shadow`, it evicts, shrinks and moves nothing, and says what it would have."""
        books = self.books = Books(state, settings, schedulers)
        line = self.line = Line(books)
        plans = self.plans = Plans(books)
        alarms = self._alarms = Alarms()
        admission = self._admission = Admission(books)
        setbacks = Setbacks(alarms)
        self.occupants = Occupants(books)
        self.seating = Seating(books, admission, setbacks)
        self.entrance = Entrance(books, line, plans, setbacks, alarms)
        self.recovery = Recovery(books, plans, setbacks)
        self.remedies = Remedies(books, line, admission, self.occupants, alarms, shadow=shadow)
        self.reasons = Reasons(books, line, self.entrance, self.seating, plans)
        self.reporter = Reporter(books, line, self.reasons, admission, plans, self.recovery)
        self.grants = Grants(books, admission)
        self._changes = Changes(books, line, self.occupants)
        self.apply = self._changes.apply
        self._shadow = shadow
        self._reshare_at: float | None = None
        self.room_freed = False  # its reader resets it

    def decide(self, now: float, active: float) -> Deciding:
        """One pass. Nothing else may be called until it has ended.

        A `RankRequest` is a question, to be sent the topology service's reply or None.
        """
        books, line = self.books, self.line
        reservation = books.reservation
        if not self._shadow:
            yield from self.recovery.release_overdue(now, active)
        self._catch_up(now)
        self.remedies.begin_pass()
        while line.has_untried:
            books.queues.forget_shares()
            walk = Walk(books, line, self.entrance, self.seating, self.plans, self.remedies, now)
            yield from walk.run()
            self.reporter.passed(walk.failed, now)
            self._catch_up(now)
        self.room_freed |= reservation is not None and books.reservation != reservation
        leftovers, books.holds.leftovers = books.holds.leftovers, {}
        for keeper in () if self._shadow else leftovers.values():
            if not any(keeper.uid in held.keepers for held in books.holds):
                yield Mark(target=keeper, annotations={names.HOLD: None})

    def next_wake(self, now: float, active: float) -> float | None:
        """When a pass is due though nothing changes."""
        release = None if self._shadow else self.recovery.next_due()
        times = (
            self._alarms.next(),
            self.books.holds.next_expiry(),
            self._admission.next_expiry(),
            self._reshare_at,
            None if release is None else now + release - active,
        )
        return min((time for time in times if time is not None), default=None)

    def bound(self, outcome: BindOutcome, now: float) -> None:
        if self.recovery.bound(outcome, now):
            self.line.room_changed()

    def report(self, now: float, active: float, most: float = math.inf) -> Reports:
        """What Kubernetes should show anew, for about `most` pods. It starts release timers too."""
        reports = self.reporter.report(now, active, most)
        orders = self.remedies.orders
        notices, orders.notices = orders.notices, []
        return replace(reports, notices=(*reports.notices, *notices))

    def _catch_up(self, now: float) -> None:
        """Bring the line up to date with the changes, and with the time."""
        books, line, changes = self.books, self.line, self._changes
        while changes.vacancies:
            self.recovery.vacated(*changes.vacancies.popitem(), now)
        if books.holds.settle(now):
            books.gangs.to_line_up |= dict.fromkeys(books.gangs.with_unbound_pods())
            for held in books.holds:
                if held.hold.purpose is Purpose.START:
                    books.gangs.touch(held.hold.claimant.gang)
        for key in self._alarms.take_due(now):
            books.gangs.to_line_up[key] = None
            if line.lane_of(key) is None:
                books.gangs.to_report[key] = None
        self.room_freed |= changes.wake_helped()
        self.entrance.line_up_changed(now)
        while books.holds.ended:
            hold = books.holds.ended.pop()
            self.remedies.orders.ended(hold.id)
            if hold.claimant.gang:
                books.gangs.touch(hold.claimant.gang)
                line.room_changed()  # Room that was out of reach may have become a victim's.
            self.entrance.line_up_changed(now)
        if line.demand_changed and len(line):
            if books.settings.sharing.policy == "first-come":
                line.room_changed()
            if books.queues.are_rivals():
                self._reshare_at = self._reshare_at or now + RESHARE_SECONDS
        line.demand_changed = False
        reshare = self._reshare_at is not None and now >= self._reshare_at
        if self._admission.expire(now) or books.holds.gave_room or reshare:
            self.room_freed |= not reshare
            books.holds.gave_room, self._reshare_at = False, None
            line.room_changed()
