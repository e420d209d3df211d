"""What all sections of the settings file have in common."""

from msgspec import Struct


class Section(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """Keys are in camel case, and an unknown one is an error."""


class WorkloadKind(Section, frozen=True, kw_only=True):
    api_version: str
    kind: str
