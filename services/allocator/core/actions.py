"""What a pass asks its shell to do. Each names the `Allocator` method that takes its result."""

from shared.messages.decision import Decision
from shared.messages.plan import BindPlan, EvictionPlan
from shared.messages.room import DefragmentRequest, MoveOrder, ShrinkOrder
from shared.model.hold import Hold
from shared.model.record import ObjectRef, Value


class Bind(Value, frozen=True, kw_only=True):
    """The outcome goes to `bound`."""

    plan: BindPlan
    why: str  # in words
    waited: float | None = None  # for a gang's start: seconds since its creation
    # The plan for the gang's minimum, without whose success this one is not sent.
    after: str = ""


class Clear(Value, frozen=True, kw_only=True):
    """Store the hold on the keeper, and only then clear its room. Outcomes go to `Orders`."""

    gang: str
    keeper: ObjectRef
    hold: Hold
    evictions: EvictionPlan | None = None
    shrinks: ShrinkOrder | None = None
    moves: MoveOrder | None = None


class Release(Value, frozen=True, kw_only=True):
    """Evict a gang that cannot run. The outcome goes to `released`."""

    gang: str
    evictions: EvictionPlan


class Mark(Value, frozen=True, kw_only=True):
    """Set annotations, or with None remove them."""

    target: ObjectRef
    annotations: dict[str, str | None]


class AskForMoves(Value, frozen=True, kw_only=True):
    """The proposal, or the lack of one, goes to `proposed`."""

    gang: str
    request: DefragmentRequest


Action = Bind | Clear | Release | Mark | AskForMoves | Decision
