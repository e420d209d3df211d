"""Records with defaults, so that a test states only what matters."""

from shared.model import names
from shared.model.amounts import CPU, GPU, MEMORY, PODS
from shared.model.group import VOLCANO, PodGroup
from shared.model.node import Node
from shared.model.pod import Pod
from shared.model.shape import Shape
from shared.model.workload import Workload

GI = 1 << 30


def amounts(gpus=0, cpus=0, memory=0):
    """CPUs in cores and memory in GiB."""
    asked = {GPU: gpus, CPU: round(cpus * 1000), MEMORY: round(memory * GI)}
    return {resource: amount for resource, amount in asked.items() if amount}


def node(name, gpus=8, cpus=64, memory=512, pods=110, labels=None, **fields):
    return Node(
        name=name,
        uid=f"uid-{name}",
        labels={"kubernetes.io/hostname": name, **(labels or {})},
        allocatable={**amounts(gpus, cpus, memory), PODS: pods},
        **fields,
    )


def pod(name, gpus=1, cpus=0, memory=0, group="", role="", shape=None, **fields):
    """`shape` holds further fields of the Shape. A pod with a `node` is running and ready."""
    annotations = dict(fields.pop("annotations", {}))
    if group:
        annotations[names.GROUP_NAME] = group
    if role:
        annotations[names.TASK_SPEC] = role
    defaults = {"namespace": "default", "uid": f"uid-{name}"}
    if fields.get("node"):
        defaults |= {"phase": "Running", "ready": True}
    return Pod(
        name=name,
        annotations=annotations,
        shape=Shape(requests=amounts(gpus, cpus, memory), **(shape or {})),
        **(defaults | fields),
    )


def pod_group(name, min_member, **fields):
    defaults = {"namespace": "default", "uid": f"uid-group-{name}", "api_version": VOLCANO}
    return PodGroup(name=name, min_member=min_member, **(defaults | fields))


def workload(name, kind="Job", **fields):
    defaults = {
        "namespace": "default",
        "uid": f"uid-{kind}-{name}",
        "api_version": "batch/v1" if kind == "Job" else "apps/v1",
    }
    return Workload(name=name, kind=kind, **(defaults | fields))
