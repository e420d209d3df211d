"""Writes Kubernetes Events. Repeated warnings are merged, and other writes go first."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import msgspec
import structlog

from shared.kube.client import Kube
from shared.kube.errors import KubeError, NotFound, WriteRefused
from shared.model.record import ObjectRef
from shared.model.times import format_time

MAX_QUEUED = 10_000
MAX_CACHED = 4096
MAX_MESSAGE_LENGTH = 1024
# An Event waits for a pause in the other writes, but only this long, so that none starves.
MAX_WAIT_SECONDS = 0.5
# With a longer backlog, Events stop waiting: under steady writes they would come an hour late.
MAX_DEFERRED = 1000
PAUSE = 0.02

log = structlog.get_logger()


class _Event(msgspec.Struct, frozen=True):
    about: ObjectRef
    reason: str
    message: str
    warning: bool


class EventRecorder:
    """Queues and writes Events. One that cannot be written is logged and dropped."""

    def __init__(self, kube: Kube, component: str) -> None:
        self._kube = kube
        self._component = component
        self._waiting: dict[_Event, int] = {}
        self._written: dict[_Event, tuple[ObjectRef, int]] = {}
        self._work = asyncio.Event()

    def record(self, ref: ObjectRef, reason: str, message: str, warning: bool = False) -> None:
        event = _Event(ref, reason, message[:MAX_MESSAGE_LENGTH], warning)
        if event in self._waiting or len(self._waiting) < MAX_QUEUED:
            self._waiting[event] = self._waiting.get(event, 0) + 1
            self._work.set()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            await asyncio.sleep(PAUSE)
            await self.flush()

    async def flush(self) -> None:
        while self._waiting:
            event = next(iter(self._waiting))
            times = self._waiting.pop(event)
            if len(self._waiting) < MAX_DEFERRED:
                with suppress(TimeoutError):
                    async with asyncio.timeout(MAX_WAIT_SECONDS):
                        await self._kube.transport.writes_finished()
            try:
                await self._write(event, times)
            except WriteRefused:
                self._waiting.clear()
            except KubeError as error:
                log.warning("an Event was not written", reason=event.reason, cause=str(error))

    async def _write(self, event: _Event, times: int) -> None:
        now = format_time(time.time())
        ref, earlier = self._written.pop(event, (None, 0))
        if ref:
            try:
                await self._kube.patch(ref, {"count": earlier + times, "lastTimestamp": now})
            except NotFound:  # Events expire.
                ref, earlier = None, 0
        if not ref:
            name = f"{event.about.name[:200].rstrip('.-')}.{time.time_ns():x}"
            namespace = event.about.namespace or "default"
            ref = ObjectRef(api_version="v1", kind="Event", namespace=namespace, name=name)
            await self._kube.create(self._body(ref, event, times, now))
        if event.warning:  # The others seldom recur, and would crowd these out of the cache.
            self._written[event] = ref, earlier + times
        if len(self._written) > MAX_CACHED:
            del self._written[next(iter(self._written))]

    def _body(self, ref: ObjectRef, event: _Event, times: int, now: str) -> dict[str, Any]:
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": ref.namespace, "name": ref.name},
            "involvedObject": {
                "apiVersion": event.about.api_version,
                "kind": event.about.kind,
                "namespace": event.about.namespace,
                "name": event.about.name,
                "uid": event.about.uid,
            },
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "count": times,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
