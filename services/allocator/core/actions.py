"""What the scheduler asks its caller to do, and the results that the caller hands back."""

from shared.messages.decision import Decision
from shared.messages.plan import BindOutcome, BindPlan, EvictionOutcome, EvictionPlan, Notice
from shared.messages.room import DefragmentRequest, MoveOrder, Proposal, RoomFreed, ShrinkOrder
from shared.messages.topology import RankReply, RankRequest
from shared.model.hold import Hold
from shared.model.record import ObjectRef, Value

NOT_NEEDED = "it was not needed after all"  # the reason of evictions that were called off


class Bind(Value, frozen=True, kw_only=True):
    """Bind pods. The result is a `BindOutcome`."""

    plan: BindPlan
    why: str  # in words
    waited: float | None = None  # for a gang's start: seconds since its creation
    # The plan for the gang's minimum. This plan is sent only after that one has succeeded.
    after: str = ""


class Preempt(Value, frozen=True, kw_only=True):
    """Store the hold on `stored_on`, and only then evict, shrink and move.

    The result is an `EvictionOutcome`, or a `PreemptionFailed`.
    """

    gang: str
    stored_on: ObjectRef
    hold: Hold
    evictions: EvictionPlan | None = None
    shrinks: ShrinkOrder | None = None
    moves: MoveOrder | None = None


class BookedNodes(Value, frozen=True, kw_only=True):
    booking: str  # its UID
    nodes: frozenset[str]


class Release(Value, frozen=True, kw_only=True):
    """Evict a gang that cannot or may not run. The result is an `EvictionOutcome`."""

    gang: str
    evictions: EvictionPlan
    to_clear: BookedNodes | None = None  # if it makes way for a booking


class SetAnnotations(Value, frozen=True, kw_only=True):
    """Set annotations, or with None remove them. Only a failure has a result: `AnnotateFailed`."""

    target: ObjectRef
    annotations: dict[str, str | None]


class ProposeMoves(Value, frozen=True, kw_only=True):
    """Ask the descheduler which moves would let a gang start. The result is `MovesProposed`."""

    gang: str
    request: DefragmentRequest


class PreemptionFailed(Value, frozen=True, kw_only=True):
    hold: str  # its id
    why: str
    shrink_refused: bool = False

    @classmethod
    def of_shrink(cls, hold: str, why: str) -> "PreemptionFailed":
        return cls(hold=hold, why=f"no job is shrunk for it, since {why}", shrink_refused=True)


class AnnotateFailed(Value, frozen=True, kw_only=True):
    action: SetAnnotations


class MovesProposed(Value, frozen=True, kw_only=True):
    gang: str
    proposal: Proposal


# A `RankRequest` goes to the topology service. Its result is a `RankReply`, before the next step.
# A `Decision` and `RoomFreed` are published, and a `Notice` becomes an Event. They have no result.
Action = (
    Bind
    | Preempt
    | Release
    | SetAnnotations
    | ProposeMoves
    | RankRequest
    | Decision
    | Notice
    | RoomFreed
)
Result = (
    BindOutcome | EvictionOutcome | PreemptionFailed | AnnotateFailed | MovesProposed | RankReply
)
