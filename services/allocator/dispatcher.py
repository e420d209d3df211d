"""Sends the scheduler's actions to the other services, and hands their results back."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import structlog
from msgspec.structs import replace

from services.allocator import metrics
from services.allocator.core.actions import (
    NOT_NEEDED,
    AnnotateFailed,
    Bind,
    MovesProposed,
    Preempt,
    PreemptionFailed,
    ProposeMoves,
    Release,
    SetAnnotations,
)
from services.allocator.feed import Feed
from shared.bus import BusError
from shared.messages.decision import MADE, Decision, Verb
from shared.messages.plan import (
    ANNOTATE,
    BIND,
    EVICT,
    REPORT,
    Annotate,
    EvictionOutcome,
    EvictionPlan,
    Notice,
    Reports,
    Verdict,
)
from shared.messages.room import DEFRAGMENT, MOVE, SHRINK, Accepted, Proposal
from shared.messages.subject import Call
from shared.model import names
from shared.model.record import ObjectRef
from shared.telemetry import span

T = TypeVar("T")
Request = TypeVar("Request")
Reply = TypeVar("Reply")

ANSWER_SECONDS = 3.0
RETRY_SECONDS = 0.1
PLANNING_SECONDS = 8.0
REPEAT_SECONDS = 1.0
ANNOTATE_AGAIN_SECONDS = 3.0
# A service that is silent for so long is taken to be turned off. A standby takes over sooner.
SILENCE_SECONDS = 25.0

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, feed: Feed) -> None:
        self._feed, self._ctx = feed, feed.ctx
        self._is_wanted, self._may_begin = feed.scheduler.is_wanted, feed.scheduler.may_begin
        self._tasks: set[asyncio.Task[Any]] = set()
        self._binds: dict[str, asyncio.Task[None]] = {}
        # Writes to one object keep their order, so that a hold's removal overtakes no other hold.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def start(
        self, action: Bind | Preempt | Release | ProposeMoves | SetAnnotations | Decision | Notice
    ) -> None:
        """Carry the action out in a task of its own, which inherits the span that it starts in."""
        spawn, traces, position = self._spawn, self._feed.traces, self._feed.position
        match action:
            case Bind(plan=plan):
                bind = replace(action, plan=replace(plan, position=position))
                with span("place gang", traces.get(plan.gang, ""), gang=plan.gang, reason=bind.why):
                    self._binds[plan.id] = spawn(self._bind(bind))
            case Preempt(gang=gang):
                with span("clear room", traces.get(gang, ""), gang=gang):
                    spawn(self._preempt(action))
            case Release(gang=gang):
                with span("release gang", traces.get(gang, ""), gang=gang):
                    spawn(self._release(action))
            case ProposeMoves(gang=gang):
                with span("ask for moves", traces.get(gang, ""), gang=gang):
                    spawn(self._propose_moves(action))
            case SetAnnotations():
                spawn(self._set_annotations(action))
            case Decision():
                spawn(announce(self._feed, action))
            case Notice():
                spawn(self._ask(REPORT, Reports(notices=(action,))))

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def cancel(self) -> None:
        """Abandon the actions that are under way, as the end of a term does."""
        for task in self._tasks:
            task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := self._ctx.spawn(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _bind(self, action: Bind) -> None:
        try:
            if earlier := self._binds.get(action.after):
                await asyncio.wait([earlier])
            while self._is_wanted(action):
                outcome = await self._ask(BIND, action.plan)
                if outcome.stale:
                    await self._ctx.view.wait_for_position(outcome.position)
                    await self._feed.catch_up()
                self._feed.handle(outcome)
                if outcome.verdict is Verdict.BOUND and action.waited is not None:
                    metrics.WAIT_SECONDS.observe(action.waited)
        finally:
            del self._binds[action.plan.id]

    async def _preempt(self, action: Preempt) -> None:
        if error := await self._annotate(action.stored_on, {names.HOLD: action.hold.annotation()}):
            why = f"its hold cannot be stored: {error}"
            self._feed.handle(PreemptionFailed(hold=action.hold.id, why=why))
        # Nobody is evicted unless the shrinks and moves have been accepted.
        await self._send_orders(action)
        if action.evictions:
            # The binder may be away for long, and the gang gone or placed elsewhere meanwhile.
            await self._evict(action.evictions, lambda: self._is_wanted(action))
        while (action.shrinks or action.moves) and self._is_wanted(action):
            await asyncio.sleep(REPEAT_SECONDS)
            await self._send_orders(action)

    async def _send_orders(self, action: Preempt) -> None:
        hold_id = action.hold.id
        if action.shrinks and (why := await self._order(SHRINK, action.shrinks, action)):
            self._feed.handle(PreemptionFailed.of_shrink(hold_id, why))
        moves = action.moves and replace(action.moves, position=self._feed.position)
        if moves and (why := await self._order(MOVE, moves, action)):
            self._feed.handle(PreemptionFailed(hold=hold_id, why=f"the moves for it failed: {why}"))

    async def _order(self, call: Call[Request, Accepted], order: Request, action: Preempt) -> str:
        """Return why the order will not be carried out. Nothing if it will, or is not wanted."""
        give_up = self._ctx.active_seconds() + SILENCE_SECONDS
        while self._is_wanted(action):
            try:
                return (await self._ctx.bus.ask(call, order, ANSWER_SECONDS)).refusal
            except BusError as error:
                if self._ctx.active_seconds() > give_up:
                    return str(error)
                await asyncio.sleep(RETRY_SECONDS)
        return ""

    async def _release(self, action: Release) -> None:
        # Until a booking's nodes are stored, a successor could choose others, and clear those too.
        while self._is_wanted(action) and not self._may_begin(action):
            await asyncio.sleep(RETRY_SECONDS)
        await self._evict(action.evictions, lambda: self._is_wanted(action))

    async def _evict(self, plan: EvictionPlan, is_wanted: Callable[[], bool]) -> None:
        plan = replace(plan, position=self._feed.position)
        while is_wanted():  # The binder answers "not yet" only after it has waited a while.
            if (outcome := await self._ask_once(EVICT, plan)) and outcome.done:
                break
        else:
            outcome = EvictionOutcome(id=plan.id, reason=NOT_NEEDED)
        await self._feed.catch_up()
        self._feed.handle(outcome)

    async def _propose_moves(self, action: ProposeMoves) -> None:
        request = replace(action.request, position=self._feed.position)
        try:
            proposal = await self._ctx.bus.ask(DEFRAGMENT, request, PLANNING_SECONDS)
        except BusError as error:
            proposal = Proposal(obstacle=f"nothing is moved for it, since {error}")
        self._feed.handle(MovesProposed(gang=action.gang, proposal=proposal))

    async def _set_annotations(self, action: SetAnnotations) -> None:
        if await self._annotate(action.target, action.annotations):
            await asyncio.sleep(ANNOTATE_AGAIN_SECONDS)
            self._feed.handle(AnnotateFailed(action=action))

    async def _annotate(self, target: ObjectRef, annotations: dict[str, str | None]) -> str:
        """Write the annotations, and return the error if there is one."""
        async with self._locks.setdefault(target.uid, asyncio.Lock()):
            written = await self._ask(ANNOTATE, Annotate(target=target, annotations=annotations))
        if written.error:
            log.warning("cannot annotate", kind=target.kind, name=target.name, cause=written.error)
        return written.error

    async def _ask(self, call: Call[Request, Reply], request: Request) -> Reply:
        """Ask the binder until it answers."""
        while (reply := await self._ask_once(call, request)) is None:
            pass
        return reply

    async def _ask_once(self, call: Call[Request, Reply], request: Request) -> Reply | None:
        """Return the binder's answer, or after a pause None if there is none."""
        try:
            if self._ctx.leading:
                return await self._ctx.bus.ask(call, request, ANSWER_SECONDS)
        except BusError as error:
            log.debug("no answer from the binder", cause=str(error))
        await asyncio.sleep(RETRY_SECONDS)
        return None


async def announce(feed: Feed, decision: Decision) -> None:
    """Count, log and publish a decision."""
    verb, gang = decision.action, decision.gang
    metrics.DECISIONS.labels(verb.value).inc()
    with span(f"decide to {verb}", feed.traces.get(gang, ""), gang=gang, reason=decision.message):
        level = log.debug if verb in (Verb.BIND, Verb.WAIT) else log.info
        level(verb.value, gang=gang, detail=decision.message)
        await feed.ctx.bus.publish(MADE, decision)
