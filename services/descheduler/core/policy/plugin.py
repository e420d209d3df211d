"""The four kinds of plugin. A plugin is named as its class, and its fields are its arguments."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from services.descheduler.core.policy.arguments import EVERYTHING, Arguments, LabelSelector, Names
from services.descheduler.core.policy.scene import Scene
from services.descheduler.core.survey import Survey
from shared.model.pod import Pod


class Verdict(NamedTuple):
    """A pod that should go."""

    pod: Pod
    why: str


class Wish(NamedTuple):
    """A pod that would be better off on any of the nodes, the best first."""

    pod: Pod
    why: str
    nodes: Iterable[str]
    node_fit: bool = False  # Check the fit of another scheduler's pod, as Muster's always is.
    may_spread_gpus: bool = False


class Remove(NamedTuple):
    """Evict all of the pods, or none."""

    plugin: str
    verdicts: tuple[Verdict, ...]
    dry_run: bool = False
    soft: bool = False  # Only ask them to leave, with an annotation.


class Migrate(NamedTuple):
    """Create a PodMigrationJob."""

    plugin: str
    verdict: Verdict
    node: str
    dry_run: bool = False
    arbitrated: bool = False


class Plugin(Arguments, frozen=True, kw_only=True):
    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def measures(self) -> bool:
        """Whether it needs measured usage, which is fetched only then."""
        return False

    @property
    def rehearses(self) -> bool:
        """Whether its own arguments ask for a dry run."""
        return False


class Selecting(Plugin, frozen=True, kw_only=True):
    """Has the two arguments with which most plugins are limited to some pods."""

    namespaces: Names = Names()
    label_selector: LabelSelector = EVERYTHING

    def selects(self, pod: Pod) -> bool:
        return pod.namespace in self.namespaces and self.label_selector.matches(pod.labels)


class Deschedule(Selecting, frozen=True, kw_only=True):
    """Judges pods one by one. They are evicted with no destination."""

    def judge(self, scene: Scene, pod: Pod) -> str:
        """Why the pod should go, or "" if it may stay."""
        raise NotImplementedError

    def order(self, pod: Pod) -> tuple[float, ...]:
        """Who goes first, which matters under a cap."""
        return (pod.created,)


class Balance(Plugin, frozen=True, kw_only=True):
    """Judges how pods are distributed."""

    def balance(self, scene: Scene) -> Iterator[Wish]:
        """After each wish, `scene.node_of(pod)` tells whether it was granted, and where."""
        raise NotImplementedError


class Filter(Selecting, frozen=True, kw_only=True):
    """Protects pods. Each method says why the pod must stay, or returns ""."""

    def objection(self, survey: Survey, pod: Pod, now: float) -> str:
        return ""

    def objection_to_moving(self, survey: Survey, pod: Pod) -> str:
        """Asked as well when the pod would get a PodMigrationJob."""
        return ""

    def last_objection(self, survey: Survey, pod: Pod) -> str:
        """The pre-eviction filter: a costly check, made just before an eviction."""
        return ""


class Evictor(Filter, frozen=True, kw_only=True):
    """Has the last word on how a pod is taken off its node."""

    def carry_out(self, action: Remove | Migrate) -> Remove | Migrate:
        return action
