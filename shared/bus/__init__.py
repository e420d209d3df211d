"""Typed messages over NATS, and the view of the cluster that is built from them."""

from shared.bus.bus import Bus
from shared.bus.errors import BusError, CallFailed, NoAnswer
from shared.bus.view import View

__all__ = ["Bus", "BusError", "CallFailed", "NoAnswer", "View"]
