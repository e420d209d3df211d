"""A full cluster's manifests, as large and varied as real ones, made one at a time."""

import random
import uuid
from typing import NamedTuple

from shared.model import names
from shared.model.group import VOLCANO
from tests.support.objects import GPU, RACK_LABEL, gpu_nodes, pod_group

PODS_A_NODE = 30
DAEMONS = 5
TRAINERS_A_NODE = 6
GANG_SIZE = 8
REPLICAS = 10
TEAMS = 40
MOMENT = "2025-06-01T12:00:00Z"


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    namespace: str
    pods: int


def large_cluster(pods):
    """An iterable of manifests for each apiVersion and kind, which can be read once."""
    nodes = [
        {**node, "metadata": {**node["metadata"], **_metadata(node["metadata"]["name"])}}
        for node in gpu_nodes(pods // PODS_A_NODE)
    ]
    daemons = _owners("apps/v1", "DaemonSet", DAEMONS * len(nodes), len(nodes))
    jobs = _owners("batch/v1", "Job", TRAINERS_A_NODE * len(nodes), GANG_SIZE)
    others = pods - sum(owner.pods for owner in (*daemons, *jobs))
    replica_sets = _owners("apps/v1", "ReplicaSet", others, REPLICAS)
    return {
        ("v1", "Node"): nodes,
        ("v1", "Pod"): _pods([*daemons, *jobs, *replica_sets], nodes),
        ("batch/v1", "Job"): map(_workload, jobs),
        ("apps/v1", "ReplicaSet"): map(_workload, replica_sets),
        (VOLCANO, "PodGroup"): map(_group, jobs),
    }


def _owners(api_version, kind, pods, each):
    return [
        Owner(api_version, kind, f"{kind.lower()}-{number}-7d9f8c", f"team-{number % TEAMS}", each)
        for number in range(pods // each)
    ]


def _metadata(name, namespace=""):
    uid = str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
    return {"name": name, "namespace": namespace, "uid": uid, "creationTimestamp": MOMENT}


def _workload(owner):
    size = {"parallelism" if owner.kind == "Job" else "replicas": owner.pods}
    return {
        "metadata": {**_metadata(owner.name, owner.namespace), "labels": _labels(owner)},
        "spec": {**size, "template": {"spec": _spec(owner)}},
    }


def _group(owner):
    group = pod_group(owner.name, owner.pods)
    metadata = _metadata(owner.name, owner.namespace) | {"uid": f"group-{owner.name}"}
    return {**group, "metadata": metadata, "status": {"phase": "Running", "running": owner.pods}}


def _labels(owner):
    return {
        "app": owner.name,
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/part-of": owner.namespace,
        "app.kubernetes.io/version": "1.42.0",
        "controller-uid": _metadata(owner.name)["uid"],
    }


def _pods(owners, nodes):
    placed = 0
    for owner in owners:
        spec, labels = _spec(owner), _labels(owner)
        variables = {
            f'k:{{"name":"{each["name"]}"}}': {".": {}, "f:name": {}, "f:value": {}}
            for each in spec["containers"][0]["env"]
        }
        reference = {"apiVersion": owner.api_version, "kind": owner.kind, "controller": True}
        common = {
            "ownerReferences": [reference | _metadata(owner.name)],
            "managedFields": [{"manager": "kube-controller-manager", "fieldsV1": variables}],
        }
        for index in range(owner.pods):
            metadata = {**_metadata(f"{owner.name}-{index}", owner.namespace), **common}
            metadata["labels"] = labels
            metadata["annotations"] = {"checksum/config": "5f" * 32, "prometheus.io/port": "9090"}
            if owner.kind == "Job":
                numbered = {names.COMPLETION_INDEX: str(index)}
                metadata["labels"] = labels | numbered
                metadata["annotations"] |= {names.GROUP_NAME: owner.name, **numbered}
            node = nodes[placed % len(nodes)]["metadata"]["name"]
            placed += 1
            own = _pinned_to(node) if owner.kind == "DaemonSet" else {}
            yield {"metadata": metadata, "spec": spec | own | {"nodeName": node}, "status": _STATUS}


def _spec(owner):
    rng, trains = random.Random(owner.name), owner.kind == "Job"
    requests = {"cpu": f"{rng.randrange(1, 20)}00m", "memory": f"{rng.randrange(1, 100) * 64}Mi"}
    main = {
        "name": "main",
        "image": f"registry.example.com/{owner.namespace}/{owner.name}:1.42.0",
        "env": [{"name": f"SETTING_{i}", "value": "v" * 60} for i in range(rng.randrange(10, 60))],
        "resources": {"requests": requests | ({GPU: "1"} if trains else {})},
    }
    proxy = {"name": "proxy", "image": "registry.example.com/proxy:3"}
    tolerations = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    spec = {
        "schedulerName": "muster" if trains or rng.random() < 0.25 else "default-scheduler",
        "containers": [main, proxy][: rng.choice([1, 2])],
        "tolerations": [*tolerations, {"key": GPU, "operator": "Exists"}],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    }
    apart = {"labelSelector": {"matchLabels": {"app": owner.name}}}
    if owner.kind == "ReplicaSet" and rng.random() < 0.1:
        terms = [{**apart, "topologyKey": "kubernetes.io/hostname"}]
        spec["affinity"] = {"podAntiAffinity": {_REQUIRED: terms}}
    elif owner.kind == "ReplicaSet" and rng.random() < 0.2:
        spread = {"topologyKey": RACK_LABEL, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
        spec["topologySpreadConstraints"] = [apart | spread]
    return spec


def _pinned_to(node):
    """The DaemonSet controller's doing, which gives each of its pods a shape of its own."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}
    return {"schedulerName": "default-scheduler", "affinity": affinity}


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_STATUS = {
    "phase": "Running",
    "qosClass": "Burstable",
    "startTime": MOMENT,
    "conditions": [
        {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": MOMENT}
        for kind in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    ],
    "containerStatuses": [
        {
            "name": "main",
            "ready": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": MOMENT}},
            "containerID": f"containerd://{'ab' * 32}",
            "imageID": f"registry.example.com/image@sha256:{'cd' * 32}",
        }
    ],
}
