"""Gets one Experiment's next points in the background, so that its trials are tended meanwhile."""

import asyncio

from services.suggester.core.progress import Progress
from services.suggester.samplers import Samplers
from services.suggester.study import Study
from shared.messages.suggest import Point, SuggestReply

# Larger batches would keep the first trials waiting for the last.
_BATCH = 32


class PointSupply:
    """An answer holds for the ledger as it was: the points that follow its `count`."""

    def __init__(self, study: Study, samplers: Samplers) -> None:
        self._study = study
        self._samplers = samplers
        self._asking: asyncio.Task[SuggestReply] | None = None
        self._count = self._ended = -1

    def answer(self, count: int) -> SuggestReply:
        """What is known to follow `count` points. Empty while the algorithm works."""
        if self._asking and self._asking.done() and count >= self._count:
            reply, used = self._asking.result(), count - self._count
            if used <= len(reply.points):
                return SuggestReply(
                    points=reply.points[used:], exhausted=reply.exhausted, error=reply.error
                )
        return SuggestReply()

    def take(self, progress: Progress, count: int, wanted: int) -> tuple[Point, ...]:
        """Up to `wanted` points. With none at hand it asks, and rings when the answer has come."""
        answer, question = self.answer(count), (count, len(progress.ended))
        busy = self._asking and not self._asking.done()
        # An algorithm that waits for results is asked again only when one has come.
        if not (answer.points or answer.exhausted or busy) and question != (
            self._count,
            self._ended,
        ):
            self._count, self._ended = question
            request = progress.request(min(wanted, _BATCH), self._study.document.uid)
            self._asking = self._study.ctx.spawn(self._samplers.suggest(request))
            self._asking.add_done_callback(lambda _: self._study.alarm.ring())
        return answer.points[:wanted]

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        self._asking, self._count = None, -1
