"""Gangs that hold room and cannot run: they are completed, or else released."""

from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from services.allocator.core.actions import Action, Mark, Release
from services.allocator.core.books import Books
from services.allocator.core.holds import slots_for
from services.allocator.core.plans import Plans
from services.allocator.core.setbacks import Avoidance, Setbacks
from shared.gangs.gang import Gang
from shared.messages.decision import Decision, Verb
from shared.messages.plan import (
    BindOutcome,
    Eviction,
    EvictionOutcome,
    EvictionPlan,
    Phase,
    Reason,
    Verdict,
)
from shared.model import names
from shared.model.durations import format_duration
from shared.model.hold import Claimant, Hold, Purpose
from shared.model.pod import Pod

STALE_TRIES = 3  # refusals for an outdated picture that cost a gang no pause
LONGEST_PAUSE = 60.0
PAUSE_WHILE_CUT_SHORT = 2.0
PAUSE_AFTER_RELEASE = 15.0
RELEASE_RETRY = 10.0
# A controller takes a moment to replace a pod, in which others must not take its room.
VACANCY_SECONDS = 3.0
AVOID_SECONDS = 600.0


class Trouble(Enum):
    CUT_SHORT = auto()
    LOST_MEMBER = auto()
    NOT_STARTED = auto()


@dataclass
class _Timer:
    trouble: Trouble
    due: float  # on the active clock, which runs only while leading and in step


