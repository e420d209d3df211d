"""Reads Queues and PriorityClasses."""

from typing import Annotated

from msgspec import Meta, field

from shared.manifests.metadata import Manifest, Part
from shared.manifests.quantities import Quantity, readable_amounts
from shared.model.queue import NodeGroups, PriorityClass, Queue


class GroupLists(Part, frozen=True):
    required: tuple[str, ...] = field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[str, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class QueueAffinity(Part, frozen=True):
    node_group_affinity: GroupLists = GroupLists()
    node_group_anti_affinity: GroupLists = GroupLists()


class Guarantee(Part, frozen=True):
    resource: dict[str, Quantity] = {}


class QueueSpec(Part, frozen=True):
    weight: Annotated[int, Meta(ge=0, le=65535)] = 1
    capability: dict[str, Quantity] = {}
    deserved: dict[str, Quantity] = {}
    guarantee: Guarantee = Guarantee()
    reclaimable: bool = True
    priority: int = 0
    parent: str = ""
    affinity: QueueAffinity = QueueAffinity()


class QueueStatus(Part, frozen=True):
    state: str = ""
    allocated: dict[str, Quantity] = {}


class QueueManifest(Manifest, frozen=True):
    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


def read_queue(manifest: QueueManifest, problems: list[str]) -> Queue:
    spec = manifest.spec
    # Muster writes this itself, so a bad value there is no fault of the queue's.
    allocated = readable_amounts(manifest.status.allocated, [])
    return Queue(
        **manifest.metadata.record_fields(),
        weight=spec.weight or 1,
        capability=readable_amounts(spec.capability, problems),
        deserved=readable_amounts(spec.deserved, problems),
        guarantee=readable_amounts(spec.guarantee.resource, problems),
        reclaimable=spec.reclaimable,
        priority=spec.priority,
        parent=spec.parent,
        node_groups=_node_groups(spec.affinity),
        state=manifest.status.state,
        allocated={resource: amount for resource, amount in allocated.items() if amount},
    )


def _node_groups(affinity: QueueAffinity) -> NodeGroups | None:
    if affinity == QueueAffinity():
        return None
    return NodeGroups(
        required=affinity.node_group_affinity.required,
        preferred=affinity.node_group_affinity.preferred,
        forbidden=affinity.node_group_anti_affinity.required,
        avoided=affinity.node_group_anti_affinity.preferred,
    )


class PriorityClassManifest(Manifest, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


def read_priority_class(manifest: PriorityClassManifest, problems: list[str]) -> PriorityClass:
    return PriorityClass(
        **manifest.metadata.record_fields(),
        value=manifest.value,
        is_default=manifest.global_default,
        preempts=manifest.preemption_policy != "Never",
    )
