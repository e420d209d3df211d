"""Turns the allocator's order into one job a move, and tells whether its plan stands."""

from collections.abc import Sequence
from typing import Any

from services.descheduler.core.history import History
from services.descheduler.core.migration.job import (
    DEFRAGMENT,
    Job,
    Part,
    Phase,
    job_name,
    new_job,
    note_on,
)
from services.descheduler.core.movable import can_spare
from services.descheduler.core.survey import Survey
from shared.messages.room import MoveOrder
from shared.model.group import VOLCANO
from shared.model.hold import Hold, stored_hold
from shared.model.record import ObjectRef, Record


def kept_hold(survey: Survey, keeper: ObjectRef, hold: str) -> Hold | None:
    """The gang's hold with this id, while the gang waits for the room."""
    record: Record | None
    if keeper.kind == "Pod":
        pod = survey.find(keeper)
        record = None if pod and pod.node else pod
    else:
        state = survey.state
        groups = (
            state.volcano_groups if keeper.api_version == VOLCANO else state.coscheduling_groups
        )
        record = groups.get(f"{keeper.namespace}/{keeper.name}")
    stored = stored_hold(record) if record and not record.terminating else None
    return stored if stored and stored.id == hold else None


def why_broken(survey: Survey, jobs: Sequence[Job]) -> str:
    """Why a plan, of which these are the jobs, can no longer clear its room."""
    for job in jobs:
        pod = survey.find(job.pod)
        stays = pod is not None and pod.takes_room and not pod.terminating
        if stays and job.status.phase in (Phase.FAILED, Phase.ABORTED):
            return f"PodMigrationJob {job.name}: {job.status.message or job.status.phase}"
    return ""


def unit_of(job: Job, plan: Sequence[Job]) -> Sequence[Job]:
    """The jobs whose pods are evicted at once with this one's."""
    if not (part := job.part) or not part.together:
        return [job]
    return [each for each in plan if each.part and each.part.together == part.together]


def why_not_its_turn(survey: Survey, job: Job, plan: Sequence[Job]) -> str:
    """Every destination is stored before the first eviction, and earlier steps end first."""
    if not (part := job.part):
        return ""
    hold, have = kept_hold(survey, part.keeper, part.hold), {each.pod.uid for each in plan}
    if hold and any(move.pod.uid not in have and survey.find(move.pod) for move in hold.moves):
        return "the plan's other jobs are being created"
    earlier = (survey.find(each.pod) for each in plan if each.part and each.part.step < part.step)
    return (
        "other pods of the plan move first"
        if any(pod and pod.takes_room for pod in earlier)
        else ""
    )


def jobs_of(history: History, hold: str) -> list[Job]:
    return [job for job in history.jobs.values() if job.part and job.part.hold == hold]


def missing_jobs(
    survey: Survey, history: History, order: MoveOrder, now: float, trace: str = ""
) -> list[dict[str, Any]]:
    """The manifests of the order's jobs that do not exist yet."""
    existing = {job.name for job in jobs_of(history, order.hold)}
    going = {move.pod.uid for move in order.moves}
    manifests = []
    for move in order.moves:
        name, pod = job_name(move.pod, order.hold), survey.find(move.pod)
        if name in existing or pod is None:
            continue
        gang = survey.gang_of(pod)
        part = Part(
            hold=order.hold,
            keeper=order.keeper,
            step=move.step,
            together=gang.key if gang and not can_spare(gang, going) else "",
        )
        why = f"to make room for {order.gang}"
        note = note_on(
            survey, pod, cause=DEFRAGMENT, why=why, arbitrated=False, part=part, trace=trace
        )
        hold = move.destination
        manifests.append(new_job(name, pod, note, "ReservationFirst", hold.expires - now, hold))
    return manifests
