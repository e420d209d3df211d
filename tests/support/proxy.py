"""A loopback proxy for the API server, which records requests and can spoil them."""

import asyncio
import enum
import random
import re
import ssl
import threading
from dataclasses import dataclass
from math import inf

import aiohttp
from aiohttp import web

from shared.processes import LOOPBACK

WRITES = "POST|PUT|PATCH|DELETE"
_PASSED_HEADERS = ("Authorization", "Content-Type", "Accept", "User-Agent", "Retry-After")


class Mishap(enum.Enum):
    THROTTLED = "429"
    FAILED = "500"
    FORBIDDEN = "403"
    CONFLICT = "409"
    SLOW_REPLY = "slow reply"  # The request takes effect at once.
    LOST_REPLY = "lost reply"  # The request takes effect, and the connection is closed.
    LATE = "late"  # The connection is closed, and the request takes effect afterwards.


@dataclass
class Rule:
    """`method` and `path` are regular expressions. `saying` must be in the body."""

    mishap: Mishap
    method: str
    path: str
    saying: str
    times: float
    chance: float
    seconds: float
    hits: int = 0

    def lift(self):
        self.times = 0


@dataclass(frozen=True)
class Request:
    agent: str
    method: str
    path: str
    body: bytes


class Proxy:
    """Runs in a thread of its own. Give `kubeconfig` to whoever should go through it."""

    def __init__(self, plane, directory, seed=0):
        self.requests = []
        self._plane = plane
        self._directory = directory
        self._random = random.Random(seed)
        self._rules = []
        self._watches = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        server = f"https://{LOOPBACK}:{self._run(self._start())}"
        self.kubeconfig = self._plane.write_kubeconfig(self._directory / "proxied", server=server)
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def spoil(self, mishap, method=".*", path="", *, saying="", times=inf, chance=1, seconds=1):
        rule = Rule(mishap, method, path, saying, times, chance, seconds)
        self._rules = [*(each for each in self._rules if each.hits < each.times), rule]
        return rule

    def drop_watches(self):
        self._loop.call_soon_threadsafe(lambda: [each.abort() for each in list(self._watches)])

    def writes(self, path=""):
        """The writes so far, Leases aside, whose path matches."""
        return [
            request
            for request in list(self.requests)
            if request.method != "GET"
            and "/leases" not in request.path
            and re.search(path, request.path)
        ]

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        credentials = self._plane.credentials
        trust = ssl.create_default_context(cafile=credentials.certificate)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
        )
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(credentials.certificate, credentials.key)
        server = web.Server(self._handle, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0, ssl_context=tls).start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._runner.cleanup()
        rest = asyncio.all_tasks() - {asyncio.current_task()}
        for task in rest:
            task.cancel()
        await asyncio.gather(*rest, return_exceptions=True)
        await self._session.close()

    def _rule_for(self, request, body):
        for rule in self._rules:
            if (
                rule.hits < rule.times
                and re.fullmatch(rule.method, request.method)
                and re.search(rule.path, request.path_qs)
                and rule.saying.encode() in body
                and self._random.random() < rule.chance
            ):
                rule.hits += 1
                return rule
        return None

    async def _handle(self, request):
        connection = request.transport
        try:
            return await self._pass_on(request, connection)
        except (aiohttp.ClientError, OSError):
            if connection:
                connection.abort()
            return web.Response()
        finally:
            self._watches.discard(connection)

    async def _pass_on(self, request, connection):
        body = await request.read()
        agent = request.headers.get("User-Agent", "")
        self.requests.append(Request(agent, request.method, request.path, body))
        rule = self._rule_for(request, body)
        mishap = rule and rule.mishap
        if mishap and mishap.value.isdecimal():
            status = {"kind": "Status", "code": int(mishap.value), "message": "the proxy refuses"}
            return web.json_response(status, status=status["code"])
        if mishap is Mishap.LATE and connection:
            connection.abort()
            await asyncio.sleep(rule.seconds)
        url = self._plane.url + request.raw_path
        async with self._session.request(
            request.method, url, data=body, headers=_passed(request.headers)
        ) as reply:
            if mishap in (Mishap.LOST_REPLY, Mishap.LATE):
                raise ConnectionResetError
            if mishap is Mishap.SLOW_REPLY:
                await asyncio.sleep(rule.seconds)
            if "watch" in request.query and connection:
                self._watches.add(connection)
            response = web.StreamResponse(status=reply.status, headers=_passed(reply.headers))
            await response.prepare(request)
            async for data in reply.content.iter_any():
                await response.write(data)
            return response


def _passed(headers):
    return {name: headers[name] for name in _PASSED_HEADERS if name in headers}
