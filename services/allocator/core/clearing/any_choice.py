"""Shrinks of workloads whose controller picks the pods: enough even if it picks the worst."""

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np

from services.allocator.core.clearing.protection import Elastic
from services.allocator.core.clearing.selection import Selection
from services.allocator.core.clearing.tally import Tally
from services.allocator.core.clearing.terms import Sacrifice
from shared.gangs.gang import Gang
from shared.model.pod import Pod


def allow_for_any_choice(
    selection: Selection, suffices: Callable[[Collection[Pod]], bool]
) -> Gang | None:
    """Deepens such shrinks in place. Returns a gang for which no shrink is sure to be enough."""
    for sacrifice in list(selection.sacrifices.values()):
        elastic = sacrifice.elastic
        if not elastic or elastic.workload.ordinal:
            continue
        if not _deepen(selection, sacrifice, elastic, suffices):
            return sacrifice.gang
    return None


def _deepen(
    selection: Selection,
    sacrifice: Sacrifice,
    elastic: Elastic,
    suffices: Callable[[Collection[Pod]], bool],
) -> bool:
    gang = sacrifice.gang
    selection.set(gang.key, None)
    worst = _WorstChoice(selection.tally, elastic.pods)
    for size in range(sacrifice.size, elastic.bounds.minimum - 1, -elastic.bounds.step):
        lost = worst.of(len(elastic.pods) - size)
        deeper = selection.terms.shrink_to(gang, elastic, size, lost)
        if gang.missing_with(tuple(pod for pod in gang.bound if pod.uid not in deeper.wanted)):
            break
        selection.set(gang.key, deeper)
        if selection.tally.enough and suffices(selection.pods):
            return True
    return False


class _WorstChoice:
    """For each number of pods, those whose going frees the fewest slots: a knapsack over nodes."""

    def __init__(self, tally: Tally, pods: tuple[Pod, ...]) -> None:
        by_node: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            by_node[pod.node].append(pod)
        self._nodes = list(by_node.values())
        self._taken = []  # for each node and total so far, how many of them are on that node
        fewest = np.full(len(pods) + 1, np.inf)
        fewest[0] = 0
        for neighbours in self._nodes:
            options = np.full((len(neighbours) + 1, len(fewest)), np.inf)
            options[0], before = fewest, tally.slots
            for count, pod in enumerate(neighbours, 1):
                tally.free(pod, 1)
                options[count, count:] = fewest[:-count] + tally.slots - before
            for pod in neighbours:
                tally.free(pod, -1)
            self._taken.append(options.argmin(axis=0).astype(np.int16))
            fewest = options.min(axis=0)

    def of(self, count: int) -> list[Pod]:
        chosen: list[Pod] = []
        for neighbours, taken in zip(reversed(self._nodes), reversed(self._taken), strict=True):
            chosen += neighbours[: taken[count - len(chosen)]]
        return chosen
