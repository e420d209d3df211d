"""The custom resources that Muster reads, and their CustomResourceDefinitions."""

from typing import Any

from shared.resources import scheduling
from shared.resources.crds import definition_of

RESOURCES = (*scheduling.RESOURCES,)


def all_crds() -> list[dict[str, Any]]:
    """Every CustomResourceDefinition, ready to be created."""
    return [definition_of(resource) for resource in RESOURCES]
