"""Settings of the suggester."""

from shared.settings.section import Section, WorkloadKind


class TuningSettings(Section, frozen=True, kw_only=True):
    kinds: tuple[WorkloadKind, ...] = ()

    @property
    def workload_kinds(self) -> tuple[WorkloadKind, ...]:
        """Every kind that a trial may be."""
        return self.kinds
