"""Takes each PodMigrationJob one step further, judging only by what the cluster shows."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from services.descheduler.core.history import History
from services.descheduler.core.migration.admission import POD_LAG_SECONDS, Admission, holds_room
from services.descheduler.core.migration.arbitration import in_turn
from services.descheduler.core.migration.arrival import follow_replacement
from services.descheduler.core.migration.departure import Departures
from services.descheduler.core.migration.job import (
    Job,
    Phase,
    Stage,
    with_condition,
)
from services.descheduler.core.migration.orders import (
    kept_hold,
    unit_of,
    why_broken,
    why_not_its_turn,
)
from services.descheduler.core.migration.steps import (
    Delete,
    Reserve,
    SetAnnotations,
    SetStatus,
    Step,
    ended,
    pending,
    waiting,
)
from services.descheduler.core.policy.reading import Policy
from services.descheduler.core.survey import Survey
from shared.model import names
from shared.model.durations import format_duration
from shared.model.pod import Pod

TICK_SECONDS = 1.0
RESERVE_AGAIN_SECONDS = 2.0
# The allocator ignores a stored hold that ends more than an hour ahead.
LONGEST_HOLD_SECONDS = 3000.0


class Controller:
    def __init__(self, survey: Survey, history: History, policy: Policy) -> None:
        self._survey, self._history, self._policy = survey, history, policy
        self._limits = policy.migrations
        self._keep = survey.settings.descheduler.keep_finished
        self._reserve_at: dict[str, float] = {}
        self._plans: dict[str, list[Job]] = {}
        self.departures = Departures(survey, policy)

    def steps(self, now: float) -> list[Step]:
        """At most one a job."""
        jobs = self._own_jobs()
        active = [job for job in jobs if not job.finished]
        self._plans = defaultdict(list)
        for job in jobs:
            if job.part:
                self._plans[job.part.hold].append(job)
        self._reserve_at = {name: time for name, time in self._reserve_at.items() if time > now}
        self.departures.begin_round(active)
        self._history.forget_old(now)
        admission = Admission(self._survey, self._policy, jobs, now)
        steps = [self._tidy(job, now) for job in jobs if job.finished]
        steps += [self._advance(job, admission, now) for job in in_turn(self._survey, active)]
        return [step for step in steps if step]

    def next_wake(self, now: float) -> float | None:
        """When a round is due though nothing changes."""
        times = (job.last_change + self._keep if job.finished else now for job in self._own_jobs())
        earliest = min(times, default=None)
        if earliest is None:
            return None
        if now < (turn := self.departures.pace.next_turn) < now + TICK_SECONDS:
            return turn
        return max(earliest, now + TICK_SECONDS)

    def no_room(self, job: Job, reason: str, now: float) -> SetStatus | None:
        """A user's job waits for room. A plugin's was made for room that turns out to be taken."""
        if job.note and job.note.cause:
            return ended(job, now, "Unschedulable", reason)
        return waiting(job, Stage.RESERVATION_SCHEDULED, now, "Unschedulable", reason)

    def _own_jobs(self) -> list[Job]:
        def in_scope(job: Job) -> bool:
            if job.note is None and (pod := self._survey.find(job.pod)):
                return self._survey.in_scope(pod)
            return self._survey.settings.scope.has_namespace(job.pod.namespace)

        return [job for job in self._history.jobs.values() if in_scope(job)]

    def _tidy(self, job: Job, now: float) -> Step | None:
        if names.HOLD in job.document.annotations:
            return SetAnnotations(job, {names.HOLD: None})
        due = now >= job.last_change + self._keep and not job.document.terminating
        return Delete(job) if due else None

    def _advance(self, job: Job, admission: Admission, now: float) -> Step | None:
        if job.problem or not job.pod.name:
            return ended(job, now, "InvalidSpec", job.problem or "spec.podRef has no name")
        if job.document.terminating:
            return ended(job, now, "Deleted", "the job was deleted", Phase.ABORTED)
        if job.spec.paused:
            return pending(job, "Paused", "spec.paused is set")
        if not job.status.phase:
            return pending(job, "", "")
        pod = self._survey.find(job.pod)
        if pod and pod.finished and (job.hold or pod.terminating):
            pod = None
        if job.evicted or (job.condition(Stage.EVICTION) and (not pod or pod.terminating)):
            step = follow_replacement(self._survey, self._history, job, pod, now)
            return step or self._expire(job, now)
        if pod is None:
            if now < job.document.created + POD_LAG_SECONDS and not job.note:
                return None
            title = f"{job.pod.namespace}/{job.pod.name}"
            return ended(job, now, "MissingPod", f"pod {title} does not exist")
        if self.departures.has_left(job):
            return self._expire(job, now)
        return (
            self._drop(job, now)
            or self._expire(job, now)
            or self._prepare(job, pod, admission, now)
        )

    def _deadline(self, job: Job) -> float:
        return job.document.created + (job.ttl or self._limits.default_job_ttl)

    def _expire(self, job: Job, now: float) -> Step | None:
        last = f": {job.status.message}" if job.status.message else ""
        if now >= (deadline := self._deadline(job)):
            ttl = format_duration(deadline - job.document.created)
            return ended(job, now, "Timeout", f"not finished within {ttl}{last}")
        # A hold that ends with the job is no cause of its own.
        early = (
            job.hold and job.hold.expires < deadline - 2 * TICK_SECONDS and job.hold.expires <= now
        )
        if early and not job.reached(Stage.POD_BOUND_RESERVATION):
            return ended(job, now, "ReservationExpired", f"the held room has expired{last}")
        return None

    def _drop(self, job: Job, now: float) -> Step | None:
        """Ends a move that its plan no longer needs, unless its gang is already half gone."""
        if not (part := job.part) or any(
            map(self.departures.has_left, unit_of(job, self._plan(job)))
        ):
            return None
        if kept_hold(self._survey, part.keeper, part.hold) is None:
            why = "the gang has started, gone, or been given another remedy"
        elif not (why := why_broken(self._survey, self._plans[part.hold])):
            return None
        return ended(job, now, "PlanDropped", why, Phase.ABORTED)

    def _plan(self, job: Job) -> Sequence[Job]:
        return self._plans[job.part.hold] if job.part else [job]

    def _prepare(self, job: Job, pod: Pod, admission: Admission, now: float) -> Step | None:
        if not job.admitted:
            return admission.step(job, pod, self._plan(job))
        if holds_room(job, self._limits) and not job.reached(Stage.RESERVATION_SCHEDULED):
            return self._reserve(job, now)
        if holds_room(job, self._limits) and not job.hold:
            return ended(job, now, "MissingReservation", "the job no longer stores its held room")
        unit = unit_of(job, self._plan(job))
        # Someone may have deleted a job of the plan, without which a gang would go in part.
        if not any(map(self.departures.has_left, unit)) and why_not_its_turn(
            self._survey, job, self._plan(job)
        ):
            return None
        return self.departures.next_step(job, unit, now)

    def _reserve(self, job: Job, now: float) -> Step | None:
        if job.hold:
            status = with_condition(job.status, Stage.RESERVATION_CREATED, now)
            message = f"room is held on {job.destination}"
            status = with_condition(status, Stage.RESERVATION_SCHEDULED, now, message=message)
            return SetStatus(job, replace(status, phase=Phase.RUNNING, node_name=job.destination))
        if job.name in self._reserve_at:
            return None
        self._reserve_at[job.name] = now + RESERVE_AGAIN_SECONDS
        nodes = (job.destination,) if job.destination else ()
        return Reserve(job, nodes, min(self._deadline(job) - now, LONGEST_HOLD_SECONDS))
