"""Stands in for an API server that holds more than a small machine's etcd could.

It lists each resource's manifests once, shows no changes, and accepts every write unread.
"""

import asyncio
import itertools
from contextlib import asynccontextmanager

import msgspec
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shared.model.kinds import SOURCES

VERSION = {"resourceVersion": "1"}


@asynccontextmanager
async def listing_server(manifests, kubeconfig):
    """Serves for the length of the block, at the address that it writes into `kubeconfig`."""
    async with RawTestServer(_Handler(manifests), handler_cancellation=True) as server:
        config = {
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only"}}],
            "clusters": [{"name": "only", "cluster": {"server": str(server.make_url(""))}}],
        }
        kubeconfig.write_text(yaml.safe_dump(config))
        yield


class _Handler:
    def __init__(self, manifests):
        self._discovery = {"/api": []}
        self._unlisted = {}
        for api_version, kind in itertools.chain(*SOURCES.values()):
            root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
            entry = {"name": f"{kind.lower()}s", "kind": kind, "namespaced": True}
            self._discovery.setdefault(root, []).append(entry)
            self._unlisted[f"{root}/{entry['name']}"] = iter(manifests.get((api_version, kind), ()))
        self._first_pages = {}

    async def __call__(self, request):
        if request.method != "GET":
            written = msgspec.json.decode(await request.read())
            return _json({**written, "metadata": VERSION})
        if request.path in self._discovery:
            return _json({"resources": self._discovery[request.path]})
        if request.path not in self._unlisted:
            return web.Response(status=404)
        if "watch" in request.query:
            silence = web.StreamResponse()
            await silence.prepare(request)
            await asyncio.sleep(int(request.query["timeoutSeconds"]))
            return silence
        return _json(self._page(request.path, request.query))

    def _page(self, path, query):
        if "resourceVersion" in query:
            return {"metadata": VERSION}
        if "continue" not in query and path in self._first_pages:  # Small resources are relisted.
            return self._first_pages[path]
        limit = int(query["limit"])
        items = list(itertools.islice(self._unlisted[path], limit))
        page = {"metadata": {**VERSION, "continue": "more" * (len(items) == limit)}, "items": items}
        self._first_pages.setdefault(path, page)
        return page


def _json(body):
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
