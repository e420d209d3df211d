"""The gangs that training operators make of their kinds, for trying such a manifest."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec

from shared.model import names

Manifest = dict[str, Any]
Count = Annotated[int, msgspec.Meta(ge=0)]

PARTITION_LABEL = "volcano.sh/partition-id"


class Role(msgspec.Struct, frozen=True):
    name: str
    replicas: int
    template: Manifest
    partition_size: int = 0


class OperatorJob(msgspec.Struct, frozen=True):
    roles: list[Role]
    group: Manifest | None  # the spec of its PodGroup, where the operator makes one
    note: str = ""


def read_operator_job(manifest: Manifest, beside: Sequence[Manifest]) -> OperatorJob | None:
    """None for another kind. Raises ValueError for a malformed one."""
    api_group = str(manifest["apiVersion"]).partition("/")[0]
    kind, spec = manifest["kind"], manifest.get("spec", {})
    if (api_group, kind) == ("trainer.kubeflow.org", "TrainJob"):
        return _train_job(manifest, beside)
    read = _READERS.get(api_group) if kind.endswith("Job") else None
    return read(spec) if read else None


class _Part(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class _Partitions(_Part, frozen=True):
    partition_size: Annotated[int, msgspec.Meta(ge=1)]
    min_partitions: Count = 0
    network_topology: Manifest | None = None


class _Task(_Part, frozen=True):
    template: Manifest
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    partition_policy: _Partitions | None = None


class _VolcanoJob(_Part, frozen=True):
    tasks: list[_Task]
    min_available: Count = 0
    queue: str = ""
    scheduler_name: str = "volcano"
    priority_class_name: str = ""
    network_topology: Manifest | None = None


def _volcano_job(spec: Manifest) -> OperatorJob:
    job = msgspec.convert(spec, _VolcanoJob)
    inherited = {"schedulerName": job.scheduler_name, "priorityClassName": job.priority_class_name}
    roles, minimums, subgroups = [], {}, []
    for number, task in enumerate(job.tasks):
        name, policy = task.name or f"default{number}", task.partition_policy
        template = {**task.template, "spec": inherited | mapping_at(task.template, "spec")}
        roles.append(Role(name, task.replicas, template, policy.partition_size if policy else 0))
        minimums[name] = task.replicas if task.min_available is None else task.min_available
        if policy:
            subgroups.append(_subgroup_policy(name, policy))
            if task.min_available is None and policy.min_partitions:
                minimums[name] = policy.min_partitions * policy.partition_size
    group = {
        "minMember": job.min_available or sum(minimums.values()),
        "minTaskMember": minimums,
        "queue": job.queue,
        "priorityClassName": job.priority_class_name,
        "networkTopology": job.network_topology,
        "subGroupPolicy": subgroups,
    }
    return OperatorJob(roles, group)


def _subgroup_policy(task: str, policy: _Partitions) -> Manifest:
    return {
        "name": task,
        "subGroupSize": policy.partition_size,
        "minSubGroups": policy.min_partitions,
        "labelSelector": {"matchLabels": {names.TASK_SPEC: task}},
        "matchLabelKeys": [PARTITION_LABEL],
        "networkTopology": policy.network_topology,
    }


class _Replicas(_Part, frozen=True):
    template: Manifest
    replicas: Count = 1


class _SchedulingPolicy(_Part, frozen=True):
    min_available: Count | None = None
    queue: str = ""
    priority_class: str = ""


def _kubeflow_job(spec: Manifest) -> OperatorJob:
    """PyTorchJob, TFJob, MPIJob and their like differ only in the name of one field."""
    field = next((key for key in mapping_at(spec) if key.endswith("ReplicaSpecs")), "")
    if not field:
        raise ValueError("its spec has no replica specs")
    replicas = msgspec.convert(spec[field], dict[str, _Replicas])
    policy = msgspec.convert(mapping_at(spec, "runPolicy", "schedulingPolicy"), _SchedulingPolicy)
    roles = [Role(name.lower(), each.replicas, each.template) for name, each in replicas.items()]
    everyone = sum(role.replicas for role in roles)
    group = {
        "minMember": everyone if policy.min_available is None else policy.min_available,
        "queue": policy.queue,
        "priorityClassName": policy.priority_class,
    }
    return OperatorJob(roles, group)


class _Trainer(_Part, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Manifest | None = None


class _ReplicatedJob(_Part, frozen=True):
    name: str
    template: Manifest


def _train_job(manifest: Manifest, beside: Sequence[Manifest]) -> OperatorJob:
    trainer = msgspec.convert(mapping_at(manifest, "spec", "trainer"), _Trainer)
    name = mapping_at(manifest, "spec", "runtimeRef").get("name")
    runtimes = (each for each in beside if each["kind"].endswith("TrainingRuntime"))
    runtime = next(
        (each for each in runtimes if mapping_at(each, "metadata").get("name") == name), {}
    )
    jobs = mapping_at(runtime, "spec", "template", "spec").get("replicatedJobs", [])
    templates = {
        job.name: mapping_at(job.template, "spec", "template")
        for job in msgspec.convert(jobs, list[_ReplicatedJob])
    }
    policy = msgspec.convert(mapping_at(runtime, "spec", "mlPolicy"), _Trainer)
    nodes = _with_resources(templates.get("node", {}), trainer.resources_per_node)
    roles = [Role("node", trainer.num_nodes or policy.num_nodes or 1, nodes)]
    if "launcher" in templates:
        roles.append(Role("launcher", 1, templates["launcher"]))
    group = {
        "minMember": sum(role.replicas for role in roles),
        "networkTopology": mapping_at(runtime, "spec", "podGroupPolicy", "volcano").get(
            "networkTopology"
        ),
    }
    if not runtime:
        return OperatorJob(roles, group, f"its runtime {name} is not in the file, and is left out")
    if mapping_at(runtime, "spec", "podGroupPolicy"):
        return OperatorJob(roles, group)
    return OperatorJob(roles, None, f"its runtime {name} has no podGroupPolicy, so it is no gang")


def _with_resources(template: Manifest, resources: Manifest | None) -> Manifest:
    spec = mapping_at(template, "spec")
    containers = msgspec.convert(spec.get("containers", [{"name": "node"}]), list[Manifest])
    if resources:
        containers = [
            {**each, "resources": resources} if each.get("name") == "node" else each
            for each in containers
        ]
    return {**template, "spec": {**spec, "containers": containers}}


def mapping_at(manifest: object, *path: str) -> Manifest:
    """The mapping at the path, which is empty where a step is absent."""
    for step in path:
        manifest = manifest.get(step, {}) if isinstance(manifest, dict) else manifest
    if not isinstance(manifest, dict):
        raise ValueError(f"{'.'.join(path) or 'spec'} must be a mapping")
    return manifest


_READERS: dict[str, Callable[[Manifest], OperatorJob]] = {
    "batch.volcano.sh": _volcano_job,
    "kubeflow.org": _kubeflow_job,
}
