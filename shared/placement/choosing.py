"""Puts the choice among domains to the topology service."""

from shared.messages.topology import RankRequest
from shared.placement.arrays import Counts, Indexes
from shared.placement.network.ranking import best_first
from shared.placement.network.tree import Tree
from shared.placement.problem import Asking


class Chooser:
    """Asks at most once, and ranks by itself if it gets no answer or has no gang to ask for."""

    def __init__(self, gang: str | None = None) -> None:
        self._gang = gang
        self.unanswered = False

    def ranked(
        self, tree: Tree, slots: Counts, count: int, candidates: Indexes, opened: Counts | None
    ) -> Asking[list[int]]:
        """Some or all of the candidates, the best first."""
        if len(candidates) == 1:
            return [int(candidates[0])]
        if self._gang is not None:
            request = RankRequest(
                gang=self._gang,
                count=count,
                tree=tree.checksum,
                candidates=candidates.tolist(),
                opened=[] if opened is None else opened.tolist(),
                slots=slots.tolist(),
            )
            self._gang = None
            reply = yield request
            advised = (tree.index.get(name, -1) for name in (reply.domains if reply else ()))
            offered = set(request.candidates)
            if ranked := [domain for domain in advised if domain in offered]:
                return ranked
            self.unanswered = True
        return best_first(tree, slots, count, candidates, opened)
