"""PodGroups, Queues and HyperNodes, under the groups and kinds of Volcano and scheduler-plugins."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from shared.resources.crds import Column, CustomResource, IntOrString

Count = Annotated[int, Meta(ge=0)]
Amounts = dict[str, IntOrString]


class Fields(Struct, rename="camel", kw_only=True, frozen=True):
    pass


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""


class NetworkTopology(Fields, frozen=True):
    """How far apart in the network the pods may be: a requirement if hard, a wish if soft."""

    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Count | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(Fields, frozen=True):
    """Divides the selected pods into subgroups, each with a network limit of its own."""

    name: str = ""
    label_selector: dict[str, Any] | None = None
    match_label_keys: tuple[str, ...] = ()
    sub_group_size: Annotated[int, Meta(ge=1)] = 1
    min_sub_groups: Count = 0
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Fields, frozen=True):
    """A gang: at least minMember of its pods start together, or none does."""

    min_member: Count = 0
    min_task_member: dict[str, int] | None = None
    min_resources: Amounts | None = None
    queue: str = "default"
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class PodGroupStatus(Fields, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    running: Count = 0
    succeeded: Count = 0
    failed: Count = 0


class CoschedulingSpec(Fields, frozen=True):
    """A gang: at least minMember of its pods start together, or none does."""

    min_member: Annotated[int, Meta(ge=1)] = 1
    min_resources: Amounts | None = None
    schedule_timeout_seconds: int | None = None


class CoschedulingStatus(Fields, frozen=True):
    phase: str = ""
    occupied_by: str = ""
    schedule_start_time: str = ""
    running: Count = 0
    succeeded: Count = 0
    failed: Count = 0


class Guarantee(Fields, frozen=True):
    """Resources that are kept for the queue even while it is idle."""

    resource: Amounts | None = None


class QueueSpec(Fields, frozen=True):
    """A team's share of the cluster."""

    parent: str = ""
    weight: Annotated[int, Meta(ge=1, le=65535)] = 1
    priority: Count = 0
    reclaimable: bool = True
    capability: Amounts | None = None
    deserved: Amounts | None = None
    guarantee: Guarantee | None = None
    affinity: dict[str, Any] | None = None
    dequeue_strategy: Literal["fifo", "traverse"] = "traverse"


class QueueStatus(Fields, frozen=True):
    state: Literal["Open", "Closed", "Closing", "Unknown"] = "Open"
    allocated: Amounts | None = None
    pending: Count = 0
    inqueue: Count = 0
    running: Count = 0
    completed: Count = 0
    unknown: Count = 0


class ExactMatch(Fields, frozen=True):
    name: str


class RegexMatch(Fields, frozen=True):
    pattern: str


class MemberSelector(Fields, frozen=True):
    """Chooses members in exactly one of three ways."""

    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: dict[str, Any] | None = None


class Member(Fields, frozen=True):
    type: Literal["Node", "HyperNode"] = "Node"
    selector: MemberSelector | None = None


class HyperNodeSpec(Fields, frozen=True):
    """A domain of the network, such as a rack. A lower tier is closer together."""

    tier: Count
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNodeStatus(Fields, frozen=True):
    node_count: Count = 0
    conditions: tuple[Condition, ...] = ()


_AGE = Column("Age", ".metadata.creationTimestamp", "date")
_GANG_COLUMNS = (
    Column("Phase", ".status.phase"),
    Column("MinMember", ".spec.minMember", "integer"),
    Column("Running", ".status.running", "integer"),
)

RESOURCES = (
    CustomResource(
        group="scheduling.volcano.sh",
        version="v1beta1",
        kind="PodGroup",
        plural="podgroups",
        spec=PodGroupSpec,
        status=PodGroupStatus,
        status_subresource=False,  # Volcano's controller writes the status with the object.
        short_names=("pg", "podgroup-v1beta1"),
        columns=(*_GANG_COLUMNS, Column("Queue", ".spec.queue"), _AGE),
    ),
    CustomResource(
        group="scheduling.x-k8s.io",
        version="v1alpha1",
        kind="PodGroup",
        plural="podgroups",
        spec=CoschedulingSpec,
        status=CoschedulingStatus,
        short_names=("pg", "pgs"),
        columns=(*_GANG_COLUMNS, _AGE),
    ),
    CustomResource(
        group="scheduling.volcano.sh",
        version="v1beta1",
        kind="Queue",
        plural="queues",
        spec=QueueSpec,
        status=QueueStatus,
        namespaced=False,
        short_names=("q", "queue-v1beta1"),
        columns=(
            Column("Parent", ".spec.parent"),
            Column("State", ".status.state"),
            Column("Weight", ".spec.weight", "integer"),
            _AGE,
        ),
    ),
    CustomResource(
        group="topology.volcano.sh",
        version="v1alpha1",
        kind="HyperNode",
        plural="hypernodes",
        spec=HyperNodeSpec,
        status=HyperNodeStatus,
        namespaced=False,
        short_names=("hn",),
        columns=(
            Column("Tier", ".spec.tier", "integer"),
            Column("TierName", ".spec.tierName"),
            Column("NodeCount", ".status.nodeCount", "integer"),
            _AGE,
        ),
    ),
)
