"""When gangs are due another look though nothing changes."""

from heapq import heappop, heappush


class Alarms:
    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        self._set: set[tuple[float, str]] = set()

    def set(self, time: float, gang: str) -> None:
        if (time, gang) not in self._set:
            self._set.add((time, gang))
            heappush(self._heap, (time, gang))

    def take_due(self, now: float) -> list[str]:
        due = []
        while self._heap and self._heap[0][0] <= now:
            self._set.remove(alarm := heappop(self._heap))
            due.append(alarm[1])
        return due

    def next(self) -> float | None:
        return self._heap[0][0] if self._heap else None
