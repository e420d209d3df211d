"""`muster.plan.difference`: where Muster, in shadow mode, would have acted otherwise."""

from enum import StrEnum

from shared.messages.subject import Topic
from shared.model.record import Value


class Would(StrEnum):
    PLACE_ELSEWHERE = "place-elsewhere"  # both started the pods, on different nodes
    START = "start"  # the other scheduler leaves pods waiting that fit
    WAIT = "wait"  # the other scheduler started pods that Muster would have kept waiting
    KEEP_WHOLE = "keep-whole"  # a gang runs below its minimum
    EVICT = "evict"
    NOTIFY = "notify"  # an Event, such as the report of a preemption


class Difference(Value, frozen=True, kw_only=True):
    """One decision of Muster's that the cluster does not show."""

    would: Would
    subject: str  # a gang's key, or `kind/namespace/name` of an object
    message: str


DIFFERENCE = Topic("muster.plan.difference", Difference)
