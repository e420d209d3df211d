"""Wakes one Experiment's loop, now or at a time."""

import asyncio
import time
from contextlib import suppress


class Alarm:
    def __init__(self) -> None:
        self._rung = asyncio.Event()
        self._due: float | None = None

    def ring(self) -> None:
        self._rung.set()

    def ring_at(self, when: float | None) -> None:
        """Holds for the next wait only, after which whoever still cares asks again."""
        if when is not None:
            self._due = when if self._due is None else min(self._due, when)

    async def wait(self) -> None:
        due, self._due = self._due, None
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due is None else max(due - time.time(), 0.01)):
                await self._rung.wait()
        self._rung.clear()
