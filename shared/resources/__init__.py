"""The custom resources that Muster reads, and their CustomResourceDefinitions."""

import pkgutil
from importlib import import_module
from typing import Any

from shared.resources.crds import definition_of


def all_crds() -> list[dict[str, Any]]:
    """A CustomResourceDefinition for each of the `RESOURCES` of this package's modules."""
    modules = (import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}."))
    return [definition_of(each) for module in modules for each in getattr(module, "RESOURCES", ())]
