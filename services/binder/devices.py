"""Allocates a plan's ResourceClaims before its first bind, and frees those of unbound pods."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

import msgspec
import structlog

from services.binder.core import claim_writes
from services.binder.core.allocations import Allocations
from services.binder.core.cache import Cache, Refusal
from services.binder.core.claim_writes import ClaimWrite, Json, PlanClaims, claim_ref
from services.binder.retries import retrying
from shared.kube import Conflict, Fault, KubeError, NotFound, WriteRefused
from shared.kube.transport import WRITE_TIMEOUT
from shared.manifests import read_record
from shared.messages.plan import Binding
from shared.model import names
from shared.model.devices import Allocation, Consumer, ResourceClaim
from shared.model.durations import format_duration
from shared.model.kinds import Kind
from shared.model.record import ObjectRef, Record
from shared.placement import consumers
from shared.runtime import Context

CHECK_SECONDS = 0.5
RELEASE_SECONDS = 10.0  # the longest wait for an ended pod's claim to give its devices back
BINDING_SECONDS = 600.0  # for binding conditions, as in kube-scheduler
# An earlier binder's last bind may still be on its way.
LEFTOVER_SECONDS = WRITE_TIMEOUT
_ATTEMPTS = 5

log = structlog.get_logger()


class _Unusable(Exception):
    """The claim is not as the plan assumed."""


class Devices:
    def __init__(self, ctx: Context, cache: Cache) -> None:
        self._ctx, self._cache, self._state = ctx, cache, cache.state
        self._allocations = Allocations(cache.state, cache.cluster.devices.catalog.inventory)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changed = asyncio.Event()
        # Claims that may be reserved for a pod that will not run, and since when.
        self._suspects = dict.fromkeys(cache.state.resource_claims, ctx.active_seconds())
        ctx.view.listen(self._apply)
        ctx.spawn(self._free_leftovers())

    def claims_of(self, bindings: Collection[Binding]) -> PlanClaims | None:
        return claim_writes.claims_of(self._cache.cluster, list(bindings))

    async def allocate(self, claims: PlanClaims, wanted: Callable[[], bool]) -> Refusal | None:
        """Return None once all claims are allocated and their devices ready, or else why not."""
        # What a cut-short plan has left goes first, since from here on it counts as free.
        if refusal := await self._write_all(filter(self._has_others, claims.writes), self._clear):
            return refusal
        if refusal := await self._wait(claims, wanted, self._take_devices, RELEASE_SECONDS):
            return refusal
        claims.waits_for = ""
        if refusal := await self._write_all(claims.writes, self._allocate):
            return refusal
        started = time.monotonic()
        if refusal := await self._wait(claims, wanted, self._unready, BINDING_SECONDS):
            return refusal
        for write in claims.writes:  # Another scheduler may have been as quick.
            if write.allocation and (device := self._allocations.overcommitted(write.allocation)):
                return Refusal(f"the device {device} was taken meanwhile", stale=True)
        waited = time.monotonic() - started > CHECK_SECONDS
        checks = map(self._cache.recheck if waited else self._cache.lost, claims.bindings)
        return next(filter(None, checks), None)

    async def roll_back(self, claims: PlanClaims, bound: Collection[str]) -> None:
        """Take the reservations of the pods that were not bound, and their devices with them."""

        async def undo(write: ClaimWrite) -> None:
            pods = [Consumer(name=p.name, uid=p.uid) for p in write.pods if p.uid not in bound]
            if pods and write.begun:
                await self._try_to_free(write.key, pods, math.inf)
            if len(pods) == len(write.pods):
                self._allocations.cancel(write.key)

        await asyncio.gather(*map(undo, claims.writes))

    def _apply(self, kind: Kind, old: Record | None, new: Record | None) -> None:
        if kind is Kind.RESOURCE_CLAIMS and (claim := new or old):
            if new is None:
                self._allocations.cancel(claim.key)
            self._allocations.claim_changed(claim.key)
            self._suspects.pop(claim.key, None)
            if isinstance(new, ResourceClaim) and self._idle_consumers(new):
                self._suspects[claim.key] = self._ctx.active_seconds()
            self._changed.set()
            self._changed.clear()

    async def _wait(
        self,
        claims: PlanClaims,
        wanted: Callable[[], bool],
        obstacle: Callable[[PlanClaims], str | Refusal],
        seconds: float,
    ) -> Refusal | None:
        """Wait until `obstacle` has nothing more to wait for."""
        deadline = self._ctx.active_seconds() + seconds
        while found := obstacle(claims):
            if isinstance(found, Refusal):
                return found
            claims.waits_for = found
            if refusal := next(filter(None, map(self._cache.lost, claims.bindings)), None):
                return refusal
            if self._ctx.active_seconds() > deadline:
                return Refusal(f"after {format_duration(seconds)}, {found}")
            if not wanted():
                return Refusal(f"the plan was abandoned while {found}")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), CHECK_SECONDS)
        return None

    def _take_devices(self, claims: PlanClaims) -> str:
        """Count the plan's devices as given, or return which is still another claim's."""
        fresh = {write.key: write.allocation for write in claims.writes if write.allocation}
        for key, allocation in fresh.items():
            self._allocations.begin(key, allocation)
        if device := next(filter(None, map(self._allocations.overcommitted, fresh.values())), ""):
            for key in fresh:
                self._allocations.cancel(key)
        return device and f"another claim has yet to give back the device {device}"

    def _unready(self, claims: PlanClaims) -> str | Refusal:
        for write in claims.writes:
            claim = write.written
            assert claim
            seen = self._state.resource_claims.get(write.key)
            if seen and int(seen.resource_version) > int(claim.resource_version):
                claim = seen
            if claim.failed or not claim.allocation:
                cause = claim.failed[0] if claim.failed else "it was deallocated"
                return Refusal(f"the devices of claim {claim.key} have failed: {cause}")
            if claim.awaited:
                return f"the devices of claim {claim.key} wait for {claim.awaited[0]}"
        return ""

    async def _write_all(
        self, writes: Iterable[ClaimWrite], step: Callable[[ClaimWrite], Awaitable[None]]
    ) -> Refusal | None:
        """Do the step for all claims at once, and return the first refusal."""

        async def attempt(write: ClaimWrite) -> Refusal | None:
            write.begun = True
            try:
                async with self._lock(write.key):
                    await step(write)
            except WriteRefused:
                raise
            except (KubeError, _Unusable) as error:
                stale = isinstance(error, _Unusable | NotFound)
                return Refusal(f"claim {write.key} cannot be allocated: {error}", stale=stale)
            return None

        return next(filter(None, await asyncio.gather(*map(attempt, writes))), None)

    def _has_others(self, write: ClaimWrite) -> bool:
        """Return whether the view shows the claim with other devices than the plan's."""
        claim = self._state.resource_claims.get(write.key)
        return bool(claim and write.allocation and claim.allocation not in (None, write.allocation))

    async def _clear(self, write: ClaimWrite) -> None:
        await retrying()(self._with_latest, write.key, None, partial(self._without_others, write))

    async def _allocate(self, write: ClaimWrite) -> None:
        known = self._state.resource_claims.get(write.key)
        if write.is_extended:
            known, write.allocation = await retrying()(self._create, write)
        reserve = partial(self._reserve, write)
        claim: ResourceClaim = await retrying()(self._with_latest, write.key, known, reserve)
        write.written = claim
        self._allocations.landed(claim)

    async def _without_others(self, write: ClaimWrite, claim: ResourceClaim) -> ResourceClaim:
        if claim.terminating or not (write.is_extended or claim.spec == write.need.spec):
            raise _Unusable("it is being deleted, or has been replaced")
        if write.allocation and claim.allocation not in (None, write.allocation):
            claim = await self._free(claim, consumers(claim), replacing=write)
            if claim.allocation:
                raise _Unusable("it has been given other devices")
        return claim

    async def _reserve(self, write: ClaimWrite, claim: ResourceClaim) -> ResourceClaim:
        claim = await self._without_others(write, claim)
        if write.allocation and not claim.allocation:
            if patch := claim_writes.protection(claim, write.pods[0].scheduler):
                claim = _read(await self._ctx.kube.patch(claim_ref(claim.key), patch))
        elif not write.allocation and not self._reaches_all(claim, write):
            raise _Unusable("it has lost the devices that it had")
        patch = claim_writes.reservation(self._cache.cluster, write, claim, time.time())
        return await self._patch_status(claim, patch)

    def _reaches_all(self, claim: ResourceClaim, write: ClaimWrite) -> bool:
        nodes = filter(None, (self._state.nodes.get(pod.node) for pod in write.pods))
        return claim.allocation is not None and all(map(claim.allocation.reaches, nodes))

    async def _create(self, write: ClaimWrite) -> tuple[ResourceClaim, Allocation]:
        """Make the claim for a pod's extended resources, and name it in the pod's status."""
        kube, pod = self._ctx.kube, write.pods[0]
        manifest, status, allocation = claim_writes.extended_claim(write, await kube.get(pod.ref))
        try:
            claim = _read(await kube.create(manifest))
        except Conflict:
            claim = _read(await kube.get(claim_ref(write.key)))
        written = await kube.write_status(pod.ref, {"extendedResourceClaimStatus": status})
        if "extendedResourceClaimStatus" not in written["status"]:
            raise KubeError("the feature gate DRAExtendedResource is off", Fault.PERMANENT)
        return claim, allocation

    async def _free_leftovers(self) -> None:
        """Free what a crash has left reserved for unbound pods, and what finished pods keep."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            await self._ctx.view.wait_until_synced()
            now, due = self._ctx.active_seconds(), {}
            for key in self._cache.cluster.devices.releasing - self._suspects.keys():
                # Kubernetes frees all claims of a finished pod but that for extended resources.
                is_extended = self._state.resource_claims[key].is_extended
                self._suspects[key] = now - LEFTOVER_SECONDS * is_extended
            for key, since in list(self._suspects.items()):
                if now - since >= LEFTOVER_SECONDS:
                    del self._suspects[key]
                    claim = self._state.resource_claims.get(key)
                    if claim and (pods := self._idle_consumers(claim)):
                        due[key] = pods
            await asyncio.gather(*(self._try_to_free(key, pods) for key, pods in due.items()))

    def _idle_consumers(self, claim: ResourceClaim) -> list[Consumer]:
        """Return those of Muster's pods that keep the claim, but run nowhere and are in no plan."""
        if not (claim.allocation and self._ctx.settings.scope.has_namespace(claim.namespace)):
            return []
        found = []
        for each in consumers(claim):
            pod = self._state.pods.get(f"{claim.namespace}/{each.name}")
            ours = pod and pod.uid == each.uid and pod.scheduler in self._ctx.scheduler_names
            if ours and not self._cache.cluster.charged(each.uid):
                found.append(each)
        return found

    async def _try_to_free(self, key: str, pods: list[Consumer], seconds: float = 0.0) -> None:
        async def free(claim: ResourceClaim) -> ResourceClaim:
            claim = await self._free(claim, pods)
            if not claim.allocation and names.ALLOCATED_BY in claim.annotations:
                # The new resourceVersion also voids a write of ours that was never answered.
                patch = claim_writes.without_protection(claim)
                claim = _read(await self._ctx.kube.patch(claim_ref(key), patch))
            return claim

        try:
            async with self._lock(key):
                await retrying(seconds)(self._with_latest, key, None, free)
        except NotFound:
            pass
        except WriteRefused:
            raise
        except KubeError as error:
            log.warning("a claim keeps its devices for now", claim=key, cause=str(error))
            self._suspects[key] = self._ctx.active_seconds()

    async def _free(
        self, claim: ResourceClaim, pods: Collection[Consumer], replacing: ClaimWrite | None = None
    ) -> ResourceClaim:
        """Take the reservations of those of the pods that neither run nor are being bound."""
        own, idle = {pod.uid for pod in replacing.pods} if replacing else set(), []
        for each in pods if claim.allocation else ():
            ref = ObjectRef(api_version="v1", kind="Pod", namespace=claim.namespace, name=each.name)
            pod = await self._ctx.kube.find(ref) if each.is_pod else None
            if pod is None or pod["metadata"]["uid"] != each.uid:
                is_idle = each.is_pod
            elif pod["spec"].get("nodeName"):
                is_idle = pod["status"].get("phase") in ("Succeeded", "Failed")
            else:
                is_ours = pod["spec"].get("schedulerName") in self._ctx.scheduler_names
                is_idle = each.uid in own or (is_ours and not self._cache.cluster.charged(each.uid))
            idle += [each.uid] if is_idle else []
        return await self._patch_status(claim, claim_writes.release(claim, idle)) if idle else claim

    async def _with_latest(
        self,
        key: str,
        known: ResourceClaim | None,
        change: Callable[[ResourceClaim], Awaitable[ResourceClaim]],
    ) -> ResourceClaim:
        """Make a change, and after a conflict again on the claim as it is by then."""
        for _ in range(_ATTEMPTS):
            with suppress(Conflict, *([_Unusable] if known else [])):
                return await change(known or _read(await self._ctx.kube.get(claim_ref(key))))
            known = None
        return await change(_read(await self._ctx.kube.get(claim_ref(key))))

    async def _patch_status(self, claim: ResourceClaim, patch: Json) -> ResourceClaim:
        # A strategic merge keeps the entries of `reservedFor` that the patch does not name.
        return _read(await self._ctx.kube.patch(claim_ref(claim.key), patch, "status", "strategic"))

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


def _read(manifest: Json) -> ResourceClaim:
    claim = read_record(Kind.RESOURCE_CLAIMS, msgspec.json.encode(manifest))
    assert isinstance(claim, ResourceClaim)
    return claim
