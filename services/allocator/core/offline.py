"""A pass with no bus, for simulations, what-ifs and tests."""

from contextlib import suppress

from services.allocator.core.actions import Action
from services.allocator.core.allocator import Allocator
from shared.messages.topology import RankRequest
from shared.placement import rank


def decide(allocator: Allocator, now: float, active: float | None = None) -> list[Action]:
    """Domains are ranked by the topology service's own function. `active` is `now` unless given."""
    actions = []
    deciding, reply = allocator.decide(now, now if active is None else active), None
    with suppress(StopIteration):
        while True:
            step, reply = deciding.send(reply), None
            if isinstance(step, RankRequest):
                reply = rank(allocator.books.cluster.tree, step)
            else:
                actions.append(step)
    return actions
