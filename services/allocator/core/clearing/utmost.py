"""The most room that any remedy could give. It spares a long line most of its searches."""

import numpy as np

from services.allocator.core.clearing.occupants import Column
from services.allocator.core.clearing.terms import Terms
from shared.gangs.gang import Gang
from shared.model.pod import Pod


class Utmost:
    """What each node would have free with no promises, and every candidate gone."""

    def __init__(self, terms: Terms, leaving: list[Pod]) -> None:
        books, occupants = terms.books, terms.occupants
        self.changes_at = terms.changes_at
        self._column = books.cluster.column
        with books.lifted(list(books.holds), reservation=True), books.cluster.without(leaving):
            self._free = books.cluster.free.astype(float)
        elastic = occupants[Column.SHRINK_COST] > 0  # A search may have ruled some out for itself.
        entries = np.flatnonzero(terms.spare | elastic | terms.movable | terms.ground)
        entries = entries[occupants.rows(entries) >= 0]
        rows = occupants.rows(entries)
        for resource, column in self._column.items():
            given = occupants.requests(resource, entries)
            self._free[:, column] += np.bincount(rows, given, len(self._free))

    def may_fit(self, gang: Gang) -> bool:
        """By the resources of its last pod and those like it, which are mostly its workers."""
        requests = gang.pending[-1].shape.requests
        unlike = sum(pod.shape.requests != requests for pod in gang.pending)
        slots = np.full(len(self._free), float(len(gang.pending)))
        for resource in requests.keys() & self._column.keys():
            slots = np.minimum(slots, self._free[:, self._column[resource]] / requests[resource])
        return bool(np.floor(np.maximum(slots, 0)).sum() >= max(gang.missing, 1) - unlike)
