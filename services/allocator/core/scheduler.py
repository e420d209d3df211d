"""The public face of the core: events and results go in, and actions come out."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from services.allocator.core.actions import (
    Action,
    AnnotateFailed,
    Bind,
    MovesProposed,
    Preempt,
    PreemptionFailed,
    Result,
)
from services.allocator.core.actions import Release as ReleaseGang
from services.allocator.core.assignment import Assigner
from services.allocator.core.bookings.controller import Bookings
from services.allocator.core.cache.cache import Cache
from services.allocator.core.cache.handlers import KINDS, EventHandlers
from services.allocator.core.cache.plans import PendingBinds
from services.allocator.core.cache.run_times import Traits
from services.allocator.core.cycle import PODS_PER_STEP, Cycle
from services.allocator.core.elastic.growth import plan_growth
from services.allocator.core.events import FREES_ROOM, Event
from services.allocator.core.policy import Policy
from services.allocator.core.preemption.preemptor import Preemptor
from services.allocator.core.queue.backoff import Backoffs
from services.allocator.core.queue.pre_enqueue import PreEnqueue
from services.allocator.core.queue.retries import TimedRetries
from services.allocator.core.queue.scheduling_queue import SchedulingQueue
from services.allocator.core.recovery.release import Recovery
from services.allocator.core.reservations import grants
from services.allocator.core.reservations.stored import StoredHolds
from services.allocator.core.status.view import SchedulerView
from services.allocator.core.time_limits.evictions import ForcedEvictions
from services.allocator.core.time_limits.run_limits import RunLimits
from shared.messages.growth import GrowthAnswer, GrowthRequest
from shared.messages.history import PastGang, Stage
from shared.messages.plan import BindOutcome, EvictionOutcome
from shared.messages.room import DestinationRequest, Grant, Release, RoomFreed, SpareRequest
from shared.messages.topology import RankReply
from shared.model import names
from shared.model.kinds import Kind
from shared.model.state import State
from shared.settings import Settings

TIMERS_PER_STEP = 200
HOLDS_PER_STEP = 50


class Scheduler:
    """`now` is Unix time. `active` is a clock that runs only while leading and synced."""

    KINDS = KINDS

    def __init__(
        self,
        state: State,
        settings: Settings,
        schedulers: frozenset[str],
        *,
        shadow: bool = False,
        periodic_retry: bool = True,
    ) -> None:
        """In `shadow`, it evicts, shrinks and moves nothing, and says what it would have."""
        cache = self._cache = Cache(state, settings, schedulers)
        policy, backoffs = Policy(cache), Backoffs(cache)
        queue = self._queue = SchedulingQueue(cache, policy)
        binds = self._binds = PendingBinds(cache)
        assigner = Assigner(cache, policy, queue, backoffs)
        self._recovery = Recovery(cache, binds, backoffs, releases=not shadow)
        self._pre_enqueue = PreEnqueue(cache, queue, binds, backoffs, self._recovery.is_repair)
        self._retries = TimedRetries(cache, queue, periodic=periodic_retry)
        self._preemptor = Preemptor(cache, queue, assigner, shadow=shadow)
        self._holds = StoredHolds(cache, self._can_start)
        self._handlers = EventHandlers(cache, self._holds, self._recovery.vacancies.member_lost)
        self._cycle = Cycle(cache, policy, queue, assigner, self._preemptor, binds)
        self._evictions = ForcedEvictions(cache, shadow=shadow)
        self._bookings = Bookings(cache, self._evictions)
        self._run_limits = RunLimits(cache, self._evictions, shadow=shadow)
        self.view = SchedulerView(
            cache, policy, queue, self._pre_enqueue, assigner, binds, self._recovery, self._bookings
        )
        self._shadow = shadow
        self._room_freed = False  # in this cycle
        self._has_new_input = True  # since the shares were computed
        self._verdicts = 0
        self._steps_on_shares = math.inf

    def apply(self, kind: Kind, old: Any, new: Any) -> None:
        """Follow a change that the state already shows. None means absent."""
        self._has_new_input = True
        self._handlers.apply(kind, old, new)
        self._bookings.apply(kind, old, new)
        if kind is not Kind.PODS:
            self._recovery.apply(kind, old, new)
            self._run_limits.apply(kind, old, new)

    def handle(self, result: Result, now: float, active: float) -> None:
        """Take the result of an action."""
        match result:
            case RankReply():
                self._cycle.rank_reply = result
            case BindOutcome():
                self._recovery.bind_answered(result, now)
            case EvictionOutcome() if self._evictions.is_under_way(result.id):
                self._evictions.answered(result, now)
            case EvictionOutcome():
                if not self._recovery.released(result, now, active):
                    self._preemptor.preemptions.evicted(result, now)
            case PreemptionFailed():
                self._preemptor.preemptions.failed(result, now)
            case MovesProposed():
                self._preemptor.moves.answered(result.gang, result.proposal, now)
            case AnnotateFailed() if names.HOLD in result.action.annotations:
                self._holds.remove_again(result.action.target)
            case AnnotateFailed() if names.STOPPED in result.action.annotations:
                self._run_limits.annotation_failed(result)

    def step(self, now: float, active: float) -> list[Action] | None:
        """Do a short piece of work and return its actions, or return None if there is no work."""
        if (released := self._recovery.step(now, active)) or not self.sync(now):
            return released
        if overdue := self._bookings.step(now) or self._run_limits.step(now):
            return overdue
        self._refresh_shares()
        if had_selectors := self._pre_enqueue.selectors.has_work:
            self._pre_enqueue.selectors.step()
        if (actions := self._cycle.step(now)) is not None:
            return actions
        has_work = self._recovery.has_work or self._bookings.has_work or self._run_limits.has_work
        return [] if has_work or had_selectors else self._end_cycle(now)

    def sync(self, now: float) -> bool:
        """Work some changes and due timers into the scheduling queue. Return whether all are in."""
        cache = self._cache
        cache.run_times.learn_from_ended(now)
        if cache.quota.follow_usage(now):
            self._queue.active.sort_again(cache.quota.accounts)
            cache.events.post(Event.SHARES_CHANGED)
        if cache.timers.run_due(now, TIMERS_PER_STEP):
            return False
        if not (self._run_limits.sync(now) and self._bookings.sync(now)):
            return False
        if not self._recovery.keep_room(now):
            return False
        if not self._pre_enqueue.update_changed(now, PODS_PER_STEP):
            return False
        if self._holds.read(now, HOLDS_PER_STEP):
            return False
        if cache.events:
            self._queue.requeue(events := cache.events.take())
            self._room_freed = self._room_freed or not FREES_ROOM.isdisjoint(events)
        return True

    def next_wake(self, now: float, active: float) -> float | None:
        """Return when `step` has work again though nothing changes."""
        release = self._recovery.next_due()
        # Adding first could round to just before the timer, and a virtual clock would stay there.
        due = None if release is None else now + (release - active)
        times = (self._cache.timers.next_due(), due)
        return min((time for time in times if time is not None), default=None)

    def is_wanted(self, action: Bind | Preempt | ReleaseGang) -> bool:
        """Return whether an action that is still being carried out should go on."""
        if isinstance(action, Bind):
            return self._binds.get(action.plan.id) is not None
        if isinstance(action, ReleaseGang):
            return not action.to_clear or bool(self._bookings.still_booked(action.to_clear))
        is_reserved = self._cache.reservations.get(action.hold.id) is not None
        return is_reserved and not self._binds.for_minimum(action.gang)

    def may_begin(self, action: ReleaseGang) -> bool:
        """Return False while the booking that the gang makes way for has not stored its nodes."""
        return not action.to_clear or self._bookings.is_stored(action.to_clear)

    @property
    def is_settled(self) -> bool:
        """Whether the state shows every bind and eviction that has been decided."""
        return not (self._cache.assumed or self._cache.assumed_evicted)

    def with_settings(self, settings: Settings) -> "Scheduler":
        """Return a successor on the same state. It starts as after a restart, but for what this
        one has learned."""
        cache = self._cache
        successor = Scheduler(cache.state, settings, cache.schedulers, shadow=self._shadow)
        successor._cache.run_times.take_over(cache.run_times)
        successor._cache.quota.past.take_over(cache.quota.past)
        return successor

    def learn_from(self, gangs: Iterable[PastGang]) -> None:
        """Learn the run times of gangs that ended before this scheduler began, oldest first."""
        for each in gangs:
            if each.state is not Stage.EVICTED and not each.incomplete:
                traits = Traits.of(each.gpus, each.user, each.image, each.owner or each.name)
                self._cache.run_times.learn(traits, each.run_seconds / max(each.starts, 1))

    def warm_up(self) -> bool:
        """Prepare a little for the next search for victims, and return whether all is prepared."""
        return self._cache.running.catch_up(PODS_PER_STEP)

    # Other services' requests. Make them when `step` has no work, so that waiting gangs go first.

    def grant(self, request: SpareRequest | DestinationRequest, now: float) -> Grant:
        if isinstance(request, SpareRequest):
            return grants.grant_spare(self._cache, request, now)
        return grants.grant_destinations(self._cache, request, now)

    def give_back(self, request: Release) -> None:
        grants.give_back(self._cache, request.holds)

    def plan_growth(
        self, request: GrowthRequest, now: float, *, more_to_come: bool = False
    ) -> Iterator[GrowthAnswer | None]:
        """Yield None after each short piece of work, and at last the answer."""
        return plan_growth(self._cache, self._queue, request, now, more_to_come=more_to_come)

    def _refresh_shares(self) -> None:
        """Let the shares follow new demand. Among many queues, that is done every few steps."""
        self._steps_on_shares += 1
        is_due = self._steps_on_shares > len(self._cache.quota.accounts) // 8
        if is_due and (self._has_new_input or self._verdicts != self._queue.verdicts):
            if self._has_new_input:
                self._preemptor.inputs_changed()
            self._has_new_input, self._verdicts = False, self._queue.verdicts
            self._steps_on_shares = 0
            self._queue.active.sort_again(self._cache.quota.update_shares())

    def _end_cycle(self, now: float) -> list[Action] | None:
        self._has_new_input, self._steps_on_shares = True, math.inf
        self._retries.cycle_ended(now)
        actions = self._holds.clean_up()
        actions = [] if self._shadow else actions
        if self._room_freed:
            self._room_freed = False
            actions.append(RoomFreed())
        return actions or None

    def _can_start(self, key: str) -> bool:
        return (waiting := self._queue.class_of(key)) is not None and not waiting.is_gated
