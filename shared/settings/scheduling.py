"""Settings of the allocator and the binder."""

from typing import Literal

from shared.model.durations import Duration
from shared.settings.section import Section


class ScopeSettings(Section, frozen=True, kw_only=True):
    """What Muster may act on. Pods outside still count against their nodes."""

    namespaces: frozenset[str] = frozenset()  # empty for all
    node_selector: dict[str, str] = {}

    def has_namespace(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def has_node(self, labels: dict[str, str]) -> bool:
        return self.node_selector.items() <= labels.items()


class GangSettings(Section, frozen=True, kw_only=True):
    # How long a gang that was cut short may try to complete before it is released.
    completion_timeout: Duration = Duration(20)
    # How long the replacements of a gang that ran whole may wait before it is released.
    replacement_timeout: Duration = Duration(600)
    # How long a bound gang may take to start before it is released. Zero is for ever.
    start_timeout: Duration = Duration(0)
    volume_timeout: Duration = Duration(300)


class SharingSettings(Section, frozen=True, kw_only=True):
    preemption: Literal["evict", "report", "never"] = "evict"
    # backfill: rank by waiting, reserve for the first, and fill around it.
    # first-come: nobody overtakes a waiting gang. greedy: whatever fits starts, oldest first.
    policy: Literal["backfill", "first-come", "greedy"] = "backfill"
