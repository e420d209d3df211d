"""HTTP to the API server: credentials, timeouts, throttling, and the guard on writes."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
import structlog
from prometheus_client import Counter
from yarl import URL

from shared.errors import MusterError
from shared.kube.credentials import Credentials, load_credentials
from shared.kube.errors import Fault, KubeError, error_from_reply
from shared.telemetry.tracing import inner_span

# A new leader waits this long for its predecessor's last write, so a longer one slows failover.
WRITE_TIMEOUT = 6.0
READ_TIMEOUT = 60.0
CONNECT_TIMEOUT = 5.0
# A handshake costs more than a bind. Load balancers close idle connections after a minute.
IDLE_CONNECTION_SECONDS = 55.0
CONCURRENT_WRITES = 32
THROTTLED_ATTEMPTS = 4
LONGEST_RETRY_AFTER = 10.0
RETRY_CREDENTIALS_SECONDS = 5.0

REQUESTS = Counter("muster_kube_requests", "Requests to the API server.", ["method", "code"])

Query = Mapping[str, str]
Guard = Callable[[], None]

log = structlog.get_logger()


class Transport:
    """Pooled connections. `guard` is called just before each write, and raises to stop it."""

    def __init__(self, kubeconfig: str | None, user_agent: str, guard: Guard) -> None:
        self._kubeconfig = kubeconfig
        self._guard = guard
        self._session = _new_session(user_agent)
        # A connection's TLS buffers grow to the most that it has carried. Each watched path keeps
        # its own, or the busy ones would enlarge every connection of the pool in turn.
        self._watch_sessions: dict[str, aiohttp.ClientSession] = defaultdict(
            partial(_new_session, user_agent)
        )
        self._credentials: Credentials | None = None
        self._reread_at = 0.0
        self._rereading = asyncio.Lock()
        self._write_slots = asyncio.Semaphore(CONCURRENT_WRITES)
        self._writes = 0
        self._no_writes = asyncio.Event()
        self._no_writes.set()
        self.unanswered_write_lands_by = 0.0

    async def close(self) -> None:
        for session in (self._session, *self._watch_sessions.values()):
            await session.close()

    async def credentials(self) -> Credentials:
        if self._credentials and time.monotonic() < self._reread_at:
            return self._credentials
        async with self._rereading:
            if self._credentials is None:
                self._credentials = await load_credentials(self._kubeconfig)
                self._reread_at = self._credentials.reread_at
            elif time.monotonic() >= self._reread_at:
                self._credentials = await self._reread(self._credentials)
            return self._credentials

    async def read(self, path: str, query: Query | None = None) -> bytes:
        return await self._unless_throttled(lambda: self._read(path, query or {}))

    async def write(
        self,
        method: str,
        path: str,
        body: Any,
        content_type: str = "application/json",
        query: Query | None = None,
    ) -> bytes:
        data = msgspec.json.encode(body)
        self._writes += 1
        self._no_writes.clear()
        try:
            with inner_span(f"kubernetes {method}", path=path):
                return await self._unless_throttled(
                    lambda: self._write(method, path, query or {}, data, content_type)
                )
        finally:
            self._writes -= 1
            if not self._writes:
                self._no_writes.set()

    async def write_lease(self, method: str, path: str, body: Any) -> bytes:
        """Write a Lease, bypassing the guard (which depends on it) and the queue of writes."""
        credentials = await self.credentials()
        with _translated(credentials, write=True):
            async with self._open(
                credentials, method, path, {}, msgspec.json.encode(body)
            ) as reply:
                return await reply.read()

    async def review(self, path: str, body: Any) -> bytes:
        """Post an access review. It stores nothing, so the guard does not apply."""
        return await self.write_lease("POST", path, body)

    async def writes_finished(self) -> None:
        await self._no_writes.wait()

    async def stream(self, path: str, query: Query) -> AsyncGenerator[bytes, None]:
        """Yield an empty chunk once the request is accepted, then the reply as it arrives."""
        credentials = await self.credentials()
        with _translated(credentials, write=False):
            async with self._open(credentials, "GET", path, query) as reply:
                yield b""
                async for data in reply.content.iter_any():
                    yield data

    async def _unless_throttled(self, attempt: Callable[[], Awaitable[bytes]]) -> bytes:
        attempts_left = THROTTLED_ATTEMPTS
        while True:
            try:
                return await attempt()
            except KubeError as error:
                attempts_left -= 1
                if not (error.throttled and attempts_left):
                    raise
                await asyncio.sleep(min(error.retry_after or 0.2, LONGEST_RETRY_AFTER))

    async def _read(self, path: str, query: Query) -> bytes:
        credentials = await self.credentials()
        with _translated(credentials, write=False):
            async with (
                asyncio.timeout(READ_TIMEOUT),
                self._open(credentials, "GET", path, query) as reply,
            ):
                return await reply.read()

    async def _write(
        self, method: str, path: str, query: Query, data: bytes, content_type: str
    ) -> bytes:
        query = {**query, "timeout": f"{WRITE_TIMEOUT:g}s"}  # The server gives up when we do.
        async with self._write_slots:
            credentials = await self.credentials()
            self._guard()
            lands_by = time.monotonic() + WRITE_TIMEOUT
            try:
                with _translated(credentials, write=True):
                    async with (
                        asyncio.timeout(WRITE_TIMEOUT),
                        self._open(credentials, method, path, query, data, content_type) as reply,
                    ):
                        return await reply.read()
            except (KubeError, asyncio.CancelledError) as error:
                if not isinstance(error, KubeError) or error.fault is Fault.AMBIGUOUS:
                    self.unanswered_write_lands_by = max(self.unanswered_write_lands_by, lands_by)
                raise

    @asynccontextmanager
    async def _open(
        self,
        credentials: Credentials,
        method: str,
        path: str,
        query: Query,
        data: bytes | None = None,
        content_type: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        session = self._watch_sessions[path] if "watch" in query else self._session
        async with session.request(
            method,
            _url(credentials.server, path, query),
            data=data,
            headers={**credentials.headers, "Content-Type": content_type},
            ssl=credentials.tls,
            server_hostname=credentials.tls_server_name,
            proxy=credentials.proxy,
            allow_redirects=False,
            middlewares=(_send_once,) if method in ("PUT", "DELETE") else (),
        ) as reply:
            REQUESTS.labels(method, reply.status).inc()
            if reply.status == HTTPStatus.UNAUTHORIZED:
                self._reread_at = min(self._reread_at, time.monotonic() + 1)
            if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise error_from_reply(
                    reply.status,
                    await reply.read(),
                    write=method != "GET",
                    retry_after=reply.headers.get("Retry-After", ""),
                )
            yield reply

    async def _reread(self, old: Credentials) -> Credentials:
        try:
            new = await load_credentials(self._kubeconfig)
        except MusterError as error:
            log.warning("keeping the old credentials", cause=str(error))
            self._reread_at = time.monotonic() + RETRY_CREDENTIALS_SECONDS
            return old
        self._reread_at = new.reread_at
        # The pool is keyed by TLS context, and a changed current-context must not move us.
        if new.server != old.server:
            return old
        same_tls = new.certificates == old.certificates
        return msgspec.structs.replace(new, tls=old.tls) if same_tls else new


def _new_session(user_agent: str) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        # Compression would cost both sides more time than it saves inside a cluster.
        headers={"User-Agent": user_agent, "Accept-Encoding": "identity"},
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
    )


def _url(server: str, path: str, query: Query) -> URL:
    """Build the URL from its parts. Parsing the whole would be a fifteenth of a bind's cost."""
    base = URL(server, encoded=True)  # yarl caches this one
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=base.raw_path.rstrip("/") + path,
        query_string=urlencode(query),
        encoded=True,
    )


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Stop aiohttp from retrying a PUT or DELETE, which would bypass the guard on writes."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError from error


@contextmanager
def _translated(credentials: Credentials, *, write: bool) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        message = f"cannot reach the API server at {credentials.server}: {_cause(error)}"
        raise KubeError(message, Fault.RETRYABLE) from error
    except (aiohttp.ClientError, OSError) as error:
        message = f"no answer from the API server at {credentials.server}: {_cause(error)}"
        raise KubeError(message, Fault.AMBIGUOUS if write else Fault.RETRYABLE) from error


def _cause(error: BaseException) -> str:
    return "timed out" if isinstance(error, TimeoutError) else str(error.__cause__ or error)
