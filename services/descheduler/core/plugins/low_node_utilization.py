"""Moves pods from nodes above a target to nodes below a threshold."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from services.descheduler.core.policy.arguments import Arguments, Count, Names, Percentages
from services.descheduler.core.policy.load import Load, check_thresholds
from services.descheduler.core.policy.plugin import Balance, Wish
from services.descheduler.core.policy.scene import Scene

_MAX_READING_AGE = 180.0


class _MetricsUtilization(Arguments, frozen=True, kw_only=True):
    source: Literal["", "KubernetesMetrics"] = ""
    metrics_server: bool = False


class LowNodeUtilization(Balance, frozen=True, kw_only=True):
    thresholds: Percentages
    target_thresholds: Percentages
    use_deviation_thresholds: bool = False
    number_of_nodes: Count = 0
    evictable_namespaces: Names = Names()
    eviction_limits: dict[Literal["node"], Count] = {}
    metrics_utilization: _MetricsUtilization = _MetricsUtilization()

    def __post_init__(self) -> None:
        if not self.thresholds:
            raise ValueError("thresholds must name a resource")
        names, deviation = "thresholds and targetThresholds", self.use_deviation_thresholds
        check_thresholds(self.thresholds, self.target_thresholds, names, deviation)

    @property
    def measures(self) -> bool:
        return bool(self.metrics_utilization.source) or self.metrics_utilization.metrics_server

    def balance(self, scene: Scene) -> Iterator[Wish]:
        if self.measures:
            load = Load.measured(
                scene, list(scene.nodes.values()), self.thresholds, _MAX_READING_AGE
            )
        else:
            load = Load.requested(scene, self.thresholds)
        deviation = int(self.use_deviation_thresholds)
        cold = load.schedulable & ~load.above(load.limit(self.thresholds, -deviation))
        if cold.sum() <= self.number_of_nodes:
            return
        target = load.limit(self.target_thresholds, deviation)
        moved: Counter[str] = Counter()
        for wish in load.relieve(
            load.above(target), cold, target, lambda pod: pod.namespace in self.evictable_namespaces
        ):
            source = wish.pod.node
            if moved[source] != self.eviction_limits.get("node"):
                yield wish
                moved[source] += scene.node_of(wish.pod) != source
