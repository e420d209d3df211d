"""Measured usage, from Koordinator's NodeMetrics or from the metrics.k8s.io API."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from shared.manifests.metadata import Metadata, Part
from shared.manifests.quantities import Quantity, parse_amounts
from shared.model.amounts import Amounts, summed
from shared.model.state import State
from shared.model.times import parse_time

Objects = Iterable[dict[str, Any]]


class Reading(NamedTuple):
    time: float
    node: Amounts
    pods: dict[str, Amounts]  # by key; it may hold other nodes' pods too


class Usage(NamedTuple):
    readings: dict[str, Reading]  # by node
    problem: str = ""  # why some may be missing


class _Resources(Part, frozen=True):
    resources: dict[str, Quantity] = {}


class _NodeUsage(Part, frozen=True):
    node_usage: _Resources


class _PodUsage(Part, frozen=True):
    name: str
    namespace: str = ""
    pod_usage: _Resources = _Resources()


class _NodeMetricStatus(Part, frozen=True):
    update_time: str
    node_metric: _NodeUsage
    pods_metric: tuple[_PodUsage, ...] | None = None


class _Container(Part, frozen=True):
    usage: dict[str, Quantity] = {}


class _Sample(Part, frozen=True):
    """The metrics API's item, for a node or for a pod."""

    metadata: Metadata
    timestamp: str = ""
    usage: dict[str, Quantity] = {}
    containers: tuple[_Container, ...] = ()


def read_usage(state: State, nodes: Objects = (), pods: Objects = (), problem: str = "") -> Usage:
    """`nodes` and `pods` are the metrics API's. The newer reading of a node counts."""
    readings = dict(_from_metrics_api(nodes, pods))
    for name, document in state.node_metrics.items():
        with suppress(ValueError):  # A malformed one counts as missing.
            reading = _from_node_metric(msgspec.convert(document.status, _NodeMetricStatus))
            if name not in readings or reading.time >= readings[name].time:
                readings[name] = reading
    return Usage(readings, problem)


def _from_node_metric(status: _NodeMetricStatus) -> Reading:
    pods = {
        f"{pod.namespace}/{pod.name}": parse_amounts(pod.pod_usage.resources)
        for pod in status.pods_metric or ()
    }
    used = parse_amounts(status.node_metric.node_usage.resources)
    return Reading(parse_time(status.update_time) or 0.0, used, pods)


def _from_metrics_api(nodes: Objects, pods: Objects) -> Iterator[tuple[str, Reading]]:
    by_pod = {}
    for item in pods:
        with suppress(ValueError):
            pod = msgspec.convert(item, _Sample)
            used = summed(parse_amounts(container.usage) for container in pod.containers)
            by_pod[f"{pod.metadata.namespace}/{pod.metadata.name}"] = used
    for item in nodes:
        with suppress(ValueError):
            node = msgspec.convert(item, _Sample)
            time = parse_time(node.timestamp) or 0.0
            yield node.metadata.name, Reading(time, parse_amounts(node.usage), by_pod)
