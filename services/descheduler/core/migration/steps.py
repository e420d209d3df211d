"""What the shell is asked to do for a job. Each step may be repeated without harm."""

from typing import NamedTuple

from msgspec.structs import replace

from services.descheduler.core.migration.job import Job, Phase, Stage, with_condition
from shared.messages.plan import Eviction
from shared.resources.migration import PodMigrationJobStatus


class SetStatus(NamedTuple):
    job: Job
    status: PodMigrationJobStatus


class SetAnnotations(NamedTuple):
    job: Job
    annotations: dict[str, str | None]


class Reserve(NamedTuple):
    """Ask the allocator for a destination, and store it on the job."""

    job: Job
    nodes: tuple[str, ...]
    seconds: float


class Evict(NamedTuple):
    job: Job
    jobs: tuple[Job, ...]  # all that the evictions are for
    evictions: tuple[Eviction, ...]
    soft: bool


class Delete(NamedTuple):
    job: Job


Step = SetStatus | SetAnnotations | Reserve | Evict | Delete


def show(job: Job, status: PodMigrationJobStatus) -> SetStatus | None:
    return None if status == job.status else SetStatus(job, status)


def pending(job: Job, reason: str, message: str) -> SetStatus | None:
    phase = job.status.phase or Phase.PENDING
    return show(job, replace(job.status, phase=phase, reason=reason, message=message))


def waiting(job: Job, stage: Stage, now: float, reason: str, message: str) -> SetStatus | None:
    status = with_condition(job.status, stage, now, true=False, reason=reason, message=message)
    return show(job, replace(status, phase=Phase.RUNNING))


def ended(
    job: Job, now: float, reason: str, message: str, phase: Phase = Phase.FAILED
) -> SetStatus:
    """The stage that was not reached records the time of the end."""
    unmet = (
        Stage(each.type)
        for each in job.status.conditions
        if each.status != "True" and each.type in set(Stage)
    )
    stage = next(unmet, Stage.POD_BOUND_RESERVATION if job.evicted else Stage.EVICTION)
    status = with_condition(job.status, stage, now, true=False, reason=reason, message=message)
    return SetStatus(job, replace(status, phase=phase))
