"""The records that would exist once some manifests were applied and their controllers had acted."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from services.allocator.insight.operators import (
    PARTITION_LABEL,
    Manifest,
    OperatorJob,
    mapping_at,
    read_operator_job,
)
from shared.gangs.elastic import MAX_GANG_SIZE, read_bounds
from shared.manifests import pod_from_template, read_object
from shared.model import names
from shared.model.group import VOLCANO, PodGroup
from shared.model.kinds import Kind
from shared.model.pod import Pod
from shared.model.record import Document, Record, TypedRecord
from shared.model.state import State
from shared.model.storage import Claim
from shared.model.workload import Workload

R = TypeVar("R", bound=Record)

_COPY_PREFIX = "copy-of-"
_NAMESPACED = (Pod, TypedRecord, Claim)
_KINDS = (
    "Pods, Jobs, CronJobs, Deployments, ReplicaSets, StatefulSets, Volcano Jobs, "
    "Kubeflow's training kinds and TrainingJobs"
)


class Submission:
    """Raises ValueError, with the object's name and the cause, for a manifest that is wrong."""

    def __init__(self, state: State, manifests: Sequence[Manifest], namespace: str, now: float):
        self.objects: list[tuple[Kind, Record]] = []  # all but the pods
        self.pods: list[Pod] = []
        self.notes: list[str] = []
        self._state, self._namespace, self._now = state, namespace, now
        self._classes = dict(state.priority_classes)
        self._manifests = [_checked(each, number) for number, each in enumerate(manifests, 1)]
        for manifest in sorted(self._manifests, key=lambda each: each["kind"] != "PriorityClass"):
            try:
                self._add(manifest)
            except ValueError as error:
                raise ValueError(f"{_title(manifest)}: {error}") from error
        if not self.pods:
            raise ValueError(f"the manifests make no pods; these kinds can be tried: {_KINDS}")
        self._assume_volumes()
        if clash := self._clash():
            self.notes.append(f"{clash} exists already, so a second copy was tried")
            self._rename()

    def _add(self, manifest: Manifest) -> None:
        if manifest["kind"] == "CronJob":
            spec = mapping_at(manifest, "spec", "jobTemplate", "spec")
            annotations = mapping_at(manifest, "spec", "jobTemplate", "metadata", "annotations")
            metadata = manifest["metadata"] | {"annotations": annotations}
            self._add({**manifest, "kind": "Job", "metadata": metadata, "spec": spec})
        elif (manifest["apiVersion"], manifest["kind"]) == ("v1", "Pod"):
            self._add_pods([self._pod(manifest, manifest)], 1)
        elif job := read_operator_job(manifest, self._manifests):
            self._add_operator_job(manifest, job)
        elif isinstance(record := self._add_object(manifest), Workload):
            self._add_workload_pods(manifest, record)

    def _add_object(self, manifest: Manifest) -> Record | None:
        kind, record = read_object({**manifest, "status": _status(manifest)}) or (None, None)
        if kind is None or record is None or isinstance(record, Document):
            if not manifest["kind"].endswith("TrainingRuntime"):
                self.notes.append(f"{_title(manifest)} ({manifest['apiVersion']}) was passed over")
            return None
        if record.problem:
            raise ValueError(record.problem)
        namespaced = isinstance(record, _NAMESPACED) or kind is Kind.BUDGETS
        namespace = self._namespace_of(manifest) if namespaced else ""
        uid = f"tried-object-{len(self.objects)}"
        record = replace(record, namespace=namespace, uid=uid, created=self._now)
        if isinstance(record, Workload) and record.suspended:
            self.notes.append(f"{_title(manifest)} is suspended, and was tried as if it were not")
            record = replace(record, suspended=False)
        if kind is Kind.PRIORITY_CLASSES:
            self._classes[record.key] = record  # type: ignore[assignment]
        self.objects.append((kind, record))
        return record

    def _add_workload_pods(self, manifest: Manifest, workload: Workload) -> None:
        count = workload.replicas or 0
        if workload.completions is not None:
            count = min(count, workload.completions)
        if bounds := read_bounds(workload):
            count = max(count, bounds.minimum)
        like = replace(
            self._pod(manifest, mapping_at(manifest, "spec", "template")), owner=workload.ref
        )
        self._add_pods((replace(like, name=f"{like.name}-{i}") for i in range(count)), count)

    def _add_operator_job(self, manifest: Manifest, job: OperatorJob) -> None:
        metadata = manifest["metadata"]
        if job.note:
            self.notes.append(f"{_title(manifest)}: {job.note}")
        if job.group is not None:
            group = {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": metadata}
            self._add_object({**group, "spec": job.group})
        for role in job.roles:
            like = self._pod(manifest, role.template)
            annotations = like.annotations | {names.TASK_SPEC: role.name}
            if job.group is not None:
                annotations[names.GROUP_NAME] = metadata["name"]
            pods = (
                replace(
                    like,
                    name=f"{like.name}-{role.name}-{index}",
                    annotations=annotations,
                    labels=like.labels | _task_labels(role.name, index, role.partition_size),
                )
                for index in range(role.replicas)
            )
            self._add_pods(pods, role.replicas)

    def _pod(self, manifest: Manifest, template: Manifest) -> Pod:
        pod = pod_from_template(
            template,
            name=manifest["metadata"]["name"],
            namespace=self._namespace_of(manifest),
            priority_classes=self._classes,
        )
        if pod.problem:
            raise ValueError(pod.problem)
        if pod.node:
            raise ValueError(f"it sets nodeName {pod.node}, so no scheduler would place it")
        return replace(pod, created=self._now, terminating=False)

    def _add_pods(self, pods: Iterator[Pod] | list[Pod], count: int) -> None:
        if len(self.pods) + count > MAX_GANG_SIZE:
            raise ValueError(f"at most {MAX_GANG_SIZE} pods can be tried at once")
        for pod in pods:
            self.pods.append(replace(pod, uid=f"tried-pod-{len(self.pods)}"))

    def _namespace_of(self, manifest: Manifest) -> str:
        return str(manifest["metadata"].get("namespace") or self._namespace)

    def _assume_volumes(self) -> None:
        """New claims would be provisioned. Only one that waits for its pod limits the nodes."""
        assumed = set()
        for kind, record in list(self.objects):
            if isinstance(record, Claim):
                chosen = self._state.storage_classes.get(record.storage_class)
                exists = record.key in self._state.claims
                if exists or not (chosen and chosen.waits_for_consumer):
                    self.objects.remove((kind, record))
                    assumed |= set() if exists else {record.key}
        for key in sorted(assumed):
            self.notes.append(f"the new claim {key} was taken to be reachable from every node")
        self.pods = [
            replace(
                pod, claims=tuple(c for c in pod.claims if f"{pod.namespace}/{c}" not in assumed)
            )
            for pod in self.pods
        ]

    def _clash(self) -> str:
        state = self._state
        owners = {(each.kind, each.namespace, each.name) for each in state.workloads.values()}
        for kind, record in self.objects:
            if isinstance(record, TypedRecord) and (
                record.key in state.table(kind)
                or (record.kind, record.namespace, record.name) in owners
            ):
                return f"{record.kind} {record.namespace}/{record.name}"
        return next((f"Pod {pod.key}" for pod in self.pods if pod.key in state.pods), "")

    def _rename(self) -> None:
        groups = {record.name for _, record in self.objects if isinstance(record, PodGroup)}
        keys = (names.GROUP_NAME, names.GROUP_NAME_ALIAS, names.COSCHEDULING_GROUP)

        def regrouped(values: dict[str, str]) -> dict[str, str]:
            return values | {k: _COPY_PREFIX + values[k] for k in keys if values.get(k) in groups}

        self.objects = [
            (kind, _copy(record) if isinstance(record, TypedRecord) else record)
            for kind, record in self.objects
        ]
        self.pods = [
            replace(
                _copy(pod), labels=regrouped(pod.labels), annotations=regrouped(pod.annotations)
            )
            for pod in self.pods
        ]


def _copy(record: R) -> R:
    return replace(record, name=_COPY_PREFIX + record.name)


def _checked(manifest: Manifest, number: int) -> Manifest:
    manifest = _as_created(manifest)
    for field in ("apiVersion", "kind"):
        if not isinstance(manifest.get(field), str):
            raise ValueError(f"object {number} has no {field}")
    metadata = manifest.get("metadata")
    if not isinstance(metadata, dict):
        metadata = {}
    name = metadata.get("name") or str(metadata.get("generateName", "")).rstrip("-")
    if not name or not isinstance(name, str):
        raise ValueError(f"object {number} ({manifest['kind']}) has no metadata.name")
    return {**manifest, "metadata": {**metadata, "name": name}}


def _as_created(value: Any) -> Any:
    """Without null fields, and without ephemeral volumes, whose claims come with the pod."""
    if isinstance(value, dict):
        return {key: _as_created(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_created(x) for x in value if not (isinstance(x, dict) and "ephemeral" in x)]
    return value


def _status(manifest: Manifest) -> object:
    """A manifest saved from a cluster has a status, which means something only for a node."""
    return manifest.get("status", {}) if manifest["kind"] == "Node" else {}


def _task_labels(role: str, index: int, partition_size: int) -> dict[str, str]:
    partition = {PARTITION_LABEL: str(index // partition_size)} if partition_size else {}
    return {names.TASK_SPEC: role, **partition}


def _title(manifest: Manifest) -> str:
    return f"{manifest['kind']} {manifest['metadata']['name']}"
