"""Divides one resource among queues, down their hierarchy."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from services.allocator.core.quota.hierarchy import QueueInfo

ROUNDING = 1 + 1e-9
WEIGHT_UNITS = 1024  # Weights stay whole numbers, so that their sums are exact.


class Entitlement(NamedTuple):
    """What a queue may get of one resource. Each amount is at least the one before."""

    guaranteed: float
    deserved: float
    most: float
    weight: int


def divide(
    root: QueueInfo,
    resource: str,
    capacity: int,
    demand: Mapping[str, int],
    weight_factors: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """Return the share of each queue's own gangs. A parent's own compete as one more child."""
    entitlements: dict[QueueInfo, list[Entitlement]] = {}
    totals: dict[QueueInfo, Entitlement] = {}
    factors, unit = weight_factors or {}, WEIGHT_UNITS if weight_factors else 1
    parents_first = [root]
    for queue in parents_first:
        parents_first += queue.children

    for queue in reversed(parents_first):
        own = Entitlement(0, 0, demand.get(queue.name, 0), unit)
        parts = entitlements[queue] = [own, *map(totals.__getitem__, queue.children)]
        limit = queue.capability.get(resource, math.inf)
        guaranteed = max(queue.guarantee.get(resource, 0), sum(p.guaranteed for p in parts))
        most = min(max(sum(part.most for part in parts), guaranteed), limit)
        deserved = max(queue.spec.deserved.get(resource, 0), sum(p.deserved for p in parts))
        guaranteed = min(guaranteed, most)
        weight = round(queue.weight * unit * factors.get(queue.name, 1))
        totals[queue] = Entitlement(guaranteed, max(min(deserved, most), guaranteed), most, weight)

    shares = {root.name: min(capacity, totals[root].most)}
    for queue in parents_first:
        if queue.children:  # Until here, its share includes theirs.
            shares[queue.name], *below = fill(shares[queue.name], entitlements[queue])
            shares.update(zip((child.name for child in queue.children), below, strict=True))
    return shares


def fill(amount: float, entitlements: list[Entitlement]) -> list[float]:
    """Divide the amount: guarantees first, then what is deserved, then the rest by weight."""
    spare = max(amount - sum(each.guaranteed for each in entitlements), 0)
    owed = sum(each.deserved - each.guaranteed for each in entitlements)
    if owed > spare:
        return [c.guaranteed + (c.deserved - c.guaranteed) * spare / owed for c in entitlements]

    # Water-filling: each queue gets level x weight, clamped between its deserved and its most.
    breakpoints = [(each.deserved / each.weight, each.weight) for each in entitlements]
    breakpoints += [(each.most / each.weight, -each.weight) for each in entitlements]
    level, rising, left = 0.0, 0, spare - owed
    for height, change in sorted(breakpoints):
        if rising > 0 and (height - level) * rising >= left:
            level += left / rising
            break
        left -= (height - level) * rising
        level, rising = height, rising + change
    return [min(max(level * each.weight, each.deserved), each.most) for each in entitlements]
