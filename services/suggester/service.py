"""The suggester: one loop for each Experiment, and points for whoever asks."""

import asyncio
from typing import Any

from services.suggester.core.books import KINDS, Books
from services.suggester.runner import Runner
from services.suggester.samplers import Samplers
from services.suggester.study import Study
from shared.messages.room import FREED, RoomFreed
from shared.messages.suggest import SUGGEST
from shared.model.kinds import Kind
from shared.runtime import Context, Service


class Experiments:
    def __init__(self, ctx: Context, samplers: Samplers) -> None:
        self._ctx = ctx
        self._samplers = samplers
        self._books = Books(ctx.view.state, ctx.settings.scope)
        self._running: dict[str, tuple[Runner, asyncio.Task[None]]] = {}
        ctx.view.listen(self._take_change)
        for uid in self._books.experiments:
            self._wake(uid)

    def room_freed(self, _news: RoomFreed) -> None:
        for runner, _ in self._running.values():
            runner.spare.room_freed()

    def _take_change(self, kind: Kind, old: Any, new: Any) -> None:
        if uid := self._books.apply(kind, old, new):
            self._wake(uid)

    def _wake(self, uid: str) -> None:
        document = self._books.experiments.get(uid)
        if document is None or document.terminating:
            # What it made is owned by it, and goes with it.
            if uid in self._running:
                self._running.pop(uid)[1].cancel()
        elif uid in self._running:
            self._running[uid][0].alarm.ring()
        else:
            runner = Runner(Study(self._ctx, self._books, document), self._samplers)
            self._running[uid] = runner, self._ctx.spawn(runner.run())


async def serve(ctx: Context) -> None:
    samplers = Samplers()
    await ctx.bus.answer(SUGGEST, samplers.suggest)
    if not ctx.shadow:
        await ctx.bus.subscribe(FREED, Experiments(ctx, samplers).room_freed)
    await samplers.run()


SERVICE = Service(name="suggester", kinds=(*KINDS, Kind.PRIORITY_CLASSES), leads=True, serve=serve)
