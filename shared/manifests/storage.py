"""Reads claims, volumes and storage classes."""

from shared.manifests.metadata import Expression, Manifest, NodeSelector, Part, read_node_terms
from shared.manifests.pod_schema import Resources
from shared.manifests.quantities import readable_amounts
from shared.model import names
from shared.model.selectors import NodeTerm, Requirement
from shared.model.storage import Claim, StorageClass, Volume

# A volume's label, and the label that nodes must have to match.
_ZONE_LABELS = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}


class ClaimSpec(Part, frozen=True):
    storage_class_name: str = ""
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    resources: Resources = Resources()


class ClaimStatus(Part, frozen=True):
    phase: str = ""


class ClaimManifest(Manifest, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()


def read_claim(manifest: ClaimManifest, problems: list[str]) -> Claim:
    metadata, spec, phase = manifest.metadata, manifest.spec, manifest.status.phase
    completed = "pv.kubernetes.io/bind-completed" in metadata.annotations and phase != "Lost"
    bound = bool(spec.volume_name) and (completed or phase == "Bound")
    return Claim(
        **metadata.record_fields(),
        storage_class=metadata.annotations.get(
            "volume.beta.kubernetes.io/storage-class", spec.storage_class_name
        ),
        volume=spec.volume_name,
        bound=bound,
        # The annotation stays on a bound claim, where the volume's affinity has taken its place.
        selected_node="" if bound else metadata.annotations.get(names.SELECTED_NODE, ""),
        access_modes=spec.access_modes,
        size=readable_amounts(spec.resources.requests, problems).get("storage", 0),
        resource_version="" if bound else metadata.resource_version,
    )


class VolumeAffinity(Part, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Part, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()


class VolumeManifest(Manifest, frozen=True):
    spec: VolumeSpec = VolumeSpec()


def read_volume(manifest: VolumeManifest, problems: list[str]) -> Volume:
    terms = read_node_terms(manifest.spec.node_affinity.required)
    if zones := _zone_alternatives(manifest.metadata.labels):
        terms = tuple(
            NodeTerm(expressions=term.expressions + zone, fields=term.fields)
            for term in terms or (NodeTerm(),)
            if term.expressions or term.fields or not terms  # an empty term matches no node
            for zone in zones
        )
    return Volume(**manifest.metadata.record_fields(), node_affinity=terms)


def _zone_alternatives(labels: dict[str, str]) -> list[tuple[Requirement, ...]]:
    """Older volumes state their zones in labels. A node that is in no zone reaches them all."""
    inside = tuple(
        Requirement(key=key, operator="In", values=tuple(labels[label].split("__")))
        for label, key in _ZONE_LABELS.items()
        if label in labels
    )
    nowhere = tuple(Requirement(key=label, operator="DoesNotExist") for label in _ZONE_LABELS)
    return [inside, nowhere] if inside else []


class TopologyTerm(Part, frozen=True):
    match_label_expressions: tuple[Expression, ...] = ()


class StorageClassManifest(Manifest, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[TopologyTerm, ...] = ()


def read_storage_class(manifest: StorageClassManifest, problems: list[str]) -> StorageClass:
    return StorageClass(
        **manifest.metadata.record_fields(),
        provisioner=manifest.provisioner,
        waits_for_consumer=manifest.volume_binding_mode == "WaitForFirstConsumer",
        allowed_topologies=tuple(
            NodeTerm(expressions=tuple(each.read() for each in term.match_label_expressions))
            for term in manifest.allowed_topologies
        ),
    )
