"""The kubelet's requests to the API server, which it outlasts when that is restarted."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
import msgspec

from services.sandbox.client import Access, Manifest

_RETRY_SECONDS = 0.25
_LARGEST_OBJECT = 4 * 2**20


class Api:
    def __init__(self, access: Access) -> None:
        self._session = aiohttp.ClientSession(
            access.server,
            headers=access.headers,
            connector=aiohttp.TCPConnector(ssl=access.tls, limit=16),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=_LARGEST_OBJECT,
        )

    async def bound_pods(self) -> AsyncIterator[tuple[list[Manifest], set[str]]]:
        """For ever, the pods that have changed and the UIDs of those that have gone."""
        query = {"fieldSelector": "spec.nodeName!="}
        known: set[str] = set()
        while True:
            with suppress(aiohttp.ClientError):
                listing = await self._session.get(
                    "/api/v1/pods", params=query, raise_for_status=True
                )
                pods = msgspec.json.decode(await listing.read())
                listed = {pod["metadata"]["uid"] for pod in pods["items"]}
                yield pods["items"], known - listed
                known = listed

                since = {"watch": "true", "resourceVersion": pods["metadata"]["resourceVersion"]}
                async for change, pod in self._watch(query | since):
                    uid = pod["metadata"]["uid"]
                    if change == "DELETED":
                        known.discard(uid)
                        yield [], {uid}
                    else:
                        known.add(uid)
                        yield [pod], set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self, query: dict[str, str]) -> AsyncIterator[tuple[str, Manifest]]:
        async with self._session.get("/api/v1/pods", params=query, raise_for_status=True) as reply:
            async for line in reply.content:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]

    async def set_status(self, pod: Manifest, status: Manifest) -> None:
        # With the UID, this cannot land on a later pod of the same name.
        change = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        content_type = "application/strategic-merge-patch+json"
        await self._write("PATCH", f"{_path(pod)}/status", change, content_type)

    async def remove(self, pod: Manifest) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        await self._write("DELETE", _path(pod), options, "application/json")

    async def _write(self, method: str, path: str, body: Manifest, content_type: str) -> None:
        data, headers = msgspec.json.encode(body), {"Content-Type": content_type}
        while True:
            with suppress(aiohttp.ClientError):
                async with self._session.request(method, path, data=data, headers=headers) as reply:
                    answer = await reply.text()
                if reply.status < 500 and reply.status != 429:
                    if not reply.ok:
                        print(method, path, answer, file=sys.stderr)
                    return
            await asyncio.sleep(_RETRY_SECONDS)


def _path(pod: Manifest) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
