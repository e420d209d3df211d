"""What a TrainingJob needs next, given the objects that it owns."""

from enum import StrEnum

from msgspec import Struct

from services.autoscaler.core.job import read_job
from services.autoscaler.core.training.children import (
    PSERVER,
    TRAINER,
    Manifest,
    bounds_annotations,
    children,
    gang_size,
)
from services.autoscaler.core.training.spec import read_spec
from shared.model import names
from shared.model.group import PodGroup
from shared.model.record import Document, ObjectRef, TypedRecord
from shared.model.workload import Workload
from shared.resources.training import TrainingJobSpec, TrainingJobStatus

INVALID = "InvalidSpec"


class Stage(StrEnum):
    CREATED = "Created"
    RUNNING = "Running"
    FAILED = "Failed"
    SUCCEEDED = "Succeed"  # PaddlePaddle's spelling


class Family(Struct, kw_only=True):
    """A TrainingJob and what it owns."""

    job: Document
    group: PodGroup | None = None
    workloads: dict[str, Workload] = {}  # by role

    @property
    def members(self) -> list[TypedRecord]:
        return [*filter(None, [self.group]), *self.workloads.values()]

    @property
    def ended(self) -> bool:
        """A job that failed for its spec alone starts once that is mended."""
        status = self.job.status
        over = status.get("state") in (Stage.FAILED, Stage.SUCCEEDED)
        return over and status.get("reason") != INVALID


class Steps(Struct, kw_only=True):
    """To be taken in this order, so that the outcome is recorded before its evidence goes."""

    create: list[Manifest] = []
    patch: list[tuple[ObjectRef, Manifest]] = []
    status: TrainingJobStatus | None = None
    delete: list[ObjectRef] = []


def next_steps(family: Family, scheduler: str) -> Steps:
    job, trainers = family.job, family.workloads.get(TRAINER)
    if job.terminating:
        return Steps()  # The garbage collector follows the owner references.
    if family.ended or (trainers and trainers.finished):
        # The trainers' Job stays, for its logs: a finished one takes no room.
        spent = [each.ref for each in family.members if each.kind != "Job" and not each.terminating]
        return Steps(
            status=_outcome(trainers) if trainers and not family.ended else None, delete=spent
        )
    try:
        spec = read_spec(job)
    except ValueError as error:
        return _while_invalid(family, trainers, str(error))
    present = {(each.kind, each.name) for each in family.members}
    missing = [
        child
        for child in children(job, scheduler)
        if (child["kind"], child["metadata"]["name"]) not in present
    ]
    return Steps(create=missing, patch=_edits(family, spec), status=_progress(family))


def _outcome(trainers: Workload) -> TrainingJobStatus:
    if trainers.failure:
        message = f"the trainers failed: {trainers.failure}"
        return TrainingJobStatus(state=Stage.FAILED, reason="TrainersFailed", message=message)
    return TrainingJobStatus(state=Stage.SUCCEEDED, message="the trainers have finished")


def _while_invalid(family: Family, trainers: Workload | None, problem: str) -> Steps:
    if trainers is None:
        return Steps(status=TrainingJobStatus(state=Stage.FAILED, reason=INVALID, message=problem))
    # A bad edit does not end the training. Without a maximum, the size stays as it is.
    state, size = _progress(family).state, trainers.replicas or 0
    return Steps(
        patch=_annotating(trainers, {names.MAX_REPLICAS: None}),
        status=TrainingJobStatus(state=state, reason=INVALID, message=problem, trainers=size),
    )


def _edits(family: Family, spec: TrainingJobSpec) -> list[tuple[ObjectRef, Manifest]]:
    """Only the trainers' bounds follow an edit: the rest is in the running pods' environment."""
    patches = []
    if family.group and (pservers := family.workloads.get(PSERVER)):
        size = gang_size(spec.trainer.min_instance, pservers.replicas or 0)
        if size["minMember"] != family.group.min_member:
            patches.append((family.group.ref, {"spec": size}))
    if trainers := family.workloads.get(TRAINER):
        patches += _annotating(trainers, bounds_annotations(family.job, spec))
    return patches


def _annotating(
    workload: Workload, wanted: dict[str, str | None]
) -> list[tuple[ObjectRef, Manifest]]:
    if all(workload.annotations.get(key) == text for key, text in wanted.items()):
        return []
    return [(workload.ref, {"metadata": {"annotations": wanted}})]


def _progress(family: Family) -> TrainingJobStatus:
    group, trainers = family.group, family.workloads.get(TRAINER)
    running = group is not None and group.phase == "Running"
    reason = message = ""
    if trainers and (problem := read_job(trainers, 0.0).problem):
        reason, message = INVALID, problem
    elif group and not running:
        for condition in group.conditions:
            if (condition.type, condition.status) == ("Unschedulable", "True"):
                reason, message = condition.reason, condition.message
    return TrainingJobStatus(
        state=Stage.RUNNING if running else Stage.CREATED,
        reason=reason,
        message=message,
        trainers=(trainers and trainers.replicas) or 0,
    )
