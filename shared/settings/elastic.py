"""Settings of the autoscaler."""

from shared.settings.section import Section, WorkloadKind


class ElasticSettings(Section, frozen=True, kw_only=True):
    kinds: tuple[WorkloadKind, ...] = ()  # beyond the built-in ones
    max_load: float = 1.0
