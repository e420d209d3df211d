"""Divides one resource among queues, down their hierarchy."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from services.allocator.core.queues.tree import Branch


class Claim(NamedTuple):
    """Each of the three amounts is at least the one before."""

    guaranteed: float
    deserved: float
    most: float
    weight: int


def divide(
    root: Branch, resource: str, capacity: int, demand: Mapping[str, int]
) -> dict[str, float]:
    """The share of each queue's own gangs. Those of a parent compete as one more child."""
    claims: dict[Branch, list[Claim]] = {}
    shares: dict[str, float] = {}

    def gather(branch: Branch) -> Claim:
        own = Claim(0, 0, demand.get(branch.name, 0), 1)
        parts = claims[branch] = [own, *map(gather, branch.children)]
        limit = branch.spec.capability.get(resource, math.inf)
        guaranteed = max(branch.guarantee.get(resource, 0), sum(p.guaranteed for p in parts))
        most = min(max(sum(part.most for part in parts), guaranteed), limit)
        deserved = max(branch.spec.deserved.get(resource, 0), sum(p.deserved for p in parts))
        guaranteed = min(guaranteed, most)
        return Claim(guaranteed, max(min(deserved, most), guaranteed), most, branch.weight)

    def hand_down(branch: Branch, amount: float) -> None:
        own, *below = fill(amount, claims[branch])
        shares[branch.name] = own if branch.children else amount
        for child, share in zip(branch.children, below, strict=True):
            hand_down(child, share)

    hand_down(root, min(capacity, gather(root).most))
    return shares


def fill(amount: float, claims: list[Claim]) -> list[float]:
    """Guarantees first, then what is deserved, then the rest by weight."""
    spare = max(amount - sum(claim.guaranteed for claim in claims), 0)
    owed = sum(claim.deserved - claim.guaranteed for claim in claims)
    if owed > spare:
        return [c.guaranteed + (c.deserved - c.guaranteed) * spare / owed for c in claims]

    # A level rises. Each claim follows it, at its weight, between its deserved and its most.
    turns = [(claim.deserved / claim.weight, claim.weight) for claim in claims]
    turns += [(claim.most / claim.weight, -claim.weight) for claim in claims]
    level, rising, left = 0.0, 0, spare - owed
    for height, change in sorted(turns):
        if rising > 0 and (height - level) * rising >= left:
            level += left / rising
            break
        left -= (height - level) * rising
        level, rising = height, rising + change
    return [min(max(level * claim.weight, claim.deserved), claim.most) for claim in claims]
