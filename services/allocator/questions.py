"""Answers `muster.insight.*`, each question in a copy of the allocator between two passes."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

import msgspec

from services.allocator.copies import Copy, CopyFailed
from services.allocator.core.allocator import Allocator
from services.allocator.desk import Desk
from services.allocator.insight.forecast import Patience
from services.allocator.insight.prospects import try_job
from services.allocator.insight.status import status
from services.allocator.insight.why import why
from shared.messages.insight import SAVE, STATUS, TRY, WHY, Saved, SaveRequest
from shared.messages.subject import Call
from shared.snapshot import take_snapshot

Request = TypeVar("Request")
Reply = TypeVar("Reply")
Answerer = Callable[[Allocator, Request, float, Patience], Reply]

MOST_COPIES = 2
MOST_QUESTIONS = 64  # under way or waiting for a copy
# Once a copy has had so much processor time, it searches and looks ahead no further.
PATIENCE_SECONDS = 0.5


class Questions:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._copies = asyncio.Semaphore(MOST_COPIES)
        self._open = 0

    async def take(self) -> None:
        await self._offer(STATUS, status)
        await self._offer(WHY, partial(why, traces=self._desk.traces))
        await self._offer(TRY, try_job)
        await self._offer(SAVE, _save)

    async def _offer(self, call: Call[Request, Reply], answerer: Answerer[Request, Reply]) -> None:
        await self._desk.ctx.bus.answer(call, partial(self._answer, answerer))

    async def _answer(self, answerer: Answerer[Request, Reply], request: Request) -> Reply:
        if self._open >= MOST_QUESTIONS:
            raise CopyFailed(f"{MOST_QUESTIONS} questions are waiting already; try again")
        self._open += 1
        try:
            async with self._copies:
                async with self._desk.turn(wake=False) as core:
                    copy = Copy(lambda: encoded_answer(answerer, core, request))
                # The reply goes out as the copy encoded it.
                return cast(Reply, msgspec.Raw(await copy.result()))
        finally:
            self._open -= 1


def encoded_answer(answerer: Answerer[Request, Reply], core: Allocator, request: Request) -> bytes:
    until = time.process_time() + PATIENCE_SECONDS
    reply = answerer(core, request, time.time(), lambda: time.process_time() < until)
    return msgspec.json.encode(reply)


def _save(core: Allocator, _request: SaveRequest, now: float, _patience: Patience) -> Saved:
    books = core.books
    snapshot = take_snapshot(books.state, books.settings, books.schedulers, now)
    return Saved(file=msgspec.Raw(msgspec.json.encode(snapshot)))
