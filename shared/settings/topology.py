"""The node labels that the network tree is read from. HyperNodes need no setting."""

from typing import Any, Literal

from shared.model.durations import Duration
from shared.settings.section import Section

MAX_DEPTH = 16
_HOSTNAME = "kubernetes.io/hostname"

Preset = Literal["aws", "coreweave", "gcp", "nvidia", "oci", "topograph", "zones"]

PRESETS: dict[Preset, tuple[str, ...]] = {
    "aws": tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3)),
    "coreweave": tuple(
        f"backend.coreweave.cloud/{level}" for level in ("fabric", "superpod", "leafgroup")
    ),
    "gcp": tuple(
        f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")
    ),
    "nvidia": tuple(f"network.topology.nvidia.com/{level}" for level in ("core", "spine", "leaf")),
    "oci": ("oci.oraclecloud.com/host.network_block_id", "oci.oraclecloud.com/host.rack_id"),
    "topograph": tuple(f"fabric.topograph.run/tier-{tier}" for tier in reversed(range(MAX_DEPTH))),
    "zones": ("topology.kubernetes.io/region", "topology.kubernetes.io/zone"),
}


class DiscoveryLevel(Section, frozen=True, kw_only=True):
    node_label: str


class DiscoveryConfig(Section, frozen=True, kw_only=True, forbid_unknown_fields=False):
    """Sources that are switched off have other keys here."""

    network_topology_types: dict[str, tuple[DiscoveryLevel, ...]] = {}


class Discovery(Section, frozen=True, kw_only=True):
    """An entry of Volcano's `networkTopologyDiscovery`."""

    source: str
    enabled: bool = True
    config: DiscoveryConfig = DiscoveryConfig()
    # Accepted so that Volcano's setting can be pasted in. Labels are watched, not polled.
    interval: Duration | None = None
    credentials: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.enabled and self.source != "label":
            raise ValueError(
                f"the source {self.source!r} is not supported: use `label`, or let Volcano's "
                "controller write HyperNodes"
            )
        if self.enabled and not self.config.network_topology_types:
            raise ValueError("the label source needs config.networkTopologyTypes")


class TopologySettings(Section, frozen=True, kw_only=True):
    levels: tuple[str, ...] = ()  # node labels, widest first
    preset: Preset | None = None
    network_topology_discovery: tuple[Discovery, ...] = ()

    def __post_init__(self) -> None:
        if sum(map(bool, (self.levels, self.preset, self.network_topology_discovery))) > 1:
            raise ValueError("set only one of levels, preset and networkTopologyDiscovery")
        for levels in self.ladders().values():
            if len(levels) > MAX_DEPTH:
                raise ValueError(f"a network tree may have at most {MAX_DEPTH} levels")
            if "" in levels or len(set(levels)) < len(levels):
                raise ValueError("each level needs a node label of its own")

    def ladders(self) -> dict[str, tuple[str, ...]]:
        """The labels of each network, widest first. Only discovery can name more than one."""
        ladders = {
            name: tuple(level.node_label for level in levels)
            for entry in self.network_topology_discovery
            if entry.enabled
            for name, levels in sorted(entry.config.network_topology_types.items())
        } or {"": PRESETS[self.preset] if self.preset else self.levels}
        return {
            name: levels[:-1] if levels[-1:] == (_HOSTNAME,) else levels
            for name, levels in ladders.items()
        }
