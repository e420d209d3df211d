"""Settings of the descheduler."""

from shared.settings.section import Section


class DeschedulerSettings(Section, frozen=True, kw_only=True):
    defragment: bool = True
