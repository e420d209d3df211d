"""What the parts that run one Experiment share: its objects as they stand, and a pass's faults."""

import asyncio
from collections.abc import Awaitable, Iterable

from services.suggester.alarm import Alarm
from services.suggester.core.books import Books
from services.suggester.core.experiment import Experiment
from services.suggester.core.ledger import Ledger
from services.suggester.core.progress import Progress
from services.suggester.core.runs import Run
from services.suggester.core.trials import Trial
from services.suggester.store import Store
from shared.model.record import Document
from shared.runtime import Context


class NotYet(Exception):
    """Something that a step needs is expected in a moment."""


class Study:
    def __init__(self, ctx: Context, books: Books, document: Document) -> None:
        self.ctx = ctx
        self.books = books
        self.store = Store(ctx.kube, books)
        self.alarm = Alarm()
        self.faults: list[BaseException] = []
        self._last_seen = document

    @property
    def document(self) -> Document:
        self._last_seen = self.books.experiments.get(self._last_seen.uid, self._last_seen)
        return self._last_seen

    @property
    def trials(self) -> dict[str, Trial]:
        return self.books.trials(self.document)

    @property
    def ledger(self) -> Ledger:
        if (ledger := self.find_ledger()) is None:
            raise NotYet
        return ledger

    def find_ledger(self) -> Ledger | None:
        ledger = self.books.ledgers.get(self.document.key)
        owner = ledger.document.owner if ledger else None
        return ledger if owner and owner.uid == self.document.uid else None

    def run_of(self, trial: Trial) -> Run | None:
        return self.books.runs.get(trial.document.uid)

    def progress(self, experiment: Experiment) -> Progress:
        return Progress(experiment, self.ledger.entries(self.trials))

    def warn(self, reason: str, message: str) -> None:
        self.ctx.events.record(self.document.ref, reason, message, warning=True)

    async def each(self, steps: Iterable[Awaitable[None]]) -> None:
        """Takes the steps side by side. One that fails is noted, and holds up no other."""
        results = await asyncio.gather(*steps, return_exceptions=True)
        self.faults += [result for result in results if isinstance(result, BaseException)]
