"""A container's output, served as a kubelet serves it."""

import asyncio
from datetime import UTC, datetime, timedelta

from aiohttp import web


class Log:
    def __init__(self) -> None:
        self._lines: list[tuple[datetime, bytes]] = []
        self._closed = False
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._lines)

    def write(self, line: bytes) -> None:
        self._lines.append((datetime.now(UTC), line))
        self._wake_followers()

    def close(self) -> None:
        self._closed = True
        self._wake_followers()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        query = request.query
        since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
        if "sinceSeconds" in query:
            since = datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"]))
        sent = max(0, len(self._lines) - int(query.get("tailLines", len(self._lines))))
        stamp = "%Y-%m-%dT%H:%M:%S.%f000Z " if query.get("timestamps") == "true" else ""

        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        await response.prepare(request)
        while True:
            changed, closed, lines = self._changed, self._closed, self._lines[sent:]
            sent += len(lines)
            await response.write(
                b"".join(at.strftime(stamp).encode() + line for at, line in lines if at >= since)
            )
            if closed or query.get("follow") != "true":
                return response
            await changed.wait()

    def _wake_followers(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
