"""Where the network tree comes from."""

from shared.settings.section import Section


class TopologySettings(Section, frozen=True, kw_only=True):
    levels: tuple[str, ...] = ()  # node labels, widest first
