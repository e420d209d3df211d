"""Conditions as Katib keeps them: the last in the list is the object's state."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from shared.resources.tuning import Condition

Conditions = tuple[Condition, ...]

_LONGEST_MESSAGE = 2000


def timestamp(now: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))


def holding(conditions: Conditions, types: Collection[str]) -> Condition | None:
    """The last condition of these types that is true."""
    true = (each for each in reversed(conditions) if each.status == "True")
    return next((each for each in true if each.type in types), None)


def marked(
    conditions: Conditions, kind: str, reason: str, message: str, now: float, status: str = "True"
) -> Conditions:
    """With this condition last, unless the list says the same already."""
    message = message[:_LONGEST_MESSAGE]
    old = next((each for each in conditions if each.type == kind), Condition())
    if (old.status, old.reason, old.message) == (status, reason, message):
        return conditions
    new = Condition(
        type=kind,
        status=status,
        reason=reason,
        message=message,
        last_update_time=timestamp(now),
        last_transition_time=old.last_transition_time if old.status == status else timestamp(now),
    )
    return (*without(conditions, (kind,)), new)


def created(conditions: Conditions, kind: str, now: float) -> Conditions:
    if holding(conditions, ("Created",)):
        return conditions
    return marked(conditions, "Created", f"{kind}Created", f"The {kind} is created", now)


def ended(conditions: Conditions, kind: str, reason: str, message: str, now: float) -> Conditions:
    """With this condition last, and those of a running object false."""
    at = timestamp(now)
    stilled = tuple(
        replace(each, status="False", last_update_time=at, last_transition_time=at)
        if each.type in ("Running", "Restarting", "DeploymentReady") and each.status == "True"
        else each
        for each in conditions
    )
    return marked(stilled, kind, reason, message, now)


def without(conditions: Conditions, types: Collection[str]) -> Conditions:
    return tuple(each for each in conditions if each.type not in types)
