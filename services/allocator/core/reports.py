"""What gangs, queues and nodes should show in Kubernetes."""

import re
from collections.abc import Iterable

from services.allocator.core.admission import Admission
from services.allocator.core.books import Books
from services.allocator.core.line import Lane, Line, Stage
from services.allocator.core.plans import Plans
from services.allocator.core.reasons import Reasons
from services.allocator.core.recovery import Recovery
from services.allocator.core.walk import is_gated
from shared.gangs.gang import Gang
from shared.messages.decision import Decision, Verb
from shared.messages.plan import GangReport, Notice, Phase, Reason, Reports
from shared.model.amounts import Amounts
from shared.model.group import VOLCANO
from shared.model.hold import Purpose
from shared.model.record import ObjectRef

# A reason is rewritten at once when its cause changes, and this seldom when only its numbers do.
RENUMBER_SECONDS = 30.0
LANE_COST = 20  # of working out a reason, in pods that are reported


class Reporter:
    def __init__(
        self,
        books: Books,
        line: Line,
        reasons: Reasons,
        admission: Admission,
        plans: Plans,
        recovery: Recovery,
    ) -> None:
        self._books, self._line, self._reasons = books, line, reasons
        self._admission, self._plans, self._recovery = admission, plans, recovery
        self._stale: dict[Lane, bool] = {}  # True where new numbers are enough for a rewrite
        self._renumber_at: float | None = None
        self.waiting: dict[str, tuple[str, str]] = {}  # queue and cause, by gang that is to start
        self._allocated: dict[str, Amounts] = {}
        self._reserved: dict[str, str] | None = None
        self._queue_warnings: dict[str, str] = {}
        self.decisions: list[Decision] = []  # its reader empties it

    def passed(self, failed: Iterable[Lane], now: float) -> None:
        for lane in failed:
            self._stale.setdefault(lane, False)
        if self._renumber_at is None and len(self._line):
            self._renumber_at = now + RENUMBER_SECONDS

    def start_over(self) -> None:
        """For a binder that has lost the earlier reports."""
        gangs = self._books.gangs
        gangs.to_report |= gangs.all_keys()
        self._allocated, self._reserved = {}, None

    def next_due(self, now: float) -> float | None:
        return now if self._stale or self._books.gangs.to_report else self._renumber_at

    def report(self, now: float, active: float, most: float) -> Reports:
        """What has changed, for about `most` pods."""
        gangs = self._books.gangs
        if self._renumber_at is not None and now >= self._renumber_at:
            self._renumber_at = None
            self._stale |= dict.fromkeys(self._line, True)
        budget = most
        while self._stale and budget > 0:
            oldest = next(iter(self._stale))
            self._revise(oldest, self._stale.pop(oldest), now)
            budget -= LANE_COST
        reports, budget = [], most
        while gangs.to_report and budget > 0:
            gang = gangs[gangs.to_report.popitem()[0]]
            self._recovery.watch(gang, active)
            if (lane := self._line.lane_of(gang.key)) and lane.reason is None:
                self._revise(lane, False, now)
                gangs.to_report.pop(gang.key, None)
                budget -= LANE_COST
            if report := self._of_gang(gang, now):
                reports.append(report)
            budget -= 1 + len(gangs.pods(gang.key))
        return Reports(
            gangs=tuple(reports),
            allocated=self._changed_allocations(),
            reserved_nodes=self._changed_reserved_nodes(),
            notices=tuple(self._new_queue_warnings()),
        )

    def _revise(self, lane: Lane, renumber: bool, now: float) -> None:
        if not lane.places:
            return
        old, new = lane.reason, self._reasons.of_lane(lane, now)
        is_news = old is None or _cause(old) != _cause(new)
        if is_news or (renumber and old != new):
            lane.reason = new
            self._books.gangs.to_report |= {place.key: None for place in lane.places}
        if is_news and lane.stage is not Stage.HELD:
            made = Decision(time=now, gang=lane.head, action=Verb.WAIT, message=new.message)
            self.decisions.append(made)

    def _of_gang(self, gang: Gang, now: float) -> GangReport | None:
        key, group = gang.key, gang.group
        plan = self._plans.for_minimum(key)
        if plan and not plan.delay:
            return None
        reason = self._reasons.of_gang(gang, now, afresh=False)
        waiting = (*gang.pending, *gang.blocked, *(plan.pods if plan else ()))
        waited = self.waiting.pop(key, None)
        if reason and (gang.missing or not gang.bound):
            self.waiting[key] = (gang.queue, reason.code)
        if not (group or waiting or waited):
            return None
        if group and not self._books.gangs.pods(key):
            if group.phase in (Phase.COMPLETED, "Finished", "Failed"):
                return None  # Its pods have been cleaned up.
            reason = self._refusal(gang)
        ungate = self._to_ungate(gang)
        return GangReport(
            gang=key,
            group=group.ref if group else None,
            phase=Phase.INQUEUE if plan else self._phase(gang),
            running=sum(pod.phase == "Running" for pod in gang.bound),
            succeeded=len(gang.succeeded) + gang.departed,
            failed=gang.failed,
            reason=None if ungate else reason,
            # Kubernetes itself says that a pod is gated.
            waiting=tuple(pod.ref for pod in waiting if not pod.gates) if reason else (),
            ungate=ungate,
            warnings=gang.warnings,
        )

    def _phase(self, gang: Gang) -> Phase:
        if gang.bound:
            if not gang.missing:
                return Phase.RUNNING
            return Phase.INQUEUE if self._recovery.was_cut_short(gang) else Phase.UNKNOWN
        if not (gang.pending or gang.blocked or gang.leaving):
            # Volcano's PodGroups have no phase for a failure, and are not called complete.
            failed = gang.failed and gang.group and gang.group.api_version != VOLCANO
            if failed or (gang.succeeded and not gang.missing):
                return Phase.COMPLETED
        return Phase.PENDING if self._refusal(gang) else Phase.INQUEUE

    def _refusal(self, gang: Gang) -> Reason | None:
        """Why an operator should not even create its pods. A lack of nodes is no such cause."""
        if gang.problem:
            return Reason(code="InvalidGang", message=gang.problem)
        reason = self._books.queues.closure(gang.queue, gang.namespace)
        reason = reason or self._admission.refusal(gang, {}, alone=True)
        return None if reason is None or reason.more_nodes_help else reason

    def _to_ungate(self, gang: Gang) -> tuple[ObjectRef, ...]:
        lane = self._line.lane_of(gang.key)
        if not lane or not is_gated(gang) or self._admission.refusal(gang, lane.need):
            return ()
        return tuple(pod.ref for pod in gang.pending if pod.gates)

    def _changed_allocations(self) -> dict[str, Amounts]:
        books, before = self._books, self._allocated
        self._allocated = {name: books.queues.allocated(name) for name in books.state.queues}
        return {name: each for name, each in self._allocated.items() if before.get(name) != each}

    def _changed_reserved_nodes(self) -> dict[str, str] | None:
        books = self._books
        promised = [
            (held.hold.claimant.gang, held.left)
            for held in books.holds
            if held.hold.purpose is Purpose.START and not held.soft
        ]
        if books.reservation:
            promised.append((books.reservation.gang, books.reservation.slots))
        reserved = {slot.node: key.partition("/")[2] for key, slots in promised for slot in slots}
        before, self._reserved = self._reserved, reserved
        return None if reserved == before else reserved

    def _new_queue_warnings(self) -> list[Notice]:
        books, notices = self._books, []
        warnings = {
            queue.uid: (name, branch.problem or branch.warning)
            for name, queue in books.state.queues.items()
            if (branch := books.queues.branch(name)).problem or branch.warning
        }
        for uid, (name, text) in warnings.items():
            if self._queue_warnings.get(uid) != text:
                queue = ObjectRef(api_version=VOLCANO, kind="Queue", name=name, uid=uid)
                notices.append(
                    Notice(subject=queue, reason="InvalidQueue", message=text, warning=True)
                )
        self._queue_warnings = {uid: text for uid, (_, text) in warnings.items()}
        return notices


def _cause(reason: Reason) -> tuple[str, bool, str]:
    return reason.code, reason.more_nodes_help, re.sub(r"\d+", "", reason.message)
