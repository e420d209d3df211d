"""PodMigrationJobs, under Koordinator's group and kind."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from shared.resources.crds import Column, CustomResource
from shared.resources.scheduling import Condition, Count, Fields

Mode = Literal["ReservationFirst", "EvictDirectly"]


class Reference(Fields, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class DeleteOptions(Fields, frozen=True):
    grace_period_seconds: Count | None = None
    dry_run: tuple[str, ...] = ()


class ReservationOptions(Fields, frozen=True):
    """Muster holds room itself, so a job that names a Reservation fails."""

    reservation_ref: Reference | None = None
    template: dict[str, Any] | None = None


class PodMigrationJobSpec(Fields, frozen=True):
    """Moves one pod to another node."""

    pod_ref: Reference
    mode: Mode | None = None
    ttl: Annotated[str, Meta(description="How long the job may take, such as 5m.")] = ""
    paused: bool = False
    delete_options: DeleteOptions | None = None
    reservation_options: ReservationOptions | None = None


class PodMigrationJobStatus(Fields, frozen=True):
    phase: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    node_name: Annotated[str, Meta(description="The destination.")] = ""
    pod_ref: Annotated[Reference | None, Meta(description="The replacement.")] = None
    conditions: tuple[Condition, ...] = ()


RESOURCES = (
    CustomResource(
        group="scheduling.koordinator.sh",
        version="v1alpha1",
        kind="PodMigrationJob",
        plural="podmigrationjobs",
        spec=PodMigrationJobSpec,
        status=PodMigrationJobStatus,
        namespaced=False,
        short_names=("pmj",),
        columns=(
            Column("Phase", ".status.phase"),
            Column("Status", ".status.status"),
            Column("Age", ".metadata.creationTimestamp", "date"),
            Column("Node", ".status.nodeName"),
            Column("PodNamespace", ".spec.podRef.namespace"),
            Column("Pod", ".spec.podRef.name"),
            Column("NewPod", ".status.podRef.name"),
            Column("TTL", ".spec.ttl", priority=1),
            Column("Message", ".status.message", priority=1),
        ),
    ),
)
