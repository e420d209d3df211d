"""Runs the recorder, and writes its rows behind it."""

import asyncio
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

import structlog
from prometheus_client import Counter, Gauge

from services.history.core.periods import DAY
from services.history.core.recorder import Recorder
from services.history.store import writes
from services.history.store.database import Database, Unavailable
from shared.messages.decision import EVICTING, MADE, Decision
from shared.messages.plan import EvictionPlan
from shared.model.kinds import Kind
from shared.model.record import Record
from shared.runtime import Context
from shared.runtime.pacing import Pause

Result = TypeVar("Result")

TICK_SECONDS = 0.25
# With longer pauses in a burst, a gang is read and written once and not at each of its steps.
BUSY_TICK_SECONDS = 0.9
BUSY_WRITE_SECONDS = 2.0
BUSY_CORES = 0.05
IDLE_WRITE_SECONDS = 2.0  # bounds how much earlier than a crash its gap begins
RETRY_SECONDS = 1.0
PURGE_SECONDS = 600.0
# While the database is away, rows wait in memory. Past this number they are dropped for a gap.
MAX_BACKLOG = 500_000

DATABASE_UP = Gauge("muster_history_database_up", "1 if the last use of the database worked.")
BACKLOG = Gauge("muster_history_backlog", "Rows that wait to be written.")
WRITTEN = Counter("muster_history_rows", "Rows that were written.")

log = structlog.get_logger()


class Recording:
    def __init__(self, ctx: Context, database: Database) -> None:
        self._ctx, self._database = ctx, database
        self._recorder: Recorder | None = None
        self._problem = ""
        self._ticking = asyncio.Lock()
        self.has_tried = asyncio.Event()  # set once the database has been opened, or has failed

    async def run(self) -> None:
        ctx = self._ctx
        ctx.view.listen(self._on_change)
        await ctx.bus.subscribe(MADE, self._on_decision)
        await ctx.bus.subscribe(EVICTING, self._on_evictions)
        ctx.spawn(self._keep_ticking())
        while True:
            try:
                await self._record()
            except writes.Superseded:
                log.warning("another recorder has written to the database, or it was replaced")
                await asyncio.sleep(RETRY_SECONDS)

    async def _record(self) -> None:
        """Continue from what the database holds, until that fails or rows have been dropped."""
        ctx, database, stamp = self._ctx, self._database, secrets.token_hex(8)
        self._recorder = None
        await self._persist(database.migrate)
        tracks, seen_until = await self._persist(lambda: database.write(writes.take_over, stamp))
        await ctx.view.wait_until_synced()
        recorder = Recorder(ctx.view.state, ctx.settings, ctx.scheduler_names, tracks, seen_until)
        self._recorder = recorder
        await self._tick(recorder)
        self.has_tried.set()
        write_at = purge_at = 0.0
        pause = Pause(TICK_SECONDS, BUSY_WRITE_SECONDS, BUSY_CORES)
        while self._recorder is recorder:
            if recorder.backlog or time.monotonic() >= write_at:
                stamp = await self._write(recorder, stamp)
                write_at = time.monotonic() + IDLE_WRITE_SECONDS
            if time.monotonic() >= purge_at and not await self._purge():
                purge_at = time.monotonic() + PURGE_SECONDS
            await asyncio.sleep(pause.next_seconds())

    async def _write(self, recorder: Recorder, previous: str) -> str:
        async with self._ticking:
            rows, stamp = recorder.take(), secrets.token_hex(8)
        await self._persist(lambda: self._database.write(writes.store, rows, previous, stamp))
        WRITTEN.inc(len(rows))
        return stamp

    async def _purge(self) -> bool:
        before = max(int(time.time()) - self._ctx.settings.history.retention_days * DAY, 0)
        return await self._persist(lambda: self._database.write(writes.purge, before))

    async def _persist(self, work: Callable[[], Result]) -> Result:
        """Run `work` in a thread, again and again until the database takes it."""
        while True:
            try:
                if self._ctx.leading:
                    if self._problem:  # It may have come back empty.
                        await asyncio.to_thread(self._database.migrate)
                    result = await asyncio.to_thread(work)
                    self._report("")
                    return result
            except Unavailable as error:
                self._report(str(error))
                self.has_tried.set()
            await asyncio.sleep(RETRY_SECONDS)

    def _report(self, problem: str) -> None:
        DATABASE_UP.set(not problem)
        if problem and problem != self._problem:
            log.warning("cannot use the database", cause=problem)
        self._problem = problem

    async def _tick(self, recorder: Recorder) -> None:
        async with self._ticking:
            for _ in recorder.tick(time.time()):
                await asyncio.sleep(0)

    async def _keep_ticking(self) -> None:
        pause = Pause(TICK_SECONDS, BUSY_TICK_SECONDS, BUSY_CORES)
        while True:
            await asyncio.sleep(pause.next_seconds())
            if (recorder := self._recorder) and self._ctx.view.synced:
                await self._tick(recorder)
                BACKLOG.set(recorder.backlog)
                if self._problem and recorder.backlog > MAX_BACKLOG:
                    log.error("dropped the rows that the database did not take")
                    self._recorder = None

    def _on_change(self, kind: Kind, old: Record | None, new: Record | None) -> None:
        if self._recorder:
            self._recorder.apply(kind, old, new)

    def _on_decision(self, decision: Decision) -> None:
        if self._recorder:
            self._recorder.decided(decision)

    def _on_evictions(self, plan: EvictionPlan) -> None:
        if self._recorder:
            self._recorder.evicting(plan.evictions, time.time())
