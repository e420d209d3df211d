"""Puts the choice among domains to the topology service."""

import numpy as np

from shared.messages.topology import RankRequest
from shared.placement.arrays import Counts, Indexes
from shared.placement.network.ranking import best_first
from shared.placement.network.tree import Tree
from shared.placement.problem import Asking


class Chooser:
    """Asks at most once, and ranks by itself if it may not ask or gets no answer."""

    def __init__(self, gang: str, *, may_ask: bool) -> None:
        self._gang = gang
        self._may_ask = may_ask
        self.unanswered = False

    def ranked(
        self, tree: Tree, slots: Counts, count: int, candidates: Indexes, opened: Counts | None
    ) -> Asking[list[int]]:
        """Some or all of the candidates, the best first."""
        if len(candidates) == 1:
            return [int(candidates[0])]
        if self._may_ask:
            self._may_ask = False
            idle = np.zeros_like(candidates) if opened is None else opened
            racks = slots.nonzero()[0]
            request = RankRequest(
                gang=self._gang,
                count=count,
                candidates=_by_name(tree, candidates, idle),
                slots=_by_name(tree, racks, slots[racks]),
            )
            reply = yield request
            names = reply.domains if reply else ()
            if ranked := [tree.index[name] for name in names if name in request.candidates]:
                return ranked
            self.unanswered = True
        return best_first(tree, slots, count, candidates, opened)


def _by_name(tree: Tree, domains: Indexes, values: Counts | Indexes) -> dict[str, int]:
    return dict(zip(map(tree.names.__getitem__, domains.tolist()), values.tolist(), strict=True))
