"""Kubernetes manifests with defaults. Further keywords go into the spec as they are."""

from services.sandbox import nodes
from services.sandbox.kubelet import watched
from services.sandbox.manifests import job, pod, pod_group, queue, template
from services.sandbox.nodes import GPU, RACK_LABEL, SPINE_LABEL, TOPOLOGY_SETTINGS, gpu_nodes

__all__ = [
    "GPU",
    "RACK_LABEL",
    "SPINE_LABEL",
    "TOPOLOGY_SETTINGS",
    "budget",
    "gang",
    "gpu_nodes",
    "job",
    "node",
    "pod",
    "pod_group",
    "priority_class",
    "queue",
    "script",
    "workload",
]


def node(name, gpus=8, cpu="64", memory="512Gi", pods=110, labels=None, **spec):
    resources = {"cpu": cpu, "memory": memory, "pods": str(pods)}
    if gpus:
        resources[GPU] = str(gpus)
    return {**nodes.node(name, resources, labels or {}), "spec": spec}


def gang(name, size, gpus=1, *, group_spec=None, **pod_fields):
    """A PodGroup, and its pods `name-0`, `name-1`... with the label `app: name`."""
    labels = {"app": name, **pod_fields.pop("labels", {})}
    pods = [pod(f"{name}-{i}", gpus, group=name, labels=labels, **pod_fields) for i in range(size)]
    return [pod_group(name, size, **(group_spec or {})), *pods]


def workload(kind, name, replicas, like=None, *, annotations=None, **spec):
    """A Deployment, ReplicaSet or StatefulSet."""
    pods = template(name, like)
    pods["spec"] = {**pods["spec"], "restartPolicy": "Always"}
    selector = {"matchLabels": {"app": name}}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations or {}},
        "spec": {"replicas": replicas, "selector": selector, "template": pods, **spec},
    }


def priority_class(name, value, **fields):
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
        **fields,
    }


def budget(name, labels, **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, **spec},
    }


def script(*, start=None, run=None, stop=None, exit_code=None, log=None):
    """Pod annotations that tell the stand-in kubelet what to do. Times are seconds, or "inf"."""
    steps = {
        watched.START_SECONDS: start,
        watched.RUN_SECONDS: run,
        watched.STOP_SECONDS: stop,
        watched.EXIT_CODE: exit_code,
        watched.LOG: log,
    }
    return {key: str(value) for key, value in steps.items() if value is not None}
