"""Evicts pods that run beside a pod which their required anti-affinity forbids."""

from collections.abc import Iterable

from services.descheduler.core.order import importance
from services.descheduler.core.policy.plugin import Deschedule
from services.descheduler.core.policy.scene import Scene
from shared.model.pod import Pod
from shared.model.shape import AffinityTerm


class RemovePodsViolatingInterPodAntiAffinity(Deschedule, frozen=True, kw_only=True):
    def judge(self, scene: Scene, pod: Pod) -> str:
        for term in () if pod.finished else pod.shape.anti_affinity:
            for other in _neighbours(scene, pod, term.topology_key):
                if other.uid != pod.uid and _forbids(scene, term, pod, other):
                    return f"its anti-affinity forbids sharing {term.topology_key} with {other.key}"
        return ""

    def order(self, pod: Pod) -> tuple[float, ...]:
        return *importance(pod), -pod.created


def _neighbours(scene: Scene, pod: Pod, key: str) -> Iterable[Pod]:
    nodes = scene.domains(key).get(scene.nodes[pod.node].labels.get(key), ())
    return (other for node in nodes for other in scene.pods_on(node))


def _forbids(scene: Scene, term: AffinityTerm, pod: Pod, other: Pod) -> bool:
    if term.selector is None or not term.selector.matches(other.labels):
        return False
    if term.namespace_selector is None:
        return other.namespace in (term.namespaces or (pod.namespace,))
    namespace = scene.survey.state.namespaces.get(other.namespace)
    labels = namespace.labels if namespace else {}
    return other.namespace in term.namespaces or term.namespace_selector.matches(labels)
