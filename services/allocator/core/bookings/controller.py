"""Keeps the calendar up to date, and clears a booking's nodes at its start."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from services.allocator.core.actions import Action, BookedNodes
from services.allocator.core.bookings.calendar import Window
from services.allocator.core.bookings.occupants import Occupants
from services.allocator.core.bookings.selection import Choice, choose_nodes
from services.allocator.core.bookings.status import status_of
from services.allocator.core.cache.cache import Cache
from services.allocator.core.events import Event, WorkQueue
from services.allocator.core.time_limits.evictions import ForcedEvictions
from shared.model.booking import Booking, BookingPhase, BookingStatus
from shared.model.kinds import Kind

GANGS_PER_STEP = 8
NOTIFIED_PER_STEP = 500


class Bookings:
    def __init__(self, cache: Cache, evictions: ForcedEvictions) -> None:
        self._cache, self._calendar, self._evictions = cache, cache.calendar, evictions
        self._choices: dict[str, Choice] = {}  # by UID
        self._is_outdated = bool(cache.state.bookings)
        self._layout = cache.layout_version  # that the choices were made for
        self._updating: Iterator[None] | None = None
        self._phases: dict[str, BookingPhase] = {}
        self._occupants: Occupants | None = None
        self._to_clear: WorkQueue[str] = WorkQueue()  # keys of gangs
        self._unreported: set[str] = set()  # UIDs

    @property
    def has_work(self) -> bool:
        return bool(self._occupants and (self._occupants.has_work or self._to_clear))

    @property
    def has_news(self) -> bool:
        """Whether `take_changed` has more to give."""
        return bool(self._unreported or (self._occupants and self._occupants.changed_bookings))

    def apply(self, kind: Kind, old: Any, new: Any) -> None:
        if kind is Kind.BOOKINGS:
            self._is_outdated = True
        elif kind is Kind.PODS and self._occupants:
            self._occupants.pod_changed(new or old)

    def sync(self, now: float) -> bool:
        """Do a step of updating the calendar, and return whether gangs may be placed by it."""
        self._calendar.now = now
        if self._updating is None:
            has_moved = self._choices and self._layout != self._cache.layout_version
            if not (self._is_outdated or has_moved):
                return True
            self._is_outdated, self._layout = False, self._cache.layout_version
            self._updating = self._update(now)
        if next(self._updating, True):
            self._updating = None
        return self._updating is None

    def step(self, now: float) -> list[Action]:
        """Look at some of the work on booked nodes, and remove what an active booking excludes."""
        if not self._occupants or not self.has_work:
            return []
        active = self._calendar.in_phase(BookingPhase.ACTIVE)
        in_the_way = self._occupants.step(now)
        self._to_clear.add_all(sorted(in_the_way) if active else ())
        keys = [self._to_clear.get_next() for _ in range(min(len(self._to_clear), GANGS_PER_STEP))]
        if keys:  # An eviction may have been refused.
            self._unreported.update(each.booking.uid for each in active)
        return [action for key in keys for action in self._clear(key, active, now)]

    def still_booked(self, booked: BookedNodes) -> frozenset[str]:
        """Return those of the nodes that their booking, if it is active, has by now."""
        active = self._calendar.in_phase(BookingPhase.ACTIVE)
        own = (each.nodes for each in active if each.booking.uid == booked.booking)
        return booked.nodes.intersection(next(own, ()))

    def is_stored(self, booked: BookedNodes) -> bool:
        """Return whether the Booking's status has the nodes, so that a successor keeps them."""
        own = (each for each in self._cache.state.bookings.values() if each.uid == booked.booking)
        return any(self.still_booked(booked).issubset(each.status.nodes) for each in own)

    def statuses(self) -> list[tuple[Booking, BookingStatus]]:
        return [(each.booking, self._status(each)) for each in self._choices.values()]

    def take_changed(self, limit: int) -> dict[str, BookingStatus]:
        """Return the status of up to `limit` of the bookings that may have a new one, by UID."""
        if self._occupants and self._occupants.changed_bookings:
            self._unreported |= self._occupants.changed_bookings
            self._occupants.changed_bookings.clear()
        self._unreported.difference_update(uids := sorted(self._unreported)[:limit])
        return {uid: self._status(self._choices[uid]) for uid in uids if uid in self._choices}

    def report_again(self) -> None:
        self._unreported.update(self._choices)

    def _status(self, choice: Choice) -> BookingStatus:
        by_booking = self._occupants.by_booking if self._occupants else {}
        occupants = by_booking.get(choice.booking.uid, ())
        return status_of(choice, occupants, self._evictions.refusals, self._calendar.now)

    def _update(self, now: float) -> Iterator[None]:
        cache, choices = self._cache, dict[str, Choice]()
        yield from choose_nodes(cache, self._choices, choices, now)
        now, before = self._calendar.now, {w.booking.uid: w for w in self._calendar.windows}
        windows = {uid: each.window for uid, each in choices.items() if each.window}
        phases = {uid: each.phase(now) for uid, each in windows.items()}
        changed = [
            uid
            for uid in sorted(before.keys() | windows.keys())
            if (before.get(uid), self._phases.get(uid)) != (windows.get(uid), phases.get(uid))
        ]
        self._unreported.update(
            changed, (u for u, c in choices.items() if self._choices.get(u) != c)
        )
        self._choices, self._phases = choices, phases
        if not changed:
            return
        self._calendar.windows = sorted(windows.values(), key=lambda each: each.booking.start)
        self._layout += 1  # Its own change needs no further update.
        cache.version += 1
        cache.layout_version += 1
        cache.events.post(Event.BOOKING_CHANGED)
        self._occupants = self._occupants or Occupants(cache)
        for uid in changed:
            for window in filter(None, (before.get(uid), windows.get(uid))):
                self._occupants.nodes_changed(window.nodes)
            if uid in windows:
                self._follow(windows[uid], now)
            yield
        # Which bookings are closed to a gang is part of its equivalence class.
        for count, key in enumerate(cache.gangs.with_unbound_pods(), 1):
            cache.gangs.notify(key)
            if count % NOTIFIED_PER_STEP == 0:
                yield

    def _follow(self, window: Window, now: float) -> None:
        """Set the timer for its next phase. Once it is active, end others' reservations there."""
        cache, booking = self._cache, window.booking
        times = (window.drains_at, booking.start, booking.end)
        cache.timers.call_at(min((t for t in times if t > now), default=now), self._mark_outdated)
        if now >= booking.start:
            for each in cache.reservations.on_nodes(sorted(window.nodes)):
                queue = cache.gangs[each.owner.gang].queue if each.owner.gang else each.queue
                if queue not in window.queues:
                    cache.reservations.end(each.id)

    def _mark_outdated(self) -> None:
        self._is_outdated = True

    def _clear(self, key: str, active: list[Window], now: float) -> list[Action]:
        """Remove the gang's pods from booked nodes, and the rest too if they cannot run alone."""
        cache, gang = self._cache, self._cache.gangs[key]
        closed = [each for each in active if gang.queue not in each.queues]
        hit = {
            pod.uid: window
            for window in closed
            for pod in gang.bound
            if pod.node in window.nodes and not pod.is_daemon
        }
        if not hit:
            return []
        pods = tuple(pod for pod in gang.bound if pod.uid in hit)
        rest = tuple(pod for pod in gang.bound if pod.uid not in hit)
        if gang.missing_with(rest) or cache.disruptions.failing_job(pods):
            pods = gang.bound
        window = hit[min(hit)]
        nodes = window.nodes.intersection(pod.node for pod in gang.bound)
        cause = f"makes way for {window.describe()}"
        to_clear = BookedNodes(booking=window.booking.uid, nodes=nodes)
        return self._evictions.evict(gang, pods, "Booked", cause, now, to_clear)

    def next_change(self, keys: Iterable[str], other: float) -> float:
        """Return the next moment that a forecast of these gangs' starts has to look at.

        `other` is its next event of another kind. A booking that concerns none of the gangs is
        followed only until then, or a gang behind undeclared work would be given its date.
        """
        calendar, now = self._calendar, self._calendar.now
        for gang in map(self._cache.gangs.__getitem__, keys):
            own = [each for each in calendar.windows if gang.queue in each.queues]
            starts = (each.booking.start for each in own if each.booking.start > now)
            other = min([other, *starts, *(each.booking.end for each in calendar.closed_to(gang))])
        starts = (each.booking.start for each in calendar.windows if each.booking.start > now)
        return min([other, *starts]) if other < math.inf else other
