"""Which gang a pod belongs to."""

from shared.model import names
from shared.model.group import VOLCANO, PodGroup
from shared.model.pod import Pod
from shared.model.state import State
from shared.model.workload import Workload

# A gang's key is `<source>/<namespace>/<name>`. An owner's kind, in lower case, is a source too.
VOLCANO_GROUP = "podgroup"
COSCHEDULING_GROUP = "coscheduling"
SINGLE_POD = "pod"


def gang_key(state: State, pod: Pod) -> str:
    annotations = pod.annotations
    if name := annotations.get(names.GROUP_NAME) or annotations.get(names.GROUP_NAME_ALIAS):
        return f"{VOLCANO_GROUP}/{pod.namespace}/{name}"
    if name := pod.labels.get(names.COSCHEDULING_GROUP):
        return f"{COSCHEDULING_GROUP}/{pod.namespace}/{name}"
    if pod.owner and (owner := gang_owner(state, pod)):
        return f"{owner.kind.lower()}/{pod.namespace}/{owner.name}"
    return f"{SINGLE_POD}/{pod.namespace}/{pod.name}"


def group_key(group: PodGroup) -> str:
    source = VOLCANO_GROUP if group.api_version == VOLCANO else COSCHEDULING_GROUP
    return f"{source}/{group.key}"


def find_group(state: State, key: str) -> PodGroup | None:
    source, _, name = key.partition("/")
    if source == VOLCANO_GROUP:
        return state.volcano_groups.get(name)
    return state.coscheduling_groups.get(name) if source == COSCHEDULING_GROUP else None


def names_a_group(key: str) -> bool:
    return key.partition("/")[0] in (VOLCANO_GROUP, COSCHEDULING_GROUP)


def gang_owner(state: State, pod: Pod) -> Workload | None:
    """The highest owner that declares a minimum: a ReplicaSet only copies its Deployment's."""
    found = None
    for owner in state.owners(pod):
        if declares_minimum(owner):
            found = owner
    return found


def declares_minimum(workload: Workload) -> bool:
    """A maximum alone implies a minimum of one."""
    keys = (names.MIN_REPLICAS, names.MAX_REPLICAS, names.GROUP_MIN_MEMBER)
    return any(key in workload.annotations for key in keys)
