"""What an answer is worked out from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from services.allocator.core.allocator import Allocator
from shared.messages.insight import Estimate

Patience = Callable[[], bool]  # whether there is time for more work


@dataclass(frozen=True)
class Inquiry:
    core: Allocator  # a copy, which the answer may use up
    now: float
    patience: Patience
    traces: Mapping[str, str] = field(default_factory=dict)  # a traceparent by gang
    # By gang, from a recent forecast that had more time.
    outlook: Mapping[str, Estimate] = field(default_factory=dict)