class Recovery:
    def __init__(self, books: Books, plans: Plans, setbacks: Setbacks) -> None:
        self._books = books
        self._plans = plans
        self._setbacks = setbacks
        self._settings = books.settings.gangs
        self._timers: dict[str, _Timer] = {}
        self._ran_whole: dict[str, bool] = {}  # for gangs whose start this allocator saw
        self._releasing: dict[str, tuple[str, Trouble, tuple[Pod, ...]]] = {}  # by plan

    def bound(self, outcome: BindOutcome, now: float) -> bool:
        """Take the binder's answer. Returns whether it gave room back."""
        if (plan := self._plans.get(outcome.id)) is None:
            return False
        key, books = plan.gang, self._books
        if outcome.verdict is Verdict.WORKING:
            if plan.delay != outcome.reason:
                plan.delay = outcome.reason
                books.gangs.to_report[key] = None
            return False
        books.gangs.to_report[key] = None
        whole = outcome.verdict is Verdict.BOUND
        bound = {pod.uid for pod in plan.pods} if whole else set(outcome.bound)
        unbound = self._plans.close(plan, bound)
        if whole:
            self._setbacks.forgive(key)
            if plan.completes_minimum:
                self._ran_whole[key] = True
                self._timers.pop(key, None)
                if held := books.holds.for_start(key):
                    books.holds.end(held.hold.id)
            return False
        if bound and plan.completes_minimum:
            self._ran_whole.setdefault(key, len(books.gangs[key].bound) > len(bound))
            if not any(names.CLAIMED_HOLD in pod.annotations for pod in unbound):
                self._keep_room(key, unbound, now + self._settings.completion_timeout, now)
        self._back_off(key, outcome, unbound, now)
        return True

    def vacated(self, key: str, pods: list[Pod], now: float) -> None:
        """Members have gone by no plan of Muster's. Their room is kept for their replacements."""
        books = self._books
        gang = books.gangs[key]
        if not (gang.bound and gang.missing):
            self._give_up_kept_room(key)
            return
        nodes = {pod.node for pod in pods}
        for held in books.holds:
            awaited = held.soft and held.hold.purpose is Purpose.START
            if awaited and any(slot.node in nodes for slot in held.left):
                books.holds.end(held.hold.id)
        self._keep_room(key, pods, now + VACANCY_SECONDS, now)

    def watch(self, gang: Gang, active: float) -> None:
        """Start or stop the gang's timer, after a change to it."""
        if self._plans.for_minimum(gang.key):
            return
        if not gang.bound:
            self._ran_whole.pop(gang.key, None)
            self._give_up_kept_room(gang.key)
        trouble = self._trouble(gang)
        if trouble is None:
            self._timers.pop(gang.key, None)
        elif gang.key not in self._timers or self._timers[gang.key].trouble is not trouble:
            self._timers[gang.key] = _Timer(trouble, active + self._patience(trouble))

    def next_due(self) -> float | None:
        return min((timer.due for timer in self._timers.values()), default=None)

    def release_overdue(self, now: float, active: float) -> list[Action]:
        actions: list[Action] = []
        for key in [key for key, timer in self._timers.items() if timer.due <= active]:
            gang = self._books.gangs[key]
            self.watch(gang, active)
            if (timer := self._timers.get(key)) is None or timer.due > active:
                continue
            if self._plans.for_minimum(key):
                timer.due = active + 1  # The try that is under way may yet complete it.
            else:
                del self._timers[key]
                actions += self._release(gang, timer.trouble, now)
        return actions

    def released(self, outcome: EvictionOutcome, now: float, active: float) -> None:
        key, trouble, pods = self._releasing.pop(outcome.id)
        evicted = set(outcome.evicted)
        if staying := [pod.uid for pod in pods if pod.uid not in evicted]:
            self._books.reprieve(staying)
            self._timers[key] = _Timer(trouble, active + RELEASE_RETRY)
            message = f"it cannot run, and cannot be released: {outcome.reason}"
            self._setbacks.note(key, now)
            self._setbacks.pause(key, now + 1, Reason(code="ReleaseRefused", message=message))

    def was_cut_short(self, gang: Gang) -> bool:
        """Whether a gang below its minimum never had it."""
        if gang.key in self._ran_whole:
            return not self._ran_whole[gang.key]
        first = min(gang.bound, key=lambda pod: (pod.bound_at, pod.annotations.get(names.PLAN, "")))
        if names.PLAN_NEXT not in first.annotations:
            return False
        if gang.group and gang.group.phase in (Phase.RUNNING, Phase.UNKNOWN):
            return False
        unbound = {pod.uid for pod in (*gang.pending, *gang.blocked)}
        ring_is_broken = any(
            pod.annotations.get(names.PLAN_NEXT) in unbound
            for pod in gang.bound
            if pod.annotations.get(names.PLAN) == first.annotations.get(names.PLAN)
        )
        # Where the unbound pod was deleted, only a PodGroup that never ran shows it.
        return ring_is_broken or gang.group is not None

    def _trouble(self, gang: Gang) -> Trouble | None:
        if not gang.bound or gang.problem:
            return None
        if gang.missing:
            if self.was_cut_short(gang):
                return Trouble.CUT_SHORT
            if gang.pending or gang.blocked:
                return Trouble.LOST_MEMBER
        if self._settings.start_timeout and gang.missing_with(_started(gang)) > gang.missing:
            return Trouble.NOT_STARTED
        return None

    def _patience(self, trouble: Trouble) -> float:
        return {
            Trouble.CUT_SHORT: self._settings.completion_timeout,
            Trouble.LOST_MEMBER: self._settings.replacement_timeout,
            Trouble.NOT_STARTED: self._settings.start_timeout,
        }[trouble]

    def _back_off(self, key: str, outcome: BindOutcome, unbound: list[Pod], now: float) -> None:
        setback = self._setbacks.note(key, now)
        if outcome.stale and setback.strikes <= STALE_TRIES:
            return
        gang = self._books.gangs[key]
        longest = PAUSE_WHILE_CUT_SHORT if gang.bound and gang.missing else LONGEST_PAUSE
        setback.refused_on = frozenset(pod.node for pod in unbound)
        pause = min(2.0 ** min(setback.strikes - 1, 10), longest)
        reason = Reason(code="BindRefused", message=f"{outcome.reason}; it will be tried again")
        self._setbacks.pause(key, now + pause, reason)

    def _release(self, gang: Gang, trouble: Trouble, now: float) -> list[Action]:
        patience = format_duration(self._patience(trouble))
        stuck = sorted({pod.node for pod in gang.bound if pod.phase == "Pending"})
        cause = {
            Trouble.CUT_SHORT: f"was bound in part, and could not be completed in {patience}",
            Trouble.LOST_MEMBER: f"is below its minimum, and its replacements waited {patience}",
            Trouble.NOT_STARTED: f"did not start in {patience} on {', '.join(stuck[:8])}",
        }[trouble]
        message = f"Released: gang {gang.title} {cause}"
        plan = EvictionPlan(
            id=self._books.new_id(now),
            evictions=tuple(
                Eviction(pod=pod.ref, reason="Released", message=message) for pod in gang.bound
            ),
        )
        self._releasing[plan.id] = (gang.key, trouble, gang.bound)
        self._books.doom(gang.bound)
        self._give_up_kept_room(gang.key)
        setback = self._setbacks.note(gang.key, now)
        actions: list[Action] = []
        if trouble is Trouble.CUT_SHORT:
            reason = Reason(code="BackingOff", message=f"it {cause}, so others go first for now")
            self._setbacks.pause(gang.key, now + PAUSE_AFTER_RELEASE, reason)
        elif trouble is Trouble.NOT_STARTED:
            earlier = setback.avoidance
            stuck += earlier.nodes if earlier and now < earlier.until else ()
            actions += self._avoid(gang, stuck, now)
        return [
            *actions,
            Release(gang=gang.key, evictions=plan),
            Decision(time=now, gang=gang.key, action=Verb.RELEASE, message=f"it {cause}"),
        ]

    def _avoid(self, gang: Gang, nodes: list[str], now: float) -> list[Action]:
        avoidance = Avoidance(nodes=tuple(sorted(set(nodes))), until=now + AVOID_SECONDS)
        owner = gang.bound[0].owner
        for key in (gang.key, owner.uid) if owner and not gang.group else (gang.key,):
            self._setbacks.note(key, now).avoidance = avoidance
        if not gang.group:
            return []
        text = msgspec.json.encode(avoidance).decode()
        return [Mark(target=gang.group.ref, annotations={names.AVOID_NODES: text})]

    def _keep_room(self, key: str, pods: list[Pod], until: float, now: float) -> None:
        hold = Hold(
            id=self._books.new_id(now),
            purpose=Purpose.MOVE,
            claimant=Claimant(namespace=pods[0].namespace, gang=key),
            slots=slots_for(pods, {pod.uid: pod.node for pod in pods}),
            expires=until,
        )
        self._books.holds.add(hold, soft=True)
        self._books.gangs.touch(key)

    def _give_up_kept_room(self, key: str) -> None:
        for held in self._books.holds:
            hold = held.hold
            if held.soft and hold.purpose is Purpose.MOVE and hold.claimant.gang == key:
                self._books.holds.end(hold.id)


def _started(gang: Gang) -> tuple[Pod, ...]:
    return tuple(pod for pod in gang.bound if pod.phase != "Pending")
