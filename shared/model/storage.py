"""Claims, volumes and storage classes, as far as they limit where a pod can go."""

from shared.model.record import Record
from shared.model.selectors import NodeTerm


class Claim(Record, frozen=True, kw_only=True):
    storage_class: str = ""
    volume: str = ""
    bound: bool = False
    selected_node: str = ""
    access_modes: tuple[str, ...] = ()
    size: int = 0
    resource_version: str = ""


class Volume(Record, frozen=True, kw_only=True):
    # Any one term must match; None means that every node reaches the volume.
    node_affinity: tuple[NodeTerm, ...] | None = None


class StorageClass(Record, frozen=True, kw_only=True):
    provisioner: str = ""
    waits_for_consumer: bool = False
    allowed_topologies: tuple[NodeTerm, ...] = ()
