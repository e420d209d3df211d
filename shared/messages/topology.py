"""The allocator's question to the topology service: which of these domains is best?"""

from shared.messages.subject import Call
from shared.model.record import Value


class RankRequest(Value, frozen=True, kw_only=True):
    """The domains that hold a gang, and the room in them. Domains go by their numbers."""

    gang: str
    count: int  # pods
    tree: int  # the checksum of the tree that the numbers belong to
    candidates: list[int]
    # For each candidate, the idle nodes that the gang would start to use. Empty if all are equal.
    opened: list[int] = []
    slots: list[int]  # for every domain, how many of the pods its own nodes have room for


class RankReply(Value, frozen=True, kw_only=True):
    """The names of the best few candidates, best first; none if the scorer has another tree."""

    domains: tuple[str, ...] = ()


RANK = Call("muster.topology.rank", RankRequest, RankReply)
