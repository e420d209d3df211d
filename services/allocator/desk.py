"""Lets one task at a time at the core, whose picture stands still while a pass is under way."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from services.allocator.core.allocator import Allocator
from shared.gangs.membership import gang_key
from shared.model.kinds import Kind
from shared.model.pod import Pod
from shared.model.record import Record
from shared.model.state import Position, State
from shared.runtime import Context

MOST_TRACES = 50_000


class Desk:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        # A pass waits for the topology service, and the view does not wait for the pass.
        self._state = State(**{kind.value: dict(ctx.view.state.table(kind)) for kind in Kind})
        self.core = Allocator(self._state, ctx.settings, ctx.scheduler_names, shadow=ctx.shadow)
        self.position: Position = ctx.view.position  # that the core's picture has reached
        self.traces: dict[str, str] = {}  # by gang, the traceparent of its latest unbound pod
        self._changes: list[tuple[Kind, Record | None, Record | None, str]] = []
        self._lock = asyncio.Lock()
        ctx.view.listen(self._note)

    @asynccontextmanager
    async def turn(self, *, wake: bool = True) -> AsyncIterator[Allocator]:
        """The core, with every change so far entered. With `wake`, a pass follows."""
        async with self._lock:
            self._enter_changes()
            yield self.core
        if wake:
            self.ctx.view.wake()

    def clocks(self) -> tuple[float, float]:
        """The core's `now` and `active`."""
        return time.time(), self.ctx.active_seconds()

    def _note(self, kind: Kind, old: Record | None, new: Record | None) -> None:
        self._changes.append((kind, old, new, self.ctx.view.trace))

    def _enter_changes(self) -> None:
        changes, self._changes = self._changes, []
        for kind, old, new, trace in changes:
            table = self._state.table(kind)
            if new:
                table[new.key] = new
            elif old:
                del table[old.key]
            self.core.apply(kind, old, new)
            if trace and isinstance(new, Pod) and not old:
                self._remember_trace(gang_key(self._state, new), trace)
        self.position = self.ctx.view.position

    def _remember_trace(self, gang: str, trace: str) -> None:
        self.traces.pop(gang, None)
        self.traces[gang] = trace
        if len(self.traces) > MOST_TRACES:
            del self.traces[next(iter(self.traces))]
