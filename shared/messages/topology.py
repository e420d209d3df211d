"""The allocator's question to the topology service: which of these domains is best?"""

from shared.messages.subject import Call
from shared.model.record import Value


class RankRequest(Value, frozen=True, kw_only=True):
    """The domains that hold a gang, and the room in them."""

    gang: str
    count: int  # pods
    # Domains that hold the gang, each with the number of idle nodes that it would start to use.
    candidates: dict[str, int]
    # How many of the gang's pods each domain's own nodes have room for, where that is any.
    slots: dict[str, int]


class RankReply(Value, frozen=True, kw_only=True):
    """The best few of the candidates, best first; none if the scorer knows none of them."""

    domains: tuple[str, ...] = ()


RANK = Call("muster.topology.rank", RankRequest, RankReply)
