"""Chooses the room that will be free soonest for a gang."""

import math
from itertools import islice

import numpy as np

from services.allocator.core.books import Books, Reservation
from services.allocator.core.clearing.occupants import Column, Floats, Occupants
from services.allocator.core.clearing.offers import Candidates, Target, prospects, target_of
from services.allocator.core.clearing.tally import Tally
from services.allocator.core.holds import emptied_for, slots_for
from shared.placement import Cluster, Demand, Placement, fit

ENCLOSURES_TRIED = 3


def plan_reservation(
    books: Books, occupants: Occupants, demand: Demand, now: float
) -> Reservation | None:
    """Call it with the present reservation lifted."""
    cluster = books.cluster
    if (target := target_of(cluster, demand)) is None:
        return None
    occupants.catch_up()
    # A pod that has overrun its word may end at any time, or never.
    ends = np.where(occupants[Column.ENDS] > now, occupants[Column.ENDS], math.inf)
    with cluster.without(books.leaving(now)):
        found = _soonest(cluster, occupants, demand, target, ends)
    if found is None:
        return None
    placement, awaited = found
    nodes = set(placement.nodes.values())
    in_the_way = (ends[each] for each in awaited if occupants.pods[each].node in nodes)
    start = max(in_the_way, default=math.inf)
    slots = slots_for(demand.pods, placement.nodes)
    return Reservation(demand.gang, slots, float(start) if start < math.inf else None)


def _soonest(
    cluster: Cluster, occupants: Occupants, demand: Demand, target: Target, ends: Floats
) -> tuple[Placement, set[int]] | None:
    others = occupants[Column.NODE] > 0
    # The gang's own members will not make way for it.
    others[[occupants.index[p.uid] for p in demand.survivors if p.uid in occupants.index]] = False
    entries = np.flatnonzero(others)
    # Among equal or unknown ends, the node with least left to wait for. Since it only gains by
    # waiting, a reservation stays where it is unless another node gets ahead.
    parts = [occupants.requests(name, entries) / each for name, each in target.requests.items()]
    size = np.max(parts[:-1] or parts, axis=0)
    candidates = Candidates(entries, ends[entries], size)
    for prospect in islice(prospects(cluster, occupants, target, candidates), ENCLOSURES_TRIED):
        if prospect.has_room and isinstance(placement := fit(cluster, demand), Placement):
            return placement, set()  # It waits for what it must leave idle beside its own room.
        tally = Tally(cluster, target, prospect.rows)
        awaited: set[int] = set()
        for offer in tally.pace(prospect.offers):
            if offer is not None:
                for entry in set(offer) - awaited:
                    awaited.add(entry)
                    tally.free(occupants.pods[entry], 1)
                continue
            with cluster.without([occupants.pods[entry] for entry in awaited]):
                if isinstance(placement := fit(cluster, demand), Placement):
                    return placement, awaited
    # More than the main shape's resources is in the way, such as a port or a leader's node.
    with emptied_for(cluster, demand):
        placement = fit(cluster, demand)
    return (placement, set(entries.tolist())) if isinstance(placement, Placement) else None
