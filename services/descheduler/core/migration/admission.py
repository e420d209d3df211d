"""Whether a job may start: never, later, or now."""

from collections.abc import Sequence

from msgspec.structs import replace

from services.descheduler.core.migration.arbitration import Arbiter
from services.descheduler.core.migration.job import NOTE, PASSED_ARBITRATION, Job, Note, note_on
from services.descheduler.core.migration.orders import unit_of, why_not_its_turn
from services.descheduler.core.migration.steps import SetAnnotations, Step, ended, pending
from services.descheduler.core.movable import breaks_gang, why_fixed, why_not_replaced
from services.descheduler.core.plugins.migration_controller import MigrationController
from services.descheduler.core.policy.reading import Policy
from services.descheduler.core.survey import Survey
from shared.model.pod import Pod

# Kinds are not ordered against each other, so a job can be seen before its pod.
POD_LAG_SECONDS = 3.0


def holds_room(job: Job, limits: MigrationController) -> bool:
    return (job.spec.mode or limits.default_job_mode) == "ReservationFirst"


class Admission:
    """For one round."""

    def __init__(self, survey: Survey, policy: Policy, jobs: Sequence[Job], now: float) -> None:
        self._survey, self._policy, self._now = survey, policy, now
        self._limits = policy.migrations
        self._arbiter = Arbiter(survey, self._limits, jobs, now)

    def step(self, job: Job, pod: Pod, plan: Sequence[Job]) -> Step | None:
        if not job.note:  # A user's job. Muster has judged its own before it made them.
            if not pod.node and self._now < job.document.created + POD_LAG_SECONDS:
                return None
            if refusal := self._refusal(job, pod):
                return refusal
        note = job.note or note_on(self._survey, pod)
        asks_dry_run = job.spec.delete_options and job.spec.delete_options.dry_run
        if self._policy.dry_run or asks_dry_run or (note.arbitrated and self._limits.dry_run):
            return pending(job, "DryRun", f"dry run: would move {pod.key} from {pod.node}")
        if why := self._why_wait(job, pod, note, plan):
            return pending(job, "Waiting", why)
        note = replace(note, admitted=self._now)
        self._arbiter.admit(pod, note)
        return SetAnnotations(job, {NOTE: note.annotation(), PASSED_ARBITRATION: "true"})

    def _why_wait(self, job: Job, pod: Pod, note: Note, plan: Sequence[Job]) -> str:
        migrating = self._arbiter.migrating
        if pod.uid in migrating:
            return "another job is moving the pod"
        if any(each.pod.uid in migrating for each in unit_of(job, plan)):
            return ""  # A gang that moves whole is admitted whole, even beyond a limit.
        why = why_not_its_turn(self._survey, job, plan) or self._arbiter.why_wait(pod, note)
        return why if why or job.part else breaks_gang(self._survey, pod, migrating)

    def _refusal(self, job: Job, pod: Pod) -> Step | None:
        options = job.spec.reservation_options
        if options and options.reservation_ref:
            message = "Muster holds room itself: remove reservationOptions.reservationRef"
            return ended(job, self._now, "MissingReservation", message)
        if why := self._why_forbidden(job, pod):
            message = f"{pod.key} may not be moved: {why}"
            return ended(job, self._now, "ForbiddenMigratePod", message)
        return None

    def _why_forbidden(self, job: Job, pod: Pod) -> str:
        survey, limits = self._survey, self._limits
        # Were it to wait, it would go on to evict a replacement of the same name.
        if pod.uid in self._arbiter.migrating:
            return "another job is moving it"
        why = why_fixed(pod) or limits.objection(survey, pod, self._now)
        why = why or limits.objection_to_moving(survey, pod) or self._lacks_surplus(pod)
        if why or not holds_room(job, limits):
            return why or limits.last_objection(survey, pod)
        if not survey.schedules(pod):
            return f"Muster cannot hold room for a pod of {pod.scheduler}; use mode EvictDirectly"
        return why_not_replaced(survey, pod)

    def _lacks_surplus(self, pod: Pod) -> str:
        """A surplus that is only on the move will be back, and is worth waiting for."""
        gang = self._survey.gang_of(pod)
        moving = self._survey.workload_of(pod) in self._arbiter.workloads
        if moving or (gang and (gang.leaving or gang.pending)):
            return ""
        return breaks_gang(self._survey, pod, ())
