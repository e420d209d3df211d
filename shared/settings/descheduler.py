"""Settings of the descheduler, and the two kinds of policy file that can stand in them."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from shared.model.durations import Duration
from shared.settings.section import Section

POLICY_KINDS = ("DeschedulerPolicy", "DeschedulerConfiguration")


class DeschedulerSettings(Section, frozen=True, kw_only=True):
    defragment: bool = True
    # The most pods that are moved for one waiting gang.
    max_moves: Annotated[int, Meta(ge=1, le=1024)] = 128
    # How long defragmenting leaves a workload alone after it was moved.
    move_cooldown: Duration = Duration(300)
    # How long a PodMigrationJob stays after it has finished.
    keep_finished: Duration = Duration(3600)
    dry_run: bool = False
    # A policy, which the descheduler checks as it starts. A settings file may give its path.
    policy: dict[str, Any] | None = None
    # Between cycles, for a DeschedulerPolicy. A DeschedulerConfiguration states its own.
    interval: Duration = Duration(30)


def with_policy(document: object, read: Callable[[str], object]) -> object:
    """A settings document with the policy written out, where it named one or was one.

    `read` gives the YAML document at a path.
    """
    match document:
        case {"kind": kind} if kind in POLICY_KINDS:
            return {"descheduler": {"policy": document}}
        case {"descheduler": {"policy": str(path), **section}, **others}:
            if not isinstance(policy := read(path), dict):
                raise ValueError(f"{path} holds no {' or '.join(POLICY_KINDS)}")
            return {**others, "descheduler": {**section, "policy": policy}}
    return document
