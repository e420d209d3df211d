"""Queues: their hierarchy, their shares, and what they admit."""

from services.allocator.core.queues.ledger import Queues, weight_of
from services.allocator.core.queues.tree import Branch

__all__ = ["Branch", "Queues", "weight_of"]
