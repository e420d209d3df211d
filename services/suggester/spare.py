"""Asks the allocator for spare room, on behalf of one Experiment."""

import time
from contextlib import suppress

import structlog

from services.suggester.core.spare import claimant, future_pods
from services.suggester.core.template import Manifest
from services.suggester.measures import SPARE_REQUESTS
from services.suggester.study import Study
from shared.bus import BusError
from shared.messages.room import RELEASE, SPARE, Release, SpareRequest
from shared.model.hold import Hold

# Room that has just come free is often wanted by a pod that is about to be created.
_SETTLE_SECONDS = 1.0
# News of freed room can be lost.
_RETRY_SECONDS = 20.0

log = structlog.get_logger()


class SpareRoom:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._not_before = 0.0
        self._obstacle = ""

    def room_freed(self) -> None:
        if (soon := time.time() + _SETTLE_SECONDS) < self._not_before:
            self._not_before = soon
            self._study.alarm.ring()

    def is_due(self) -> bool:
        """Whether asking is worth while now. If not, the alarm is set for when it is."""
        if time.time() < self._not_before:
            self._study.alarm.ring_at(self._not_before)
            return False
        return True

    async def ask(self, workload: Manifest, reruns: int) -> Hold | None:
        ctx, owner, name = self._study.ctx, self._study.document, workload["metadata"]["name"]
        self._not_before = time.time() + _RETRY_SECONDS
        try:
            pods = future_pods(workload, ctx.view.state, ctx.scheduler_names)
        except ValueError as error:
            if str(error) != self._obstacle:
                self._obstacle = str(error)
                self._study.warn("NoSpareTrials", self._obstacle)
            return None
        request = SpareRequest(
            id=f"spare/{owner.namespace}/{name}/{reruns}",
            position=ctx.view.position,
            claimant=claimant(owner.namespace, name),
            pods=pods,
        )
        try:
            grant = await ctx.bus.ask(SPARE, request)
        except BusError as error:
            SPARE_REQUESTS.labels("unanswered").inc()
            log.debug("no spare room", experiment=owner.key, reason=str(error))
            self.room_freed()
            return None
        SPARE_REQUESTS.labels("granted" if grant.holds else "refused").inc()
        if not grant.holds:
            log.debug("no spare room", experiment=owner.key, reason=grant.reason)
            return None
        self._not_before = 0.0
        return grant.holds[0]

    async def give_back(self, hold: Hold) -> None:
        with suppress(BusError):  # It expires by itself.
            await self._study.ctx.bus.ask(RELEASE, Release(holds=(hold.id,)))
