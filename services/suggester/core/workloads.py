"""What Muster knows of the kinds that a trial may be, and what it adds to a trial's workload."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from services.suggester.core.template import Manifest
from shared.model import names

EXPERIMENT_LABEL = "katib.kubeflow.org/experiment"
TRIAL_LABEL = "katib.kubeflow.org/trial"
TRIAL_VARIABLE = "KATIB_TRIAL_NAME"

# Kubernetes' own default of six retries would hide a failing trial for ten minutes.
JOB_RETRIES = 1
# A finished workload must stay until its outcome and its logs have been read.
LEAST_SECONDS_KEPT = 300

_KUBEFLOW_KINDS = ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob")
_GROUP_KEYS = (names.GROUP_NAME, names.GROUP_NAME_ALIAS, names.COSCHEDULING_GROUP)


@dataclass(frozen=True)
class KindDefaults:
    success: str = ""
    failure: str = ""
    primary_labels: dict[str, str] = field(default_factory=dict)


def defaults_of(api_version: str, kind: str) -> KindDefaults:
    def query(condition: str) -> str:
        return f'status.conditions.#(type=="{condition}")#|#(status=="True")#'

    if (api_version, kind) == ("batch/v1", "Job"):
        return KindDefaults(query("Complete"), query("Failed"))
    if kind == "TrainJob":
        first_node = {"jobset.sigs.k8s.io/replicatedjob-name": "node", names.COMPLETION_INDEX: "0"}
        return KindDefaults(query("Complete"), query("Failed"), first_node)
    if kind in _KUBEFLOW_KINDS:
        master = {"training.kubeflow.org/job-role": "master"}
        first = {"training.kubeflow.org/replica-index": "0"}  # A JAXJob has only workers.
        primary = first if kind == "JAXJob" else master
        return KindDefaults(query("Succeeded"), query("Failed"), primary)
    return KindDefaults()


def pod_templates(workload: Manifest) -> list[tuple[Manifest, int]]:
    """Each pod template in a workload of any kind, and how many pods run from it at once."""
    # A TrainJob's are in its runtime, and what looks like one is a patch.
    return [] if workload["kind"] == "TrainJob" else list(_templates(workload.get("spec"), 1))


def complete(workload: Manifest, experiment: str, scheduler: str, spare: bool) -> Manifest:
    """Fills in a freshly rendered workload, and returns it."""
    labels = {EXPERIMENT_LABEL: experiment, TRIAL_LABEL: workload["metadata"]["name"]}
    _section(workload, "metadata", "labels").update(labels)
    templates = pod_templates(workload)
    for template, _ in templates:
        _section(template, "metadata", "labels").update(labels)
        template["spec"]["schedulerName"] = template["spec"].get("schedulerName") or scheduler
        if spare:
            _section(template, "metadata", "annotations")[names.SPARE] = "true"

    annotations = _section(workload, "metadata", "annotations")
    pods = _gang_size(workload, templates)
    if pods > 1 and names.MIN_REPLICAS not in annotations and not _names_group(templates):
        annotations.setdefault(names.GROUP_MIN_MEMBER, str(pods))
    _bound_retries(workload, pods)
    _tell_name(workload, templates)
    return workload


def _tell_name(workload: Manifest, templates: list[tuple[Manifest, int]]) -> None:
    """Training code finds its trial's name in the environment, as it does under Katib."""
    containers = [each for template, _ in templates for each in template["spec"]["containers"]]
    if workload["kind"] == "TrainJob":
        containers = [_section(workload, "spec", "trainer")]
    for container in containers:
        if isinstance(container, dict) and isinstance(env := container.get("env") or [], list):
            stated = [each.get("name") for each in env if isinstance(each, dict)]
            if TRIAL_VARIABLE not in stated:
                name = workload["metadata"]["name"]
                container["env"] = [*env, {"name": TRIAL_VARIABLE, "value": name}]


def _templates(value: Any, times: int) -> Iterator[tuple[Manifest, int]]:
    if isinstance(value, list):
        for member in value:
            yield from _templates(member, times)
    elif isinstance(value, dict):
        spec = value.get("spec")
        if isinstance(spec, dict) and isinstance(spec.get("containers"), list):
            yield value, times
            return
        copies = _count(value, "replicas", _count(value, "parallelism", 1))
        copies = min(copies, _count(value, "completions", copies))
        for member in value.values():
            yield from _templates(member, times * copies)


def _gang_size(workload: Manifest, templates: list[tuple[Manifest, int]]) -> int:
    spec = _section(workload, "spec")
    if workload["kind"] == "TrainJob":
        return _count(spec.get("trainer"), "numNodes", 1)
    pods = sum(count for _, count in templates)
    launches_late = (
        workload["apiVersion"] == "kubeflow.org/v1"
        or spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    )
    if workload["kind"] == "MPIJob" and launches_late:
        pods -= 1
    pods = min(pods, _count(spec.get("elasticPolicy"), "minReplicas", pods))
    policy = spec.get("runPolicy")
    scheduling = policy.get("schedulingPolicy") if isinstance(policy, dict) else None
    return _count(scheduling, "minAvailable", pods)


def _names_group(templates: list[tuple[Manifest, int]]) -> bool:
    return any(
        isinstance(entries, dict) and not entries.keys().isdisjoint(_GROUP_KEYS)
        for template, _ in templates
        for entries in map(template["metadata"].get, ("labels", "annotations"))
    )


def _bound_retries(workload: Manifest, pods: int) -> None:
    policy = spec = _section(workload, "spec")
    if workload["kind"] in _KUBEFLOW_KINDS:
        # Without a limit the operator restarts pods for ever. Workers often restart once or twice
        # while they wait for their master.
        policy = _section(spec, "runPolicy")
        policy.setdefault("backoffLimit", max(6, 2 * pods))
    elif workload["apiVersion"] == "batch/v1" and "backoffLimitPerIndex" not in spec:
        spec.setdefault("backoffLimit", JOB_RETRIES)
    if _count(policy, "ttlSecondsAfterFinished", LEAST_SECONDS_KEPT) < LEAST_SECONDS_KEPT:
        policy["ttlSecondsAfterFinished"] = LEAST_SECONDS_KEPT


def _count(section: object, key: str, default: int) -> int:
    value = section.get(key) if isinstance(section, dict) else None
    return value if isinstance(value, int) and value >= 0 else default


def _section(manifest: Manifest, *path: str) -> Manifest:
    for key in path:
        if not isinstance(manifest.get(key), dict):
            manifest[key] = {}
        manifest = manifest[key]
    return manifest
