"""Counts the slots that pods' going would free, without touching the cluster."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from services.allocator.core.clearing.occupants import Indices
from services.allocator.core.clearing.offers import Target
from shared.model.amounts import PODS
from shared.model.pod import Pod
from shared.placement import Cluster

T = TypeVar("T")


class Tally:
    """Enough slots are necessary for a fit, and cost far less to check."""

    def __init__(self, cluster: Cluster, target: Target, rows: Indices) -> None:
        self._row = cluster.row
        self._count = target.count
        self._requests = target.requests
        self._wanted = list(target.requests.values())
        self._free = cluster.free[:, [cluster.column[resource] for resource in target.requests]]
        self._counts = np.zeros(len(self._free), dtype=bool)
        self._counts[rows] = target.eligible[rows]
        self._changed: dict[str, list[int]] = {}
        slots = (self._free[self._counts] // self._wanted).min(axis=1)
        self.slots = int(np.minimum(np.maximum(slots, 0), target.count).sum())

    @property
    def enough(self) -> bool:
        return self.slots >= self._count

    def free(self, pod: Pod, times: int) -> None:
        """Count the pod as gone or, with -1, as staying after all."""
        if (amounts := self._changed.get(pod.node)) is None:
            row = self._row.get(pod.node)
            if row is None or not self._counts[row]:
                return
            amounts = self._changed[pod.node] = self._free[row].tolist()
        self.slots -= self._slots(amounts)
        for column, resource in enumerate(self._requests):
            amounts[column] += pod.shape.requests.get(resource, resource == PODS) * times
        self.slots += self._slots(amounts)

    def worth(self, pod: Pod) -> float:
        """The part of a slot that its going frees, in the resource of which it frees least."""
        parts = self._requests.items()
        return min(pod.shape.requests.get(name, name == PODS) / amount for name, amount in parts)

    def pace(self, offers: Iterable[T]) -> Iterator[T | None]:
        """The offers, and None wherever a real placement is worth trying: ever more seldom."""
        gap, untried = 1, 0
        for offer in offers:
            yield offer
            untried += self.enough
            if untried >= gap:
                yield None
                gap, untried = gap * 2, 0
        if untried:
            yield None

    def _slots(self, amounts: list[int]) -> int:
        fitting = min(map(int.__floordiv__, amounts, self._wanted))
        return min(max(fitting, 0), self._count)
