"""Waits for a condition to hold."""

import time
from collections.abc import Callable
from typing import TypeVar

from shared.errors import MusterError

T = TypeVar("T")


class TimedOut(MusterError):
    """A condition did not come to hold in time."""


def wait_for(
    condition: Callable[[], T | None], what: str = "a condition", timeout: float = 60
) -> T:
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimedOut(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result
