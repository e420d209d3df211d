"""Writes to Kubernetes, each of which is entered in the books at once."""

from collections.abc import Mapping
from typing import Any

import msgspec

from services.suggester.core.books import Books
from services.suggester.core.template import Manifest
from shared.kube import Kube, NotFound
from shared.manifests import read_record
from shared.model.kinds import Kind
from shared.model.record import Document
from shared.model.workload import Workload

_KINDS = {"Experiment": Kind.EXPERIMENTS, "Suggestion": Kind.SUGGESTIONS, "Trial": Kind.TRIALS}


class Store:
    """A change applies only to the version that it was worked out from, or raises `Conflict`."""

    def __init__(self, kube: Kube, books: Books) -> None:
        self._kube = kube
        self._books = books

    async def create(self, manifest: Manifest) -> None:
        self._enter(await self._kube.create(manifest))

    async def annotate(self, document: Document, annotations: Mapping[str, str | None]) -> None:
        await self._patch(document, {"metadata": {"annotations": annotations}})

    async def write_spec(self, document: Document, spec: Any) -> None:
        await self._patch(document, {"spec": spec})

    async def write_status(self, document: Document, status: Any) -> None:
        await self._patch(document, {"status": status}, "status")

    async def delete(self, record: Document | Workload) -> None:
        await self._kube.delete(record.ref)
        self._books.apply(_kind(record.kind), record, None)

    async def _patch(self, document: Document, change: Manifest, subresource: str = "") -> None:
        metadata = {**change.get("metadata", {}), "resourceVersion": document.resource_version}
        try:
            self._enter(
                await self._kube.patch(document.ref, change | {"metadata": metadata}, subresource)
            )
        except NotFound:
            # The watcher tells nothing of an object that came and went while it was away.
            if await self._kube.find(document.ref) is None:
                self._books.apply(_kind(document.kind), document, None)
            raise

    def _enter(self, reply: Manifest) -> None:
        kind = _kind(reply["kind"])
        self._books.apply(kind, None, read_record(kind, msgspec.json.encode(reply)))


def _kind(name: str) -> Kind:
    return _KINDS.get(name, Kind.WORKLOADS)
